"""Timings of an invariant step against cvxopt and a training pass against qpth; a gradient check.

Each baseline replaces only the QP solver. The field, the autodiff and the backend are the same.
qpth pins an old NumPy that it does not need: `pip install --no-deps qpth==0.0.18`.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import cvxopt
import matplotlib.pyplot as plt
import numpy as np
import torch
from qpth.qp import QPFunction
from torch import Tensor

from benchmarks.common.invariance_training import GAIN_RANGE
from benchmarks.common.tables import Table, parse_options
from benchmarks.papers import joint_limits, spiral
from node_models.invariance import Invariant, Spec, project

BATCH_SIZES = (20, 256)
STATE_COUNT = 20  # states per seed; each requires a QP solve


def solve_with_cvxopt(matrix: Tensor, bounds: Tensor) -> tuple[Tensor, list[int]]:
    variable_count = matrix.shape[2]
    parts = map(
        cvxopt.matrix,
        (np.eye(variable_count), np.zeros(variable_count), matrix[0].numpy(), bounds[0].numpy()),
    )
    solution = cvxopt.solvers.qp(*parts, options={"show_progress": False})
    return torch.from_numpy(np.array(solution["x"]).T), []


def solve_with_qpth(matrix: Tensor, bounds: Tensor) -> tuple[Tensor, list[int]]:
    variable_count, empty = matrix.shape[2], torch.zeros(0)
    solve = QPFunction(verbose=-1, check_Q_spd=False)
    return solve(
        torch.eye(variable_count), torch.zeros(variable_count), matrix, bounds, empty, empty
    ), []


def create_cases() -> dict[str, tuple[Invariant, Callable[[int], Tensor]]]:
    """Return each model with a function that samples states near its constraint boundary."""
    obstacles, field = spiral.create_obstacle_cases()["unseen"], spiral.create_network()
    limits = joint_limits.Limits(-torch.ones(17), torch.ones(17))

    def sample_near_disc(count: int) -> Tensor:
        return obstacles.discs[0] + 0.202 * torch.nn.functional.normalize(torch.randn(count, 2))

    spiral_cases = {
        f"spiral, {name}": (
            Invariant(
                field, [Spec(obstacles.h, gain, learn=GAIN_RANGE)], route, backend="compiled"
            ),
            sample_near_disc,
        )
        for name, (route, gain) in spiral.create_routes(field).items()
    }
    model = joint_limits.create_invariant(joint_limits.create_network(), limits, "compiled")
    return spiral_cases | {
        "34 joint limits": (model, lambda n: torch.randn(n, 17).clamp(-0.99, 0.99))
    }


def sample_mid_run_state(model: Invariant, x: Tensor) -> Any:
    """Return a mid-run state, since a hidden layer's Lyapunov constraints degenerate at t = 0."""
    state = model.start(x)
    return (x, state[1] + 0.05 * torch.randn_like(state[1])) if model.route.auxiliary else x


def concatenate_state(state: Any) -> Tensor:
    return torch.cat(state, dim=1) if isinstance(state, tuple) else state


def measure_microseconds(calls: list[Callable[[], Any]], round_count: int) -> float:
    """Return the time per call in µs: the median of `round_count` rounds, after one warm-up."""
    times = []
    for _ in range(round_count + 1):
        start_time = time.perf_counter()
        for call in calls:
            call()
        times.append((time.perf_counter() - start_time) / len(calls))
    return 1e6 * float(np.median(times[1:]))


@torch.no_grad()
def time_steps(
    table: Table, name: str, model: Invariant, sample_states: Callable[[int], Tensor]
) -> None:
    t, steps, problems = torch.zeros(()), [], []
    model.project = lambda *problem: problems.append(problem) or project(*problem)
    while len(steps) < STATE_COUNT:
        step = partial(model, t, sample_mid_run_state(model, sample_states(1)))
        step()
        steps += [step] * (len(problems) - len(steps))
    times, outputs = {}, []
    for label, solver, round_count in (("ours", project, 50), ("cvxopt", solve_with_cvxopt, 5)):
        model.project = solver
        times[label] = measure_microseconds(steps, round_count)
        times[f"{label}_qp"] = measure_microseconds(
            [partial(solver, *p) for p in problems], round_count
        )
        outputs.append(torch.cat([concatenate_state(step()) for step in steps]))
    table.add_metrics(
        f"step, {name}",
        ours_us=times["ours"],
        rival_us=times["cvxopt"],
        ratio=times["cvxopt"] / times["ours"],
        qp_ratio=times["cvxopt_qp"] / times["ours_qp"],
        mismatch=(outputs[0] - outputs[1]).norm() / outputs[0].norm(),
    )


def time_passes(table: Table, name: str, model: Invariant, x: Tensor) -> None:
    """Time the forward and backward pass through one evaluation of the field."""
    with torch.no_grad():
        t = torch.zeros(())
        state = sample_mid_run_state(model, x)
        weights = list(model.parameters())

    def compute_loss() -> Tensor:
        return concatenate_state(model(t, state)).square().mean()

    def compute_gradient() -> Tensor:
        return torch.cat([part.flatten() for part in torch.autograd.grad(compute_loss(), weights)])

    times, gradients = [], []
    for solver in (solve_with_qpth, project):
        model.project = solver
        times.append(measure_microseconds([compute_gradient], 3 if len(x) > 100 else 10))
        gradients.append(compute_gradient())
    direction, losses = 1e-7 * torch.randn_like(gradients[1]), []
    for shift in (1, -2, 1):
        parts = direction.split([weight.numel() for weight in weights])
        for weight, part in zip(weights, parts, strict=True):
            weight.data += shift * part.view_as(weight)
        losses.append(compute_loss().item())
    table.add_metrics(
        f"batch {len(x)}, {name}",
        ours_us=times[1],
        rival_us=times[0],
        ratio=times[0] / times[1],
        against_differences=abs((losses[0] - losses[1]) / 2 / (gradients[1] @ direction) - 1),
        mismatch=(gradients[0] - gradients[1]).norm() / gradients[1].norm(),
    )


def main() -> None:
    args, table = parse_options(__doc__), Table()
    for name, (model, sample_states) in create_cases().items():
        for seed in range(args.seeds):
            model.field.reset_weights(seed)
            time_steps(table, name, model, sample_states)
            for batch_size in BATCH_SIZES:
                time_passes(table, name, model, sample_states(batch_size))
    names = sorted(table.rows)
    plt.barh(names, [np.mean(table.rows[name]["ratio"]) for name in names])
    plt.xlabel("speedup over cvxopt (step) or qpth (batch)")
    table.print_and_save(args.out, "enforcing")


if __name__ == "__main__":
    main()
