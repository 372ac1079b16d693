"""A live scenario: the simulator, the policy and one filter per robot."""

from launch import LaunchContext, LaunchDescription
from launch.actions import ExecuteProcess, SetEnvironmentVariable, Shutdown

from node_safety_controller.ros.launch_helpers import (
    create_launch_description,
    create_node_action,
    create_rviz_action,
)
from sim_bridge.ros.isolation import get_isolation_environment
from sim_bridge.ros.node_graph import create_launch_graph


def create_actions(context: LaunchContext) -> list:
    nodes, commands = create_launch_graph(context.launch_configurations)
    return [
        *(
            SetEnvironmentVariable(name, value)
            for name, value in get_isolation_environment().items()
        ),
        create_rviz_action("fleet", parameters=[{"use_sim_time": True}]),
        *(ExecuteProcess(cmd=command, output="screen", on_exit=Shutdown()) for command in commands),
        *(create_node_action(spec, on_exit=Shutdown()) for spec in nodes),
    ]


def generate_launch_description() -> LaunchDescription:
    arguments = {
        "scenario": ("chase", "a path, or a shipped name"),
        "rviz": ("false", "open RViz"),
        "gui": ("false", "open PyBullet's window"),
        "record": (
            "false",
            "true, or a directory: write a bag with `ros2 bag`, a summary and a report",
        ),
        "duration": ("0", "simulated seconds; 0 runs until Ctrl-C"),
    }
    return create_launch_description(arguments, create_actions)
