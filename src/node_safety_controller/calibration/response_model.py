"""The model that calibration fits to a base's velocity.

For each axis, linear and yaw, dv/dt = (gain * u(t - dead_time) - v) / lag, with separate
acceleration and braking limits. The axes have independent limits, or share those of the wheels.
"""

import math
from typing import Any

import numpy as np

from ..array_types import Array
from ..jit.decorators import cached_njit

LINEAR, YAW = range(2)  # axis indices: the rows of the (2, 5) parameter array
DEAD_TIME, LAG, ACCEL, BRAKE, GAIN = range(5)  # its columns; ACCEL and BRAKE are logarithms
LOWER_BOUNDS = np.array((0.0, 0.0, math.log(0.01), math.log(0.01), 0.5))
UPPER_BOUNDS = np.array((2.0, 2.0, math.log(200.0), math.log(200.0), 1.5))
# Coupling of the limits: none, each wheel clamped separately, or both axes scaled by one factor.
INDEPENDENT, PER_WHEEL, PROPORTIONAL = range(3)
MAX_TIME_STEP = 0.01  # s, of the simulation


def get_axis_velocities(twists: Array, axis: int) -> Array:
    """Return the columns (vx, vy) or (wz,) of `twists`, which has rows (t, vx, vy, wz)."""
    return twists[:, 1:3] if axis == LINEAR else twists[:, 3:4]


def compute_axis_speeds(twists: Array, axis: int) -> Array:
    return np.linalg.norm(get_axis_velocities(twists, axis), axis=1)


@cached_njit
def simulate_response(
    commanded: Array,
    measured: Array,
    valid_mask: Any,
    peak_speeds: Array,
    coupling: int,
    parameters: Array,
) -> Array:
    """Return the model's twists at the times of `measured`. All rows are (t, vx, vy, wz).

    The first row, and each where `valid_mask` is false, is copied from `measured`.
    """
    twists, command_indices = measured.copy(), np.full(2, -1)
    limits = np.exp(parameters[:, ACCEL : BRAKE + 1])
    velocities, deltas = np.zeros((2, 2)), np.zeros((2, 2))
    durations = np.zeros(2)  # s that each axis needs for its delta, at its limit
    for i in range(1, len(measured)):
        if not valid_mask[i]:
            continue
        t = measured[i - 1, 0]
        velocities[LINEAR, 0], velocities[LINEAR, 1] = twists[i - 1, 1], twists[i - 1, 2]
        velocities[YAW, 0] = twists[i - 1, 3]
        while t < measured[i, 0]:
            end_time = min(t + MAX_TIME_STEP, measured[i, 0])
            for axis in range(2):
                while command_indices[axis] + 1 < len(commanded):
                    start_time = (
                        commanded[command_indices[axis] + 1, 0] + parameters[axis, DEAD_TIME]
                    )
                    if start_time > t:
                        end_time = min(end_time, start_time)
                        break
                    command_indices[axis] += 1
            dt = end_time - t
            for axis in range(2):
                index, dx, dy = command_indices[axis], 0.0, 0.0
                x, y = velocities[axis, 0], velocities[axis, 1]
                if index >= 0:
                    target_x = commanded[index, 1 if axis == LINEAR else 3]
                    target_y = commanded[index, 2] if axis == LINEAR else 0.0
                    target_speed = max(math.sqrt(target_x**2 + target_y**2), 1e-12)
                    scale = min(parameters[axis, GAIN], peak_speeds[axis] / target_speed)
                    fraction = 1.0 - math.exp(-dt / max(parameters[axis, LAG], 1e-9))
                    dx, dy = fraction * (scale * target_x - x), fraction * (scale * target_y - y)
                deltas[axis, 0], deltas[axis, 1] = dx, dy
                # The braking limit applies until the speed is at its minimum.
                accel, brake, size = limits[axis, 0], limits[axis, 1], math.sqrt(dx**2 + dy**2)
                braking_fraction = -(dx * x + dy * y) / max(size * brake * dt, 1e-30)
                limit = accel + (brake - accel) * min(max(braking_fraction, 0.0), 1.0)
                durations[axis] = size / limit
            for axis in range(2):
                own, other = durations[axis], durations[1 - axis]
                if coupling == PER_WHEEL:  # the wheels need own + other and own - other
                    granted = (min(own + other, dt) + min(max(own - other, -dt), dt)) / 2
                elif coupling == PROPORTIONAL:
                    granted = own * dt / max(own + other, dt)
                else:
                    granted = min(own, dt)
                for k in range(2):
                    velocities[axis, k] += deltas[axis, k] * granted / max(own, 1e-30)
            t = end_time
        twists[i, 1], twists[i, 2] = velocities[LINEAR, 0], velocities[LINEAR, 1]
        twists[i, 3] = velocities[YAW, 0]
    return twists
