"""The actuator limits as constraints, and the QP in the form that the solvers take."""

import math

import numpy as np

from ..array_types import Array, Triple, Vector
from ..jit.arrays import concatenate_rows, copy_row, set_row
from ..jit.decorators import subroutine
from ..model.kinematics import Limits, compute_linear_step
from .constraints import (
    BOUND,
    compute_closing_speed,
)
from .contacts import (
    AW,
    AX,
    AY,
)

POLYGON_SIDES = 16  # of the polygon inscribed in the disc of reachable velocities


@subroutine
def build_actuator_constraints(
    last_command: Triple, goal: Triple, dt: float, holonomic: bool, limits: Limits
) -> Array:
    """Return the velocity and acceleration limits on u, `dt` after `last_command`.

        |v| <= speed,  |v - v_last| <= accel dt,  |wz| <= yaw_rate,  |wz - wz_last| <= yaw_accel dt

    For a holonomic base, an inscribed polygon approximates the disc of reachable velocities, at
    the larger of `accel` and `decel`; `apply_rate_limits` enforces the smaller.
    """
    speed_step, yaw_step = max(limits.accel, limits.decel) * dt, limits.yaw_accel * dt
    constraints = np.empty((POLYGON_SIDES + 3 if holonomic else 4, 4))
    set_row(constraints, 0, (0.0, 0.0, 1.0, min(limits.yaw_rate, last_command[2] + yaw_step)))
    set_row(constraints, 1, (0.0, 0.0, -1.0, min(limits.yaw_rate, yaw_step - last_command[2])))
    if not holonomic:
        for row, sign, max_speed in ((2, 1.0, limits.speed), (3, -1.0, limits.reverse_speed)):
            speed_step = compute_linear_step(last_command, (sign * max_speed, 0.0, 0.0), dt, limits)
            bound = min(max_speed, sign * last_command[0] + speed_step)
            set_row(constraints, row, (sign, 0.0, 0.0, bound))
        return constraints
    # Linearize the speed limit at the last direction; `apply_rate_limits` enforces it exactly.
    heading = math.atan2(last_command[1], last_command[0])
    set_row(constraints, 2, (math.cos(heading), math.sin(heading), 0.0, limits.speed))
    # A vertex of the polygon points at `goal`, which permits full acceleration toward it.
    vertex_angle = math.atan2(goal[1] - last_command[1], goal[0] - last_command[0])
    cos = math.cos(vertex_angle + math.pi / POLYGON_SIDES)
    sin = math.sin(vertex_angle + math.pi / POLYGON_SIDES)
    turn_cos, turn_sin = math.cos(math.tau / POLYGON_SIDES), math.sin(math.tau / POLYGON_SIDES)
    for k in range(POLYGON_SIDES):
        bound = (
            cos * last_command[0]
            + sin * last_command[1]
            + speed_step * math.cos(math.pi / POLYGON_SIDES)
        )
        set_row(constraints, 3 + k, (cos, sin, 0.0, bound))
        cos, sin = cos * turn_cos - sin * turn_sin, sin * turn_cos + cos * turn_sin
    return constraints


@subroutine
def select_reachable_constraints(
    constraints: Array, last_command: Triple, dt: float, limits: Limits
) -> Array:
    """Return the constraints that a twist reachable in `dt` from `last_command` can violate."""
    reachable, count = np.empty(constraints.shape), 0
    accel = max(limits.accel, limits.decel)
    for i in range(len(constraints)):
        ax, ay, aw = constraints[i, AX], constraints[i, AY], constraints[i, AW]
        max_rate = math.sqrt(ax * ax + ay * ay) * accel + abs(aw) * limits.yaw_accel
        closing_speed = compute_closing_speed(constraints, i, last_command)
        if closing_speed + max_rate * dt > constraints[i, BOUND]:
            copy_row(reachable, count, constraints, i)
            count += 1
    return reachable[:count]


@subroutine
def assemble_qp(
    cbf_constraints: Array,
    hard_constraints: Array,
    goal: Triple,
    lever_arm: float,
    holonomic: bool,
    slack_scale: float,
) -> tuple[Vector, Array, Vector]:
    """Return (target, A, b) of the QP in z = (vx, [vy,] lever_arm * wz, [s]).

        minimize    |v - v_goal|^2 + lever_arm^2 (wz - wz_goal)^2 + s^2
        subject to  (ax, ay, aw) . u <= b + slack_scale * s   for `cbf_constraints`
                    (ax, ay, aw) . u <= b                     for `hard_constraints`

    z includes vy only if `holonomic`, and the slack variable s only if `slack_scale` is nonzero.
    """
    constraints = concatenate_rows(cbf_constraints, hard_constraints)
    yaw_column = 2 if holonomic else 1
    target = np.zeros(yaw_column + (2 if slack_scale else 1))
    normals, bounds = np.empty((len(constraints), len(target))), np.empty(len(constraints))
    target[0], target[1] = goal[0], goal[1]
    target[yaw_column] = lever_arm * goal[2]
    for i in range(len(constraints)):
        normals[i, len(target) - 1] = -slack_scale if i < len(cbf_constraints) else 0.0
        normals[i, 0] = constraints[i, AX]
        normals[i, 1] = constraints[i, AY]
        bounds[i] = constraints[i, BOUND]
        normals[i, yaw_column] = constraints[i, AW] / lever_arm
    return target, normals, bounds
