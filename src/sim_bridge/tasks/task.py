"""The task interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from node_models.policy.protocol import Commands, Policy
from node_safety_controller.array_types import Array

from ..scenario.loader import Scenario
from ..scenario.world_layout import Layout
from ..sensors.peer_channel import AnnouncementBatch
from .policy_source import PolicyCommandSource, load_scenario_policy


class Readings(NamedTuple):
    """The sensor readings of one tick, including noise."""

    poses: Array  # x, y, yaw in odom
    twists: Array  # in each body frame
    peers: AnnouncementBatch | None  # None if none arrives
    scans: dict[int, Array]  # the ranges of each robot whose scan is due
    posts: Array | None  # posts and pedestrians; None if not due
    target: Array | None  # None while hidden, or if there is none
    plan: Array | None = None  # a path for the first robot, when one is due


CommandSource = Callable[[float, Readings], Commands]  # (t, readings) -> nominal commands


class Task(ABC):
    finished = False  # whether the episode may end early

    def __init__(self, scenario: Scenario, layout: Layout) -> None:
        self._scenario, self._layout = scenario, layout

    def create_command_source(self, policy: Policy | None = None) -> CommandSource:
        """Create the in-process source of nominal commands. `policy` replaces the scenario's."""
        if policy is None:
            policy = load_scenario_policy(self._scenario)
        return PolicyCommandSource(policy, self._scenario, self._layout)

    def get_target(self, t: float) -> Array | None:
        """Return the position of the moving target that the goals are relative to, if any."""
        return None

    def get_plan(self, t: float, readings: Readings) -> Array | None:
        """Return the path that the task's planner publishes at `t`, if any."""
        return None

    def record_contact(self) -> None:  # noqa: B027
        """Handle a new collision."""

    @abstractmethod
    def get_goal_positions(self, t: float) -> Array:
        """Return each robot's goal position at `t`."""

    @abstractmethod
    def record_tick(self, t: float, poses: Array, errors: Array) -> None:
        """Record one tick's true `poses` and `errors`, each robot's distance from its goal."""

    @abstractmethod
    def get_success_mask(self) -> Any:
        """Return whether each robot has met the task's success criterion."""

    @abstractmethod
    def get_metrics(self) -> dict[str, float | None]:
        """Return the task's metrics for the summary. Each is averaged over episodes."""
