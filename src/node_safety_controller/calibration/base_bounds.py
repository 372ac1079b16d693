"""Conservative bounds on a base's delay and limits, from the fits of its response.

A lag lengthens a stop by no more than an equal dead time, so delay = dead_time + lag. The base
starts to respond after the dead time, so min_delay excludes the lag.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import find_objects, label, uniform_filter1d

from ..array_types import Array
from . import step_fit
from .response_fit import MIN_SPEED_CHANGE, ResponseFit, fit_couplings
from .response_model import (
    ACCEL,
    BRAKE,
    DEAD_TIME,
    GAIN,
    INDEPENDENT,
    LAG,
    LINEAR,
    YAW,
    compute_axis_speeds,
    get_axis_velocities,
)
from .stop_bounds import widen_to_cover_stops

ACCEL_WINDOW = 0.15  # s; long compared with the jitter of the delay
MAX_RELATIVE_ERROR = 0.3  # RMS velocity error over RMS speed
MAX_DELAY_UNCERTAINTY = 0.1  # s
MAX_COUPLED_LOSS_RATIO = 0.8  # to the loss of independent limits
MAX_PLATEAU_DURATION = 0.5  # s within one speed change
MAX_STEP_RISE_TIME = 0.25  # s; a slower change of the command is a ramp
# s added to the delay; fraction taken off each limit
DELAY_MARGIN, LIMIT_MARGIN_FRACTION = 0.003, 0.02
STEP_LIMIT_MARGIN_FRACTION = 0.005  # the lowest of several steps' bounds is already too low
MISS_PROBABILITY = 0.005  # that a uniformly distributed delay exceeds the extrapolated bound
MAX_EXTRAPOLATION = 2.0  # multiples of the observed range of delays


class InsufficientDataError(ValueError):
    """A log that cannot identify the response. The message states what is missing."""


class Response(NamedTuple):
    """The bounds for one axis."""

    min_delay: float
    delay: float
    accel: float
    brake: float
    reached_limits: tuple[bool, bool]  # whether the commands saturated (accel, brake)
    peak_speed: float  # highest measured speed
    gain: float
    speed_change_count: int
    has_steps: bool


class BaseBounds(NamedTuple):
    responses: dict[int, Response]  # by axis; LINEAR is always present
    yaw_error: str  # why YAW is absent
    shares_limits: bool
    fit: ResponseFit
    typical_delay: float  # s, the best fit on the linear axis


class _DelayBounds(NamedTuple):
    min_dead_time: float
    dead_time: float  # the best fit; the longest, if it varies
    dead_time_error: float  # from there to its upper bound
    lag: float  # 0 unless it is significant
    max_lag: float
    lag_error: float  # the increase of dead_time + lag at max_lag
    late_offset: float = 0.0  # by which the late speed changes follow the best fit


def _check_excitation(fit: ResponseFit, axis: int) -> None:
    peak_command = compute_axis_speeds(fit.commanded, axis).max()
    if peak_command < MIN_SPEED_CHANGE:
        raise InsufficientDataError(
            f"insufficient excitation: peak command {peak_command:.3f} (minimum {MIN_SPEED_CHANGE})"
        )
    if fit.valid_mask.sum() < 10 or fit.peak_speeds[axis] < fit.get_min_speed_change(axis):
        raise InsufficientDataError(
            f"insufficient motion: {fit.valid_mask.sum()} usable odometry samples (minimum 10), "
            f"peak speed {fit.peak_speeds[axis]:.3f} (minimum {fit.get_min_speed_change(axis):.3f})"
        )


def _check_tracking(fit: ResponseFit, axis: int, parameters: Array) -> None:
    mean_errors = uniform_filter1d(fit.compute_errors(parameters), 6, axis=0) * fit.noise[axis]
    speeds = compute_axis_speeds(fit.measured[fit.valid_mask], axis)
    if np.linalg.norm(mean_errors) > MAX_RELATIVE_ERROR * np.linalg.norm(speeds):
        raise InsufficientDataError("the odometry does not follow the commands")


def _has_steps(fit: ResponseFit, axis: int) -> bool:
    """Return whether any command is a step away from the one MAX_STEP_RISE_TIME before it."""
    times = fit.commanded[:, 0]
    earlier_indices = (np.searchsorted(times, times - MAX_STEP_RISE_TIME, "right") - 1).clip(min=0)
    changes = compute_axis_speeds(fit.commanded - fit.commanded[earlier_indices], axis)
    min_change = step_fit.MIN_STEP_FRACTION * fit.peak_speeds[axis]
    return bool(changes.max() >= min_change)


def _compute_peak_accel(
    fit: ResponseFit, axis: int, parameters: Array, braking: bool, window: float
) -> float:
    """Return the model's peak acceleration (deceleration if `braking`) over `window` s."""
    velocities = get_axis_velocities(fit.simulate_twists(parameters), axis)
    times, invalid_counts = fit.measured[:, 0], np.cumsum(~fit.valid_mask)
    window_ends = np.searchsorted(times, times + window)
    first = np.flatnonzero(window_ends < len(times))
    last = window_ends[first]
    deltas = velocities[last] - velocities[first]
    accelerations = np.linalg.norm(deltas, axis=1) / (times[last] - times[first])
    # A window with a reversal has both phases.
    same_direction_mask = (velocities[first] * velocities[last]).sum(axis=1) >= 0.0
    phase_mask = ((deltas * velocities[first]).sum(axis=1) < 0.0) == braking
    valid_mask = invalid_counts[first] == invalid_counts[last]
    return float(accelerations[phase_mask & same_direction_mask & valid_mask].max(initial=0.01))


