"""Derivative estimation for noisy, irregular samples, by weighted local polynomial regression."""

import math
from collections.abc import Sequence

import numpy as np

from node_safety_controller.array_types import Array

from .trajectories import Trajectory

CHUNK_ELEMENTS = 2_000_000  # array elements processed at once
CANDIDATE_WIDTHS = (2.5, 4, 6, 9, 14, 20, 30, 50, 80)  # in sample intervals
VALIDATION_SAMPLE_COUNT = 400  # samples per run on which each width is evaluated
# Prefer a wider fit up to this multiple of the minimum error, since it improves the derivatives.
MAX_ERROR_RATIO = 1.05


def _fit_polynomials(
    times: Array,
    values: Array,
    query_times: Array,
    index_ranges: Array,
    degree: int,
    leave_one_out: bool = False,
) -> Array:
    """Return the fitted value and derivatives, of shape (query times, degree + 1, columns).

    Each fit uses the samples index_ranges[0] <= i < index_ranges[1]. `leave_one_out` excludes the
    sample at the query time.
    """
    max_sample_count = int((index_ranges[1] - index_ranges[0]).max())
    chunk_size = max(CHUNK_ELEMENTS // (max_sample_count * (values.shape[1] + degree + 1)), 1)
    orders, chunks = np.arange(degree + 1), []
    for start in range(0, len(query_times), chunk_size):
        first, last = index_ranges[:, start : start + chunk_size, None]
        indices = np.minimum(first + np.arange(max_sample_count), last - 1)
        offsets = times[indices] - query_times[start : start + chunk_size, None]
        bandwidth = 1.1 * abs(offsets).max(axis=1, keepdims=True) + 1e-12
        weights = (1.0 - (offsets / bandwidth) ** 2) * (first + np.arange(max_sample_count) < last)
        if leave_one_out:
            weights *= offsets != 0.0
        powers = np.polynomial.polynomial.polyvander(offsets / bandwidth, degree)
        weighted_powers = (powers * weights[..., None]).transpose(0, 2, 1)
        reference = values[last - 1]  # subtracted to preserve precision far from the origin
        normal_matrix = weighted_powers @ powers + 1e-12 * np.eye(degree + 1)
        coefficients = np.linalg.solve(
            normal_matrix, weighted_powers @ (values[indices] - reference)
        )
        coefficients[:, :1] += reference
        chunks.append(
            coefficients * ([math.factorial(k) for k in orders] / bandwidth**orders)[..., None]
        )
    return np.concatenate(chunks)


def _find_index_ranges(
    times: Array, query_times: Array, width: float, min_count: int, causal: bool
) -> Array:
    """Return the [first, last) sample indices for each query time, of shape (2, query times).

    A range covers `width` s on each side, or the preceding 2 `width` s if `causal`, and at least
    `min_count` samples.
    """
    lookahead_time = 0.0 if causal else width
    edges = np.stack(
        (query_times + lookahead_time - 2 * width - 1e-6, query_times + lookahead_time + 1e-6)
    )
    first, last = np.searchsorted(times, edges)
    if not causal:
        last = last + np.maximum(min_count - (last - first), 0) // 2
    last = np.clip(last, min_count, len(times))
    return np.stack((np.minimum(first, last - min_count), last))


def estimate_derivatives(
    run: Trajectory, query_times: Array, block_count: int, width: float, causal: bool = False
) -> Array:
    """Estimate x, x', ... at `query_times`, with shape (query times, block_count, columns).

    `width` is the half-width of the fit in s. Blocks that `run` contains are smoothed, not derived.
    A `causal` estimate uses no later sample unless too few precede the query time.
    """
    measured_count = min(run.values.shape[1], block_count)
    degree = min(block_count - measured_count + (1 if causal else 2), len(run.times) - 1)
    index_ranges = _find_index_ranges(run.times, query_times, width, degree + 1, causal)
    fitted = _fit_polynomials(
        run.times,
        run.values[:, :measured_count].reshape(len(run.times), -1),
        query_times,
        index_ranges,
        degree,
    )
    fitted = fitted.reshape(len(query_times), degree + 1, measured_count, -1)
    estimates = np.concatenate((fitted[:, 0], fitted[:, 1:, -1]), axis=1)[:, :block_count]
    zero_padding = np.zeros(
        (len(query_times), block_count - estimates.shape[1], estimates.shape[2])
    )
    return np.concatenate((estimates, zero_padding), axis=1)


def select_smoothing_width(runs: Sequence[Trajectory], block_count: int) -> float:
    """Select the half-width in s of the fit by leave-one-out cross-validation."""
    runs = sorted(runs, key=lambda run: -len(run.times))[:10]
    interval = float(np.median(np.concatenate([np.diff(run.times) for run in runs])))
    degree = max(block_count - runs[0].values.shape[1], 0) + 2
    errors = np.zeros((len(CANDIDATE_WIDTHS), runs[0].values.shape[2]))
    for run in (run for run in runs if len(run.times) > 2 * degree + 2):
        interior_indices = np.unique(
            np.linspace(degree, len(run.times) - degree - 1, VALIDATION_SAMPLE_COUNT).astype(int)
        )
        query_times, values = run.times[interior_indices], run.values[:, 0]
        for column_errors, width in zip(errors, CANDIDATE_WIDTHS, strict=True):
            index_ranges = _find_index_ranges(
                run.times, query_times, width * interval, degree + 3, causal=False
            )
            predictions = _fit_polynomials(
                run.times, values, query_times, index_ranges, degree, leave_one_out=True
            )[:, 0]
            column_errors += abs(predictions - values[interior_indices]).sum(axis=0)
    if not (varying_mask := errors.min(axis=0) > 1e-9).any():
        return 0.0
    relative_errors = (errors[:, varying_mask] / errors[:, varying_mask].min(axis=0)).mean(axis=1)
    return (
        interval
        * CANDIDATE_WIDTHS[
            np.flatnonzero(relative_errors <= MAX_ERROR_RATIO * relative_errors.min())[-1]
        ]
    )
