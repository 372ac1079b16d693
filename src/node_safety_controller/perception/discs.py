"""Disc tables. Every obstacle is a row (x, y, vx, vy, radius); a scan point has radius 0.

Dynamic obstacles are those that may move, so they are monitored at a longer range. Their rows add a
role and a nominal speed, which is NaN if it was not announced.
"""

import math

import numpy as np

from ..array_types import Array, Triple
from ..jit.arrays import set_row
from ..jit.decorators import kernel, subroutine
from ..model.disc_columns import (
    DISC_COLUMNS,
    KIND,
    LISTED,
    PREDICTED_DISC_COLUMNS,
    RADIUS,
    VX,
    VY,
    X,
    Y,
)
from ..model.geometry import Shape, find_nearest_point
from ..peers.separation import COMMAND_X, DECEL, MAX_SPEED, POSITION_TOLERANCE, YAW_ACCEL

MAX_MAGNITUDE = 1e8  # m or m/s; admits UTM coordinates, and keeps squares finite
ROLE, NOMINAL_SPEED, DYNAMIC_OBSTACLE_COLUMNS = range(DISC_COLUMNS, DISC_COLUMNS + 3)
# Roles. Scan tracks and listed obstacles do not cooperate. This robot yields to a peer whose role
# is HAS_PRIORITY.
TRACKED, NON_COOPERATIVE, HAS_PRIORITY, MUST_YIELD = -1.0, 0.0, 1.0, 2.0
NO_DISCS = np.zeros((0, DISC_COLUMNS))


@kernel
def are_discs_valid(discs: Array) -> bool:
    """Return whether all values are within MAX_MAGNITUDE, with no negative radius or limit."""
    for i in range(len(discs)):
        for column in range(discs.shape[1]):
            value = discs[i, column]
            is_unsigned = RADIUS <= column < COMMAND_X or column == POSITION_TOLERANCE
            min_value = 0.0 if is_unsigned else -MAX_MAGNITUDE
            is_limit = MAX_SPEED <= column <= YAW_ACCEL or column == DECEL
            is_divisor = is_limit and value != 0.0  # 0 means unspecified
            if not (1.0 / MAX_MAGNITUDE if is_divisor else min_value) <= value <= MAX_MAGNITUDE:
                return False
    return True


@subroutine
def select_moving_obstacles(discs: Array, sensing_radius: float) -> Array:
    """Return the moving discs within `sensing_radius` (m) as dynamic obstacles."""
    dynamic_obstacles, count = np.empty((len(discs), DYNAMIC_OBSTACLE_COLUMNS)), 0
    for i in range(len(discs)):
        x = discs[i, X]
        y = discs[i, Y]
        vx = discs[i, VX]
        vy = discs[i, VY]
        radius = discs[i, RADIUS]
        if (vx or vy) and x * x + y * y < (sensing_radius + radius + abs(vx) + abs(vy)) ** 2:
            set_row(dynamic_obstacles, count, (x, y, vx, vy, radius, NON_COOPERATIVE, math.nan))
            count += 1
    return dynamic_obstacles[:count]


@kernel
def transform_discs(discs: Array, frame: Array) -> Array:
    """Return `discs` in the parent frame of `frame`, a 3 x 4 matrix [rotation | translation]."""
    transformed = discs.copy()
    for disc in transformed:
        for x_column in (X, VX, COMMAND_X):  # position, velocity and, if present, command
            if x_column < len(disc):
                x, y, is_position = disc[x_column], disc[x_column + 1], x_column == X
                for axis in range(2):
                    disc[x_column + axis] = (
                        frame[axis, 0] * x + frame[axis, 1] * y + frame[axis, 3] * is_position
                    )
    return transformed


@subroutine
def predict_relative_discs(
    pose: Triple, discs: Array, kind: float, dt: float, body: Shape
) -> tuple[Array, float]:
    """Return `discs` after `dt` s in the frame of `pose`, with `kind`; and their clearance in m."""
    predicted = np.empty((len(discs), PREDICTED_DISC_COLUMNS))
    min_distance = math.inf
    cos, sin = math.cos(pose[2]), math.sin(pose[2])
    for i in range(len(discs)):
        vx, vy, radius = discs[i, VX], discs[i, VY], discs[i, RADIUS]
        x, y = discs[i, X] + vx * dt - pose[0], discs[i, Y] + vy * dt - pose[1]
        predicted[i, X], predicted[i, Y] = cos * x + sin * y, cos * y - sin * x
        predicted[i, VX], predicted[i, VY] = cos * vx + sin * vy, cos * vy - sin * vx
        predicted[i, RADIUS], predicted[i, KIND] = radius, kind
        if x * x + y * y < (abs(min_distance) + radius + body.extent) ** 2:
            min_distance = min(
                min_distance,
                find_nearest_point(body.outline, predicted[i, X], predicted[i, Y])[0] - radius,
            )
    return predicted, min_distance - body.padding


@kernel
def compute_min_clearance(pose: Triple, discs: Array, body: Shape) -> float:
    """Return the minimum distance in m from `body`, at `pose`, to `discs`."""
    return predict_relative_discs(pose, discs, LISTED, 0.0, body)[1]
