import json
import math
import re
import subprocess
import sys
from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("rosbags")
from recordings import BagBuilder
from rosbags.highlevel import AnyReader

from node_safety_controller import Config, InputError, SafetyFilter, load_config
from node_safety_controller.adapters.messages import parse_points
from node_safety_controller.bags import open_bag
from node_safety_controller.cli import main
from node_safety_controller.config.file_loader import CONFIG, locate_file
from sim_bridge.replay.launch_graph import create_playback

MOUNT_FROM_TF = ("--set", "scan.mount=null")


@pytest.fixture
def replay(call, tmp_path):
    """Return a function that replays a recording and returns the summary or the error message."""

    def run_replay(recording, *options, name=None, **write_options):
        bag = recording.write(
            tmp_path / (name or f"{len(list(tmp_path.iterdir()))}.bag"), **write_options
        )
        code, stdout, stderr = call("replay", bag, "--config", "differential", "--json", *options)
        assert (code, stderr.count("\n")) in ((0, 0), (2, 1)), stderr
        return stderr if code else json.loads(stdout)

    return run_replay


def get_key_metrics(summary):
    return [summary[key] for key in ("scans", "ticks", "statuses", "min_clearance")]


def test_wall_approach_reports_interventions_and_limiter(replay):
    summary = replay(BagBuilder().record_wall_approach())
    assert (summary["scans"], summary["fault_ticks"], summary["open_loop"]) == (40, 0, True)
    assert summary["ticks"] == pytest.approx(200, abs=2)
    assert summary["mounts"] == {"scan": [0, 0, 0]} and set(summary["limiters"]) == {"scan"}
    infeasible_event = next(
        entry for entry in summary["worst_moments"] if entry["kind"] == "infeasible"
    )
    assert (
        infeasible_event["t"] > 3.5
        and infeasible_event["command"][0] < infeasible_event["wish"][0] == 0.5
    )
    assert replay(BagBuilder().record_wall_approach(wall=9.0))["interventions"] == 0


def test_metrics_are_independent_of_bag_format_topic_names_and_clock_skew(replay):
    expected = get_key_metrics(replay(BagBuilder().record_wall_approach()))
    assert get_key_metrics(replay(BagBuilder("ros1").record_wall_approach())) == expected
    assert (
        get_key_metrics(replay(BagBuilder().record_wall_approach(prefix="/a/b", topic="/lidar")))
        == expected
    )
    for skew, expected_note in ((5.0, "ahead"), (-5e6, "before it was recorded")):
        summary = replay(BagBuilder().record_wall_approach(skew=skew))
        assert get_key_metrics(summary) == expected and expected_note in summary["notes"][0]


def test_mounts_are_resolved_from_late_transforms(replay):
    recording = BagBuilder().record_wall_approach(wall=2.15, yaw=math.pi / 2)
    assert "from 'laser' to 'base'" in replay(recording, *MOUNT_FROM_TF)
    recording.add_transform(3.0, "base", "deck", x=0.1)
    recording.add_transform(1.0, "/deck", "laser", yaw=math.pi / 2, topic="/tf")
    summary = replay(recording, *MOUNT_FROM_TF)
    assert summary["mounts"] == {"scan": [0.1, 0.0, 1.5708]} and summary["fault_ticks"] == 0
    assert summary["interventions"] == replay(BagBuilder().record_wall_approach())["interventions"]


def test_ambiguous_topics_are_listed_and_selectable(replay):
    recording = BagBuilder().record_wall_approach(topic="/front")
    for k in range(40):
        recording.add_wall_scan(k / 10, 9.0, "/rear")
    assert "/front, /rear; choose with --topic scan=NAME" in replay(recording)
    assert replay(recording, "--topic", "scan=rear")["interventions"] == 0
    assert "no such role" in replay(recording, "--topic", "lidar=/rear")
    assert "/odom is not a non-empty LaserScan topic" in replay(recording, "--topic", "scan=/odom")
    two_source_options = (
        "--set",
        "sources=[front, back]",
        "--set",
        "back={type: scan, mount: [0, 0, 0]}",
    )
    summary = replay(
        recording, *two_source_options, "--set", "front={type: scan, mount: [0, 0, 0]}"
    )
    assert (summary["topics"]["back"], summary["scans"]) == ("/rear", 80)


