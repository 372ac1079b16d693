"""Trajectories, which are sample sequences without gaps, and the recordings that hold them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from node_safety_controller.array_types import Array


class Trajectory(NamedTuple):
    times: Array  # s, increasing
    values: Array  # (samples, blocks, columns): x, then any measured derivatives
    input_times: Array = np.zeros(1)
    inputs: Array = np.zeros((1, 0))  # zero-order hold between `input_times`

    def select_range(self, start: int, stop: int) -> "Trajectory":
        return self._replace(times=self.times[start:stop], values=self.values[start:stop])

    def split(self, break_mask: ArrayLike) -> list["Trajectory"]:
        """Split between samples i and i + 1 wherever `break_mask[i]` is true."""
        edges = [0, *(np.flatnonzero(break_mask) + 1), len(self.times)]
        return list(map(self.select_range, edges, edges[1:]))

    def interpolate(self, times: Array) -> Array:
        """Interpolate x linearly at `times`. Return shape (times, columns)."""
        return np.column_stack([np.interp(times, self.times, x) for x in self.values[:, 0].T])

    def compute_mean_inputs(self, start_times: Array, step: float) -> Array:
        """Return the mean inputs over the `step` s that follow each of `start_times`.

        The first input extends backward in time, and the last forward, indefinitely.
        """
        first, last = np.searchsorted(
            self.input_times, (start_times.min(), start_times.max() + step), "right"
        )
        index_range = slice(max(first - 1, 0), max(last, 1))
        times, inputs = self.input_times[index_range], self.inputs[index_range]
        integrals = np.cumsum(inputs[:-1] * np.diff(times)[:, None], axis=0)
        integrals = np.vstack((np.zeros_like(inputs[:1]), integrals))

        def integrate_until(t: Array) -> Array:
            index = np.maximum(np.searchsorted(times, t, "right") - 1, 0)
            return integrals[index] + inputs[index] * (t - times[index])[:, None]

        return (integrate_until(start_times + step) - integrate_until(start_times)) / step


class Recording(NamedTuple):
    runs: list[Trajectory]
    columns: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # messages about dropped data
