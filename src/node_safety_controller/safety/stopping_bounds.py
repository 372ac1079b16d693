"""A rectangle around all stopping paths, so that they are sampled only if a disc is near it."""

import math
from typing import NamedTuple

from ..array_types import Array, Triple
from ..jit.decorators import subroutine
from ..model.angles import norm
from ..model.disc_columns import RADIUS, VX, VY, X, Y
from ..model.kinematics import Limits, controls_to_twist
from ..model.state import BaseState

MAX_VEER_ANGLE = 0.23  # rad; the maximum over a of a - atan(tan(a)^2), for a velocity at angle a


class StoppingBounds(NamedTuple):
    """Bounds on the positions of the base frame, along and across the direction (cos, sin)."""

    cos: float
    sin: float
    behind: float  # m
    ahead: float  # m
    half_width: float  # m
    duration: float  # s; the largest magnitude of a pose's time


@subroutine
def bound_stopping_set(
    states: list[BaseState], command: Triple, hold_time: float, holonomic: bool, limits: Limits
) -> StoppingBounds:
    """Bound the poses that `sample_stopping_set` returns for the same arguments."""
    commanded = controls_to_twist(command, limits)
    commanded_speed, cos, sin = norm(commanded[0], commanded[1]), 1.0, 0.0
    if commanded_speed:
        cos, sin = commanded[0] / commanded_speed, commanded[1] / commanded_speed
    behind = ahead = half_width = duration = 0.0
    for state in states:
        (x, y, yaw), (vx, vy, wz) = state.pose, controls_to_twist(state.controls, limits)
        speed, yaw_rate = max(norm(vx, vy), commanded_speed), max(abs(wz), abs(commanded[2]))
        if limits.wheelbase:
            steer = max(abs(state.controls[2]), abs(command[2]))
            yaw_rate = speed * math.tan(steer) / limits.wheelbase
        # No path is faster than `speed` for `full_speed_time`, and then braking at `decel`.
        full_speed_time = hold_time + state.extra_hold_time + yaw_rate / limits.yaw_accel
        distance = speed * (full_speed_time + 0.5 * speed / limits.decel)
        time = full_speed_time + speed / limits.decel
        start_angle = abs(yaw) + MAX_VEER_ANGLE * holonomic
        if vx or vy:
            start_angle += abs(math.atan2(cos * vy - sin * vx, cos * vx + sin * vy))
        may_turn_back = start_angle + yaw_rate * time > 0.5 * math.pi
        # That speed never rises, so the mean time over the distance is at most half of `time`.
        mean_angle = min(start_angle + 0.5 * yaw_rate * time, 1.0)
        along, across = cos * x + sin * y, cos * y - sin * x
        behind, ahead = max(behind, distance * may_turn_back - along), max(ahead, along + distance)
        half_width = max(half_width, abs(across) + distance * mean_angle)
        duration = max(duration, time, state.lead_time)
    return StoppingBounds(cos, sin, behind, ahead, half_width, duration)


@subroutine
def is_any_disc_near(discs: Array, bounds: StoppingBounds, distance: float) -> bool:
    """Return whether a disc is not finite, or may come within `distance` of `bounds`."""
    cos, sin, behind, ahead, half_width, duration = bounds
    far_count = 0
    for i in range(len(discs)):
        along, across = cos * discs[i, X] + sin * discs[i, Y], cos * discs[i, Y] - sin * discs[i, X]
        along = max(along - ahead, -behind - along, 0.0)
        across = max(abs(across) - half_width, 0.0)
        reach = distance + discs[i, RADIUS] + (abs(discs[i, VX]) + abs(discs[i, VY])) * duration
        far_count += reach * reach < along * along + across * across < math.inf
    return far_count < len(discs)
