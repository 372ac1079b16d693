"""The safety_filter node in its own process, over real DDS."""

import math
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("rclpy")

from geometry_msgs.msg import TransformStamped, Twist, TwistStamped
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from node_harness import WAIT_TIMEOUT, create_healthy_messages
from rcl_interfaces.srv import DescribeParameters
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Bool
from visualization_msgs.msg import MarkerArray

from node_safety_controller.adapters.messages import compute_message_age, parse_discs
from node_safety_controller.jit.cache import get_cache_store
from node_safety_controller.ros.node_runner import LATCHED_QOS
from node_safety_controller.ros.publishers import create_disc_cloud, make_stamp


def create_fault_cases(bench):
    """Return (fault injection function, expected substring of the diagnostic message) pairs."""

    def set_field(topic, path, value):
        *parents, leaf = path.split(".")
        return lambda: setattr(reduce(getattr, parents, bench.messages[topic]), leaf, value)

    def set_message(topic, message):
        return lambda: bench.messages.update({topic: message})

    def stop_topic(topic):
        return lambda: bench.messages.pop(topic)

    def skew_then_stop_scan():
        bench.messages["scan"].header.stamp = make_stamp(bench.clock + 500)
        bench.wait_until(lambda: "in the future" in bench.diagnostic_message)
        del bench.messages["scan"]

    def reset_odometry_and_stop_scan():
        bench.messages["odom"].pose.pose.position.x = 50.0
        del bench.messages["scan"]

    return [
        (stop_topic("cmd_vel_nominal"), "no nominal command"),
        (set_message("estop", Bool(data=True)), "e-stop"),
        (stop_topic("scan"), "scan: silent"),
        (stop_topic("odom"), "odom: silent"),
        (set_field("scan", "ranges", [math.nan] * 63), "no beam"),
        (set_field("scan", "ranges", [math.inf] * 63), "vanished"),
        (set_field("scan", "ranges", [3.0] * 100_001), "at most"),
        (set_field("scan", "header.stamp", make_stamp(1.0)), "check clocks"),
        (skew_then_stop_scan, "scan: silent"),
        (reset_odometry_and_stop_scan, "scan"),
        (set_field("odom", "twist.twist.angular.z", math.inf), "odom"),
        (set_field("odom", "pose.pose.position.x", math.nan), "odom"),
        (set_field("cmd_vel_nominal", "twist.linear.x", math.nan), "finite"),
        (
            set_message("obstacles", create_disc_cloud(make_stamp(0), "map", [9, 9, 0, 0, 1], 0)),
            "'map'",
        ),
    ]


def test_each_fault_stops_robot_within_half_a_second_plus_braking_time(bench):
    """Use a /clock that waits for the filter, so that machine load cannot affect the result."""
    bench.clock, clock = 100.0, bench.node.create_publisher(Clock, "/clock", 10)

    def advance_clock():
        if (
            bench.last_command is None
            or compute_message_age(bench.last_command.header, bench.clock) < 0.05
        ):
            bench.clock += 0.02
        clock.publish(Clock(clock=make_stamp(bench.clock)))

    def restore_inputs():
        bench.messages = create_healthy_messages() | {"estop": Bool(data=False)}
        bench.messages["cmd_vel_nominal"] = TwistStamped(twist=bench.messages["cmd_vel_nominal"])

    bench.node.create_timer(0.02, advance_clock)
    restore_inputs()
    options = ("use_sim_time:=true", "command_type:=twist_stamped", "obstacles.optional:=true")
    bench.start(*options, command_type=TwistStamped)
    for inject_fault, expected_text in create_fault_cases(bench):
        restore_inputs()
        bench.wait_until(lambda: bench.speed == 0.2 and bench.diagnostic_message == "passed")
        inject_fault()
        fault_time = bench.clock
        bench.wait_until(lambda: bench.speed == 0)
        assert -compute_message_age(bench.last_command.header, fault_time) <= 0.5 + 0.2 / 2.5, (
            expected_text
        )
        bench.expect_steady_zeros(expected_text)
    restore_inputs()
    bench.clock = 50.0  # as when a bag loops
    bench.wait_until(lambda: bench.speed == 0.2 and bench.last_command.header.stamp.sec < 100)


