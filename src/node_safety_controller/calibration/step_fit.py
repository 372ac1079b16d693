"""A separate fit of each command step, for a base whose delay or strength varies."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..array_types import Array
from .response_fit import ResponseFit, Variable
from .response_model import (
    ACCEL,
    BRAKE,
    DEAD_TIME,
    LAG,
    LOWER_BOUNDS,
    UPPER_BOUNDS,
    compute_axis_speeds,
)

MIN_STEP_FRACTION = 0.25  # of the peak speed
MIN_STEP_DURATION, MAX_STEP_DURATION = 0.4, 6.0  # s after the dead time, for the fit of a step
LAG_GRID = (0.0, *np.geomspace(0.006, 1.5, 26))  # s
MAX_POOLED_STEPS = 24  # for the estimate of the lag
MAX_BOUNDED_STEPS = 4  # the most extreme steps get confidence bounds
MIN_VARIATION_SIGNIFICANCE = 4.0  # loss tolerances
# Both axes change together, since they may share their limits.
STEP_DEAD_TIME: Variable = (slice(None), DEAD_TIME)
STEP_LIMITS: Variable = (slice(None), slice(ACCEL, BRAKE + 1))
STEP_VARIABLES = (STEP_DEAD_TIME, STEP_LIMITS)


class Step(NamedTuple):
    fit: ResponseFit  # of the samples up to the next step, on the axes that the step involves
    start_time: float
    parameters: Array


def get_min_step_size(fit: ResponseFit, axis: int) -> float:
    return max(fit.get_min_speed_change(axis), MIN_STEP_FRACTION * float(fit.peak_speeds[axis]))


def find_step_indices(fit: ResponseFit, axis: int) -> list[int]:
    """Return the indices of the commands that differ from their predecessor by a step."""
    jumps = compute_axis_speeds(np.diff(fit.commanded, axis=0), axis)
    return [int(index) + 1 for index in np.flatnonzero(jumps >= get_min_step_size(fit, axis))]


def _find_limit_columns(step: Step, axis: int) -> list[int]:
    """Return which of ACCEL and BRAKE the response to `step` exercises."""
    deltas = np.diff(compute_axis_speeds(step.fit.simulate_twists(step.parameters), axis))
    totals = {ACCEL: deltas.clip(min=0.0).sum(), BRAKE: -deltas.clip(max=0.0).sum()}
    min_total = 0.8 * get_min_step_size(step.fit, axis)
    return [column for column, total in totals.items() if total >= min_total]


def _fit_step(fit: ResponseFit, parameters: Array, variables: Sequence[Variable]) -> Array:
    guesses = np.repeat(parameters[None], 15, axis=0)
    guesses[:, :, DEAD_TIME] += np.linspace(-0.2, 0.5, len(guesses))[:, None]
    initial = min(guesses.clip(LOWER_BOUNDS, UPPER_BOUNDS), key=fit.compute_loss)
    return fit.refine_parameters(initial, variables)


def fit_steps(fit: ResponseFit, axis: int, parameters: Array) -> list[Step]:
    """Fit the dead time and the limits to each step on `axis` that is held for long enough."""
    times, steps = fit.commanded[find_step_indices(fit, axis), 0], []
    dead_time = parameters[axis, DEAD_TIME]
    for start_time, next_time in zip(times, [*times[1:], math.inf], strict=False):
        end_time = min(next_time, start_time + dead_time + MAX_STEP_DURATION)
        step_fit = fit.select_interval(start_time, end_time)
        if end_time - start_time < dead_time + MIN_STEP_DURATION or step_fit.valid_mask.sum() < 6:
            continue
        step = Step(step_fit, float(start_time), _fit_step(step_fit, parameters, STEP_VARIABLES))
        if _find_limit_columns(step, axis):
            steps.append(step)
    return steps


def compute_step_loss(steps: list[Step], fit: ResponseFit, parameters: Array) -> float:
    """Return the loss of `parameters` and the coupling of `fit`, each step having its own delay."""
    total = 0.0
    for step in steps:
        step_fit = replace(step.fit, coupling=fit.coupling)
        total += step_fit.compute_loss(_fit_step(step_fit, parameters, [STEP_DEAD_TIME]))
    return total


def has_variation(steps: list[Step], parameters: Array) -> bool:
    """Return whether any step contradicts the `parameters` of the whole log."""
    return len(steps) > 1 and any(
        step.fit.is_significantly_better(step.parameters, parameters, MIN_VARIATION_SIGNIFICANCE)
        for step in steps
    )


def refit_steps(steps: list[Step], axis: int, lag: float) -> list[Step]:
    """Return `steps` fitted again with the lag of `axis` set to `lag`."""
    refitted = []
    for step in steps:
        initial = step.parameters.copy()
        initial[:, LAG] = (initial[:, LAG] + lag - initial[axis, LAG]).clip(min=0.0)
        # Above the model's peak acceleration a limit has no gradient, so lower limits are tried.
        guesses = np.repeat(initial[None], 4, axis=0)
        guesses[:, :, ACCEL : BRAKE + 1] -= np.array((0.0, 0.5, 1.0, 2.0))[:, None, None]
        initial = min(guesses, key=step.fit.compute_loss)
        refitted.append(
            step._replace(parameters=step.fit.refine_parameters(initial, STEP_VARIABLES, 12))
        )
    return refitted


def estimate_lag(steps: list[Step], axis: int) -> tuple[float, float]:
    """Return the lag that `steps` have in common, 0 if it is insignificant, and its upper bound.

    The fit of the whole log cannot supply it: there, a varying dead time resembles a lag.
    """
    steps, losses = steps[:: math.ceil(len(steps) / MAX_POOLED_STEPS)], []
    tolerance = math.inf
    for lag in LAG_GRID:
        steps = refit_steps(steps, axis, lag)
        losses.append(sum(step.fit.compute_loss(step.parameters) for step in steps))
        if losses[-1] == min(losses):
            tolerances = [step.fit.compute_loss_tolerance(step.parameters) for step in steps]
            tolerance = float(np.mean(tolerances))
        elif losses[-1] > min(losses) + 2.0 * tolerance:
            break
    best_index = int(np.argmin(losses))
    is_significant = losses[0] > losses[best_index] + 2.0 * tolerance
    envelope = np.maximum.accumulate(losses[best_index:])
    max_lag = np.interp(envelope[0] + tolerance, envelope, LAG_GRID[best_index : len(losses)])
    return float(LAG_GRID[best_index]) * is_significant, float(max_lag)


def bound_dead_time(steps: list[Step], axis: int, max_delta: float) -> tuple[float, float]:
    """Return the longest dead time of any step, and the longest that fits any step.

    If `max_delta` is negative, return the shortest of each.
    """
    select_extreme = max if max_delta > 0.0 else min
    ordered = sorted(steps, key=lambda step: -max_delta * step.parameters[axis, DEAD_TIME])
    bounds = (
        step.fit.find_confidence_bound(step.parameters, STEP_DEAD_TIME, max_delta, [STEP_LIMITS])
        for step in ordered[:MAX_BOUNDED_STEPS]
    )
    extreme_bound = select_extreme(float(bound[axis, DEAD_TIME]) for bound in bounds)
    return float(ordered[0].parameters[axis, DEAD_TIME]), extreme_bound


def bound_limit(steps: list[Step], axis: int, column: int) -> tuple[float, bool] | None:
    """Return the lower bound of the limit in `column`, and whether any step reached the limit.

    Return None if no step exercises the limit.
    """
    relevant = [step for step in steps if column in _find_limit_columns(step, axis)]
    relevant.sort(key=lambda step: step.parameters[axis, column])
    reached_bounds: list[float] = []
    other_bounds: list[float] = []
    for step in relevant[: 3 * MAX_BOUNDED_STEPS]:
        weakest, reached = step.fit.find_limit_bounds(
            step.parameters, STEP_LIMITS, [STEP_DEAD_TIME]
        )
        (reached_bounds if reached else other_bounds).append(math.exp(weakest[axis, column]))
        if len(reached_bounds) == MAX_BOUNDED_STEPS:
            break
    if reached_bounds:
        return min(reached_bounds), True
    return (max(other_bounds), False) if other_bounds else None
