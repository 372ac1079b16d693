"""The node graph of one physical robot."""

from node_safety_controller.config.parameters import Config, load_config
from node_safety_controller.config.validation import validate_settings
from node_safety_controller.errors import InputError
from node_safety_controller.ros.node_spec import NodeSpec, create_filter_spec

from ..policy.parameters import (
    PolicyOptions,
    PolicyParameters,
    get_shared_parameters,
    restrict_to_range_sources,
)


def create_policy_spec(config: Config, namespace: str = "", **parameters: object) -> NodeSpec:
    """Return the spec of a policy node that matches the filter's `config`."""
    validated = validate_settings(
        PolicyParameters, get_shared_parameters(config) | parameters, "policy"
    )
    return NodeSpec("policy", validated.model_dump(mode="json", exclude_unset=True), namespace)


def create_single_robot_policy_spec(
    config: Config, namespace: str = "", **options: object
) -> NodeSpec:
    """Return the spec of a policy node that may read the lidar, and so takes all of `config`."""
    driver_options = validate_settings(PolicyOptions, options, "policy").model_dump(
        mode="json", exclude_unset=True
    )
    return NodeSpec("policy", config.to_parameters() | driver_options, namespace)


def create_robot_graph(
    config_name: str, policy: str, namespace: str, **options: object
) -> list[NodeSpec]:
    """Return the filter's spec, and that of `policy` if one is named. Raise InputError."""
    config = load_config(config_name)
    nodes = [create_filter_spec(config, namespace)]
    if not policy:
        return nodes
    from ..policy.loader import needs_checkpoint  # not part of the base install
    from ..training.checkpoint import read_checkpoint

    single_robot_options = {
        key: options[key] for key in options.keys() & PolicyOptions.model_fields
    }
    is_fleet = str(options.get("slots", 1)) != "1"
    if not needs_checkpoint(policy):
        if is_fleet:
            raise InputError(f"slots: policy '{policy}' has no formation; remove slot and slots")
        return [
            *nodes,
            create_single_robot_policy_spec(
                config, namespace, checkpoint=policy, **single_robot_options
            ),
        ]
    checkpoint = read_checkpoint(policy)
    checkpoint_path = str(checkpoint.path.resolve())
    if checkpoint.is_driver:
        checkpoint.get_driver_architecture(restrict_to_range_sources(config, config_name).robot)
        return [
            *nodes,
            create_single_robot_policy_spec(
                config, namespace, checkpoint=checkpoint_path, **single_robot_options
            ),
        ]
    checkpoint.get_chaser_architecture()
    if is_fleet and all(source.type != "peers" for source in config.blocks.values()):
        raise InputError(
            f"{config_name}: sources: a fleet's robots need a source of type peers; "
            "add peers, with `peers: {topic: /peers}`"
        )
    return [*nodes, create_policy_spec(config, namespace, checkpoint=checkpoint_path, **options)]
