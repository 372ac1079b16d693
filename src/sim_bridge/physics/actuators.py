"""Simulated motor controllers, implemented independently of the filter's motion model."""

import heapq
import math
from collections.abc import Sequence
from itertools import count as counter
from typing import Any, NamedTuple, Self

import numpy as np

from node_safety_controller.array_types import ZERO, Array
from node_safety_controller.config.parameters import Robot


def rotate_vectors(vectors: Array, angles: Array) -> Array:
    """Return a copy of `vectors` with each row's (x, y) rotated by `angles` in rad."""
    cos, sin, rotated = np.cos(angles), np.sin(angles), vectors.copy()
    rotated[:, 0] = cos * vectors[:, 0] - sin * vectors[:, 1]
    rotated[:, 1] = sin * vectors[:, 0] + cos * vectors[:, 1]
    return rotated


def _clamp_twists(twists: Array, max_linear: Array, max_angular: Array) -> Array:
    scale = np.empty_like(twists)
    scale[:, 0] = scale[:, 1] = max_linear / np.maximum(
        np.hypot(twists[:, 0], twists[:, 1]), max_linear
    )
    scale[:, 2] = max_angular / np.maximum(abs(twists[:, 2]), max_angular)
    return twists * scale


class FleetLimits(NamedTuple):
    """Per-robot limits. The Ackermann limits are zero for other kinematics."""

    holonomic: Any
    max_speed: Array
    max_yaw_rate: Array
    max_accel: Array
    max_yaw_accel: Array
    wheelbase: Array
    max_steer: Array
    max_steer_rate: Array
    min_speed: Array
    deceleration: Array
    reverse_speed: Array

    @classmethod
    def from_robots(cls, robots: Sequence[Robot], robot_count: int) -> Self:
        """Build the limits of `robot_count` robots, assigning `robots` round-robin."""
        columns: Any = [[getattr(robot, key) or 0.0 for robot in robots] for key in cls._fields[1:]]
        holonomic = [robot.kinematics == "holonomic" for robot in robots]
        return cls(*(np.resize(column, robot_count) for column in (holonomic, *columns)))


class Actuators:
    """Velocity controllers with a command delay and limits. Each brakes on command timeout."""

    def __init__(self, robots: Sequence[Robot], robot_count: int, timeout: float) -> None:
        self._robots, self._limits = robots, FleetLimits.from_robots(robots, robot_count)
        self._car_indices = np.flatnonzero(self._limits.wheelbase)
        limits = self._limits
        self._has_braking_limit = bool((limits.deceleration != limits.max_accel).any())
        reverse_mask = limits.reverse_speed < limits.max_speed
        self._has_reverse_limit = bool(reverse_mask.any())
        self._min_velocities = np.where(reverse_mask, -limits.reverse_speed, -np.inf)  # of vx
        self._timeout = timeout
        self._pending_commands: list[tuple[float, int, int, Sequence[float], float | None]] = []
        self._sequence_numbers = counter()
        self._expiry_times = np.full(robot_count, -math.inf)
        self._target_twists = np.zeros((robot_count, 3))
        self.sent_commands = np.zeros((robot_count, 3))  # the latest, possibly still pending
        self._target_steering_angles = np.zeros(robot_count)
        self.steering_angles = np.zeros(robot_count)

    def send_command(
        self, t: float, index: int, twist: Sequence[float], steer: float | None = None
    ) -> None:
        """Queue `twist` for robot `index`, to take effect after its delay.

        If `steer` is None, a car derives its steering angle from `twist`, or holds it if vx is
        zero.
        """
        robot = self._robots[index % len(self._robots)]
        if not math.isfinite(sum(twist) + (steer or 0.0)):
            twist, steer = ZERO, None
        if steer is None and twist[0] and robot.wheelbase:
            steer = math.atan(twist[2] * robot.wheelbase / twist[0])
        self.sent_commands[index] = twist
        heapq.heappush(
            self._pending_commands,
            (t + robot.delay, next(self._sequence_numbers), index, twist, steer),
        )

    def _compute_max_linear_delta(self, twists: Array, twist_error: Array, dt: float) -> Array:
        """Return each robot's largest change of linear velocity along `twist_error` in `dt`.

        The braking limit applies until the speed is at its minimum, and max_accel thereafter.
        """
        limits = self._limits
        if not self._has_braking_limit:
            return limits.max_accel * dt
        error_norms = np.maximum(np.hypot(twist_error[:, 0], twist_error[:, 1]), 1e-12)
        braking_deltas = -(twists[:, :2] * twist_error[:, :2]).sum(axis=1) / error_norms
        braking_times = (braking_deltas / limits.deceleration).clip(0.0, dt)
        return limits.max_accel * dt + (limits.deceleration - limits.max_accel) * braking_times

    def compute_accelerations(self, t: float, dt: float, poses: Array, rates: Array) -> Array:
        """Return each robot's world-frame acceleration in (x, y, yaw) over the next `dt`."""
        limits, car_indices = self._limits, self._car_indices
        while self._pending_commands and self._pending_commands[0][0] <= t + dt / 2:
            effective_time, _, index, twist, steer = heapq.heappop(self._pending_commands)
            self._target_twists[index] = twist
            self._expiry_times[index] = effective_time + self._timeout
            if steer is not None:
                self._target_steering_angles[index] = steer
        self._target_twists[self._expiry_times < t] = 0.0
        self._target_twists[:, 1] *= limits.holonomic
        if len(car_indices):
            # A car stalls below min_speed.
            self._target_twists[abs(self._target_twists[:, 0]) < limits.min_speed - 1e-6] = 0.0
        twists = rotate_vectors(rates, -poses[:, 2])
        target_twists = _clamp_twists(self._target_twists, limits.max_speed, limits.max_yaw_rate)
        if self._has_reverse_limit:
            target_twists[:, 0] = np.maximum(target_twists[:, 0], self._min_velocities)
        twist_error = target_twists - twists
        max_linear_delta = self._compute_max_linear_delta(twists, twist_error, dt)
        twists += _clamp_twists(twist_error, max_linear_delta, limits.max_yaw_accel * dt)
        if len(car_indices):
            target_angles = self._target_steering_angles.clip(-limits.max_steer, limits.max_steer)
            max_steer_delta = limits.max_steer_rate * dt
            self.steering_angles += (target_angles - self.steering_angles).clip(
                -max_steer_delta, max_steer_delta
            )
            twists[car_indices, 2] = (
                twists[car_indices, 0]
                * np.tan(self.steering_angles[car_indices])
                / limits.wheelbase[car_indices]
            )
        # Wheel traction rotates the velocity with the body.
        return (rotate_vectors(twists, poses[:, 2] + twists[:, 2] * dt) - rates) / dt
