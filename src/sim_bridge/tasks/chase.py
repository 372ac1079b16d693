"""The chase task: the chaser policy holds each robot in a slot around a moving target."""

from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from node_models.chaser.formation import compute_ring_offsets
from node_safety_controller.array_types import Array

from ..scenario.loader import Scenario
from ..scenario.world_layout import Layout
from .task import Task

FINAL_WINDOW = 2.0  # s at the episode's end over which the slot error is averaged for success


class ChaseTask(Task):
    def __init__(self, scenario: Scenario, layout: Layout) -> None:
        super().__init__(scenario, layout)
        self._offsets = compute_ring_offsets(len(layout.starts), scenario.spec.policy.slot_radius)
        self._recent_errors: deque[Array] = deque(maxlen=round(FINAL_WINDOW * scenario.rate))
        self._error_sums = {"slot_error": [0.0, 0], "slot_error_all": [0.0, 0]}  # [sum, count]
        # The intervals that have not yet ended.
        self._hidden_intervals = deque(_merge_intervals(scenario.spec.target.hidden))
        # (centroid error, constant-velocity baseline error) at each reappearance
        self._reappearance_errors: list[tuple[float, float]] = []

    def get_target(self, t: float) -> Array:
        assert self._layout.target is not None
        return self._layout.target.get_position(t)

    def get_goal_positions(self, t: float) -> Array:
        return self.get_target(t) + self._offsets

    def record_tick(self, t: float, poses: Array, errors: Array) -> None:
        scoring = self._scenario.spec.scoring
        self._recent_errors.append(errors)
        if self._hidden_intervals and t >= self._hidden_intervals[0][1]:
            self._score_reappearance(self._hidden_intervals.popleft()[0], t, poses)
        if t >= scoring.catch_up:
            distances = self._layout.compute_obstacle_distances(
                np.vstack((poses[:, :2], self.get_goal_positions(t))), t
            )
            clear_mask = distances.reshape(2, -1).min(axis=0) > scoring.obstacle_distance
            for name, scored_errors in (
                ("slot_error", errors[clear_mask]),
                ("slot_error_all", errors),
            ):
                self._error_sums[name][0] += float(scored_errors.sum())
                self._error_sums[name][1] += len(scored_errors)

    def _score_reappearance(self, hidden_since: float, t: float, poses: Array) -> None:
        """Record the errors of the fleet's centroid and of a constant-velocity baseline.

        The baseline uses the target's true velocity at `hidden_since`, and has no tracking lag.
        """
        velocity = (
            self.get_target(hidden_since + 1e-4) - self.get_target(hidden_since - 1e-4)
        ) / 2e-4
        extrapolated = self.get_target(hidden_since) + velocity * (t - hidden_since)
        error_vectors = (
            (poses[:, :2] - self.get_goal_positions(t)).mean(axis=0),
            extrapolated - self.get_target(t),
        )
        self._reappearance_errors.append(
            (float(np.hypot(*error_vectors[0])), float(np.hypot(*error_vectors[1])))
        )

    def get_success_mask(self) -> Any:
        scoring = self._scenario.spec.scoring
        if scoring.on_return and self._reappearance_errors:
            return np.full(
                len(self._offsets), max(self._reappearance_errors)[0] <= scoring.on_return
            )
        return np.mean(self._recent_errors, axis=0) <= scoring.tolerance

    def get_metrics(self) -> dict[str, float | None]:
        metrics = {
            name: round(total / count, 4) if count else None
            for name, (total, count) in self._error_sums.items()
        }
        if self._scenario.spec.scoring.on_return:
            means = (
                np.mean(self._reappearance_errors, axis=0).round(4).tolist()
                if self._reappearance_errors
                else [None] * 2
            )
            metrics |= zip(("return_error", "straight_on_error"), means, strict=True)
        return metrics


def _merge_intervals(intervals: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """Sort `intervals`, and merge those that overlap or touch."""
    merged: list[tuple[float, float]] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            start, end = merged[-1][0], max(end, merged.pop()[1])
        merged.append((start, end))
    return merged