def _find_speed_changes(
    fit: ResponseFit, axis: int, parameters: Array
) -> tuple[list[float], list[float]]:
    """Return the signed size and the time offset in s of each significant speed change.

    The offset is positive if the measurement lags the model.
    """
    velocities = get_axis_velocities(fit.simulate_twists(parameters), axis)
    errors = velocities - get_axis_velocities(fit.measured, axis)
    deltas = np.diff(velocities, axis=0, prepend=velocities[:1]) * fit.valid_mask[:, None]
    accelerations = deltas / np.maximum(np.diff(fit.measured[:, 0], prepend=-np.inf), 1e-4)[:, None]
    trend = np.sign((accelerations * (2 * velocities - deltas)).sum(axis=1)) * (
        np.linalg.norm(accelerations, axis=1) > 0.02
    )
    # Repeated commands make a ramp a staircase, so a trend continues over a short plateau.
    times = fit.measured[:, 0]
    last_indices = np.maximum.accumulate(np.arange(len(trend)) * (trend != 0))
    trend = trend[last_indices] * (times - times[last_indices] < MAX_PLATEAU_DURATION)
    speed_changes, time_offsets = [], []
    for sign in (1, -1):
        for (span,) in find_objects(label(trend == sign)[0]):
            magnitude = float(np.linalg.norm(deltas[span].sum(axis=0)))
            if magnitude >= fit.get_min_speed_change(axis):
                # The time offset is the area between the two curves divided by their height.
                area = (errors[span] * deltas[span]).sum()
                speed_changes.append(sign * magnitude)
                time_offsets.append(float(area / (accelerations[span] * deltas[span]).sum()))
    return speed_changes, time_offsets


def _bound_constant_delay(
    fit: ResponseFit, axis: int, best: Array, time_offsets: list[float]
) -> _DelayBounds:
    dead_time, lag = best[axis, : LAG + 1].tolist()
    fit = fit.select_coupled_axes(axis)
    dead_time_variable, lag_variable = (fit.get_variable(axis, index) for index in (DEAD_TIME, LAG))
    refitted = fit.list_variables(dead_time_variable, lag_variable)
    shortest, longest = (
        float(fit.find_confidence_bound(best, dead_time_variable, delta, refitted)[axis, DEAD_TIME])
        for delta in (-2 * MAX_DELAY_UNCERTAINTY, 2 * MAX_DELAY_UNCERTAINTY)
    )
    if longest - dead_time > MAX_DELAY_UNCERTAINTY:
        raise InsufficientDataError(
            f"the delay is uncertain: {dead_time + lag:.2f} to {longest + lag:.2f} s all fit "
            f"(maximum spread {MAX_DELAY_UNCERTAINTY} s)"
        )
    slowest = fit.find_confidence_bound(best, lag_variable, 0.5, fit.list_variables(lag_variable))
    lag_error = max(float(slowest[axis, : LAG + 1].sum()) - dead_time - lag, 0.0)
    early_offset, late_offset = np.quantile(time_offsets, (0.1, 0.9)).tolist()
    return _DelayBounds(
        min(shortest, dead_time + early_offset),
        dead_time,
        longest - dead_time,
        lag,
        float(slowest[axis, LAG]),
        lag_error,
        late_offset,
    )


