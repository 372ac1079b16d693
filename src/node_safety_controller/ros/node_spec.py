"""A ROS graph as plain data, started by both the launch files and `nsc run`."""

from typing import Any, NamedTuple

from ..config.parameters import Config


class NodeSpec(NamedTuple):
    executable: str
    parameters: dict[str, Any]
    namespace: str = ""
    arguments: tuple[str, ...] = ()  # command-line arguments before --ros-args


def create_filter_spec(config: Config, namespace: str = "", **extra_parameters: Any) -> NodeSpec:
    return NodeSpec("safety_filter", config.to_parameters() | extra_parameters, namespace)
