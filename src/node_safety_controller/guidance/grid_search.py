"""A* search on a small grid for a detour around static obstacles in the robot's path.

The grid's x axis is the nominal line of travel, from where the robot was first blocked.
"""

import heapq
import math

import numpy as np

from ..array_types import Array, Triple
from ..jit.arrays import set_row
from ..jit.decorators import subroutine
from ..model.disc_columns import RADIUS, X, Y
from ..model.geometry import transform_points
from ..model.kinematics import compute_relative_pose

LATERAL_CELLS, CELLS_BEHIND, CELLS_AHEAD = 30, 20, 60
GRID_WIDTH, GRID_LENGTH = 2 * LATERAL_CELLS + 1, CELLS_BEHIND + CELLS_AHEAD + 1


@subroutine
def _compute_clearance_grid(
    discs: Array, line_pose: Triple, cell_size: float, max_clearance: float
) -> Array:
    """Return the distance in m from each cell to the nearest disc, capped at `max_clearance`."""
    clearances = np.full((GRID_LENGTH, GRID_WIDTH), max_clearance)
    visited_mask = np.zeros((2 * GRID_LENGTH, 2 * GRID_WIDTH), np.bool_)
    for disc in discs:
        x, y, _ = compute_relative_pose(line_pose, (disc[X], disc[Y], 0.0))
        x = x / cell_size + CELLS_BEHIND
        y = y / cell_size + LATERAL_CELLS
        radius_in_cells = (max_clearance + disc[RADIUS]) / cell_size
        # Process at most one point per half cell.
        if disc[RADIUS] == 0.0 and 0.0 <= x < GRID_LENGTH and 0.0 <= y < GRID_WIDTH:
            if visited_mask[int(2.0 * x), int(2.0 * y)]:
                continue
            visited_mask[int(2.0 * x), int(2.0 * y)] = True
        for i in range(
            int(max(x - radius_in_cells, 0.0)), int(min(x + radius_in_cells + 1.0, GRID_LENGTH))
        ):
            for j in range(
                int(max(y - radius_in_cells, 0.0)), int(min(y + radius_in_cells + 1.0, GRID_WIDTH))
            ):
                clearances[i, j] = min(
                    clearances[i, j],
                    cell_size * math.sqrt((i - x) ** 2 + (j - y) ** 2) - disc[RADIUS],
                )
    return clearances


@subroutine
def search_detour_path(
    discs: Array,
    line_pose: Triple,
    blockage_distance: float,
    side_bias: float,
    detour_width: float,
    min_clearance: float,
    preferred_clearance: float,
) -> Array:
    """Return waypoints (n, 2) from the robot around a blockage and back to the line, or none.

    `line_pose` is in the robot's frame, and the blockage is `blockage_distance` along it. The path
    keeps `min_clearance` from each disc, and `preferred_clearance` where possible. It stays within
    `detour_width` of the line. It favors the left if `side_bias` is positive, else the right: a
    step on the other side costs |`side_bias`| times as much.
    """
    cell_size = detour_width / LATERAL_CELLS
    clearances = _compute_clearance_grid(discs, line_pose, cell_size, preferred_clearance)
    x, y, _ = compute_relative_pose(line_pose, (0.0, 0.0, 0.0))
    start = (round(x / cell_size) + CELLS_BEHIND, round(y / cell_size) + LATERAL_CELLS)
    empty_path = np.empty((0, 2))
    goal_index = CELLS_BEHIND + math.ceil(blockage_distance / cell_size) + 1
    if not (0 <= start[0] < GRID_LENGTH and 0 <= start[1] < GRID_WIDTH):
        return empty_path
    while goal_index < GRID_LENGTH and clearances[goal_index, LATERAL_CELLS] < min_clearance:
        goal_index += 1
    costs = np.full((GRID_LENGTH, GRID_WIDTH), np.inf)
    parents = np.zeros((GRID_LENGTH, GRID_WIDTH, 2), np.int64)
    costs[start], queue = 0.0, [(0.0, start[0], start[1])]
    while queue and goal_index < GRID_LENGTH:
        _, i, j = heapq.heappop(queue)
        if i >= goal_index and j == LATERAL_CELLS and clearances[i, j] >= min_clearance:
            path = np.empty((GRID_LENGTH * GRID_WIDTH, 2))
            for k in range(len(path) - 1, -1, -1):
                set_row(path, k, ((i - CELLS_BEHIND) * cell_size, (j - LATERAL_CELLS) * cell_size))
                if (i, j) == start:
                    return transform_points(path[k:], line_pose)
                i, j = parents[i, j, 0], parents[i, j, 1]
        for next_i in range(max(i - 1, 0), min(i + 2, GRID_LENGTH)):
            for next_j in range(max(j - 1, 0), min(j + 2, GRID_WIDTH)):
                if (
                    clearances[next_i, next_j] < min_clearance
                    and clearances[next_i, next_j] <= clearances[i, j]
                ):
                    continue
                step_cost = (1.0 if next_i == i or next_j == j else 1.4142) * (
                    abs(side_bias) if (next_j - LATERAL_CELLS) * side_bias < 0.0 else 1.0
                )
                cost = costs[i, j] + step_cost * (
                    1.0
                    + 3.0
                    * (preferred_clearance - clearances[next_i, next_j])
                    / (preferred_clearance - min_clearance)
                )
                if cost < costs[next_i, next_j]:
                    costs[next_i, next_j] = cost
                    parents[next_i, next_j, 0] = i
                    parents[next_i, next_j, 1] = j
                    heapq.heappush(
                        queue,
                        (
                            cost + math.hypot(max(goal_index - next_i, 0), next_j - LATERAL_CELLS),
                            next_i,
                            next_j,
                        ),
                    )
    return empty_path
