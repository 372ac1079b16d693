"""Conversion of node specs to launch actions."""

import shlex
import sys
from collections.abc import Callable, Mapping
from typing import Any

from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.conditions import IfCondition
from launch.launch_description import LaunchDescription
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from ..config.file_loader import PACKAGE, RVIZ, locate_file
from ..config.ros_parameters import flatten_parameters
from .node_spec import NodeSpec


def create_node_action(spec: NodeSpec, on_exit: Any = None, remappings: Any = None) -> Any:
    """Create the action for `spec`. A filter respawns; any other node's exit triggers `on_exit`."""
    respawn = spec.executable == "safety_filter"
    return Node(
        package=PACKAGE,
        executable=spec.executable,
        exec_name=spec.executable,
        prefix=shlex.quote(sys.executable),  # the interpreter that imported this package
        namespace=spec.namespace or None,
        arguments=list(spec.arguments),
        parameters=[flatten_parameters(spec.parameters)],
        remappings=remappings,
        output="screen",
        respawn=respawn,
        respawn_delay=1.0,
        on_exit=None if respawn else on_exit,
    )


def create_rviz_action(rviz_config: str, *arguments: str, **options: Any) -> Any:
    """Create an action that opens the shipped `rviz_config` if the launch argument `rviz` is true.

    List this action first: if RViz is not installed, launch exits without stopping the processes
    that it has already started.
    """
    return Node(
        package="rviz2",
        executable="rviz2",
        arguments=["-d", str(locate_file(rviz_config, RVIZ)), *arguments],
        condition=IfCondition(LaunchConfiguration("rviz")),
        **options,
    )


def create_launch_description(
    arguments: Mapping[str, tuple[str | None, str]], create_actions: Callable[..., Any]
) -> Any:
    """Create a launch description. `arguments` maps each name to (default, description)."""
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in arguments.items()
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=create_actions)])
