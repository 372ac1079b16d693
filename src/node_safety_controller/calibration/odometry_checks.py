"""Checks that a log's odometry measures the base, rather than repeating the commands."""

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.ndimage import median_filter

from ..array_types import Array
from .response_fit import MIN_SPEED_CHANGE, ResponseFit
from .response_model import LINEAR, compute_axis_speeds
from .step_fit import MIN_STEP_FRACTION, find_step_indices

POSE_WINDOW = 0.5  # s over which the twist is integrated
TWIST_LAGS = np.linspace(-0.3, 0.3, 121)  # s; candidates for the lag of the twist behind the poses
MAX_POSE_ERROR = 0.15  # fraction of the displacement in a window
MAX_MISMATCH_FRACTION = 0.3  # of the windows with motion; a pose jump affects only a few
MAX_ECHO_ERROR = 1e-5  # m/s; above the rounding error of float32
MAX_ECHO_PERIODS, MAX_ECHO_DELAY = 2.25, 0.075  # odometry periods, and at most s
OPEN_LOOP_FIX = (
    "Set open_loop: false in the base's controller, so that odometry comes from the encoders, "
    "and record again"
)


class InvalidOdometryError(ValueError):
    """Odometry that does not measure the base. The message states the evidence and the fix."""


def compute_sample_period(measured: Array) -> float:
    return float(np.median(np.diff(measured[:, 0])))


def _compare_displacements(
    times: Array, positions: Array, velocities: Array, name: str, unit: str
) -> float:
    """Return the lag of `velocities` behind `positions` in s. Raises InvalidOdometryError.

    Both are complex, or both are real.
    """
    integral = cumulative_trapezoid(velocities, times, initial=0.0)
    starts = np.arange(times[0], times[-1] - POSE_WINDOW, POSE_WINDOW / 4)
    ends = starts + POSE_WINDOW
    gap_counts = np.cumsum(np.diff(times, prepend=times[0]) > POSE_WINDOW)
    starts = starts[np.interp(starts, times, gap_counts) == np.interp(ends, times, gap_counts)]

    def compute_displacements(values: Array, lag: float = 0.0) -> Array:
        start_values = np.interp(starts + lag, times, values)
        return np.interp(starts + lag + POSE_WINDOW, times, values) - start_values

    actual = compute_displacements(positions)
    sizes = np.maximum(abs(actual), abs(compute_displacements(integral)))
    typical_peak = np.quantile(sizes, 0.95) if len(sizes) else 0.0
    moving_mask = sizes > max(MIN_SPEED_CHANGE * POSE_WINDOW, MIN_STEP_FRACTION * typical_peak)
    if moving_mask.sum() < 8:
        return 0.0
    errors = np.array([abs(compute_displacements(integral, lag) - actual) for lag in TWIST_LAGS])
    errors = errors[:, moving_mask] / sizes[moving_mask]
    # The second term selects 0 if every lag fits equally.
    losses = (errors.clip(max=2 * MAX_POSE_ERROR) ** 2).mean(axis=1) + 1e-4 * abs(TWIST_LAGS)
    best_index = int(losses.argmin())
    mismatch_fraction = (errors[best_index] > MAX_POSE_ERROR).mean()
    if mismatch_fraction > MAX_MISMATCH_FRACTION:
        pose_speed, twist_speed = (
            abs(compute_displacements(values))[moving_mask].mean() / POSE_WINDOW
            for values in (positions, integral)
        )
        raise InvalidOdometryError(
            f"the odometry's {name} contradicts its poses during {mismatch_fraction:.0%} of the "
            f"motion (mean magnitude {twist_speed:.2f} {unit} in the twist, {pose_speed:.2f} from "
            "the poses). Publish the measured twist in child_frame_id, with the sign and the units "
            "of the poses, or select another topic with --topic odom=NAME"
        )
    return float(TWIST_LAGS[best_index])


def check_twist_against_poses(measured: Array, poses: Array) -> list[float]:
    """Return the lag in s of the linear and the yaw twist behind the poses (x, y, yaw).

    Raises InvalidOdometryError if the twist does not integrate to the poses.
    """
    if len(measured) < 10:
        return [0.0, 0.0]
    times, vx, vy, wz = median_filter(measured, size=(3, 1), mode="nearest").T  # removes spikes
    x, y, yaw = poses.T
    velocities = (vx + 1j * vy) * np.exp(1j * yaw)
    return [
        _compare_displacements(times, x + 1j * y, velocities, "linear velocity", "m/s"),
        _compare_displacements(times, np.unwrap(yaw), wz, "yaw rate", "rad/s"),
    ]


def has_exact_commands(fit: ResponseFit) -> bool:
    """Return whether the speed, wherever it is constant and nonzero, is free of noise.

    That is so if a tenth of the moving samples equal a command, and few others lie near one.
    """
    speeds = compute_axis_speeds(fit.measured, LINEAR)
    speeds = speeds[speeds > MIN_SPEED_CHANGE]
    command_speeds = np.unique(compute_axis_speeds(fit.commanded, LINEAR))
    # A controller also clamps the command to its speed limit.
    references = np.unique(np.append(command_speeds, speeds.max(initial=0.0)))
    indices = np.searchsorted(references, speeds).clip(1, len(references) - 1)
    errors = np.minimum(abs(speeds - references[indices]), abs(speeds - references[indices - 1]))
    exact_count = int((errors < MAX_ECHO_ERROR).sum())
    near_count = int((errors < 0.05 * speeds).sum())
    return exact_count > max(0.1 * len(speeds), 0.6 * near_count)


def _completes_steps_instantly(fit: ResponseFit) -> bool:
    """Return whether the odometry covers most command steps between two consecutive samples."""
    jumps, fractions = compute_axis_speeds(np.diff(fit.measured, axis=0), LINEAR), []
    for index in find_step_indices(fit, LINEAR):
        previous, command = fit.commanded[index - 1 : index + 1]
        size = min(np.linalg.norm((command - previous)[1:3]), fit.peak_speeds[LINEAR])
        first, last = np.searchsorted(fit.measured[1:, 0], (command[0], command[0] + 1.0))
        fractions.append(jumps[first:last].max(initial=0.0) / size)
    return bool(fractions) and bool(np.median(fractions) > 0.95)


def check_closed_loop(fit: ResponseFit, delay: float) -> None:
    """Raise InvalidOdometryError if two signs show that the odometry repeats the commands.

    A real or simulated base can show any one of them. `delay` is the fitted one, in s.
    """
    max_echo_delay = min(MAX_ECHO_PERIODS * compute_sample_period(fit.measured), MAX_ECHO_DELAY)
    signs = {
        "equals the commanded speed without noise": has_exact_commands(fit),
        f"responds within {max_echo_delay:.3f} s": delay <= max_echo_delay,
        "completes each step in one sample": _completes_steps_instantly(fit),
    }
    if len(evidence := [text for text, is_present in signs.items() if is_present]) >= 2:
        raise InvalidOdometryError(
            f"the odometry only repeats the commands: it {' and '.join(evidence)}. {OPEN_LOOP_FIX}"
        )
