"""The kinematic model: the base tracks its controls after a delay, within its limits.

Controls are the body twist (vx, vy, wz), with vy = 0 for a differential base. Ackermann controls
are (speed, 0, steering angle), and the pose is that of the rear axle's midpoint.
"""

import math
from enum import IntEnum
from typing import NamedTuple

from ..array_types import ZERO, Array, Triple
from ..jit.decorators import inline_subroutine, subroutine
from .angles import norm

MAX_STEP = 0.02  # s, the longest integration step


class Limits(NamedTuple):
    speed: float
    yaw_rate: float
    accel: float
    yaw_accel: float
    decel: float
    reverse_speed: float
    wheelbase: float = 0.0  # this and the following are zero unless Ackermann
    steer: float = 0.0
    steer_rate: float = 0.0
    min_speed: float = 0.0


class Response(IntEnum):
    """How a base approaches its command."""

    DECLARED = 0  # each axis at its limit
    SHARED = 1  # each wheel at its limit, so |dv/dt| / accel + |dwz/dt| / yaw_accel <= 1
    INSTANT = 2


@subroutine
def compute_turning_radius(limits: Limits) -> float:
    """Return the minimum turning radius in m; zero for a base that turns in place."""
    return limits.wheelbase / math.tan(limits.steer) if limits.wheelbase else 0.0


@inline_subroutine
def is_finite(values: Triple) -> bool:
    return math.isfinite(abs(values[0]) + abs(values[1]) + abs(values[2]))


@inline_subroutine
def clamp_around(value: float, center: float, max_delta: float) -> float:
    return min(max(value, center - max_delta), center + max_delta)


@inline_subroutine
def integrate_pose(pose: Triple, twist: Triple, dt: float) -> Triple:
    """Return the pose after `dt` on the arc of a constant `twist`."""
    half_angle = 0.5 * twist[2] * dt
    chord = dt * (math.sin(half_angle) / half_angle if abs(half_angle) > 1e-9 else 1.0)
    cos, sin = math.cos(pose[2] + half_angle), math.sin(pose[2] + half_angle)
    return (
        pose[0] + chord * (cos * twist[0] - sin * twist[1]),
        pose[1] + chord * (sin * twist[0] + cos * twist[1]),
        pose[2] + 2.0 * half_angle,
    )


@inline_subroutine
def compute_relative_pose(frame: Triple, pose: Triple) -> Triple:
    """Return `pose` expressed in `frame`."""
    cos, sin = math.cos(frame[2]), math.sin(frame[2])
    x, y = pose[0] - frame[0], pose[1] - frame[1]
    return cos * x + sin * y, cos * y - sin * x, pose[2] - frame[2]


@inline_subroutine
def compute_distance(first: Triple, second: Triple) -> float:
    """Return the Euclidean distance between the positions of two poses."""
    return norm(first[0] - second[0], first[1] - second[1])


@inline_subroutine
def controls_to_twist(controls: Triple, limits: Limits) -> Triple:
    if limits.wheelbase:
        return controls[0], 0.0, controls[0] * math.tan(controls[2]) / limits.wheelbase
    return controls


@inline_subroutine
def limit_rate(start: Triple, goal: Triple, max_linear: float, max_angular: float) -> Triple:
    """Return the controls nearest `goal` within `max_linear` and `max_angular` of `start`."""
    vx, vy = goal[0], goal[1]
    dx, dy = vx - start[0], vy - start[1]
    if dx * dx + dy * dy > max_linear**2 and norm(dx, dy) > max_linear:  # the first test is cheaper
        fraction = max_linear / (norm(dx, dy) if norm(dx, dy) < math.inf else math.hypot(dx, dy))
        vx, vy = start[0] + dx * fraction, start[1] + dy * fraction
    return vx, vy, clamp_around(goal[2], start[2], max_angular)


@inline_subroutine
def compute_linear_step(start: Triple, goal: Triple, dt: float, limits: Limits) -> float:
    """Return by how many m/s the velocity may change in `dt`, from `start` toward `goal`.

    The limit is `decel` against the velocity, `accel` across it, and an ellipse between them.
    """
    dx, dy = goal[0] - start[0], goal[1] - start[1]
    braked_speed = -(dx * start[0] + dy * start[1])  # times |goal - start|
    if limits.accel == limits.decel or braked_speed <= 0.0:
        return limits.accel * dt
    braked_speed /= norm(dx, dy)
    squared_cos = min(braked_speed**2 / (start[0] ** 2 + start[1] ** 2), 1.0)
    rate = 1.0 / math.sqrt(squared_cos / limits.decel**2 + (1.0 - squared_cos) / limits.accel**2)
    return min(rate * dt, braked_speed + limits.accel * dt)  # past zero, it accelerates


