"""The poses through which a base can pass if it gets one more command, and must then stop.

The filter brakes along the command's arc. After an e-stop, which sends zero at once, a base brakes
in its own way. The extremes, with Tv = |v| / decel and Tw = |wz| / yaw_accel:

    arc        v and wz fall together
    straight   wz stops at once, and v in Tv
    curl       every wheel brakes at its limit, so the axis that needs less time falls last
    tight curl the same on a narrow track, where wz stays until v is zero
    spin       v stops at once, and wz in Tw
    veer       a holonomic base limits two perpendicular components of v separately

Paths between neighboring extremes are sampled too, at most MAX_PATH_SPACING apart.
"""

import math
from typing import NamedTuple

import numpy as np

from ..array_types import Array, Triple
from ..jit.arrays import copy_row, set_row
from ..jit.decorators import inline_subroutine, subroutine
from ..jit.stages import stage
from ..model.angles import norm
from ..model.kinematics import (
    Limits,
    Response,
    compute_braking_time,
    controls_to_twist,
    integrate_step,
)
from ..model.state import BaseState

POSE_X, POSE_Y, YAW, COS, SIN, TIME, POSE_FIELDS = range(7)  # TIME is in s after t + delay
# A vertex moves between two poses of a path by at most its initial speed times STEP_TIME, and at
# most MAX_TRAVEL_STEP. So the time between poses grows as the base slows, up to MAX_TIME_STEP.
STEP_TIME, MAX_TRAVEL_STEP, MAX_TIME_STEP = 0.04, 0.06, 0.12  # s, m, s
MAX_TURN_STEP = 0.2  # rad
MAX_STEP_COUNT = 1000
MAX_PATH_SPACING = 0.2  # m between the ends of neighboring paths
MIN_PATH_SPACING = 0.004  # m; a path nearer than this to its neighbor is omitted
MAX_PATH_COUNT = 16  # between two extremes
VEER_AXES = (0.0, math.pi / 4)  # rad; the body's axes, and those of mecanum wheels


class PoseSamples(NamedTuple):
    """Poses in the frame of the predicted pose."""

    table: Array  # (POSE_FIELDS, poses); one row for each field, so that loops are vectorized
    max_step: float  # m that a vertex moves between consecutive poses of a path
    max_time_step: float  # s between them


class StopProfile(NamedTuple):
    """The times in s for which each axis keeps its speed, and in which it then falls linearly."""

    linear_hold: float
    linear_ramp: float
    angular_hold: float
    angular_ramp: float


@inline_subroutine
def _integrate_profile(hold: float, ramp: float, time: float) -> float:
    """Return the distance that a unit speed covers until `time`, under that `hold` and `ramp`."""
    ramp_time = min(max(time - hold, 0.0), ramp)
    return min(time, hold) + ramp_time * (1.0 - 0.5 * ramp_time / max(ramp, 1e-300))


@inline_subroutine
def _get_speed_fraction(hold: float, ramp: float, time: float) -> float:
    return min(max((hold + ramp - time) / max(ramp, 1e-12), 0.0), 1.0)


@inline_subroutine
def _count_steps(twist: Triple, duration: float, extent: float) -> int:
    vertex_speed = norm(twist[0], twist[1]) + extent * abs(twist[2])
    steps_per_second = max(
        1.0 / STEP_TIME, vertex_speed / MAX_TRAVEL_STEP, abs(twist[2]) / MAX_TURN_STEP
    )
    return max(math.ceil(min(duration * steps_per_second - 1e-9, MAX_STEP_COUNT)), 1)


@subroutine
def _sample_hold(
    state: BaseState, command: Triple, hold_time: float, extent: float, limits: Limits
) -> tuple[Array, Triple]:
    """Return the poses, one in each row, and the final controls while `command` is in effect."""
    pose, controls, duration = state.pose, state.controls, hold_time + state.extra_hold_time
    step_count = max(
        _count_steps(controls_to_twist(controls, limits), duration, extent),
        _count_steps(controls_to_twist(command, limits), duration, extent),
    )
    path, dt = np.empty((step_count + 1, POSE_FIELDS)), duration / step_count
    for k in range(step_count + 1):
        if k:
            pose, controls = integrate_step(pose, controls, command, dt, limits, state.response)
        set_row(path, k, (*pose, math.cos(pose[2]), math.sin(pose[2]), k * dt - state.lead_time))
    return path, controls


