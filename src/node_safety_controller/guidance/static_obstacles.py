"""Static obstacles around the robot, and the free distance among them."""

import math

import numpy as np

from ..array_types import Array
from ..cbf.contacts import CLEARANCE_BUFFER
from ..jit.arrays import set_row
from ..jit.decorators import inline_subroutine, subroutine
from ..model.angles import norm
from ..model.disc_columns import DISC_COLUMNS, HALF_PLANE, KIND, RADIUS, VX, VY, X, Y

# A static obstacle's extra columns: its row among the discs or, if it is a parked dynamic obstacle,
# among those; and which of the two it is.
SOURCE_INDEX, IS_DYNAMIC, STATIC_OBSTACLE_COLUMNS = range(DISC_COLUMNS, DISC_COLUMNS + 3)
SECTOR_COUNT = 64
_COS, _SIN = (f(np.arange(SECTOR_COUNT) * math.tau / SECTOR_COUNT) for f in (np.cos, np.sin))
SCAN_LAG = 0.15  # s by which a return from a moving obstacle may lag its predicted position


@inline_subroutine
def _is_on_dynamic_obstacle(x: float, y: float, dynamic_obstacles: Array) -> bool:
    for k in range(len(dynamic_obstacles)):
        lag_x, lag_y = SCAN_LAG * dynamic_obstacles[k, VX], SCAN_LAG * dynamic_obstacles[k, VY]
        match_radius = dynamic_obstacles[k, RADIUS] + 0.05 + abs(lag_x) + abs(lag_y)
        if (x - dynamic_obstacles[k, X] + lag_x) ** 2 + (
            y - dynamic_obstacles[k, Y] + lag_y
        ) ** 2 < match_radius * match_radius:
            return True
    return False


@subroutine
def select_static_obstacles(
    discs: Array, dynamic_obstacles: Array, speed_threshold: float, search_radius: float
) -> Array:
    """Return static discs, and dynamic obstacles below `speed_threshold`, in `search_radius`."""
    selected, count = np.empty((len(discs) + len(dynamic_obstacles), STATIC_OBSTACLE_COLUMNS)), 0
    for i in range(len(discs)):
        x, y, radius = discs[i, X], discs[i, Y], discs[i, RADIUS]
        if discs[i, VX] or discs[i, VY] or discs[i, KIND] == HALF_PLANE:
            continue
        if x * x + y * y < (search_radius + radius) ** 2 and (
            radius or not _is_on_dynamic_obstacle(x, y, dynamic_obstacles)
        ):
            set_row(selected, count, (x, y, 0.0, 0.0, radius, float(i), 0.0))
            count += 1
    for k in range(len(dynamic_obstacles)):
        x = dynamic_obstacles[k, X]
        y = dynamic_obstacles[k, Y]
        radius = dynamic_obstacles[k, RADIUS] + CLEARANCE_BUFFER
        if (
            norm(dynamic_obstacles[k, VX], dynamic_obstacles[k, VY]) < speed_threshold
            and norm(x, y) < search_radius + radius
        ):
            set_row(selected, count, (x, y, 0.0, 0.0, radius, float(k), 1.0))
            count += 1
    return selected[:count]


@inline_subroutine
def _compute_ray_distance(x: float, y: float, radius: float, cos: float, sin: float) -> float:
    """Return how far the origin can move along (cos, sin) until it enters a disc or goes deeper."""
    projection, half_chord_sq = cos * x + sin * y, radius**2 - (cos * y - sin * x) ** 2
    return (
        max(projection - math.sqrt(half_chord_sq), 0.0)
        if projection > 0.0 and half_chord_sq > 0.0
        else math.inf
    )


@subroutine
def compute_free_distance(discs: Array, heading: float, half_width: float) -> tuple[float, int]:
    """Return the free distance in m along `heading`, and the blocking disc's index or -1."""
    cos, sin, blocker_index = math.cos(heading), math.sin(heading), -1
    min_distance = min_gap = math.inf
    for i in range(len(discs)):
        distance = _compute_ray_distance(
            discs[i, X], discs[i, Y], discs[i, RADIUS] + half_width, cos, sin
        )
        # Discs that already block the robot tie at zero. The nearest wins, whatever their order.
        gap = norm(discs[i, X], discs[i, Y]) - discs[i, RADIUS] if distance == 0.0 else math.inf
        if distance < min_distance or gap < min_gap:
            min_distance, min_gap, blocker_index = distance, gap, i
    return min_distance, blocker_index


@subroutine
def compute_sector_speed_limits(
    static_obstacles: Array, half_width: float, headways: tuple[float, float]
) -> Array:
    """Return the speed limit in each of SECTOR_COUNT directions.

    `headways` holds the time in s to keep to a static disc, and to a dynamic obstacle.
    """
    speeds = np.full(SECTOR_COUNT if len(static_obstacles) else 0, np.inf)
    for k in range(len(speeds)):
        cos, sin = _COS[k], _SIN[k]
        for i in range(len(static_obstacles)):
            distance = _compute_ray_distance(
                static_obstacles[i, X],
                static_obstacles[i, Y],
                static_obstacles[i, RADIUS] + half_width,
                cos,
                sin,
            )
            speeds[k] = min(speeds[k], distance / headways[int(static_obstacles[i, IS_DYNAMIC])])
    return speeds