@inline_subroutine
def scale_speed(controls: Triple, scale: float, limits: Limits) -> Triple:
    """Return the controls for `scale` times the speed, on the same arc."""
    angular_scale = 1.0 if limits.wheelbase else scale
    return controls[0] * scale, controls[1] * scale, controls[2] * angular_scale


@subroutine
def clamp_velocity(controls: Triple, limits: Limits) -> Triple:
    """Slow `controls` to the velocity limits, and keep their curvature."""
    if controls[0] < -limits.reverse_speed:
        if limits.reverse_speed:
            controls = scale_speed(controls, -limits.reverse_speed / controls[0], limits)
        controls = -limits.reverse_speed, controls[1], controls[2]
    if not limits.wheelbase:
        excess = max(
            math.hypot(0.5 * controls[0], 0.5 * controls[1]) / limits.speed,  # cannot overflow
            0.5 * abs(controls[2]) / limits.yaw_rate,
        )
        if excess > 0.5:
            controls = scale_speed(controls, 0.5 / excess, limits)
        return limit_rate(ZERO, controls, limits.speed, limits.yaw_rate)  # for rounding errors
    steer = clamp_around(controls[2], 0.0, limits.steer)
    radius = limits.wheelbase / max(abs(math.tan(steer)), 1e-12)
    speed = clamp_around(controls[0], 0.0, min(limits.speed, limits.yaw_rate * radius))
    return (speed if abs(speed) >= limits.min_speed else 0.0), 0.0, steer


@subroutine
def apply_rate_limits(last_command: Triple, goal: Triple, dt: float, limits: Limits) -> Triple:
    """Return the command nearest `goal` that `limits` allow, `dt` after `last_command`."""
    goal = clamp_velocity(goal, limits)
    linear_step = compute_linear_step(last_command, goal, dt, limits)
    if not limits.wheelbase:
        return limit_rate(last_command, goal, linear_step, limits.yaw_accel * dt)
    # Limit the speed on the current arc, then steer with the remaining yaw acceleration.
    radius = limits.wheelbase / max(abs(math.tan(last_command[2])), 1e-12)
    speed = clamp_around(goal[0], last_command[0], min(linear_step, limits.yaw_accel * radius * dt))
    speed = clamp_around(speed, 0.0, limits.yaw_rate * radius)
    steer = clamp_around(goal[2], last_command[2], limits.steer_rate * dt)
    if abs(speed) < limits.min_speed:  # below the stall speed: jump to min_speed, or stop
        is_starting = speed * goal[0] > 0.0 and limits.min_speed <= limits.yaw_rate * radius
        return (
            (math.copysign(limits.min_speed, speed), 0.0, last_command[2])
            if is_starting
            else (0.0, 0.0, steer)
        )
    yaw_rate = controls_to_twist((speed, 0.0, steer), limits)[2]
    allowed_yaw_rate = clamp_around(
        yaw_rate, controls_to_twist(last_command, limits)[2], limits.yaw_accel * dt
    )
    allowed_yaw_rate = clamp_around(allowed_yaw_rate, 0.0, limits.yaw_rate)
    if allowed_yaw_rate != yaw_rate and speed != 0.0:
        steer = compute_steering_angle(speed, allowed_yaw_rate, limits.wheelbase)
    return speed, 0.0, steer


@subroutine
def approach_goal(last_command: Triple, goal: Triple, dt: float, limits: Limits) -> Triple:
    """Return a step toward `goal` within the rate limits, with its curvature if that is in reach.

    Whichever axis would arrive first is held back for the other.
    """
    if goal == ZERO and not limits.wheelbase:
        return apply_braking(last_command, dt, limits)
    step = apply_rate_limits(last_command, goal, dt, limits)
    squared_speed = goal[0] ** 2 + goal[1] ** 2
    if limits.wheelbase or step == goal or not (squared_speed and goal[2]):
        return step
    # Each axis of `step` as a multiple of the goal's.
    linear_scale = (step[0] * goal[0] + step[1] * goal[1]) / squared_speed
    angular_scale = step[2] / goal[2]
    scale = linear_scale if abs(linear_scale - 1.0) > abs(angular_scale - 1.0) else angular_scale
    on_arc = clamp_velocity(scale_speed(goal, scale, limits), limits)
    reached = apply_rate_limits(last_command, on_arc, dt, limits)
    error = norm(reached[0] - on_arc[0], reached[1] - on_arc[1]) + abs(reached[2] - on_arc[2])
    if scale > 0.0 and error < 1e-9:
        return reached
    # The base is on another arc. Turn toward the goal's, and no tighter.
    turning_goal = step[0], step[1], goal[2] * min(max(linear_scale, 0.0), 1.0)
    return apply_rate_limits(last_command, turning_goal, dt, limits)