def _bound_varying_delay(
    steps: list[step_fit.Step], axis: int, lag: float, max_lag: float
) -> _DelayBounds:
    _, shortest = step_fit.bound_dead_time(steps, axis, -MAX_DELAY_UNCERTAINTY)
    dead_time, longest = step_fit.bound_dead_time(steps, axis, MAX_DELAY_UNCERTAINTY)
    return _DelayBounds(shortest, dead_time, longest - dead_time, lag, max_lag, max_lag - lag)


def _extrapolate_delay_range(dead_times: list[float]) -> float:
    """Return by how many s a varying delay may lie outside the range of `dead_times`.

    An end of a uniform distribution is more than c ranges beyond n samples with a probability of
    (1 + c)^(1 - n). The range is capped by the quartiles, so an outlier is not extrapolated.
    """
    if len(dead_times) < 2:
        return 0.0
    minimum, lower, upper, maximum = np.quantile(dead_times, (0.0, 0.25, 0.75, 1.0)).tolist()
    factor = min(MISS_PROBABILITY ** (1 / (1 - len(dead_times))) - 1.0, MAX_EXTRAPOLATION)
    return float(factor * min(maximum - minimum, 4.0 * (upper - lower)))


def _bound_limit(
    fit: ResponseFit, axis: int, column: int, best: Array, steps: list[step_fit.Step]
) -> tuple[float, bool]:
    """Return the lower bound of the limit in `column`, and whether the commands reached it."""
    if step_bound := step_fit.bound_limit(steps, axis, column):
        limit, reached = step_bound
        intervals = [(step.fit, step.parameters) for step in steps]
    else:
        intervals = [(fit, best)]
        joint_fit = fit.select_coupled_axes(axis)
        fixed_lags = [
            fit.get_variable(index, LAG) for index in (LINEAR, YAW) if not best[index, LAG]
        ]
        refitted = joint_fit.list_variables((axis, column), *fixed_lags)
        weakest, reached = joint_fit.find_limit_bounds(best, (axis, column), refitted)
        limit = math.exp(weakest[axis, column])
    # Delay jitter can inflate a limit that was not reached, and a shared limit is an extrapolation
    # unless the axis had it alone. So neither may exceed the observed acceleration.
    if not reached or fit.coupling != INDEPENDENT:
        window = 0.01 if reached else ACCEL_WINDOW
        peak_accel = max(
            _compute_peak_accel(interval_fit, axis, parameters, column == BRAKE, window)
            for interval_fit, parameters in intervals
        )
        limit, reached = min(limit, peak_accel), reached and peak_accel > 0.9 * limit
    margin = STEP_LIMIT_MARGIN_FRACTION if step_bound and reached else LIMIT_MARGIN_FRACTION
    return (1.0 - margin) * limit, reached


def _bound_axis(
    fit: ResponseFit, axis: int, best: Array, steps: list[step_fit.Step]
) -> tuple[Response, _DelayBounds, dict[float, float]]:
    """Return the bounds of `axis`, and the dead time of each of `steps` by its start time.

    With no `steps`, the base is treated as constant. The response's delays are left at 0.
    """
    _check_tracking(fit, axis, best)
    speed_changes, time_offsets = _find_speed_changes(fit, axis, best)
    if min(speed_changes, default=0.0) >= 0.0:
        raise InsufficientDataError("the odometry shows no significant deceleration")
    if steps:
        lag, max_lag = step_fit.estimate_lag(steps, axis)
        steps = step_fit.refit_steps(steps, axis, lag)
        delays = _bound_varying_delay(steps, axis, lag, max_lag)
    else:
        delays = _bound_constant_delay(fit, axis, best, time_offsets)
    accel, reached_accel = _bound_limit(fit, axis, ACCEL, best, steps)
    brake, reached_brake = _bound_limit(fit, axis, BRAKE, best, steps)
    response = Response(
        min_delay=0.0,
        delay=0.0,
        accel=accel,
        brake=brake,
        reached_limits=(reached_accel, reached_brake),
        peak_speed=float(fit.peak_speeds[axis]),
        gain=float(best[axis, GAIN]),
        speed_change_count=len(speed_changes),
        has_steps=_has_steps(fit, axis),
    )
    return (
        response,
        delays,
        {step.start_time: float(step.parameters[axis, DEAD_TIME]) for step in steps},
    )


