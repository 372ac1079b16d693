"""The chaser's solver step against torchdiffeq and Diffrax, and the full tick of each policy.

Every implementation takes and returns NumPy arrays, uses the shipped weights, and integrates the
shared target only once.
"""

import copy
import itertools
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torchdiffeq import odeint

from benchmarks.common.jax_baselines import (
    SOLVERS,
    compute_derivative,
    diffrax,
    export_weights,
    jax,
    jnp,
)
from benchmarks.common.timing import (
    format_speedup,
    format_times,
    label_percentiles,
    print_heading,
    print_row,
    time_interleaved,
)
from node_models import ChasePolicy, load_driver, load_policy
from node_models.chaser.formation import compute_ring_offsets
from node_models.chaser.model import Chaser
from node_models.chaser.stepper import compute_fleet_derivative
from node_models.forecaster.model import Forecaster
from node_models.settings import TargetPath
from node_models.training.checkpoint import read_checkpoint
from node_models.training.recipes import load_recipe
from node_models.training.weights import load_weights
from node_safety_controller import Config, load_config
from node_safety_controller.model.kinematics import integrate_pose

TICK_PERIOD, TIMING_DURATION, TICK_COUNT = 0.02, 1.0, 2000
CHECKPOINT = read_checkpoint("chaser")
MODEL = load_weights(Chaser(CHECKPOINT.architecture), CHECKPOINT, "cpu")
StepFunction = Callable[[np.ndarray, float], np.ndarray]


def create_torchdiffeq_step(device: str) -> StepFunction:
    field = partial(compute_fleet_derivative, copy.deepcopy(MODEL).to(device))
    times = torch.tensor((0.0, TICK_PERIOD), device=device)

    @torch.inference_mode()
    def step(state: np.ndarray, _: float) -> np.ndarray:
        initial_state = torch.from_numpy(state).to(device)
        return odeint(field, initial_state, times, method="rk4")[1].cpu().numpy()

    return step


def create_diffrax_steps() -> dict[str, StepFunction]:
    """Return both Diffrax APIs for a single step; the faster one is reported."""
    target, pursuit = (
        partial(compute_derivative, field, export_weights(field))
        for field in (MODEL.target, MODEL.pursuit)
    )
    term = diffrax.ODETerm(lambda t, x, _: jnp.concatenate((target(x[:1]), pursuit(x[1:]))))
    solver, options = SOLVERS["rk4"], {"throw": False, "adjoint": diffrax.ForwardMode()}

    @jax.jit
    def run_diffeqsolve(x: Any, h: Any) -> Any:
        return diffrax.diffeqsolve(term, solver, 0.0, h, h, x, max_steps=1, **options).ys[0]

    @jax.jit
    def run_solver_step(x: Any, h: Any) -> Any:
        return solver.step(term, 0.0, h, x, None, solver.init(term, 0.0, h, x, None), False)[0]

    return {
        "diffeqsolve": lambda x, h: np.asarray(run_diffeqsolve(x, h)),
        "step": lambda x, h: np.asarray(run_solver_step(x, h)),
    }


def create_project_step(robot_count: int, device: str) -> StepFunction:
    return load_policy("chaser", compute_ring_offsets(robot_count), device=device).solver_step


def check_and_time_steps(
    steps: dict[str, StepFunction], robot_count: int, tolerance: float
) -> dict[str, np.ndarray]:
    state = np.random.default_rng(0).normal(size=(1 + robot_count, 3, 2)).astype(np.float32)
    results = [step(state, TICK_PERIOD) for step in steps.values()]
    for result in results:
        np.testing.assert_allclose(result, results[0], rtol=0, atol=tolerance)
    return time_interleaved(
        {name: partial(step, state, TICK_PERIOD) for name, step in steps.items()}, TIMING_DURATION
    )


def benchmark_cpu() -> None:
    print("One rk4 step of the chaser on the CPU\n")
    print_heading(
        "Robots",
        label_percentiles("Ours (µs)", "torchdiffeq (µs)", "Speedup", "Diffrax (µs)", "Speedup"),
    )
    for robot_count in (1, 64, 1024):
        steps = {
            "ours": create_project_step(robot_count, "cpu"),
            "torchdiffeq": create_torchdiffeq_step("cpu"),
            **create_diffrax_steps(),
        }
        project_times, torchdiffeq_times, *diffrax_times = check_and_time_steps(
            steps, robot_count, 1e-5
        ).values()
        best_diffrax_times = min(diffrax_times, key=np.median)
        print_row(
            f"{robot_count:,}",
            format_times(project_times),
            format_times(torchdiffeq_times),
            format_speedup(torchdiffeq_times, project_times),
            format_times(best_diffrax_times),
            format_speedup(best_diffrax_times, project_times),
        )


