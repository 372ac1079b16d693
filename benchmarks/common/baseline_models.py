"""Baselines of the HiDeS experiments, as configurations of one field, and their training loop."""

from typing import NamedTuple

import torch
from torch import Tensor

from node_models import HiDeS
from node_models.energy import energy_penalty
from node_models.ode.rollout import unroll_field
from node_models.settings import Solver, Stage
from node_models.training.loop import run_training_loop

SOLVER = Solver(method="midpoint", step=0.1)


class Baseline(NamedTuple):
    order: int
    supervised_blocks: int
    heavy_ball: bool = False


BASELINES = {
    "NODE": Baseline(1, 1),
    "SONODE": Baseline(2, 1),
    "Heavy ball": Baseline(2, 1, heavy_ball=True),
    "HiDeS-2": Baseline(2, 2),
    "HiDeS-3": Baseline(3, 3),
}


def roll_out_states(field: HiDeS, initial_state: Tensor, step_count: int) -> Tensor:
    """Integrate `field` and return states of shape (step_count + 1, batch, order, dim).

    Only the first `order` blocks of `initial_state` are used.
    """
    order = len(field.input_scale)
    return unroll_field(
        field, initial_state[:, :order], torch.zeros(step_count, len(initial_state), 0), SOLVER
    )


def get_velocity(field: HiDeS, states: Tensor) -> Tensor:
    return field(None, states)[..., 0, :]


def fit_baseline(
    baseline: Baseline,
    initial_state: Tensor,
    labels: Tensor,
    stages: list[Stage],
    seed: int,
    *,
    power: float = 0.0,
    energy_cap: float | None = None,
    activation: str = "tanh",
) -> HiDeS:
    """Train a field on the MSE of each supervised block, normalized by the block's RMS value.

    Step k of K has weight (k / K)^power. Every baseline starts from the true state, with as many
    derivatives as its order requires.
    """
    torch.manual_seed(seed)
    rms_values = labels.square().mean((0, 1, 3)).sqrt()  # of x, x', x'' and x'''
    field = HiDeS(
        baseline.order,
        initial_state.shape[-1],
        scale=rms_values[: baseline.order + 1].tolist(),
        heavy_ball=baseline.heavy_ball,
        activation=activation,
    )
    blocks = slice(baseline.supervised_blocks)

    def compute_loss(stage: Stage) -> Tensor:
        states = roll_out_states(field, initial_state, stage.steps)
        errors = (states[:, :, blocks] - labels[: len(states), :, blocks]) / rms_values[
            blocks, None
        ]
        weights = torch.linspace(0, 1, len(states)) ** power
        loss = errors.square().flatten(1).mean(1) @ weights / weights.sum()
        if energy_cap is not None:  # the batch is one fleet
            loss = loss + energy_penalty(get_velocity(field, states[1:])[:, None], energy_cap)
        return loss

    run_training_loop(field, stages, compute_loss)
    return field.requires_grad_(False)
