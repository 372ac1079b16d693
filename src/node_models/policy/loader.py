"""Creation of a `Policy` from the policy parameters."""

import sys
from pathlib import Path
from pkgutil import resolve_name

from node_safety_controller.config.parameters import Config
from node_safety_controller.errors import InputError

from ..training.checkpoint import read_checkpoint
from ..training.recipes import MODEL_KINDS
from .parameters import PolicyParameters, restrict_to_range_sources
from .protocol import LoadablePolicy, Policy

# Register a policy here. The key is a checkpoint's model kind or, for a policy without a
# checkpoint, the name that selects it. A class is imported only when it is used.
POLICY_CLASSES = {
    "chaser": "node_models.chaser.policy:ChasePolicy",
    "forecaster": "node_models.chaser.policy:ChasePolicy",
    "driver": "node_models.driver.policy:DrivePolicy",
}


def needs_checkpoint(name: str | Path) -> bool:
    """Return whether `name` refers to a checkpoint, and not to a policy that has none."""
    return str(name) not in POLICY_CLASSES.keys() - MODEL_KINDS.keys()


def find_policy_class(name: str, config: Config | None, origin: object) -> type[LoadablePolicy]:
    """Return the class of the policy `name`. Raise InputError if `config` lacks its inputs.

    `origin` names the source of `config` in error messages.
    """
    kind = read_checkpoint(name).architecture.kind if needs_checkpoint(name) else name
    policy_class: type[LoadablePolicy] = resolve_name(POLICY_CLASSES[kind])
    spec = policy_class.observation_spec
    if config is not None:
        restrict_to_range_sources(config, origin, required=spec.scan)
    elif spec.needs_config:
        raise InputError(f"{origin}: robot: is missing; give a {kind} the filter's parameter file")
    return policy_class


def create_policy(
    parameters: PolicyParameters, config: Config | None, origin: object = "config"
) -> Policy:
    """Load the policy that `parameters.checkpoint` names. Raise InputError.

    This limits torch to one thread: idle worker threads would busy-wait on the filter's CPU core,
    and the summation order would depend on the core count.
    """
    policy_class = find_policy_class(parameters.checkpoint, config, origin)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    return policy_class.from_parameters(parameters, config)
