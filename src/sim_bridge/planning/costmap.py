"""A substitute for Nav2's global costmap and planner, built only from marked points."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from node_safety_controller.array_types import Array

from .grid_graph import GridGraph, compute_proximity_cost

CELL_SIZE = 0.05  # m
DOUBLE_COST_CLEARANCE = 0.45  # m to the nearest marked point
# Applies where the robot does not fit. It is finite so that noise cannot block a passage.
NARROW_COST_FACTOR = 100.0
SMOOTHING_SIGMA = 2.0  # in path steps


class Costmap:
    def __init__(self, lower_corner: ArrayLike, upper_corner: ArrayLike, half_width: float) -> None:
        self._origin, self._half_width = np.array(lower_corner), half_width
        self._free = np.ones(
            (np.subtract(upper_corner, lower_corner) / CELL_SIZE).round().astype(int), bool
        )
        self._grid_graph = GridGraph(
            self._origin + CELL_SIZE * np.argwhere(self._free), 2.3 * CELL_SIZE
        )

    def mark_points(self, points: Array) -> None:
        cells = ((points - self._origin) / CELL_SIZE).round()
        in_bounds = ((cells >= 0) & (cells < self._free.shape)).all(axis=1)
        self._free[tuple(cells[in_bounds].astype(int).T)] = False

    def plan_path(self, start: ArrayLike, goal: ArrayLike) -> Array:
        """Return the minimum-cost path. Cost rises near marked points; unknown cells are free."""
        clearance = CELL_SIZE * ndimage.distance_transform_edt(self._free).ravel()
        cost = compute_proximity_cost(np.maximum(clearance, 0.01), DOUBLE_COST_CLEARANCE)
        cost[clearance < self._half_width] *= NARROW_COST_FACTOR
        self._grid_graph.set_costs(cost)
        path = self._grid_graph.trace_path(self._grid_graph.compute_successors(goal), start)
        smoothed_path = ndimage.gaussian_filter1d(path, SMOOTHING_SIGMA, axis=0, mode="nearest")
        return np.vstack((smoothed_path, goal))
