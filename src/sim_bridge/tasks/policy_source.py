"""A `Policy` as the source of nominal commands in an episode."""

from functools import lru_cache
from typing import TYPE_CHECKING

from node_models.policy.loader import create_policy, needs_checkpoint
from node_models.policy.observation import ObservationBuilder
from node_models.policy.parameters import PolicyParameters, get_shared_parameters
from node_models.policy.protocol import Commands, Observations, Policy
from node_safety_controller.config.parameters import Config

from ..scenario.loader import Scenario
from ..scenario.world_layout import Layout

if TYPE_CHECKING:
    from .task import Readings


class PolicyCommandSource:
    """A command source that gives `policy` sensor readings only, not ground truth."""

    observations: Observations  # of the latest call

    def __init__(self, policy: Policy, scenario: Scenario, layout: Layout) -> None:
        configs = [scenario.get_config(index) for index in range(len(layout.starts))]
        self._builder = ObservationBuilder(policy.observation_spec, configs)
        self._builder.requested_speed = layout.speed
        self._policy, self._scan_geometry = policy, scenario.spec.lidar.geometry
        policy.reset()

    def __call__(self, t: float, readings: "Readings") -> Commands:
        self._builder.update_fleet_odometry(t, readings.poses, readings.twists)
        for index, ranges in readings.scans.items():
            self._builder.update_scan(t, index, ranges, self._scan_geometry)
        if readings.target is not None:
            self._builder.update_target(t, readings.target)
        if readings.plan is not None:
            self._builder.update_path(0, readings.plan)
        self.observations = self._builder.build_observations(t)
        return self._policy.compute_commands(self.observations)


def load_scenario_policy(scenario: Scenario) -> Policy:
    """Return the policy of `scenario`. Consecutive episodes share one instance."""
    checkpoint, config = scenario.checkpoint, scenario.configs[0]
    assert checkpoint is not None
    parameters = PolicyParameters.model_validate(
        get_shared_parameters(config)
        | scenario.spec.policy.model_dump()
        | {"checkpoint": str(checkpoint)}
    )
    # Not validated: an episode can have more robots than a node can host.
    parameters = parameters.model_copy(update={"robots": tuple(scenario.robots)})
    modification_time = checkpoint.stat().st_mtime_ns if needs_checkpoint(checkpoint) else 0
    config_json = config.model_dump_json(exclude_unset=True)
    return _load_cached_policy(parameters, config_json, modification_time)


@lru_cache(maxsize=1)  # tracing a driver's barriers takes longer than an episode
def _load_cached_policy(
    parameters: PolicyParameters, config_json: str, modification_time: int
) -> Policy:
    return create_policy(parameters, Config.model_validate_json(config_json))
