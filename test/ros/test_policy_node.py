"""Tests of the policy node with a driver or a module, in a separate process over real DDS."""

import pytest

pytest.importorskip("rclpy")
pytest.importorskip("torch")

from doc_examples import read_code_blocks
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Path

from node_safety_controller.ros.node_runner import LATCHED_QOS

POLICY_NODE_ARGS = ("-m", "node_safety_controller", "node", "policy")


def create_path_message(frame, *x_positions):
    message = Path()
    message.header.frame_id = frame
    for x in x_positions:
        message.poses.append(pose := PoseStamped())
        pose.pose.position.x = x
    return message


def test_driver_follows_latched_plan_and_stops_without_plan_or_scan(bench):
    del bench.messages["cmd_vel_nominal"]
    plan_publisher = bench.node.create_publisher(Path, "plan", LATCHED_QOS)
    plan_publisher.publish(create_path_message("odom", 0.0, 2.0))
    bench.start("checkpoint:=barn", "speed:=0.3", topic="cmd_vel_nominal", program=POLICY_NODE_ARGS)
    for invalid_path, expected_reason in (
        (create_path_message("map", 0.0, 2.0), "no transform from 'map'"),
        (create_path_message("odom"), "empty"),
    ):
        bench.wait_until(lambda: 0.2 < (bench.speed or 0) <= 0.3)
        plan_publisher.publish(invalid_path)
        bench.wait_until(
            lambda expected_reason=expected_reason: (
                bench.speed == 0 and expected_reason in bench.log
            )
        )
        plan_publisher.publish(create_path_message("odom", 0.0, 2.0))
    bench.wait_until(lambda: bench.speed > 0.2)
    del bench.messages["scan"]
    bench.wait_until(lambda: bench.speed == 0 and "stopped: scan" in bench.log)


def test_documented_script_hosts_module_and_stops_without_scan(bench):
    del bench.messages["cmd_vel_nominal"]
    (script := bench.directory / "mine.py").write_text(
        read_code_blocks("training.md", "python")[-1]
    )
    bench.messages["target"] = target = PoseStamped()
    target.pose.position.x = 2.0
    bench.start(topic="cmd_vel_nominal", program=(script,))
    bench.wait_until(lambda: (bench.speed or 0) > 0.2)
    del bench.messages["scan"]
    bench.wait_until(lambda: bench.speed == 0 and "stopped: scan" in bench.log)


def test_driver_without_filter_parameter_file_exits_with_error(nsc):
    process = nsc("node", "policy", "--ros-args", "-p", "checkpoint:=barn")
    assert process.returncode == 2
    assert "give a driver the filter's parameter file" in process.stderr


def test_chaser_follows_target_in_odom_frame_and_stops_without_odometry(bench):
    del bench.messages["cmd_vel_nominal"]
    bench.messages["target"] = target = PoseStamped()
    target.header.frame_id, target.pose.position.x = "map", 5.0
    bench.start(topic="cmd_vel_nominal", program=POLICY_NODE_ARGS)
    bench.wait_until(lambda: bench.speed == 0 and "publish the pose in 'odom'" in bench.log)
    target.header.frame_id = "odom"
    bench.wait_until(lambda: bench.speed > 0.2)
    del bench.messages["odom"]
    bench.wait_until(lambda: bench.speed == 0)