@subroutine
def _sample_stop(hold_path: Array, twist: Triple, profile: StopProfile, extent: float) -> Array:
    """Return the poses, one in each row, while `twist` falls to zero after `hold_path`."""
    duration = max(
        profile.linear_hold + profile.linear_ramp, profile.angular_hold + profile.angular_ramp
    )
    step_count = _count_steps(twist, duration, extent)
    path, min_dt = np.empty((step_count + 2, POSE_FIELDS)), duration / step_count
    copy_row(path, 0, hold_path, len(hold_path) - 1)
    x, y, cos, sin = path[0, POSE_X], path[0, POSE_Y], path[0, COS], path[0, SIN]
    speed, time, travel_time, turn_time, k = norm(twist[0], twist[1]), 0.0, 0.0, 0.0, 0
    rim_speed = max(extent, MAX_TRAVEL_STEP / MAX_TURN_STEP) * abs(twist[2])
    while k == 0 or time < duration:
        slowed_speed = speed * _get_speed_fraction(profile.linear_hold, profile.linear_ramp, time)
        slowed_speed += rim_speed * _get_speed_fraction(
            profile.angular_hold, profile.angular_ramp, time
        )
        dt = min(min_dt * (speed + rim_speed) / (slowed_speed + 1e-300), MAX_TIME_STEP)
        time, k = min(time + max(dt, min_dt), duration), k + 1
        travel_step = (
            _integrate_profile(profile.linear_hold, profile.linear_ramp, time) - travel_time
        )
        turn_step = _integrate_profile(profile.angular_hold, profile.angular_ramp, time) - turn_time
        travel_time, turn_time = travel_time + travel_step, turn_time + turn_step
        # With u = tan(turn / 2), the rotation is (1 + iu) / (1 - iu), and the arc's chord is the
        # mean of its end tangents times u / (turn / 2).
        half_turn = 0.5 * twist[2] * turn_step
        tan_ratio = 1.0 + half_turn**2 * (1.0 / 3.0 + half_turn**2 * 2.0 / 15.0)
        tan = half_turn * tan_ratio
        mean_cos, mean_sin = (
            (cos - tan * sin) / (1.0 + tan * tan),
            (sin + tan * cos) / (1.0 + tan * tan),
        )
        x += travel_step * tan_ratio * (mean_cos * twist[0] - mean_sin * twist[1])
        y += travel_step * tan_ratio * (mean_sin * twist[0] + mean_cos * twist[1])
        cos, sin = 2.0 * mean_cos - cos, 2.0 * mean_sin - sin
        set_row(
            path, k, (x, y, path[0, YAW] + twist[2] * turn_time, cos, sin, path[0, TIME] + time)
        )
    return path[: k + 1]


@subroutine
def _append_paths_between(
    paths: list[Array],
    hold_path: Array,
    twist: Triple,
    first: StopProfile,
    last: StopProfile,
    extent: float,
) -> None:
    """Append the stops from the profile after `first` up to `last`."""
    speed = norm(twist[0], twist[1])
    first_distance = speed * (first.linear_hold + 0.5 * first.linear_ramp)
    last_distance = speed * (last.linear_hold + 0.5 * last.linear_ramp)
    first_turn = abs(twist[2]) * (first.angular_hold + 0.5 * first.angular_ramp)
    last_turn = abs(twist[2]) * (last.angular_hold + 0.5 * last.angular_ramp)
    # A path ends about distance * turn / 2 to the side. A vertex's rotation counts twice, since
    # rotated corners leave deeper gaps than shifted edges.
    spacing = 0.5 * abs(last_distance * last_turn - first_distance * first_turn)
    spacing += 2.0 * extent * abs(last_turn - first_turn)
    path_count = math.ceil(min((spacing - MIN_PATH_SPACING) / MAX_PATH_SPACING, MAX_PATH_COUNT))
    for k in range(1, path_count + 1):
        fraction = k / path_count
        profile = StopProfile(
            first.linear_hold + fraction * (last.linear_hold - first.linear_hold),
            first.linear_ramp + fraction * (last.linear_ramp - first.linear_ramp),
            first.angular_hold + fraction * (last.angular_hold - first.angular_hold),
            first.angular_ramp + fraction * (last.angular_ramp - first.angular_ramp),
        )
        paths.append(_sample_stop(hold_path, twist, profile, extent))


@inline_subroutine
def _compute_veer_velocity(twist: Triple, axis: float) -> tuple[float, float]:
    """Return the velocity whose straight stop ends where braking along and across `axis` does."""
    cos, sin, speed = math.cos(axis), math.sin(axis), max(norm(twist[0], twist[1]), 1e-300)
    along, across = cos * twist[0] + sin * twist[1], cos * twist[1] - sin * twist[0]
    along, across = along * abs(along) / speed, across * abs(across) / speed
    return cos * along - sin * across, sin * along + cos * across