def test_fleet_robot_uses_only_topics_in_own_namespace(replay):
    recording = (
        BagBuilder().record_wall_approach(1, prefix="/a").record_wall_approach(1, prefix="/b")
    )
    recording.add("/obstacles", 0.0, recording.create_message("sensor_msgs/PointCloud2"))
    topics = replay(recording, "--topic", "odom=/b/odom")["topics"]
    assert topics == {"odom": "/b/odom", "scan": "/b/scan", "cmd_vel_nominal": "/b/cmd_vel"}
    summary = replay(recording, "--topic", "odom=/b/odom", "--set", "obstacles.topic=/obstacles")
    assert summary["topics"]["obstacles"] == "/obstacles"


def test_replay_reproduces_recorded_filter_commands(replay):
    """Reproduce every command of a closed-loop, lock-step recording with no dropped messages."""
    safety_filter = SafetyFilter(load_config("differential"))
    recording = BagBuilder()
    sent_speeds = [0.0] * 5
    x = speed = 0.0
    for k in range(200):
        t, first_row_index = k / 50, len(recording.rows)
        recording.add_odometry(t, x, speed)
        safety_filter.update_odometry(
            now := recording.rows[first_row_index][0] * 1e-9, (x, 0, 0), (speed, 0, 0)
        )
        if k % 5 == 0:
            recording.add_wall_scan(t, 2.0 - x)
            scan = recording.rows[first_row_index + 1][2]
            safety_filter.update_scan(
                now, scan.ranges, scan.angle_min, scan.angle_increment, 0.0, 20.0
            )
        vx, _, wz = safety_filter.step(now, (1.0, 0.0, 0.0)).command
        recording.add_command(t, 1.0, "/cmd_vel_nominal")
        recording.add_command(t, vx, yaw_rate=wz)
        sent_speeds.append(vx)
        x, speed = x + (speed + sent_speeds[k]) / 100, sent_speeds[k]
    summary = replay(recording)
    assert summary["agreement"] == 1 and summary["interventions"] > 50
    assert replay(recording, "--set", "margin=0.2")["agreement"] < 0.8


def test_odometry_twist_is_nominal_command_without_command_topic(replay):
    summary = replay(BagBuilder().record_wall_approach(commands=False))
    assert "odometry" in summary["wish"] and summary["interventions"] > 0


def test_error_names_missing_input(replay):
    recording = BagBuilder().record_wall_approach()
    rows, recording.rows = recording.rows, [row for row in recording.rows if row[1] == "/scan"]
    assert "lacks odometry" in replay(recording)
    assert replay(recording, "--stationary")["min_clearance"] == pytest.approx(0.15, abs=0.01)
    recording.rows = [row for row in rows if row[1] != "/scan"]
    assert "lacks a LaserScan" in replay(recording)


def test_zero_odometry_twist_produces_warning(replay):
    recording = BagBuilder().record_wall_approach(1)
    for _, topic, message in recording.rows:
        if topic == "/odom":
            message.twist.twist.linear.x = 0.0
    assert "twist is always zero" in replay(recording)["notes"][0]


def test_cloud_is_filtered_in_full_and_exported_downsampled(replay, tmp_path):
    recording = BagBuilder().record_wall_approach(1, wall=9.0)
    points = np.full((30_000, 3), 0.5, "f4")
    points[1] = (0.0, -0.3, 0.5)
    fields = [
        recording.create_message("sensor_msgs/PointField", name=name, offset=4 * i, datatype=7)
        for i, name in enumerate("xyz")
    ]
    layout = {"fields": fields, "height": 1, "width": len(points), "point_step": 12}
    for k in range(10):
        cloud = recording.create_message("sensor_msgs/PointCloud2", k / 10, "base", **layout)
        cloud.data = points.view("u1").ravel()
        recording.add("/points", k / 10, cloud)
    summary = replay(recording, "--set", "sources=cloud", "--out", "out")
    assert summary["min_clearance"] < 0.11 and summary["topics"]["cloud"] == "/points"
    with open_bag(tmp_path / "out/replay.mcap") as bag:
        assert parse_points(next(bag.read_messages(["/replay/cloud"]))[2]).shape == (7500, 3)


