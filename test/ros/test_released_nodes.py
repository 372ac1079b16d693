"""The ROS programs and names in the manual of version 0.1.0. See test_released_interface.py."""

import ast
from pathlib import Path

import pytest

pytest.importorskip("rclpy")

from geometry_msgs.msg import PoseStamped

from node_safety_controller.adapters.messages import PEER_FIELDS
from sim_bridge.ros.sim_node import SimParameters

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / "test/docs/released_programs"


def test_custom_barrier_program_stops_at_barrier_with_released_diagnostics_keys(bench):
    position = bench.messages["odom"].pose.pose.position
    position.x, position.y = 5.0, 2.0  # on the boundary, facing outward
    bench.start(program=(PROGRAMS / "custom_barrier_node.py",))
    bench.expect_steady_zeros("for tether")
    released_keys = (
        "status wish command limiter limiting_point clearance age.odom age.scan tick_time_ms "
        "missed_ticks interventions fault_ticks"
    )
    assert set(released_keys.split()) <= bench.diagnostic_values.keys()


def test_module_program_publishes_nominal_command(bench):
    del bench.messages["cmd_vel_nominal"]
    bench.messages["target"] = target = PoseStamped()
    target.pose.position.x = 2.0
    bench.start(topic="cmd_vel_nominal", program=(PROGRAMS / "module_node.py",))
    bench.wait_until(lambda: bench.speed == pytest.approx(0.3))


def test_announcement_fields_and_simulator_parameters():
    released_fields = (
        "x y vx vy radius max_speed max_accel max_yaw_accel reaction "
        "wish_speed cmd_vx cmd_vy cmd_wz"
    )
    assert set(released_fields.split()) <= set(PEER_FIELDS)
    released_parameters = {"scenario", "set", "onboard", "wait_for_fleet", "duration", "out"}
    assert released_parameters <= SimParameters.model_fields.keys()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("robot", "config policy namespace rviz slot slots device"),
        ("sim", "scenario rviz gui record duration"),
        ("replay", "bag config rviz topics loop rate start"),
    ],
)
def test_launch_file_declares_released_arguments(name, arguments):
    """Read the source, since the ROS wheels have no `launch` package."""
    tree = ast.parse((ROOT / f"launch/{name}.launch.py").read_text())
    (declarations,) = (
        ast.literal_eval(node.value)
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign)
        and isinstance(node.value, ast.Dict)
        and ast.unparse(node.targets[0]) == "arguments"
    )
    assert set(arguments.split()) <= declarations.keys()
