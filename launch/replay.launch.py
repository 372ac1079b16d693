"""Playback of a bag to a filter in shadow mode, under /replay so that no robot receives it."""

from launch import LaunchContext, LaunchDescription
from launch.actions import ExecuteProcess, LogInfo, SetEnvironmentVariable, Shutdown

from node_safety_controller.ros.launch_helpers import (
    create_launch_description,
    create_node_action,
    create_rviz_action,
)
from sim_bridge.replay.launch_graph import create_playback
from sim_bridge.ros.isolation import get_isolation_environment


def create_actions(context: LaunchContext) -> list:
    playback = create_playback(context.launch_configurations)
    rviz_options = {"parameters": [{"use_sim_time": True}], "remappings": playback.remappings}
    return [
        *(
            SetEnvironmentVariable(name, value)
            for name, value in get_isolation_environment().items()
        ),
        *(LogInfo(msg=note) for note in playback.notes),
        create_rviz_action("replay", "-f", playback.fixed_frame, **rviz_options),
        create_node_action(playback.node, remappings=playback.remappings),
        ExecuteProcess(cmd=playback.command, output="screen", on_exit=Shutdown()),
    ]


def generate_launch_description() -> LaunchDescription:
    arguments = {
        "bag": (None, "a ROS 2 bag"),
        "config": (None, "the filter's parameter file, or a shipped name"),
        "rviz": ("false", "open RViz"),
        "topics": ("", "ROLE=NAME,... where several topics match a role"),
        "loop": ("false", "repeat the playback"),
        "rate": ("1", "playback speed, as a multiple of real time"),
        "start": ("0", "start offset in s"),
    }
    return create_launch_description(arguments, create_actions)
