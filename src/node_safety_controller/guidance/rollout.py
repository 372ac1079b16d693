"""Rollout of a velocity (x, y), in the robot's frame, that the robot turns onto and holds."""

import math
from typing import NamedTuple, Self

import numpy as np

from ..array_types import Array, Triple
from ..config.parameters import Config
from ..jit.decorators import inline_subroutine, subroutine
from ..model.angles import compute_bearing
from ..model.geometry import Shape
from ..model.kinematics import Limits, clamp_around, clamp_velocity, compute_steering_angle

Velocity = tuple[float, float]

ROLLOUT_TIMES = np.array((0.2, 0.45, 0.8, 1.3, 3.5))  # s, at which a path is sampled
PARKED_SPEED_FRACTION = 0.05  # of max_speed; a slower robot is stationary
HOLD_SPEED_FRACTION = 0.01  # of max_speed; a slower nominal command means hold position
YIELD_SPEED_FRACTION = 0.4  # of max_speed
TURN_GAIN = 5.0  # 1/s
TURN_IN_PLACE_ANGLE = 1.15  # rad of heading error, from which a differential base turns in place


class RobotModel(NamedTuple):
    radius: float  # m, including the margin
    half_width: float  # m, including the margin; of the corridor that the robot needs
    holonomic: bool
    limits: Limits

    @classmethod
    def from_config(cls, config: Config, body: Shape, limits: Limits) -> Self:
        holonomic, padding = config.robot.kinematics == "holonomic", body.padding + config.margin
        half_width = body.extent if holonomic else float(abs(body.outline[:, 1]).max())
        return cls(body.extent + padding, half_width + padding, holonomic, limits)


@inline_subroutine
def rotate_velocity(velocity: Velocity, angle: float) -> Velocity:
    cos, sin = math.cos(angle), math.sin(angle)
    return cos * velocity[0] - sin * velocity[1], sin * velocity[0] + cos * velocity[1]


@subroutine
def compute_yield_speed(nominal_speed: float, limits: Limits) -> float:
    """Return the speed limit for yielding. A slow robot, such as one that docks, stays slow."""
    max_yield_speed = YIELD_SPEED_FRACTION * limits.speed
    return (
        max_yield_speed
        if nominal_speed < HOLD_SPEED_FRACTION * limits.speed
        else max(nominal_speed, min(max_yield_speed, 2.0 * nominal_speed))
    )


@inline_subroutine
def _convert_to_polar(velocity: Velocity, backward: bool) -> tuple[float, float]:
    """Return the speed (negative in reverse) and the heading at which to drive `velocity`."""
    direction, speed = -1.0 if backward else 1.0, math.sqrt(velocity[0] ** 2 + velocity[1] ** 2)
    return direction * speed, compute_bearing(
        direction * velocity[0], direction * velocity[1]
    ) if speed else 0.0


@inline_subroutine
def _compute_steering(speed: float, heading_error: float, limits: Limits) -> tuple[float, float]:
    """Return the speed and yaw rate of a nonholonomic base with `heading_error` in rad."""
    yaw_rate = min(
        TURN_GAIN * abs(heading_error), math.sqrt(1.4 * limits.yaw_accel * abs(heading_error))
    )
    if limits.wheelbase:
        yaw_rate = min(yaw_rate, abs(speed) * math.tan(limits.steer) / limits.wheelbase)
    else:
        speed *= max(1.0 - (heading_error / TURN_IN_PLACE_ANGLE) ** 2, 0.0)
    return speed, math.copysign(min(yaw_rate, limits.yaw_rate), heading_error)


@subroutine
def velocity_to_controls(
    velocity: Velocity, backward: bool, goal: Triple, robot: RobotModel
) -> Triple:
    """Return the controls that track `velocity`. Where rotation is free, it follows `goal`."""
    limits, (speed, heading_error) = robot.limits, _convert_to_polar(velocity, backward)
    if robot.holonomic:
        return velocity[0], velocity[1], goal[2]
    if abs(speed) < 0.4 * PARKED_SPEED_FRACTION * limits.speed:
        return 0.0, 0.0, goal[2]
    speed, yaw_rate = _compute_steering(speed, heading_error, limits)
    if not limits.wheelbase:
        return speed, 0.0, yaw_rate
    return clamp_velocity(
        (speed, 0.0, compute_steering_angle(speed, yaw_rate, limits.wheelbase)), limits
    )


@inline_subroutine
def roll_out_path(
    path: Array,
    velocity: Velocity,
    backward: bool,
    current_twist: Triple,
    accel_scale: float,
    robot: RobotModel,
) -> None:
    """Fill `path` with the positions at ROLLOUT_TIMES while the robot tracks `velocity`.

    The acceleration limits are multiplied by `accel_scale`.
    """
    limits, (vx, vy, yaw_rate) = robot.limits, current_twist
    accel, yaw_accel = accel_scale * min(limits.accel, limits.decel), accel_scale * limits.yaw_accel
    if robot.holonomic:
        dx, dy = velocity[0] - vx, velocity[1] - vy
        ramp_time = math.sqrt(dx * dx + dy * dy) / accel + 1e-9
        for k in range(len(ROLLOUT_TIMES)):
            t = ROLLOUT_TIMES[k]
            effective_time = t * t / (2.0 * ramp_time) if t < ramp_time else t - ramp_time / 2.0
            path[k, 0], path[k, 1] = vx * t + dx * effective_time, vy * t + dy * effective_time
        return
    speed, heading = _convert_to_polar(velocity, backward)
    x = y = yaw = previous_time = 0.0
    for k in range(len(ROLLOUT_TIMES) - 1):
        dt, previous_time = (ROLLOUT_TIMES[k] - previous_time) / 2.0, ROLLOUT_TIMES[k]
        for _ in range(2):
            target_speed, target_yaw_rate = _compute_steering(speed, heading - yaw, limits)
            next_speed = clamp_around(target_speed, vx, accel * dt)
            next_yaw_rate = clamp_around(
                clamp_around(target_yaw_rate, 0.0, abs(heading - yaw) / dt),
                yaw_rate,
                yaw_accel * dt,
            )
            yaw_step, step = 0.5 * (yaw_rate + next_yaw_rate) * dt, 0.5 * (vx + next_speed) * dt
            x = x + step * math.cos(yaw + yaw_step / 2.0)
            y = y + step * math.sin(yaw + yaw_step / 2.0)
            yaw, vx, yaw_rate = yaw + yaw_step, next_speed, next_yaw_rate
        path[k, 0], path[k, 1] = x, y
    remaining_time = ROLLOUT_TIMES[-1] - previous_time
    path[-1, 0], path[-1, 1] = x + remaining_time * velocity[0], y + remaining_time * velocity[1]
