"""Test of three robots and the simulator on four hosts, emulated as private network namespaces."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("rclpy")
pytest.importorskip("pybullet")

from node_safety_controller import load_config
from node_safety_controller.config.ros_parameters import write_sections

NODE_COMMAND = [sys.executable, "-m", "node_safety_controller", "node"]
ROUTES = [((-2, 0), (4, 0)), ((0, -5), (0, 3)), ((6, 0), (-3, 0))]  # all cross the origin
WAIT_FOR_ROBOT_0_NEAR_ORIGIN_SCRIPT = """
import os, rclpy
from nav_msgs.msg import Odometry
rclpy.init()
node, x_positions = rclpy.create_node("watcher"), [0.0]
node.create_subscription(
    Odometry, "/robot_0/odom", lambda odom: x_positions.append(odom.pose.pose.position.x), 1
)
while x_positions[-1] < 1.4:
    rclpy.spin_once(node)
os._exit(0)  # exit immediately
"""


def run_ip_command(host, command):
    subprocess.run(["ip", "-n", host, *command.split()], check=True, capture_output=True)


@pytest.fixture
def hosts():
    """Create four hosts on an isolated switch."""
    switch, *host_names = (f"nsc-{os.getpid()}-{name}" for name in ("switch", 0, 1, 2, "sim"))
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", switch]).returncode:
        pytest.skip("needs iproute2 and permission to create network namespaces")
    try:
        run_ip_command(switch, "link add name lan up type bridge mcast_snooping 0")
        for i, name in enumerate(host_names):
            subprocess.run(["ip", "netns", "add", name], check=True)
            run_ip_command(
                switch, f"link add port{i} up master lan type veth peer name eth0 netns {name}"
            )
            run_ip_command(name, f"address add 10.0.0.{i + 1}/24 dev eth0")
            for command in ("link set lo up", "link set eth0 up", "route add default dev eth0"):
                run_ip_command(name, command)
        yield switch, host_names
    finally:
        for name in (switch, *host_names):
            subprocess.run(["ip", "netns", "delete", name])


@pytest.fixture
def start_process(tmp_path):
    processes = []
    network_environment = dict.fromkeys(
        ("ROS_AUTOMATIC_DISCOVERY_RANGE", "NSC_SIM_DISCOVERY_RANGE"), "SUBNET"
    )
    network_environment["FASTDDS_BUILTIN_TRANSPORTS"] = "UDPv4"  # real hosts share no memory

    def start_process(host, *command):
        with (tmp_path / f"{host}.log").open("a") as log:
            command = ["ip", "netns", "exec", host, *command]
            options = {
                "cwd": tmp_path,
                "env": os.environ | network_environment,
                "stdout": log,
                "stderr": log,
            }
            processes.append(subprocess.Popen(command, **options))
        return processes[-1]

    yield start_process
    for process in processes:
        process.send_signal(signal.SIGINT)
    for process in processes:
        process.wait(60)


def create_filter_command(robot_index):
    return [
        *NODE_COMMAND,
        "safety_filter",
        "--ros-args",
        "--params-file",
        f"{robot_index}.yaml",
        "-r",
        f"__ns:=/robot_{robot_index}",
    ]


def test_disconnected_robot_stops_and_peers_avoid_collision(hosts, start_process, tmp_path):
    switch, (*robots, simulator) = hosts
    routes = [{"start": start, "goal": goal} for start, goal in ROUTES]
    scenario = {
        "fleet": {"count": 3, "sources": ["peers"]},
        "trips": {"routes": routes, "speed": 0.8},
    }
    (tmp_path / "world.yaml").write_text(json.dumps(scenario))
    for i, ((x, y), (goal_x, goal_y)) in enumerate(ROUTES):
        # No lidar and separate odom frames: robots detect each other only through /peers.
        parameters = load_config("holonomic").to_parameters()
        del parameters["scan"]
        parameters |= {"sources": ["peers"], "peers": {"topic": "/peers"}, "use_sim_time": True}
        heading = float(np.arctan2(goal_y - y, goal_x - x))
        parameters |= {"shared_frame": "map", "odom_origin": [x, y, heading]}
        write_sections(tmp_path / f"{i}.yaml", {"/**": parameters})
        start_process(robots[i], *create_filter_command(i))
    watcher = start_process(simulator, sys.executable, "-c", WAIT_FOR_ROBOT_0_NEAR_ORIGIN_SCRIPT)
    options = (
        "scenario:=world.yaml",
        "onboard:=true",
        "wait_for_fleet:=true",
        "duration:=18",
        "out:=out",
    )
    sim = start_process(
        simulator,
        *NODE_COMMAND,
        "sim_bridge",
        "--ros-args",
        *(argument for option in options for argument in ("-p", option)),
    )
    assert watcher.wait(180) == 0
    run_ip_command(switch, "link set port0 down")
    assert sim.wait(180) == 0

    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["collisions"], summary["arrival_rate"]) == (0, pytest.approx(2 / 3))
    assert summary["min_clearance"] > 0.05
    animation = json.loads(
        re.search("const run = (.*);", (tmp_path / "out/report.html").read_text())[1]
    )
    paths = np.array([frame["poses"] for frame in animation["frames"]])[..., :2]
    assert np.ptp(paths[-100:, 0], axis=0).max() < 0.02
    assert abs(paths[:, 2, 1]).max() > 0.45  # robot 0 stopped on robot 2's route
    assert "stopped: " in (tmp_path / f"{robots[0]}.log").read_text()
