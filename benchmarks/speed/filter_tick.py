"""The filter's full tick, from raw scan to verified command, against other libraries' QPs."""

import os
from collections import defaultdict
from functools import partial
from itertools import cycle
from typing import Any

# The settings that CBFpy's README recommends for a CPU.
os.environ.update(JAX_ENABLE_X64="1", XLA_FLAGS="--xla_cpu_multi_thread_eigen=false")
os.environ.update(OPENBLAS_NUM_THREADS="1")
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # JAX is faster on one core than on two

import jax.numpy as jnp
import numpy as np
import osqp
from cbfpy import CBF, CBFConfig
from scipy import sparse

from benchmarks.common.episode_runner import load_preset
from benchmarks.common.recorded_drives import (
    RANGE,
    RecordedTick,
    create_cloud_update,
    create_scan_update,
    record_drive,
    time_ticks,
)
from benchmarks.common.timing import (
    ROUND_COUNT,
    format_speedup,
    format_times,
    label_percentiles,
    print_heading,
    print_row,
    time_interleaved,
)
from node_safety_controller import Config
from node_safety_controller.array_types import Array
from node_safety_controller.cbf.solvers import solve_qp

SEEDS, DRIVE_DURATION = (0, 1, 2), 24.0  # seeds and duration in s of the recorded drives
CLEARANCE, GAIN = 0.25, 2.0  # baseline CBF: h = range - CLEARANCE, h' >= -GAIN h
Problem = tuple[Array, Array]  # (nominal command, scan points)
ORIGIN, BOX_CONSTRAINTS = np.zeros(2), np.vstack((np.eye(2), -np.eye(2)))


class PointCbfConfig(CBFConfig):
    """A CBF with two controls bounded by 1 m/s and one constraint per point."""

    def __init__(self, beam_count: int, backend: str) -> None:
        limits = {"u_min": (-1, -1), "u_max": (1, 1), "init_args": (np.full((beam_count, 2), 9.0),)}
        tolerance = 1e-5 if backend == "elastiqp" else 1e-3  # loosest recommended values
        super().__init__(2, 2, **limits, backend=backend, solver_tol=tolerance)

    def f(self, z: Any, points: Any) -> Any:
        return jnp.zeros(2)

    def g(self, z: Any, points: Any) -> Any:
        return jnp.eye(2)

    def h_1(self, z: Any, points: Any) -> Any:
        return jnp.linalg.norm(points - z, axis=1) - CLEARANCE

    def alpha(self, h: Any, points: Any) -> Any:
        return GAIN * h


def create_problem(tick: RecordedTick) -> Problem:
    ranges = np.clip(tick.ranges, CLEARANCE, RANGE)  # keeps u = 0 feasible
    angles = np.linspace(-np.pi, np.pi, len(ranges), endpoint=False)
    return np.array(tick.nominal_command[:2]), np.c_[
        ranges * np.cos(angles), ranges * np.sin(angles)
    ]


def build_constraints(points: Array) -> tuple[Array, Array]:
    ranges = np.sqrt(np.einsum("ij,ij->i", points, points))
    bounds = np.concatenate((GAIN * (ranges - CLEARANCE), np.ones(4)))
    return np.concatenate((points / ranges[:, None], BOX_CONSTRAINTS)), bounds


def create_solvers(beam_count: int) -> dict[str, Any]:
    """Return solvers by name. Each builds and solves a `Problem`'s QP, returning a NumPy array."""
    osqp_solver, constraint_count = osqp.OSQP(), beam_count + 4
    initial_constraints = (
        sparse.csc_matrix(np.ones((constraint_count, 2))),
        np.full(constraint_count, -np.inf),
        np.ones(constraint_count),
    )
    osqp_solver.setup(sparse.identity(2, format="csc"), ORIGIN, *initial_constraints, verbose=False)

    def solve_with_osqp(nominal_command: Array, points: Array) -> Array:
        matrix, bounds = build_constraints(points)
        osqp_solver.update(q=-nominal_command, u=bounds, Ax=matrix.ravel("F"))
        return osqp_solver.solve(raise_error=False).x

    def solve_with_cbfpy(cbf: CBF, nominal_command: Array, points: Array) -> Array:
        return np.asarray(cbf.safety_filter(ORIGIN, nominal_command, points))

    return {
        "Ours": lambda nominal_command, points: solve_qp(
            0, nominal_command, *build_constraints(points)
        ),
        "CBFpy, ElastiQP": partial(
            solve_with_cbfpy, CBF.from_config(PointCbfConfig(beam_count, "elastiqp"))
        ),
        "CBFpy, qpax": partial(
            solve_with_cbfpy, CBF.from_config(PointCbfConfig(beam_count, "qpax"))
        ),
        "OSQP, warm start": solve_with_osqp,
    }


