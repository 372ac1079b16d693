"""A training epoch, forward and backward through 200 steps, against torchdiffeq and Diffrax."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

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
from node_models import HiDeS, integrate
from node_models.ode.rollout import unroll_field
from node_models.settings import Solver

STEP_COUNT, TIMING_DURATION = 200, 1.5
CASES = ("euler", 64), ("midpoint", 8), ("midpoint", 64), ("rk4", 128), ("midpoint", 1024)


def create_diffrax_epoch(
    field: HiDeS, initial_state: torch.Tensor, solver: Solver
) -> Callable[[], Any]:
    """Create an epoch with the same network and loss, which returns the first layer's gradient."""
    weights, times = export_weights(field), solver.step * jnp.arange(STEP_COUNT + 1)

    def compute_loss(w: list[Any], x: Any) -> Any:
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda _, state, w: compute_derivative(field, w, state)),
            SOLVERS[solver.method],
            times[0],
            times[-1],
            None,
            x,
            w,
            saveat=diffrax.SaveAt(steps=True, t0=True),
            stepsize_controller=diffrax.StepTo(times),
            max_steps=STEP_COUNT,
            # The fastest setting: every step is checkpointed, so none is recomputed.
            adjoint=diffrax.RecursiveCheckpointAdjoint(STEP_COUNT),
            throw=False,
        )
        return jnp.square(solution.ys).mean()

    compute_gradient, x = jax.jit(jax.grad(compute_loss)), jnp.array(initial_state.numpy())
    return lambda: np.asarray(jax.block_until_ready(compute_gradient(weights, x))[0]).T


def run_torch_epoch(field: HiDeS, roll_out: Callable[[], torch.Tensor]) -> np.ndarray:
    return torch.autograd.grad(roll_out().square().mean(), list(field.parameters()))[0].numpy()


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    field = HiDeS(3, 4)
    field.network[-1].weight.data.normal_(0.0, 0.01)
    print("An epoch of a 12-64-64-4 field\n")
    print_heading(
        "Solver, batch",
        label_percentiles("Ours (ms)", "torchdiffeq (ms)", "Speedup", "Diffrax (ms)", "Speedup"),
    )
    for method, batch_size in CASES:
        solver, initial_state = Solver(method=method, step=0.01), torch.randn(batch_size, 3, 4)
        project_rollout = partial(
            unroll_field, field, initial_state, torch.zeros(STEP_COUNT, batch_size, 0), solver
        )
        torchdiffeq_rollout = partial(
            integrate, field, initial_state, solver.step, STEP_COUNT, method
        )
        epochs = {
            "ours": partial(run_torch_epoch, field, project_rollout),
            "torchdiffeq": partial(run_torch_epoch, field, torchdiffeq_rollout),
            "Diffrax": create_diffrax_epoch(field, initial_state, solver),
        }
        gradients = [epoch() for epoch in epochs.values()]
        for gradient in gradients:
            np.testing.assert_allclose(gradient, gradients[1], atol=1e-3 * abs(gradients[1]).max())
        project_times, *baseline_times = time_interleaved(epochs, TIMING_DURATION).values()
        cells = (
            text
            for times in baseline_times
            for text in (format_times(times, 1e-3), format_speedup(times, project_times))
        )
        print_row(f"{method}, {batch_size:,}", format_times(project_times, 1e-3), *cells)


if __name__ == "__main__":
    main()
