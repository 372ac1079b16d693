"""The base of tasks in which one robot follows a planned path."""

from abc import abstractmethod
from typing import Any

import numpy as np

from node_models.policy.parameters import PolicyOptions
from node_safety_controller.array_types import Array, Triple

from ..scenario.loader import Scenario
from ..scenario.world_layout import Layout
from ..sensors.peer_channel import is_due
from .task import Readings, Task

PLAN_RATE = 2.0  # Hz


def get_driver_options(scenario: Scenario, layout: Layout) -> dict[str, Any]:
    """Return the scenario's policy options. An unset `speed` defaults to the layout's."""
    options = scenario.spec.policy.model_dump(
        include=PolicyOptions.model_fields.keys() - {"checkpoint"}
    )
    return options | {"speed": options["speed"] or layout.speed}


class PathFollowingTask(Task):
    """A single-robot path-following task that ends at the first collision."""

    def __init__(self, scenario: Scenario, layout: Layout) -> None:
        super().__init__(scenario, layout)
        assert layout.goals is not None
        self._goal, self._robot = layout.goals[0], scenario.configs[0].robot
        self._arrived = self.collided = False

    def get_goal_positions(self, t: float) -> Array:
        return self._goal[None]

    def get_plan(self, t: float, readings: Readings) -> Array | None:
        return (
            self._plan_path(readings.poses[0])
            if is_due(t, 1 / self._scenario.rate, PLAN_RATE)
            else None
        )

    def record_contact(self) -> None:
        self.collided = self.finished = True

    def get_success_mask(self) -> Any:
        return np.array([self._arrived and not self.collided])

    @abstractmethod
    def _plan_path(self, pose: Array) -> Array:
        """Plan a path from the odometry `pose`."""

    @abstractmethod
    def compute_expert_control(self, t: float, pose: Triple, speed: float) -> tuple[float, float]:
        """Return the ground-truth expert's control at `pose`, limited to `speed` in m/s."""