def _create_fit(commanded: Array, measured: Array) -> ResponseFit:
    for axis in (LINEAR, YAW):  # drop outliers
        peak_command = compute_axis_speeds(commanded, axis).max(initial=0.0)
        if axis == LINEAR or peak_command:
            measured = measured[compute_axis_speeds(measured, axis) < 3.0 * peak_command + 1.0]
    if not len(commanded) or len(measured) < 10:
        raise InsufficientDataError(
            f"insufficient excitation: {len(commanded)} commands, "
            f"{len(measured)} odometry samples (minimum 10)"
        )
    return ResponseFit.from_log(commanded, measured)


def _fit_varying_steps(fit: ResponseFit, best: Array) -> dict[int, list[step_fit.Step]]:
    """Return the steps of each axis, or nothing if `best` fits every step."""
    steps = {
        axis: step_fit.fit_steps(fit.select_coupled_axes(axis), axis, best) for axis in fit.axes
    }
    varies = any(step_fit.has_variation(axis_steps, best) for axis_steps in steps.values())
    return steps if varies else {}


def _select_model(fit: ResponseFit) -> tuple[ResponseFit, Array, dict[int, list[step_fit.Step]]]:
    """Return the fit, its parameters and its varying steps. A coupling must be significant."""
    candidates = fit_couplings(fit)
    fit, best = candidates[0]
    steps = _fit_varying_steps(fit, best)
    if all_steps := [step for axis_steps in steps.values() for step in axis_steps]:
        # A varying delay would dominate the loss of the whole log.
        losses = [step_fit.compute_step_loss(all_steps, *candidate) for candidate in candidates]
    else:
        losses = [candidate.compute_loss(parameters) for candidate, parameters in candidates]
    if min(losses) < MAX_COUPLED_LOSS_RATIO * losses[0]:
        fit, best = candidates[int(np.argmin(losses))]
        steps = _fit_varying_steps(fit, best)
    return fit, best, steps


def estimate_base_bounds(commanded: Array, measured: Array) -> BaseBounds:
    """Bound the response of the `measured` to the `commanded` twists, with rows (t, vx, vy, wz).

    Raises InsufficientDataError if the linear axis cannot be identified.
    """
    fit, yaw_error = _create_fit(commanded, measured), ""
    _check_excitation(fit, LINEAR)
    try:
        _check_excitation(fit, YAW)
        fit = replace(fit, axes=(LINEAR, YAW))
    except InsufficientDataError as error:
        yaw_error = str(error)
    fit, best, steps = _select_model(fit)
    responses, delays = {}, {}
    dead_times: dict[float, float] = {}
    for axis in fit.axes:
        try:
            responses[axis], delays[axis], axis_dead_times = _bound_axis(
                fit.select_axis(axis), axis, best, steps.get(axis, [])
            )
            dead_times |= axis_dead_times
        except InsufficientDataError as error:
            if axis == LINEAR:
                raise
            yaw_error = str(error)

    extrapolation = _extrapolate_delay_range(list(dead_times.values()))
    # The same motors drive both axes, so each axis bounds a lag that the other cannot resolve.
    common_max_lag = min(bounds.max_lag for bounds in delays.values())
    for axis, bounds in delays.items():
        lag_error = (
            bounds.lag_error + DELAY_MARGIN if bounds.lag else min(bounds.lag_error, common_max_lag)
        )
        margin = max(
            math.hypot(bounds.dead_time_error, lag_error), bounds.late_offset + DELAY_MARGIN
        )
        delay = bounds.dead_time + bounds.lag + margin + extrapolation
        min_delay = max(bounds.min_dead_time - DELAY_MARGIN - extrapolation, 0.0)
        delay, brake = widen_to_cover_stops(fit, axis, delay, responses[axis].brake)
        responses[axis] = responses[axis]._replace(min_delay=min_delay, delay=delay, brake=brake)
    typical_delay = float(best[LINEAR, : LAG + 1].sum())
    return BaseBounds(responses, yaw_error, fit.coupling != INDEPENDENT, fit, typical_delay)
