"""A world without contact dynamics, for large fleets: bodies pass through each other."""

import numpy as np

from node_safety_controller.array_types import Array

from ..scenario.world_layout import Layout


class KinematicWorld:
    """A replacement for `PyBulletWorld` with the same integrator.

    It reports no contacts; `EpisodeMetrics` detects them geometrically.
    """

    def __init__(self, layout: Layout, time_step: float) -> None:
        self._poses = layout.starts
        self._rates = np.zeros_like(layout.starts)
        self._time_step = time_step

    def close(self) -> None:
        """Do nothing: there are no resources to release."""

    def get_state(self) -> tuple[Array, Array]:
        return self._poses, self._rates

    def step(self, accelerations: Array) -> set[tuple[int, int]]:
        self._rates = self._rates + accelerations * self._time_step
        self._poses = self._poses + self._rates * self._time_step
        return set()
