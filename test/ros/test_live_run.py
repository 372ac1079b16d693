"""End-to-end tests of the live stack over real DDS."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytest.importorskip("rclpy")
pytest.importorskip("pybullet")

from rosbags.highlevel import AnyReader

RUN_COMMAND = [sys.executable, "-m", "node_safety_controller", "run", "chase", "--out", "out"]


def test_chase_end_to_end(nsc, call, tmp_path):
    process = nsc("run", "chase", "--out", "out")
    assert process.returncode == 0, process.stderr
    assert process.stdout.endswith(f"report: {tmp_path / 'out/report.html'}\n")
    assert "Traceback" not in process.stderr
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["robots"], summary["collisions"], summary["success_rate"]) == (8, 0, 1)
    assert summary["slot_error"] < 0.3
    assert summary["real_time_factor"] > 0
    with AnyReader([tmp_path / "out/bag"]) as bag:
        for topic in ("odom", "scan", "cmd_vel_nominal", "cmd_vel"):
            assert bag.topics[f"/robot_7/{topic}"].msgcount > 300
        connection, _, data = next(bag.messages(bag.topics["/robot_0/scan"].connections))
        assert len(bag.deserialize(data, connection.msgtype).ranges) == 360
        # A reading is published before /clock reaches its stamp, and so before any timer fires.
        for connection, log_time, data in bag.messages(bag.topics["/robot_7/odom"].connections):
            stamp = bag.deserialize(data, connection.msgtype).header.stamp
            assert log_time < max(stamp.sec * 10**9 + stamp.nanosec, 1)
    replay_command = ("replay", "out", "--config", "out/robot_0.params.yaml", "--json")
    replay_command += ("--topic", "odom=/robot_3/odom")
    matched_summary, mismatched_summary = (
        json.loads(call(*replay_command, *options)[1])
        for options in ((), ("--set", "robot.delay=0.3"))
    )
    assert matched_summary["interventions"] > 20 and summary["interventions"] > 20
    # Under CPU load, a live filter drops messages that the bag contains.
    assert matched_summary["agreement"] > max(0.5, mismatched_summary["agreement"] + 0.1)


def test_overrides_reach_every_node_and_lidar_dropout_counts_fault_ticks(nsc):
    overrides = ("fleet.count=1", "filter.rate=20", "lidar.dropout=1")
    process = nsc(
        "run", "swap", "--duration", 1.5, "--json", *(f"--set={override}" for override in overrides)
    )
    summary = json.loads(process.stdout)
    assert summary["robots"] == 1 and 0 < summary["command_rate"] <= 20
    assert summary["fault_ticks"] > 0 == summary["interventions"]


def find_running_processes(pids):
    status_files = (Path(f"/proc/{pid}/status") for pid in pids)
    return [path for path in status_files if path.exists() and "zombie" not in path.read_text()]


def run_and_interrupt(command, directory, signal_number, trigger_text):
    """Run `command` and signal it after it logs `trigger_text`. Return its exit code and output.

    SIGKILL goes to the process alone; other signals go to its group, as from a terminal.
    """
    with (directory / "log").open("w") as log:
        process = subprocess.Popen(
            command, cwd=directory, stdout=log, stderr=log, start_new_session=True
        )
    try:
        deadline, child_pids = time.monotonic() + 120, []
        while len(child_pids) < 3 or trigger_text not in (directory / "log").read_text():
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
            child_pids = (
                Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            )
        time.sleep(0.5)
    finally:
        (os.kill if signal_number == signal.SIGKILL else os.killpg)(process.pid, signal_number)
        process.wait(60)
    while find_running_processes(child_pids):
        assert signal_number == signal.SIGKILL and time.monotonic() < deadline
        time.sleep(0.1)
    return process.returncode, (directory / "log").read_text()


@pytest.mark.parametrize("trigger_text", ["", "the clock is running"], ids=["starting", "running"])
def test_ctrl_c_leaves_no_process_and_no_traceback(tmp_path, trigger_text):
    code, output = run_and_interrupt(RUN_COMMAND, tmp_path, signal.SIGINT, trigger_text)
    assert code == 130
    assert "Traceback" not in output
    assert (tmp_path / "out/report.html").exists() == bool(trigger_text)


def test_nodes_exit_when_nsc_run_is_killed(tmp_path):
    _, output = run_and_interrupt(RUN_COMMAND, tmp_path, signal.SIGKILL, "the clock is running")
    assert "Traceback" not in output


def test_workers_exit_when_nsc_eval_is_killed(tmp_path):
    command = [*RUN_COMMAND[:3], "eval", "chase", "--episodes", "99", "--jobs", "2"]
    assert run_and_interrupt(command, tmp_path, signal.SIGKILL, "pybullet")[0] == -signal.SIGKILL


def test_ros2_launch_runs_scenario(tmp_path):
    pytest.importorskip("launch_ros")
    pytest.importorskip("ros2launch")
    pytest.importorskip("ros2bag")
    command = ["ros2", "launch", "node_safety_controller", "sim.launch.py", "record:=out"]
    code, output = run_and_interrupt(command, tmp_path, signal.SIGINT, "the clock is running")
    assert code == 0
    assert "Traceback" not in output
    assert json.loads((tmp_path / "out/summary.json").read_text())["robots"] == 8
