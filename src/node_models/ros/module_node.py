"""The `policy` node for a user's torch module, started from the user's script."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from node_safety_controller.cli import EXIT_BAD_INPUT
from node_safety_controller.errors import InputError
from node_safety_controller.ros.node_runner import LaunchSettings, run_nodes
from node_safety_controller.signals import StopSignal

from ..policy.module_policy import ModulePolicy
from ..policy.parameters import parse_filter_config, parse_policy_parameters
from .policy_host import PolicyHost


def serve(module: Callable[..., torch.Tensor], inputs: Sequence[str], **options: Any) -> None:
    """Run the node until Ctrl-C, with the script's --ros-args. See ModulePolicy for parameters."""

    def build_nodes(launch: LaunchSettings) -> list[Any]:
        torch.set_num_threads(1)  # idle worker threads would busy-wait on the filter's CPU core
        config = parse_filter_config(launch.parameters, launch.origin)
        if config is None:
            raise InputError(
                "robot: is missing; add --ros-args --params-file with the filter's parameter file"
            )
        settings = parse_policy_parameters(launch.parameters, launch.origin)
        policy = ModulePolicy(module, config, inputs, options=settings, **options)
        return [PolicyHost(policy, settings, config, launch.origin)]

    ros_args_index = sys.argv.index("--ros-args") if "--ros-args" in sys.argv else len(sys.argv)
    try:
        run_nodes("policy", build_nodes, sys.argv[ros_args_index:], StopSignal())
    except InputError as error:
        print(f"policy: {error}", file=sys.stderr)
        sys.exit(EXIT_BAD_INPUT)