@subroutine
def _append_wheeled_stops(
    paths: list[Array],
    hold_path: Array,
    twist: Triple,
    extent: float,
    holonomic: bool,
    limits: Limits,
) -> None:
    """Append the stops of a base that turns by its wheel speeds."""
    speed = norm(twist[0], twist[1])
    linear_time, angular_time = speed / limits.decel, abs(twist[2]) / limits.yaw_accel
    short_time, long_time = min(linear_time, angular_time), max(linear_time, angular_time)
    # The outer wheel needs Tv + Tw. This ramp covers the same distance as braking on the arc does.
    ratio = short_time / max(long_time, 1e-300)
    shared_time = long_time * (1.0 + 0.5 * ratio * (1.0 + ratio))
    arc = StopProfile(0.0, shared_time, 0.0, shared_time)
    straight = StopProfile(0.0, linear_time, 0.0, 0.0)
    spin = StopProfile(0.0, 0.0, 0.0, angular_time)
    tight_curl = StopProfile(0.0, linear_time, linear_time, 0.0)
    curl = StopProfile(0.0, shared_time, long_time - short_time, 2.0 * short_time)
    if angular_time > linear_time:
        curl = StopProfile(long_time - short_time, 2.0 * short_time, 0.0, shared_time)
    paths.append(_sample_stop(hold_path, twist, arc, extent))
    _append_paths_between(paths, hold_path, twist, arc, straight, extent)
    _append_paths_between(paths, hold_path, twist, arc, curl, extent)
    _append_paths_between(paths, hold_path, twist, curl, tight_curl, extent)
    _append_paths_between(paths, hold_path, twist, tight_curl, spin, extent)
    for k in range(len(VEER_AXES) if holonomic else 0):
        vx, vy = _compute_veer_velocity(twist, VEER_AXES[k])
        if 0.5 * abs(twist[0] * vy - twist[1] * vx) / limits.decel > MIN_PATH_SPACING:
            paths.append(_sample_stop(hold_path, (vx, vy, twist[2]), straight, extent))
            _append_paths_between(paths, hold_path, (vx, vy, twist[2]), straight, curl, extent)


@subroutine
def _join_paths(paths: list[Array], extent: float) -> PoseSamples:
    pose_count = 0
    for path in paths:
        pose_count += len(path)
    table, column, max_step, max_time_step = np.empty((POSE_FIELDS, pose_count)), 0, 0.0, 0.0
    for path in paths:
        for k in range(len(path)):
            for field in range(POSE_FIELDS):
                table[field, column] = path[k, field]
            j, column = max(k - 1, 0), column + 1
            step = norm(path[k, POSE_X] - path[j, POSE_X], path[k, POSE_Y] - path[j, POSE_Y])
            max_step = max(max_step, step + extent * abs(path[k, YAW] - path[j, YAW]))
            max_time_step = max(max_time_step, path[k, TIME] - path[j, TIME])
    return PoseSamples(table, max_step, max_time_step)


@subroutine
def _sample_arc_stop(hold_path: Array, controls: Triple, extent: float, limits: Limits) -> Array:
    braking_time = compute_braking_time(controls, limits)
    arc = StopProfile(0.0, braking_time, 0.0, braking_time)
    return _sample_stop(hold_path, controls_to_twist(controls, limits), arc, extent)


@stage
def sample_declared_stop(
    controls: Triple, command: Triple, hold_time: float, extent: float, limits: Limits
) -> PoseSamples:
    """Sample the one path of a base at exactly its `limits`, which brakes along its arc."""
    state = BaseState((0.0, 0.0, 0.0), controls, Response.DECLARED, 0.0, 0.0)
    hold_path, controls = _sample_hold(state, command, hold_time, extent, limits)
    return _join_paths([hold_path, _sample_arc_stop(hold_path, controls, extent, limits)], extent)


@inline_subroutine
def _is_same_stop(
    first: Array, first_controls: Triple, second: Array, second_controls: Triple
) -> bool:
    """Return whether two hold paths end in the same state, to 1 mm, mrad, mm/s and ms."""
    difference = abs(first[-1, TIME] - second[-1, TIME])
    for axis in range(3):
        difference += abs(first[-1, axis] - second[-1, axis])
        difference += abs(first_controls[axis] - second_controls[axis])
    return difference < 1e-3


@stage
def sample_stopping_set(
    states: list[BaseState],
    command: Triple,
    hold_time: float,
    extent: float,
    holonomic: bool,
    limits: Limits,
) -> PoseSamples:
    """Sample the paths of every base in `states` that tracks `command` for `hold_time` s."""
    paths = [np.empty((0, POSE_FIELDS)) for _ in range(0)]
    declared_controls = states[0].controls
    for state in states:
        hold_path, controls = _sample_hold(state, command, hold_time, extent, limits)
        paths.append(hold_path)
        if len(paths) == 1:
            declared_controls = controls
        elif _is_same_stop(hold_path, controls, paths[0], declared_controls):
            continue
        if limits.wheelbase:  # a car keeps its steering angle
            paths.append(_sample_arc_stop(hold_path, controls, extent, limits))
        else:
            _append_wheeled_stops(paths, hold_path, controls, extent, holonomic, limits)
    return _join_paths(paths, extent)