def test_bag_clock_can_start_late_pause_and_loop(bench):
    bench.clock = 1.7e9
    bench.clock_step = 0.01
    clock = bench.node.create_publisher(Clock, "/clock", 10)

    def advance_clock():
        bench.clock += bench.clock_step
        clock.publish(Clock(clock=make_stamp(bench.clock)))
        for topic in ("odom", "scan"):
            bench.messages[topic].header.stamp = make_stamp(bench.clock)

    bench.node.create_timer(0.01, advance_clock)
    bench.start_driving("use_sim_time:=true")
    bench.clock_step = 0.0
    bench.expect_steady_zeros("/clock")
    bench.clock_step, bench.messages["scan"].ranges = 0.01, [0.2] * 5
    bench.wait_until(lambda: bench.diagnostic_values["limiter"] == "scan")
    # Loop to a start where the obstacle is out of view: the obstacle memory must be cleared.
    bench.messages["scan"].ranges, bench.messages["scan"].angle_min = [3.0] * 5, 2.0
    bench.clock -= 60.0
    bench.wait_until(
        lambda: bench.speed == pytest.approx(0.2) and bench.diagnostic_message == "passed"
    )
    assert (
        float(bench.diagnostic_values["clearance"]) > 2.0
        and int(bench.diagnostic_values["missed_ticks"]) < 1000
    )


def test_timer_ticks_on_wall_clock_after_nominal_commands_stop(bench):
    bench.start_driving()
    del bench.messages["cmd_vel_nominal"]
    bench.expect_steady_zeros("no nominal command")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_last_command_after_signal_is_zero(bench, signal_number):
    bench.start_driving()
    bench.process.send_signal(signal_number)
    bench.wait_until(lambda: bench.speed == 0 and bench.process.poll() is not None)
    assert bench.process.returncode == 0


def test_estop_latched_before_start_holds_until_released(bench):
    estop = bench.node.create_publisher(Bool, "estop", LATCHED_QOS)
    estop.publish(Bool(data=True))
    bench.start()
    bench.expect_steady_zeros("e-stop")
    estop.publish(Bool(data=False))
    bench.wait_until(lambda: bench.speed == 0.2)


def test_obstacles_topic_stops_robot_and_markers_are_published(bench):
    bench.start_driving()
    edge_x = bench.place_obstacle(0.5) - 0.25
    bench.expect_steady_zeros("steered for obstacles")
    bench.wait_until(lambda: bench.diagnostic_values["command"].startswith(("0.000", "-0.000")))
    assert bench.diagnostic_values["wish"] == "0.200 0.000 0.000"
    limiting_point = [*map(float, bench.diagnostic_values["limiting_point"].split())]
    assert limiting_point == pytest.approx([edge_x, 0.0], abs=6e-4)
    assert float(bench.diagnostic_values["clearance"]) == pytest.approx(0.05, abs=0.03)
    assert {"age.odom", "age.scan", "tick_time_ms", "missed_ticks"} <= set(bench.diagnostic_values)
    marker_arrays = []
    bench.node.create_subscription(MarkerArray, "safety/markers", marker_arrays.append, 1)
    bench.wait_until(lambda: marker_arrays)
    markers = {marker.ns: marker for marker in marker_arrays[0].markers}
    assert set(markers) == {"footprint", "wish", "command", "limiter", "status"}
    assert markers["limiter"].pose.position.x == pytest.approx(edge_x)


def test_second_filter_in_process_shares_clock_and_topics_and_serves_requests(bench):
    bench.clock, clock = 100.0, bench.node.create_publisher(Clock, "/clock", 10)

    def advance_clock():
        bench.clock += 0.02
        clock.publish(Clock(clock=make_stamp(bench.clock)))

    bench.node.create_timer(0.02, advance_clock)
    options = ("robots:=[first, '']", "use_sim_time:=true", "obstacles.topic:=/bot/obstacles")
    bench.start_driving(*options)
    client = bench.node.create_client(GetState, "safety_filter/get_state")
    bench.wait_until(client.service_is_ready)
    bench.wait_until((state := client.call_async(GetState.Request())).done)
    assert state.result().current_state.label == "active"
    bench.place_obstacle(0.5)
    bench.expect_steady_zeros("for obstacles")
    del bench.messages["cmd_vel_nominal"]
    bench.expect_steady_zeros("no nominal command")
    assert [bench.node.count_subscribers(topic) for topic in ("/clock", "/bot/obstacles")] == [1, 1]


def test_shadow_mode_publishes_only_on_safety_cmd_vel(bench):
    bench.messages["odom"].twist.twist.linear.x = 0.2
    bench.start_driving("shadow:=true", topic="safety/cmd_vel")
    assert bench.node.count_publishers("/bot/cmd_vel") == 0


def test_script_can_run_node_with_custom_barrier(bench):
    script = (
        "from node_safety_controller.ros.filter_node import run;run({'edge': lambda x, y, yaw: -x})"
    )
    bench.start(program=("-c", script))
    bench.expect_steady_zeros("for edge")


