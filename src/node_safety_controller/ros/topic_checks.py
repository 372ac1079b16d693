"""Checks of the filter node's topics for remapping and type errors, which ROS does not report."""

from typing import Any

from ..config.parameters import Config
from ..errors import InputError
from .publishers import get_command_class

UNKNOWN_NODE_NAME = "_NODE_NAMESPACE_UNKNOWN_/_NODE_NAME_UNKNOWN_"


def get_output_topic(config: Config) -> str:
    return "safety/cmd_vel" if config.shadow else "cmd_vel"


def check_feedback_loop(node: Any, config: Config) -> None:
    """Raise InputError if `node` would receive its own commands as nominal commands."""
    output_topic = get_output_topic(config)
    if (topic := node.resolve_topic_name(output_topic)) == node.resolve_topic_name(
        "cmd_vel_nominal"
    ):
        raise InputError(
            f"cmd_vel_nominal and {output_topic} both resolve to {topic}, so the filter would "
            "receive its own output; remove that remapping, and remap the command source to "
            "cmd_vel_nominal"
        )


def find_type_mismatches(node: Any, config: Config) -> list[str]:
    """Return an error for each endpoint whose messages ROS drops because of their type."""
    nominal_key = "nominal_command_type" if config.nominal_command_type else "command_type"
    errors = []
    for topic, get_endpoints, key in (
        ("cmd_vel_nominal", node.get_publishers_info_by_topic, nominal_key),
        ("cmd_vel", node.get_subscriptions_info_by_topic, "command_type"),
        ("estop", node.get_publishers_info_by_topic, ""),
    ):
        expected_type, fix = "Bool", "change that node's type"
        if key:
            expected_type = get_command_class(getattr(config, key)).__name__
            fix += f", or the parameter {key} (now {getattr(config, key)})"
        errors += [
            f"{topic}: {endpoint.node_name} uses {actual_type} where {expected_type} is expected; "
            f"{fix}"
            for endpoint in get_endpoints(node.resolve_topic_name(topic))
            if (actual_type := endpoint.topic_type.rpartition("/")[2]) != expected_type
        ]
    return errors


def find_other_publishers(node: Any) -> list[str]:
    """Return an error for each publisher of cmd_vel, other than that of `node`."""
    topic = node.resolve_topic_name("cmd_vel")
    names = [
        f"{endpoint.node_namespace.rstrip('/')}/{endpoint.node_name}"
        for endpoint in node.get_publishers_info_by_topic(topic)
    ]
    # DDS does not always report a name, even that of this node.
    for own_name in (node.get_fully_qualified_name(), UNKNOWN_NODE_NAME):
        if own_name in names:
            names.remove(own_name)
            break
    return [
        f"{topic}: {name} also publishes it, which bypasses the filter; stop that node, or remap "
        "its output to cmd_vel_nominal"
        for name in sorted(set(names))
    ]
