"""Least-squares fit of the response model to a log, and confidence bounds on its parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np
from scipy.ndimage import median_filter
from scipy.optimize import least_squares

from ..array_types import Array
from .response_model import (
    ACCEL,
    BRAKE,
    DEAD_TIME,
    GAIN,
    INDEPENDENT,
    LAG,
    LINEAR,
    LOWER_BOUNDS,
    PER_WHEEL,
    PROPORTIONAL,
    UPPER_BOUNDS,
    YAW,
    compute_axis_speeds,
    get_axis_velocities,
    simulate_response,
)

COMMAND_HOLD_TIME = 0.7  # s for which a command is assumed valid; only some bases time out
MIN_SPEED_CHANGE = 0.05  # m/s or rad/s; smaller speed changes are ignored
MIN_SIGNAL_TO_NOISE = 8.0  # as are those below this many standard deviations of the noise
NOISE_FLOOR_FRACTION = 0.002  # of the peak speed; a lower bound on any model's error
PARAMETER_SCALES = np.array((0.02, 0.02, 0.2, 0.2, 0.02))  # typical change, by column
MAX_LIMIT_UNCERTAINTY = 0.4  # of a limit's logarithm; with more, the limit was not reached

# The parameters of the (2, 5) array that change together, as an index into it.
type Variable = tuple[int | slice, int | slice]


def _estimate_noise(measured: Array, axis: int) -> float:
    """Return the noise of `axis` from second differences at a stride of 2 samples.

    Wheel odometry often alternates between consecutive samples.
    """
    second_differences = measured[4:] - 2 * measured[2:-2] + measured[:-4]
    return float(np.median(compute_axis_speeds(second_differences, axis))) / 1.65


@dataclass(frozen=True)
class ResponseFit:
    """A log, with rows (t, vx, vy, wz), and the axes whose residuals are minimized."""

    commanded: Array
    measured: Array
    smoothed: Array
    valid_mask: Any
    peak_speeds: Array  # by axis
    noise: Array  # standard deviation, by axis
    axes: tuple[int, ...] = (LINEAR,)
    coupling: int = INDEPENDENT

    @classmethod
    def from_log(cls, commanded: Array, measured: Array) -> Self:
        commanded, measured = np.ascontiguousarray(commanded), np.ascontiguousarray(measured)
        smoothed = median_filter(measured, size=(5, 1), mode="nearest")
        peak_speeds = np.array([compute_axis_speeds(smoothed, axis).max() for axis in range(2)])
        noise = np.maximum(
            [_estimate_noise(measured, axis) for axis in range(2)],
            NOISE_FLOOR_FRACTION * peak_speeds + 1e-9,
        )
        times = measured[:, 0]
        command_indices = np.searchsorted(commanded[:, 0], times, side="right") - 1
        commands = commanded[command_indices]
        active_mask = (times - commands[:, 0] < COMMAND_HOLD_TIME) | ~commands[:, 1:].any(axis=1)
        valid_mask = active_mask & (command_indices >= 0) & (np.diff(times, prepend=-np.inf) < 1.0)
        return cls(commanded, measured, smoothed, valid_mask, peak_speeds, noise)

    def select_axis(self, axis: int) -> Self:
        return replace(self, axes=(axis,))

    def select_coupled_axes(self, axis: int) -> Self:
        """Return the fit of every axis whose response depends on the parameters of `axis`."""
        return replace(self, axes=(axis,) if self.coupling == INDEPENDENT else (axis, 1 - axis))

    def get_variable(self, axis: int, column: int) -> Variable:
        """Return the variable of a parameter. Coupled axes have one dead time and one lag."""
        is_shared = self.coupling != INDEPENDENT and column in (DEAD_TIME, LAG)
        return (slice(None) if is_shared else axis, column)

    def list_variables(self, *excluded: Variable) -> list[Variable]:
        """Return the variables of `axes`, other than those in `excluded`."""
        variables = (self.get_variable(*index) for index in product(self.axes, range(GAIN + 1)))
        return [variable for variable in dict.fromkeys(variables) if variable not in excluded]

    def select_interval(self, start_time: float, end_time: float) -> Self:
        """Return the fit of the samples in an interval. It starts from the smoothed twist."""
        first, last = np.searchsorted(self.measured[:, 0], (start_time, end_time))
        samples = slice(max(first - 1, 0), last)
        measured = self.measured[samples].copy()
        measured[:1] = self.smoothed[samples][:1]
        command_times = start_time - UPPER_BOUNDS[DEAD_TIME], end_time
        first, last = np.searchsorted(self.commanded[:, 0], command_times)
        return replace(
            self,
            commanded=self.commanded[max(first - 1, 0) : last],
            measured=measured,
            smoothed=self.smoothed[samples],
            valid_mask=self.valid_mask[samples],
        )

    def get_min_speed_change(self, axis: int) -> float:
        return max(MIN_SPEED_CHANGE, MIN_SIGNAL_TO_NOISE * float(self.noise[axis]))

    def simulate_twists(self, parameters: Array) -> Array:
        log = self.commanded, self.measured, self.valid_mask
        return simulate_response(*log, self.peak_speeds, self.coupling, parameters)

    def compute_errors(self, parameters: Array) -> Array:
        """Return the velocity errors of `axes` at the valid samples, in units of the noise."""
        errors = (self.measured - self.simulate_twists(parameters))[self.valid_mask]
        return np.hstack(
            [get_axis_velocities(errors, axis) / self.noise[axis] for axis in self.axes]
        )

    def compute_residuals(self, parameters: Array) -> Array:
        """Return robust residuals: wheel slip or an external push causes outliers."""
        errors = self.compute_errors(parameters).ravel()
        return errors / np.sqrt(np.sqrt(1.0 + (errors / 4.0) ** 2))

    def compute_loss(self, parameters: Array) -> float:
        return float(np.sum(self.compute_residuals(parameters) ** 2))

    def compute_loss_tolerance(self, parameters: Array) -> float:
        """Return the loss increase at which a model is worse than `parameters`, at 95%."""
        errors = self.compute_errors(parameters).clip(-10.0, 10.0)
        correlation = max(float((errors[1:] * errors[:-1]).sum() / ((errors**2).sum() + 1e-30)), 0)
        effective_sample_count = max(len(errors) * (1.0 - correlation) / (1.0 + correlation), 4.0)
        noise_floor = NOISE_FLOOR_FRACTION * (self.peak_speeds / self.noise)[self.axes[0]]
        min_loss = len(errors) * len(self.axes) * float(noise_floor) ** 2
        return 4.0 * (self.compute_loss(parameters) + min_loss) / effective_sample_count

    def refine_parameters(
        self, initial: Array, variables: Sequence[Variable], max_evaluations: int = 40
    ) -> Array:
        """Return `initial` with `variables` fitted."""
        masks = np.zeros((len(variables), *initial.shape))
        for mask, variable in zip(masks, variables, strict=True):
            mask[variable] = 1.0
        directions = (masks * PARAMETER_SCALES).reshape(len(variables), -1)

        def expand_parameters(values: Array) -> Array:
            # The solver starts at 1, which sets the radius of its first trust region.
            deltas = ((values - 1.0) @ directions).reshape(initial.shape)
            # Reflection at the lower bounds keeps a gradient there.
            return np.minimum(LOWER_BOUNDS + abs(initial + deltas - LOWER_BOUNDS), UPPER_BOUNDS)

        solution = least_squares(
            lambda values: self.compute_residuals(expand_parameters(values)),
            np.ones(len(variables)),
            max_nfev=max_evaluations,
            ftol=1e-4,
            diff_step=1e-3,
        )
        return min(expand_parameters(solution.x), initial, key=self.compute_loss)

    def find_confidence_bound(
        self, best: Array, variable: Variable, max_delta: float, refitted: Sequence[Variable]
    ) -> Array:
        """Return the parameters at which `variable` ceases to fit, with `refitted` fitted again.

        The search is a bisection over a change of up to `max_delta` from `best`.
        """
        max_loss = self.compute_loss(best) + self.compute_loss_tolerance(best)

        def refit_parameters(initial: Array, delta: float) -> Array:
            trial = initial.copy()
            trial[variable] = best[variable] + delta
            return self.refine_parameters(trial.clip(LOWER_BOUNDS, UPPER_BOUNDS), refitted, 5)

        # The bisection is over the square root of the fraction, to resolve narrow bounds.
        accepted, lower, upper = best, 0.0, 1.0
        for _ in range(7):
            middle = (lower + upper) / 2
            trial = refit_parameters(accepted, max_delta * middle**2)
            if self.compute_loss(trial) <= max_loss:
                accepted, lower = trial, middle
            else:
                upper = middle
        return refit_parameters(accepted, max_delta * upper**2)

    def find_limit_bounds(
        self, best: Array, variable: Variable, refitted: Sequence[Variable]
    ) -> tuple[Array, bool]:
        """Return the weakest parameters that fit, and whether the commands reached the limit."""
        max_decrease = LOWER_BOUNDS[ACCEL] - float(np.max(best[variable]))
        weakest = self.find_confidence_bound(best, variable, max_decrease, refitted)
        stronger = best.copy()
        stronger[variable] = weakest[variable] + MAX_LIMIT_UNCERTAINTY
        excess_loss = self.compute_loss(self.refine_parameters(stronger, refitted, 10))
        excess_loss -= self.compute_loss(best)
        is_above_best = bool(np.max((stronger - best)[variable]) > 0.0)
        return weakest, is_above_best and excess_loss > self.compute_loss_tolerance(best)

    def is_significantly_better(self, candidate: Array, reference: Array, factor: float) -> bool:
        """Return whether `candidate` lowers the loss of `reference` by `factor` tolerances."""
        improvement = self.compute_loss(reference) - self.compute_loss(candidate)
        return improvement > factor * self.compute_loss_tolerance(candidate)


def _fit_axis(fit: ResponseFit, axis: int) -> Array:
    """Return the 5 parameters of `axis` alone. The lag is 0 unless it is significant."""
    grid = product((0.02, 0.1, 0.2, 0.3, 0.45, 0.6, 0.9, 1.3), (0.1, 0.4, 1.6), (0.1, 0.4, 1.6))
    peak_speed = fit.peak_speeds[axis]
    guesses = (
        np.tile((dead_time, 0, math.log(peak_speed / rise), math.log(peak_speed / fall), 1), (2, 1))
        for dead_time, rise, fall in grid
    )
    best = fit.refine_parameters(
        min(guesses, key=fit.compute_loss), fit.list_variables((axis, LAG))
    )
    dead_time = best[axis, DEAD_TIME]
    perturbations = ((0.0, 0.04, 0.1, 0.1, 0.0), (-0.3 * dead_time, 0.1 + dead_time / 2, 1, 1, 0))
    best_with_lag = min(
        (fit.refine_parameters(best + delta, fit.list_variables()) for delta in perturbations),
        key=fit.compute_loss,
    )
    return (best_with_lag if fit.is_significantly_better(best_with_lag, best, 2.0) else best)[axis]


def _fit_coupled_axes(fit: ResponseFit, independent: Array) -> Array:
    """Return the parameters for the coupling of `fit`, starting from the `independent` ones."""
    # An axis that waits for the other appears to be weaker, and to have a longer delay.
    delay, solutions = independent[:, : LAG + 1].sum(axis=1).min(), []
    log_rise_times = np.log((0.1, 0.2, 0.4, 0.8, 1.6))
    scaled_limits = [
        independent[:, ACCEL : BRAKE + 1] + np.log(factors)[:, None]
        for factors in product((1.0, 1.5, 2.2), repeat=2)
    ]
    grid_limits = [
        (np.log(fit.peak_speeds) - log_times)[:, None]
        for log_times in product(log_rise_times, repeat=2)
    ]
    for lag in (0.0, 0.03 + delay / 4):
        guesses = []
        for fraction, log_limits in product((0.4, 0.7, 1.0), scaled_limits + grid_limits):
            guess = independent.copy()
            guess[:, DEAD_TIME], guess[:, LAG] = fraction * max(delay - lag, 0.0), lag
            guess[:, ACCEL : BRAKE + 1] = log_limits
            guesses.append(guess)
        variables = fit.list_variables(*([] if lag else [fit.get_variable(LINEAR, LAG)]))
        solutions.append(fit.refine_parameters(min(guesses, key=fit.compute_loss), variables))
    best, best_with_lag = solutions
    return best_with_lag if fit.is_significantly_better(best_with_lag, best, 2.0) else best


def _has_overlap(fit: ResponseFit, parameters: Array) -> bool:
    """Return whether the commands or the model change on both axes at once."""
    model_deltas = np.diff(fit.simulate_twists(parameters), axis=0)[fit.valid_mask[1:]]
    for deltas in (model_deltas, np.diff(fit.commanded, axis=0)) if len(fit.axes) == 2 else ():
        linear, yaw = (compute_axis_speeds(deltas, axis) for axis in (LINEAR, YAW))
        if ((linear > 0.1 * linear.max(initial=0.0)) & (yaw > 0.1 * yaw.max(initial=0.0))).any():
            return True
    return False


def fit_couplings(fit: ResponseFit) -> list[tuple[ResponseFit, Array]]:
    """Return the fit and the (2, 5) parameters of each possible coupling, INDEPENDENT first."""
    rows = [_fit_axis(fit.select_axis(axis), axis) for axis in fit.axes]
    independent = np.array((rows[0], rows[-1]))
    candidates = [(fit, independent)]
    for coupling in (PER_WHEEL, PROPORTIONAL) if _has_overlap(fit, independent) else ():
        coupled_fit = replace(fit, coupling=coupling)
        candidates.append((coupled_fit, _fit_coupled_axes(coupled_fit, independent)))
    return candidates
