"""Imitation learning of a driver from an expert's controls."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from node_safety_controller.errors import InputError

from ..settings import DaggerRound, DriverRecipe, Stage
from ..training.loop import DivergenceError, run_training_loop
from .model import RATE_SCALE, Driver

CONTROL_NOISE = 0.3  # std of u around the expert's control, relative to the maximum controls
ISOTROPY_WEIGHT = 0.01  # weight of the loss term for G G' = identity


class ImitationDataset(NamedTuple):
    observations: Tensor  # (n, observation_size)
    controls: Tensor  # (n, 2), the expert's control for each observation


def _compute_loss(model: Driver, batch: ImitationDataset, bandwidth: float) -> Tensor:
    """Return the loss against the expert's dynamics u' = bandwidth (u_expert - u), from any u."""
    expert_u = batch.controls / model.scale
    perturbed_u = expert_u + CONTROL_NOISE * torch.randn_like(expert_u)
    uniform_u = 2.0 * torch.rand_like(expert_u) - 1.0
    u = torch.where(torch.rand_like(expert_u[:, :1]) < 0.7, perturbed_u, uniform_u).clamp(-1.0, 1.0)
    f, g = model.compute_affine_terms(u * model.scale)
    derivative = f + (g * model.encode_observation(batch.observations)[:, None]).sum(-1)
    error = torch.nn.functional.smooth_l1_loss(
        derivative, bandwidth / RATE_SCALE * (expert_u - u), beta=0.05
    )
    # The minimal change to I is the minimal change to u' in the metric of G G'. Unregularized,
    # that metric could make steering almost free and braking costly, or the reverse.
    return error + ISOTROPY_WEIGHT * (g @ g.mT - torch.eye(2, device=g.device)).square().mean()


def fit_to_expert(
    model: Driver, dataset: ImitationDataset, recipe: DriverRecipe, stage: DaggerRound
) -> float:
    """Train `model` in place on `dataset`, and return the mean loss of the last updates."""
    dataset = ImitationDataset(*(tensor.to(model.scale) for tensor in dataset))

    def compute_batch_loss(_: Stage) -> Tensor:
        batch_indices = torch.randint(len(dataset.controls), (recipe.batch,))
        batch = ImitationDataset(*(tensor[batch_indices] for tensor in dataset))
        return _compute_loss(model, batch, recipe.bandwidth)

    try:
        state = run_training_loop(
            model,
            [Stage(epochs=stage.updates, steps=1, learning_rate=stage.learning_rate)],
            compute_batch_loss,
            max_gradient_norm=None,
            create_optimizer=partial(torch.optim.AdamW, fused=True),
        )
    except DivergenceError:
        raise InputError("rounds: training diverged; decrease learning_rate") from None
    return state.curve[-1][1]
