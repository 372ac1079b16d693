"""A substitute for Nav2's planner that avoids walls and ignores posts, robots and pedestrians."""

import math

import numpy as np
from scipy import ndimage
from scipy.sparse.csgraph import connected_components

from node_safety_controller.array_types import Array

from ..scenario.maps import OccupancyMap
from ..scenario.world_layout import Layout, compute_box_distances
from .grid_graph import GridGraph, compute_proximity_cost

MIN_CELL_SIZE = 0.1  # m; cells are enlarged if the grid would exceed MAX_CELLS
MAX_CELLS = 2_000_000
BORDER = 3.0  # m of padding around the walls, starts and goals


class StaticPlanner:
    def __init__(self, layout: Layout, occupancy_map: OccupancyMap | None = None) -> None:
        boxes, radius = layout.boxes, float(layout.radii.max())
        cos, sin = abs(np.cos(boxes[:, 2:3])), abs(np.sin(boxes[:, 2:3]))
        half_extents = (cos * boxes[:, 3:] + sin * boxes[:, :2:-1]) / 2
        corners = [boxes[:, :2] - half_extents, boxes[:, :2] + half_extents]
        if layout.goals is not None:
            corners += [layout.starts[:, :2], layout.goals]
        low, high = np.vstack(corners).min(axis=0) - BORDER, np.vstack(corners).max(axis=0) + BORDER
        self._cell_size = cell_size = max(MIN_CELL_SIZE, math.sqrt(np.prod(high - low) / MAX_CELLS))
        axes = (np.arange(start, end, cell_size) for start, end in zip(low, high, strict=True))
        grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        # Distance in m to the nearest wall.
        clearance = np.full(grid.shape[:2], max_clearance := max(4 * radius, 2 * cell_size))
        for box, half_extent in zip(boxes, half_extents, strict=True):
            start_cell = np.maximum(
                (box[:2] - half_extent - max_clearance - low) / cell_size, 0
            ).astype(int)
            end_cell = ((box[:2] + half_extent + max_clearance - low) / cell_size).astype(int) + 2
            window = tuple(map(slice, start_cell, end_cell))
            distances = compute_box_distances(grid[window].reshape(-1, 2), box[None])
            clearance[window] = np.minimum(
                clearance[window], distances.reshape(clearance[window].shape)
            )
        passable = clearance > max(radius, 0.75 * cell_size)
        if occupancy_map:
            passable &= occupancy_map.is_free(grid.reshape(-1, 2)).reshape(clearance.shape)
        self._on_border = ~ndimage.binary_erosion(np.ones_like(passable))[passable]
        self._grid_graph = GridGraph(grid[passable], 1.5 * cell_size)
        self._grid_graph.set_costs(
            compute_proximity_cost(clearance[passable], 1.6 * radius), both_ends=True
        )

    def find_largest_free_region(self) -> Array:
        """Return the nodes of the largest connected region, preferring one enclosed by walls."""
        if not len(positions := self._grid_graph.positions):
            return positions
        labels = connected_components(self._grid_graph.graph, directed=False)[1]
        sizes = np.bincount(labels, minlength=1).astype(float)
        sizes[np.unique(labels[self._on_border])] *= 1e-9
        return positions[labels == sizes.argmax()]

    def compute_successors(self, goal: Array) -> Array:
        """Return each node's successor toward `goal`, for `trace_path`."""
        return self._grid_graph.compute_successors(goal)

    def trace_path(self, successors: Array, start: Array, length: float) -> Array:
        """Return about `length` m of the path from near `start`, or less if the path ends."""
        return self._grid_graph.trace_path(successors, start, length / self._cell_size)