@inline_subroutine
def _get_angular_rate_limit(limits: Limits) -> float:
    return limits.steer_rate if limits.wheelbase else limits.yaw_accel


@subroutine
def compute_ramp_time(start: Triple, goal: Triple, limits: Limits) -> float:
    """Return the time in s that the base needs to go from the controls `start` to `goal`."""
    linear_change = math.sqrt((goal[0] - start[0]) ** 2 + (goal[1] - start[1]) ** 2)
    linear_rate = compute_linear_step(start, goal, MAX_STEP, limits) / MAX_STEP
    return max(
        linear_change / linear_rate, abs(goal[2] - start[2]) / _get_angular_rate_limit(limits)
    )


@inline_subroutine
def compute_braking_time(controls: Triple, limits: Limits) -> float:
    vx, vy, wz = controls_to_twist(controls, limits)
    return max(math.sqrt(vx * vx + vy * vy) / limits.decel, abs(wz) / limits.yaw_accel)


@inline_subroutine
def apply_braking(controls: Triple, dt: float, limits: Limits) -> Triple:
    """Return the controls after braking for `dt` along the same arc."""
    braking_time = compute_braking_time(controls, limits)
    scale = 1.0 - dt / braking_time if dt < braking_time - 1e-12 else 0.0
    if scale == 0.0 or abs(controls[0] * scale) < limits.min_speed:
        return 0.0, 0.0, controls[2] if limits.wheelbase else 0.0
    return scale_speed(controls, scale, limits)


@inline_subroutine
def integrate_step(
    pose: Triple, controls: Triple, command: Triple, dt: float, limits: Limits, response: Response
) -> tuple[Triple, Triple]:
    """Return the pose and the effective controls after tracking `command` for a short `dt`."""
    if response == Response.INSTANT:
        return integrate_pose(pose, controls_to_twist(command, limits), dt), command
    linear_step = compute_linear_step(controls, command, dt, limits)
    angular_step = _get_angular_rate_limit(limits) * dt
    if response == Response.SHARED:
        # In units of these steps, the two wheels must change by linear +- angular, and can by 1.
        linear = norm(command[0] - controls[0], command[1] - controls[1]) / linear_step
        angular = abs(command[2] - controls[2]) / angular_step
        if linear + angular > 1.0:
            inner_wheel = clamp_around(linear - angular, 0.0, 1.0)
            linear_step *= 0.5 * (1.0 + inner_wheel)
            angular_step *= 0.5 * (1.0 - inner_wheel)
    end_controls = limit_rate(controls, command, linear_step, angular_step)
    mean_controls = (
        0.5 * (controls[0] + end_controls[0]),
        0.5 * (controls[1] + end_controls[1]),
        0.5 * (controls[2] + end_controls[2]),
    )
    return integrate_pose(pose, controls_to_twist(mean_controls, limits), dt), end_controls


@subroutine
def predict_state(
    pose: Triple,
    controls: Triple,
    start: float,
    end: float,
    sent_commands: Array,
    limits: Limits,
    response: Response,
) -> tuple[Triple, Triple]:
    """Return the pose and the effective controls after tracking the commands of [start, end].

    `sent_commands` has rows (time, controls) in time order. Before the first, `controls` is held.
    """
    row = len(sent_commands)
    while row > 0 and sent_commands[row - 1, 0] > start:
        row -= 1
    if row and limits.wheelbase:  # odometry cannot observe the steering angle at low speed
        controls = controls[0], 0.0, sent_commands[row - 1, 3]
    while start < end:
        command = (
            (sent_commands[row - 1, 1], sent_commands[row - 1, 2], sent_commands[row - 1, 3])
            if row
            else controls
        )
        segment_end = min(sent_commands[row, 0], end) if row < len(sent_commands) else end
        step_count = max(math.ceil((segment_end - start) / MAX_STEP - 1e-6), 1)
        for _ in range(step_count):
            pose, controls = integrate_step(
                pose, controls, command, (segment_end - start) / step_count, limits, response
            )
        start = segment_end
        row += 1
    return pose, controls


@inline_subroutine
def compute_steering_angle(speed: float, yaw_rate: float, wheelbase: float) -> float:
    """Return the steering angle in rad that gives `yaw_rate` at `speed`, which must not be 0."""
    return math.atan(yaw_rate * wheelbase / speed)