def benchmark_cuda() -> None:
    print(f"\nOne rk4 step of the chaser on {torch.cuda.get_device_name()}\n")
    print_heading(
        "Robots",
        label_percentiles(
            "Ours (µs)", "torchdiffeq (µs)", "Speedup", "Ours on the CPU (µs)", "Speedup"
        ),
    )
    gpu_faster_counts = []
    for robot_count in (1, 64, 256, 1024, 4096, 16384):
        steps = {
            "a": create_project_step(robot_count, "cuda"),
            "b": create_torchdiffeq_step("cuda"),
            "c": create_project_step(robot_count, "cpu"),
        }
        project_times, torchdiffeq_times, cpu_times = check_and_time_steps(
            steps, robot_count, 1e-4
        ).values()
        print_row(
            f"{robot_count:,}",
            format_times(project_times),
            format_times(torchdiffeq_times),
            format_speedup(torchdiffeq_times, project_times),
            format_times(cpu_times),
            format_speedup(cpu_times, project_times),
        )
        gpu_faster_counts += [robot_count] * bool(np.median(project_times) < np.median(cpu_times))
    print(
        f"\nThe GPU is first faster at {gpu_faster_counts[0]:,} robots."
        if gpu_faster_counts
        else "\nThe GPU is never faster."
    )


def time_chaser_ticks(
    policy: ChasePolicy, robot_count: int, occluded_ticks: range = range(0)
) -> Iterator[float]:
    """Yield each tick's duration in s. `occluded_ticks` of every 400 have no target observation."""
    poses = np.column_stack((compute_ring_offsets(robot_count), np.zeros(robot_count)))
    for tick in itertools.count():
        target_position = TargetPath().get_position(t := tick * TICK_PERIOD)
        start_time = time.perf_counter()
        if tick % 400 not in occluded_ticks:
            policy.observe_target(t, target_position)
        nominal_commands = policy.step(t, poses)
        yield time.perf_counter() - start_time
        assert not policy.reason, policy.reason
        poses += TICK_PERIOD * nominal_commands


def create_policy_with_base_model() -> ChasePolicy:
    """Create a chaser with an untrained `base` model whose `input_range` covers every command."""
    recipe = load_recipe("base")
    architecture_fields = {
        "columns": tuple("abc"),
        "inputs": tuple("uvw"),
        "smoothing": 0.2,
        "gap": 0.5,
    }
    base_model = Forecaster(recipe.model.model_copy(update=architecture_fields), recipe.solver)
    base_model.input_range[0], base_model.input_range[1] = -9.0, 9.0
    return ChasePolicy(MODEL, CHECKPOINT.solver, compute_ring_offsets(1), forecaster=base_model)


def time_driver_ticks(**options: object) -> Iterator[float]:
    """Yield each tick's duration in s, in a 1 m wide corridor. The 10 Hz scans are not timed."""
    parameters = load_config("jackal_barn").to_parameters()
    parameters["scan"]["mount"] = (0, 0, 0)
    policy = load_driver("barn", Config.from_parameters(parameters), device="cpu", **options)
    policy.observe_path([(0, 0), (1000, 0)])
    pose = nominal_command = (0.0, 0.0, 0.0)
    angles = np.linspace(-math.pi, math.pi, 720, endpoint=False)
    for tick in itertools.count():
        policy.senses.update_odometry(t := tick * TICK_PERIOD, pose, nominal_command)
        if tick % 5 == 0:
            lateral_components = np.sin(angles + pose[2]) + 1e-9
            ranges = (0.5 * np.sign(lateral_components) - pose[1]) / lateral_components
            policy.senses.update_scan(t, ranges, -math.pi, math.tau / 720, 0.02, 30.0)
        start_time = time.perf_counter()
        nominal_command = policy.step(t)
        yield time.perf_counter() - start_time
        assert not policy.reason, policy.reason
        pose = integrate_pose(pose, nominal_command, TICK_PERIOD)


def benchmark_full_ticks() -> None:
    def print_tick_times(name: str, tick_times: Iterator[float]) -> None:
        print_row(name, format_times(np.fromiter(tick_times, float, TICK_COUNT)))

    print(f"\n{TICK_COUNT:,} full ticks, including the first\n")
    print_heading("Policy", label_percentiles("Tick (µs)"))
    for robot_count in (1, 64, 1024):
        policy = load_policy("chaser", compute_ring_offsets(robot_count), device="cpu")
        print_tick_times(
            f"`chaser`, a fleet of {robot_count:,}", time_chaser_ticks(policy, robot_count)
        )
    policy = load_policy("chaser_blind", compute_ring_offsets(1), device="cpu")
    print_tick_times(
        "`chaser_blind`, occluded for 2 s of every 8", time_chaser_ticks(policy, 1, range(300, 400))
    )
    print_tick_times(
        "`chaser` with a `base` model", time_chaser_ticks(create_policy_with_base_model(), 1)
    )
    print_tick_times("`barn`", time_driver_ticks())
    print_tick_times("`barn` without invariance", time_driver_ticks(invariance=False))


def main() -> None:
    torch.set_num_threads(1)
    benchmark_cpu()
    if torch.cuda.is_available():
        benchmark_cuda()
    benchmark_full_ticks()


if __name__ == "__main__":
    main()