def cycle_problems(solve: Any, problems: list[Problem]) -> Any:
    iterator = cycle(problems)
    return lambda: solve(*next(iterator))


def record_drives(
    name: str, beam_count: int, moving_post_count: int = 0
) -> tuple[Config, list[list[RecordedTick]]]:
    config = load_preset(name)
    return config, [
        record_drive(config, beam_count, DRIVE_DURATION, seed, moving_post_count) for seed in SEEDS
    ]


def time_drives(
    config: Config, drives: list[list[RecordedTick]], create_update: Any = create_scan_update
) -> Array:
    return np.concatenate(
        [time_ticks(config, recorded_ticks, create_update) for recorded_ticks in drives]
    )


def compare_with_cbfpy() -> dict[int, list[Problem]]:
    print_heading(
        "Base",
        "Beams",
        "Ticks",
        label_percentiles("Full tick (µs)", "CBFpy QP only (µs)", "Speedup"),
    )
    problems_by_beam_count = {}
    for name in ("differential", "holonomic"):
        for beam_count in (360, 1080):
            config, drives = record_drives(name, beam_count)
            problems_by_beam_count[beam_count] = [
                create_problem(tick)
                for drive in drives
                for tick in drive
                if tick.ranges is not None
            ]
            baseline, times = create_solvers(beam_count)["CBFpy, ElastiQP"], defaultdict(list)
            for _ in range(ROUND_COUNT):
                times["filter"].append(time_drives(config, drives))
                times["cbfpy"].append(
                    time_interleaved(
                        {"": cycle_problems(baseline, problems_by_beam_count[beam_count])}, 0.1
                    )[""]
                )
            filter_ticks, cbfpy_times = map(np.concatenate, times.values())
            intervention_times = filter_ticks[filter_ticks[:, 1] > 0, 0]
            intervention_label = (
                f"interventions ({len(intervention_times) / len(filter_ticks):.0%})"
            )
            for label, samples in (
                ("all", filter_ticks[:, 0]),
                (intervention_label, intervention_times),
            ):
                print_row(
                    name,
                    beam_count,
                    label,
                    format_times(samples),
                    format_times(cbfpy_times),
                    format_speedup(cbfpy_times, samples),
                )
    return problems_by_beam_count


def compare_qp_solvers(problems_by_beam_count: dict[int, list[Problem]]) -> None:
    print_heading(
        "Beams",
        "QP solver",
        label_percentiles("Time (µs)", "Our speedup"),
        "Maximum difference (m/s)",
    )
    for beam_count, problems in problems_by_beam_count.items():
        solvers = create_solvers(beam_count)
        solutions = {
            name: np.array([solve(*problem) for problem in problems])
            for name, solve in solvers.items()
        }
        errors = {
            name: abs(solution - solutions["Ours"]).max() for name, solution in solutions.items()
        }
        assert errors["CBFpy, ElastiQP"] < 1e-3, errors  # the other solvers have looser tolerances
        times = time_interleaved(
            {name: cycle_problems(solve, problems) for name, solve in solvers.items()}, 1.5
        )
        for name, samples in times.items():
            print_row(
                beam_count,
                name,
                format_times(samples),
                format_speedup(samples, times["Ours"]),
                f"{errors[name]:.0e}",
            )


def benchmark_robots_and_inputs() -> None:
    print_heading("Robot", "Input", label_percentiles("Full tick (µs)"), "p50 per point (ns)")
    cases = [(name, n, 0) for name in ("jackal", "f1tenth") for n in (360, 1080)]
    for name, beam_count, moving_post_count in [
        *cases,
        ("differential", 1080, 8),
        ("differential", 10_000, 0),
    ]:
        times = time_drives(*record_drives(name, beam_count, moving_post_count))[:, 0]
        label = f"{beam_count:,} beams" + (
            f", {moving_post_count} moving posts" if moving_post_count else ""
        )
        print_row(name, label, format_times(times), f"{np.median(times) / beam_count * 1e9:.0f}")
    config, drives = record_drives("differential", 2048)
    cloud = {"sources": ["cloud"], "cloud": {"mount": [0, 0, 0.4, 0, 0, 0]}}
    config = Config.from_parameters(config.to_parameters() | cloud)
    for ring_count in (64, 640):
        times = time_drives(config, drives[:1], partial(create_cloud_update, ring_count))[:, 0]
        point_count = 2048 * ring_count
        print_row(
            "differential",
            f"{point_count:,} points",
            format_times(times),
            f"{np.median(times) / point_count * 1e9:.0f}",
        )


if __name__ == "__main__":
    problems = compare_with_cbfpy()
    print()
    compare_qp_solvers(problems)
    print()
    benchmark_robots_and_inputs()
