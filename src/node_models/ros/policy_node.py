"""The entry point of the `policy` node, which hosts the policy that `checkpoint` names."""

from typing import Any

from node_safety_controller.ros.node_runner import LaunchSettings

from ..policy.loader import create_policy, find_policy_class
from ..policy.parameters import DEFAULT_POLICY_OPTIONS, parse_filter_config, parse_policy_parameters
from .policy_host import PolicyHost


def create_nodes(launch: LaunchSettings) -> list[Any]:
    parameters, origin = launch.parameters, launch.origin
    if (config := parse_filter_config(parameters, origin)) is None:
        # Report a missing parameter file, and not the first parameter that it would supply.
        name = str(parameters.get("checkpoint", DEFAULT_POLICY_OPTIONS.checkpoint))
        find_policy_class(name, config, origin)
    settings = parse_policy_parameters(parameters, origin)
    return [PolicyHost(create_policy(settings, config, origin), settings, config, origin)]