def test_message_gap_counts_as_fault_and_clock_jump_is_skipped(replay):
    recording = BagBuilder().record_wall_approach(wall=9.0)
    del recording.rows[140:210]  # 1 s of messages on all topics
    recording.add_odometry(1e6, 2.0, 0.0)
    summary = replay(recording)
    assert summary["fault_ticks"] == pytest.approx(30 + 480, abs=10)
    assert summary["duration"] < 15 and "omits the gaps" in summary["notes"][0]


def test_output_is_deterministic_and_mcap_opens_with_anyreader(replay, call, tmp_path):
    summary = replay(BagBuilder().record_wall_approach(), "--out", "a", name="bag")
    command = ("replay", "bag", "--config", "differential")
    assert json.loads(call(*command, "--json")[1]) == summary
    assert "Open loop" in call(*command, "--out", "b")[1]
    for name in ("summary.json", "replay.mcap"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()
    assert call(*command, "--out", "a")[0] == 2
    with AnyReader([tmp_path / "a/replay.mcap"]) as bag:
        last_messages = {
            connection.topic: bag.deserialize(data, connection.msgtype)
            for connection, _, data in bag.messages()
        }
        assert bag.topics["/replay/cmd_vel"].msgcount == summary["ticks"]
    assert (
        last_messages["/replay/cmd_vel"].linear.x
        < last_messages["/replay/cmd_vel_nominal"].linear.x
    )
    assert {"footprint", "limiter"} < {
        entry.ns for entry in last_messages["/replay/safety/markers"].markers
    }
    assert (
        last_messages["/replay/scan"].header.frame_id
        == last_messages["/tf"].transforms[1].child_frame_id
    )
    assert "/cmd_vel" not in last_messages


def test_overwrite_preserves_bag_in_output_directory(replay, tmp_path):
    replay(BagBuilder().record_wall_approach(1), "--out", ".", "--overwrite", name="bag")
    assert (tmp_path / "bag/metadata.yaml").exists()


def test_truncated_bag_is_replayed_up_to_truncation(call, tmp_path):
    data = (BagBuilder().record_wall_approach().write(tmp_path / "bag") / "bag.mcap").read_bytes()
    (tmp_path / "partial.mcap").write_bytes(data[: len(data) // 2])
    summary = json.loads(call("replay", "partial.mcap", "--config", "differential", "--json")[1])
    assert 15 < summary["scans"] < 25 and "truncated" in summary["notes"][0]


def test_policies_supply_nominal_command(replay, tmp_path):
    pytest.importorskip("torchdiffeq")
    recording = BagBuilder().record_wall_approach(2, wall=9.0)
    summary = replay(recording, "--policy", "chaser")
    assert "no target" in summary["notes"][0] and not summary["statuses"]["no_wish"]
    for k in range(20):
        target = recording.create_message("geometry_msgs/PoseStamped", k / 10, "odom")
        target.pose.position.x = -5.0
        recording.add("/goal", k / 10, target)
    nominal_speeds = {}
    for policy in ("chaser", "barn"):
        options = ("--policy", policy, "--set", "policy.invariance=false", "--out", policy)
        notes = replay(recording, *options)["notes"]
        with AnyReader([tmp_path / policy / "replay.mcap"]) as bag:
            messages = list(bag.messages(bag.topics["/replay/cmd_vel_nominal"].connections))
            nominal_speeds[policy] = bag.deserialize(
                messages[30][2], messages[30][0].msgtype
            ).linear.x
    assert nominal_speeds["chaser"] < -0.2 and nominal_speeds["barn"] > 0.2 and "route" in notes[0]


def test_replay_without_policy_imports_no_torch_pybullet_or_ros(tmp_path):
    bag = BagBuilder().record_wall_approach(1).write(tmp_path / "bag")
    code = (
        "import sys; from node_safety_controller.cli import main; sys.exit(main(sys.argv[1:]) or "
        "len(set(sys.modules) & {'torch', 'safetensors', 'pybullet', 'rclpy', 'PIL', 'dask'}))"
    )
    options = ["replay", bag, "--config", "holonomic", "--out", tmp_path / "out"]
    assert subprocess.run([sys.executable, "-c", code, *options]).returncode == 0


def test_launch_file_remaps_all_topics_into_replay_namespace(tmp_path):
    recording = BagBuilder().record_wall_approach(1, prefix="/bot")
    recording.add_transform(0.0, "base", "laser")
    args = {"bag": str(recording.write(tmp_path / "bag")), "topics": "odom=/bot/odom"}
    args |= {
        "config": str(locate_file("turtlebot4", CONFIG)),
        "loop": "true",
        "rate": "2",
        "start": "0",
    }
    playback = create_playback(args)
    played_topics = playback.command[
        playback.command.index("--topics") + 1 : playback.command.index("--remap")
    ]
    remappings = dict(rule.split(":=") for rule in playback.command if ":=" in rule)
    assert set(remappings) == {*played_topics, "/clock"} and "--loop" in playback.command
    assert remappings["/bot/cmd_vel"] == "/replay/cmd_vel_nominal"
    assert all(name.startswith("/replay/") for name in remappings.values())
    config = Config.from_parameters(playback.node.parameters)
    assert config.shadow and config.use_sim_time and config.command_type == "twist"
    with pytest.raises(InputError, match="topics: should be NAME=VALUE, but is odom"):
        create_playback(args | {"topics": "odom"})


EDGE_CASE_NUMBERS = st.sampled_from([math.nan, math.inf, -math.inf, 0.0, -1.0, 1e30, -3e38])
NUMERIC_FIELDS = {
    "/odom": ("pose.pose.position.x", "pose.pose.orientation.w", "twist.twist.linear.x"),
    "/scan": ("angle_min", "angle_increment", "range_min", "range_max", "ranges"),
    "/cmd_vel": ("linear.x", "angular.z"),
    "/cmd_vel_nominal": ("linear.x", "linear.y", "angular.z"),
    "/tf_static": ("transform.translation.x", "transform.rotation.w"),
}
CORRUPTED_FIELDS = st.sampled_from(
    [(topic, field) for topic in NUMERIC_FIELDS for field in NUMERIC_FIELDS[topic]]
)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=40)
@given(st.lists(st.tuples(CORRUPTED_FIELDS, EDGE_CASE_NUMBERS, st.integers(1, 4)), max_size=3))
def test_edge_case_numbers_produce_valid_report_or_input_error(tmp_path_factory, faults):
    recording = BagBuilder().record_wall_approach(1.5, wall=1.2)
    directory = tmp_path_factory.mktemp("edge_cases")
    recording.add_transform(0.0, "base", "laser")
    for k in range(15):
        recording.add_command(k / 10, 0.5, "/cmd_vel_nominal")
    for (topic, field), value, stride in faults:
        *parents, leaf = field.split(".")
        for message in [row[2] for row in recording.rows if row[1] == topic][::stride]:
            owner = reduce(getattr, parents, getattr(message, "transforms", [message])[0])
            setattr(owner, leaf, np.full(9, value, "f4") if leaf == "ranges" else value)
    bag = str(recording.write(directory / "bag"))
    code = main(["replay", bag, "--config", "jackal", "--out", str(directory)])
    assert code in (0, 2) and main(["calibrate", bag]) == 2
    if code == 0:
        assert not re.search(r"[,:\[]-?(NaN|Infinity)", (directory / "report.html").read_text())
        json.dumps(json.loads((directory / "summary.json").read_text()), allow_nan=False)


def test_scan_of_another_robot_is_not_used(replay):
    recording = BagBuilder().record_wall_approach(prefix="/b")
    recording.add_odometry(0.0, 0.0, 0.0, "/a/odom")
    assert "lacks a LaserScan" in replay(recording, "--topic", "odom=/a/odom")


def test_early_transform_causes_no_fault_and_mount_mismatch_produces_warning(replay):
    recording = BagBuilder().record_wall_approach()
    recording.add_transform(-3.0, "base", "laser", yaw=math.pi)
    summary = replay(recording)
    assert summary["fault_ticks"] == 0 and "the bag's final TF pose" in " ".join(summary["notes"])
    assert "did you mean 'mount'" in replay(recording, "--set", "scan.muont=null")
