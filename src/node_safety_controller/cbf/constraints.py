"""The control barrier function (CBF) constraints of the QP, one for each contact.

With deceleration a and reaction time tau, the clearance h of a contact must obey

    -dh/dt = (ax, ay, aw) . u + approach_speed  <=  alpha(h)
    alpha(h) = sqrt((a tau)^2 + 2 a max(h, 0)) - a tau

A constraint is a row (ax, ay, aw, b) that means (ax, ay, aw) . u <= b, for the body twist u.
"""

import math

import numpy as np

from ..array_types import Array, Triple
from ..jit.arrays import copy_row, set_row
from ..jit.decorators import inline_subroutine, subroutine
from ..model.kinematics import Limits, limit_rate
from ..safety.braking_check import NO_VIOLATION
from .contacts import (
    APPROACH_SPEED,
    AW,
    AX,
    AY,
    BEARING_SINE,
    BRAKING_FRACTION,
    CLEARANCE,
    CLEARANCE_BUFFER,
    SPEED_UNCERTAINTY,
)

BOUND = AW + 1  # the column of b in a constraint


@inline_subroutine
def compute_max_closing_speed(clearance: float, accel: float, reaction_time: float) -> float:
    """Return alpha(clearance): the speed c with c reaction_time + c^2 / (2 accel) = clearance."""
    reaction_speed = accel * reaction_time
    return (
        math.sqrt(reaction_speed * reaction_speed + 2.0 * accel * max(clearance, 0.0))
        - reaction_speed
    )


@subroutine
def build_cbf_constraints(
    contacts: Array,
    lateral_velocity_gain: float,
    clearance_buffer: float,
    allow_evasion: bool,
    reaction_time: float,
    limits: Limits,
) -> Array:
    """Return one CBF constraint (ax, ay, aw) . u <= b per contact.

        b0 = alpha(clearance - clearance_buffer) - approach_speed
        b1 = max(b0 - speed_uncertainty, 0)
        b = min(b0, b1) if allow_evasion else b1

    So without `allow_evasion`, u = 0 is always feasible. A nonzero `lateral_velocity_gain`, in m/s
    of lateral speed per rad/s, replaces the true aw with gain * bearing_sine.
    """
    constraints, accel = np.empty((len(contacts), 4)), BRAKING_FRACTION * limits.decel
    for i in range(len(contacts)):
        bound = compute_max_closing_speed(
            contacts[i, CLEARANCE] - clearance_buffer, accel, reaction_time
        )
        bound -= contacts[i, APPROACH_SPEED]
        robust_bound = max(bound - contacts[i, SPEED_UNCERTAINTY], 0.0)
        yaw_coefficient = (
            lateral_velocity_gain * contacts[i, BEARING_SINE]
            if lateral_velocity_gain
            else contacts[i, AW]
        )
        set_row(
            constraints,
            i,
            (
                contacts[i, AX],
                contacts[i, AY],
                yaw_coefficient,
                min(bound, robust_bound) if allow_evasion else robust_bound,
            ),
        )
    return constraints


@inline_subroutine
def compute_closing_speed(constraints: Array, i: int, twist: Triple) -> float:
    return (
        constraints[i, AX] * twist[0]
        + constraints[i, AY] * twist[1]
        + constraints[i, AW] * twist[2]
    )


@subroutine
def build_moving_obstacle_constraints(
    contacts: Array, last_command: Triple, dt: float, reaction_time: float, limits: Limits
) -> Array:
    """Return constraints that forbid evading one moving disc toward another.

    Each bound is relaxed so that braking from `last_command` satisfies it.
    """
    moving_contacts, count = np.empty(contacts.shape), 0
    for i in range(len(contacts)):
        if contacts[i, SPEED_UNCERTAINTY] > 0.0:
            copy_row(moving_contacts, count, contacts, i)
            count += 1
    constraints = build_cbf_constraints(
        moving_contacts[:count], 0.0, CLEARANCE_BUFFER, False, reaction_time, limits
    )
    braked_twist = limit_rate(
        last_command, (0.0, 0.0, 0.0), 0.95 * limits.decel * dt, limits.yaw_accel * dt
    )
    for i in range(len(constraints)):
        constraints[i, BOUND] = max(
            constraints[i, BOUND], compute_closing_speed(constraints, i, braked_twist)
        )
    return constraints


@subroutine
def find_most_violated_constraint(constraints: Array, twist: Triple) -> int:
    """Return the index of the constraint that `twist` violates most, or NO_VIOLATION."""
    max_violation, worst_index = 0.0, NO_VIOLATION
    for i in range(len(constraints)):
        violation = compute_closing_speed(constraints, i, twist) - constraints[i, BOUND]
        if violation > max_violation:
            max_violation, worst_index = violation, i
    return worst_index


@subroutine
def limit_speed_on_arc(constraints: Array, speed: float, curvature: float) -> float:
    """Return the v nearest `speed` with (ax + aw curvature) v <= b for all constraints.

    Every b must be non-negative.
    """
    for i in range(len(constraints)):
        closing_speed = (constraints[i, AX] + constraints[i, AW] * curvature) * speed
        if closing_speed > constraints[i, BOUND]:
            speed *= constraints[i, BOUND] / closing_speed
    return speed