def test_parameters_are_described_with_their_ranges(bench):
    bench.start()
    client = bench.node.create_client(DescribeParameters, "safety_filter/describe_parameters")
    bench.wait_until(lambda: client.service_is_ready() and bench.command_count)
    future = client.call_async(DescribeParameters.Request(names=["robot.radius", "scan.timeout"]))
    bench.wait_until(future.done)
    descriptors = future.result().descriptors
    assert [descriptor.floating_point_range[0].to_value for descriptor in descriptors] == [1000, 2]
    assert all(descriptor.description and descriptor.read_only for descriptor in descriptors)


def test_cloud_of_1_3_million_points_is_received(bench):
    cloud = create_disc_cloud(
        make_stamp(0), "camera", np.tile([0.25, 0, 0, 0, 0], (1_310_720, 1)), 0
    )
    publisher = bench.node.create_publisher(PointCloud2, "cloud", 1)
    bench.node.create_timer(0.5, lambda: publisher.publish(cloud))
    bench.start(
        "sources:=[cloud]", "cloud.mount:=[0.0, 0.0, 0.3, 0.0, 0.0, 0.0]", "cloud.timeout:=2"
    )
    bench.expect_steady_zeros("steered for cloud")


def test_ackermann_drive_stamped_commands_are_filtered(bench):
    drive_class = pytest.importorskip("ackermann_msgs.msg").AckermannDriveStamped
    nominal_command = bench.messages["cmd_vel_nominal"] = drive_class()
    nominal_command.drive.speed, nominal_command.drive.steering_angle = 0.2, 0.25
    ackermann_options = (
        "kinematics:=ackermann",
        "wheelbase:=0.3",
        "max_steer:=0.4",
        "max_steer_rate:=3",
    )
    bench.start_driving(
        "command_type:=ackermann",
        *(f"robot.{option}" for option in ackermann_options),
        command_type=drive_class,
    )
    bench.wait_until(lambda: bench.last_command.drive.steering_angle == 0.25)


def test_node_publishes_announcement_to_peers(bench):
    announcements = []
    bench.node.create_subscription(PointCloud2, "peers", announcements.append, 1)
    bench.start_driving("peers.id:=41")
    bench.wait_until(lambda: announcements)
    discs, ids = parse_discs(announcements[0])
    assert (discs[0], ids) == (pytest.approx([0, 0, 0, 0, 0.2]), [41])


def test_twist_stamped_commands_are_filtered(bench):
    bench.messages["cmd_vel_nominal"] = TwistStamped(twist=bench.messages["cmd_vel_nominal"])
    bench.start_driving("command_type:=twist_stamped", command_type=TwistStamped)
    assert "ERROR" not in bench.log


def test_command_type_mismatch_is_logged(bench):
    bench.messages["cmd_vel_nominal"] = TwistStamped()
    bench.start()
    bench.wait_until(lambda: "TwistStamped where Twist is expected" in bench.log)
    assert "command_type" in bench.log


def test_sim_time_without_clock_commands_zero(bench):
    bench.start("use_sim_time:=true")
    bench.expect_steady_zeros("/clock")


def test_scan_without_mount_names_frame_until_tf_arrives(bench):
    bench.start(edit=("    scan:\n      mount: [0.1, 0, 0]\n", ""))
    bench.expect_steady_zeros("'laser'")
    message_type = pytest.importorskip("tf2_msgs.msg").TFMessage
    transform = TransformStamped(child_frame_id="laser")
    transform.header.frame_id = "base_link"
    static_publisher = bench.node.create_publisher(message_type, "/tf_static", LATCHED_QOS)
    static_publisher.publish(message_type(transforms=[transform]))
    bench.wait_until(lambda: bench.speed == 0.2)


def test_deactivating_sends_zero_and_activating_resumes(bench):
    bench.start_driving()
    client = bench.node.create_client(ChangeState, "safety_filter/change_state")
    bench.wait_until(client.service_is_ready)
    for transition_id, speed in (
        (Transition.TRANSITION_DEACTIVATE, 0),
        (Transition.TRANSITION_ACTIVATE, 0.2),
    ):
        client.call_async(ChangeState.Request(transition=Transition(id=transition_id)))
        bench.wait_until(lambda speed=speed: bench.speed == speed)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("max_speed: ", "max_speed: -"), "robot.yaml: robot.max_speed: should be greater than 0"),
        (("margin", "margn"), "robot.yaml: margn: unknown key"),
        (("[scan]", "[scan"), "robot.yaml: bad YAML"),
    ],
)
def test_invalid_parameter_file_logs_one_line_and_exits_with_2(bench, edit, message):
    bench.start(edit=edit)
    assert bench.process.wait(WAIT_TIMEOUT) == 2
    assert message in bench.log
    assert bench.log.count("\n") == 1


