"""Timing and Markdown table output for the speed benchmarks."""

import time
from collections.abc import Callable, Mapping

import numpy as np

from node_safety_controller.array_types import Array

ROUND_COUNT = 10


def time_interleaved(
    calls: Mapping[str, Callable[[], object]], duration: float
) -> dict[str, Array]:
    """Run each of `calls` repeatedly for about `duration` s; return the time in s of every call.

    The calls alternate in blocks, so that variations in machine load affect all equally. The first
    round is a warm-up and is discarded.
    """
    times: dict[str, list[float]] = {name: [] for name in calls}
    for round_index in range(ROUND_COUNT + 1):
        for name, call in calls.items():
            deadline = (end_time := time.perf_counter()) + duration / ROUND_COUNT
            while end_time < deadline:
                start_time = time.perf_counter()
                call()
                end_time = time.perf_counter()
                times[name] += [end_time - start_time] * bool(round_index)
    return {name: np.array(samples) for name, samples in times.items()}


def compute_percentiles(values: Array) -> Array:
    return np.percentile(values, (50, 99, 100))


def format_times(times: Array, unit: float = 1e-6) -> str:
    """Format `times` as three cells, p50, p99 and the maximum, in multiples of `unit` seconds."""
    return " | ".join(
        f"{v:,.0f}" if v >= 100 else f"{v:.3g}" for v in compute_percentiles(times) / unit
    )


def format_speedup(baseline_times: Array, candidate_times: Array) -> str:
    """Format the ratio of `baseline_times` to `candidate_times` at p50, p99 and the maximum."""
    return " | ".join(
        f"{v:.3g}"
        for v in compute_percentiles(baseline_times) / compute_percentiles(candidate_times)
    )


def label_percentiles(*quantities: str) -> str:
    """Return the headings of the cells that `format_times` and `format_speedup` produce."""
    return " | ".join(f"{quantity} p50 | p99 | max" for quantity in quantities)


def print_row(*cells: object) -> None:
    print("|", *(f"{cell} |" for cell in cells), flush=True)


def print_heading(*cells: str) -> None:
    print_row(*cells)
    print_row(*["---"] * len("|".join(cells).split("|")))
