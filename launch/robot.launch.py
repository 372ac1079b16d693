"""One real robot: the safety filter and, optionally, a policy that feeds it."""

from launch import LaunchContext, LaunchDescription

from node_models.ros.node_graph import create_robot_graph
from node_safety_controller.ros.launch_helpers import (
    create_launch_description,
    create_node_action,
    create_rviz_action,
)


def create_actions(context: LaunchContext) -> list:
    arguments = context.launch_configurations
    options = {name: arguments[name] for name in ("slot", "slots", "device")}
    nodes = create_robot_graph(
        arguments["config"], arguments["policy"], arguments["namespace"], **options
    )
    rviz_action = create_rviz_action("robot", namespace=arguments["namespace"] or None)
    return [rviz_action, *map(create_node_action, nodes)]


def generate_launch_description() -> LaunchDescription:
    arguments = {
        "config": (None, "the filter's parameter file, or a shipped name"),
        "policy": ("", "a checkpoint, or a shipped name; without one, the filter runs alone"),
        "namespace": ("", "the namespace of the robot's nodes and topics"),
        "rviz": ("false", "open RViz"),
        "slot": ("0", "a chaser's index in the formation around the target"),
        "slots": ("1", "the number of chasers in the formation"),
        "device": ("auto", "auto, cpu or cuda"),
    }
    return create_launch_description(arguments, create_actions)