def test_compiling_node_holds_zero_reports_reason_and_exits_on_sigint(bench, monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "empty"))
    bench.start()
    bench.expect_steady_zeros("compiling the safety filter")
    assert bench.diagnostic_values == {"status": "starting"}
    assert "stopped: compiling the safety filter" in bench.log
    bench.process.send_signal(signal.SIGINT)
    assert bench.process.wait(15) == 0


def test_node_with_corrupt_cache_entries_recompiles_and_drives(
    bench, make_filter, monkeypatch, tmp_path
):
    make_filter()
    cache_directory = tmp_path / "cache/nsc"
    for directory in get_cache_store().directories:
        shutil.copytree(directory, cache_directory, dirs_exist_ok=True)
    entries = list(cache_directory.glob("*.InputMonitor.*.nbc"))
    for entry in entries:
        entry.write_bytes(b"")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(cache_directory.parent))
    bench.start_driving()
    assert "compiling the safety filter" in bench.log
    assert any(entry.stat().st_size for entry in entries)


def start_with_blocked_loader(bench, *options, **start_options):
    """Start a node whose filter is not constructed until the returned function is called."""
    release_file = bench.directory / "gate"
    script = f"""
import os, time
from node_safety_controller.ros import filter_node
create_filters = filter_node.FilterLoader._create_filters

def create_filters_when_released(loader, *args):
    while not (loader._cancelled or os.path.exists({str(release_file)!r})):
        time.sleep(0.01)
    return create_filters(loader, *args)

filter_node.FilterLoader._create_filters = create_filters_when_released
filter_node.run({{}})
"""
    bench.start(*options, program=("-c", script), **start_options)
    bench.expect_steady_zeros("loading the safety filter")
    return release_file.touch


def test_estop_published_once_while_loading_holds_after_loading(bench):
    release_loader = start_with_blocked_loader(bench)
    estop = bench.node.create_publisher(Bool, "estop", 1)
    bench.wait_until(lambda: estop.get_subscription_count() >= 2)
    estop.publish(Bool(data=True))
    bench.expect_steady_zeros("loading")
    release_loader()
    bench.expect_steady_zeros("e-stop")
    estop.publish(Bool(data=False))
    bench.wait_until(lambda: bench.speed == 0.2)


def test_loading_node_holds_zero_without_sim_clock_and_can_be_deactivated(bench):
    start_with_blocked_loader(bench, "use_sim_time:=true")
    client = bench.node.create_client(ChangeState, "safety_filter/change_state")
    bench.wait_until(client.service_is_ready)
    transition = Transition(id=Transition.TRANSITION_DEACTIVATE)
    bench.wait_until((future := client.call_async(ChangeState.Request(transition=transition))).done)
    assert future.result().success


def test_loading_shadow_node_commands_nothing(bench):
    start_with_blocked_loader(bench, "shadow:=true", topic="safety/cmd_vel")
    assert bench.node.count_publishers("/bot/cmd_vel") == 0


def test_node_module_does_not_import_numba():
    code = "import sys, node_safety_controller.ros.filter_node; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_node_starts_if_lifecycle_constructor_reads_clock(bench):
    """Read the clock in the lifecycle constructor, as Lyrical's rclpy does."""
    script = """
from rclpy.lifecycle.node import LifecycleNodeMixin
from node_safety_controller.ros.filter_node import run
initialize = LifecycleNodeMixin.__init__

def initialize_with_clock(node, **options):
    node.get_clock().now()
    initialize(node, **options)

LifecycleNodeMixin.__init__ = initialize_with_clock
run({})
"""
    bench.start_driving(program=("-c", script))


def test_missed_ticks_are_counted(bench):
    bench.start_driving()
    bench.wait_until(lambda: "missed_ticks" in bench.diagnostic_values)
    initial_count = int(bench.diagnostic_values["missed_ticks"])
    bench.process.send_signal(signal.SIGSTOP)
    time.sleep(0.3)
    bench.process.send_signal(signal.SIGCONT)
    bench.wait_until(lambda: int(bench.diagnostic_values["missed_ticks"]) >= initial_count + 10)


def test_launch_respawns_killed_filter_with_zero_command(bench):
    pytest.importorskip("ros2launch")
    bench.node.create_subscription(Twist, "cmd_vel", bench.on_command, 100)
    command = ["ros2", "launch", "node_safety_controller", "robot.launch.py"]
    bench.process = subprocess.Popen([*command, "config:=differential", "namespace:=bot"])
    bench.wait_until(lambda: bench.speed == 0.2)
    pid = bench.process.pid
    (child,) = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    os.kill(int(child), signal.SIGKILL)
    del bench.messages["cmd_vel_nominal"]
    bench.expect_steady_zeros("no nominal command")
