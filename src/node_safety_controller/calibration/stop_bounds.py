"""Bounds that cover every stop in the log; a least-squares fit describes only the typical stop."""

from collections.abc import Iterator

import numpy as np
from scipy.integrate import trapezoid

from ..array_types import Array
from .response_fit import MIN_SIGNAL_TO_NOISE, MIN_SPEED_CHANGE, ResponseFit
from .response_model import INDEPENDENT, compute_axis_speeds, get_axis_velocities

DISTANCE_TOLERANCE = 1.05  # maximum ratio of the measured to the predicted stopping distance
UPPER_FRACTION, LOWER_FRACTION = 0.8, 0.2  # of the initial speed; braking is measured between them


def _find_stops(fit: ResponseFit, axis: int) -> Iterator[tuple[Array, Array]]:
    """Yield (times since the command, speeds) for each zero command held until near standstill.

    Stops from a low speed are skipped, as are those that shared the limits with the other axis.
    """
    commanded, measured = fit.commanded, fit.smoothed
    min_speed = max(MIN_SPEED_CHANGE, 2 * MIN_SIGNAL_TO_NOISE * fit.noise[axis])
    nonzero_mask = compute_axis_speeds(commanded, axis) > 0.0
    velocities, speeds = get_axis_velocities(measured, axis), compute_axis_speeds(measured, axis)
    other_velocities = get_axis_velocities(measured, 1 - axis)
    nonzero_times = np.append(commanded[nonzero_mask, 0], np.inf)
    for t in commanded[1:, 0][nonzero_mask[:-1] & ~nonzero_mask[1:]]:
        first, last = np.searchsorted(
            measured[:, 0], (t, nonzero_times[np.searchsorted(nonzero_times, t, "right")])
        )
        if first and last - first > 2 and speeds[first - 1] >= min_speed:
            times = np.append(0.0, measured[first:last, 0] - t)
            projected_speeds = (
                velocities[first - 1 : last] @ velocities[first - 1] / speeds[first - 1]
            )
            if (
                stopped_mask := projected_speeds < 0.25 * LOWER_FRACTION * projected_speeds[0]
            ).any():
                end = int(stopped_mask.argmax()) + 1
                other_change = np.ptp(other_velocities[first - 1 : first - 1 + end], axis=0).max()
                is_shared = fit.coupling != INDEPENDENT and other_change > fit.get_min_speed_change(
                    1 - axis
                )
                has_gap = np.diff(times[:end]).max() >= 0.25
                if not is_shared and not has_gap:
                    yield times[:end], projected_speeds[:end]


def widen_to_cover_stops(
    fit: ResponseFit, axis: int, delay: float, brake: float
) -> tuple[float, float]:
    """Return `delay` and `brake`, widened until v delay + v^2 / (2 brake) covers every stop."""
    for times, speeds in _find_stops(fit, axis):
        peak_speed, distance = float(speeds.max()), float(trapezoid(speeds, times))
        if distance > DISTANCE_TOLERANCE * (peak_speed * delay + peak_speed**2 / (2.0 * brake)):
            # np.interp needs ascending values.
            reversed_envelope = np.maximum.accumulate(speeds[::-1])
            end_time, start_time = np.interp(
                (LOWER_FRACTION * peak_speed, UPPER_FRACTION * peak_speed),
                reversed_envelope,
                times[::-1],
            )
            measured_brake = (
                (UPPER_FRACTION - LOWER_FRACTION)
                * peak_speed
                / max(float(end_time - start_time), 1e-6)
            )
            delay = max(delay, distance / peak_speed - peak_speed / (2.0 * measured_brake))
            brake = min(brake, measured_brake)
    return delay, brake
