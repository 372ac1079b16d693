"""The chaser's training data: a target's path and an expert's pursuit, with their derivatives."""

import math

import torch
from torch import Tensor

from ..ode.solvers import integrate
from ..settings import ChaserRecipe, TargetPath
from .model import ERROR, TARGET, Chaser

MAX_SAMPLE_SCALE = 1.3  # speeds and amplitudes range from 0 to this multiple of the recipe's
ESTIMATE_NOISE = 0.1  # initial noise on the target's higher derivatives, relative to their scale
LABEL_SUBSTEPS = 2


def _sample_target_labels(path: TargetPath, order: int, times: Tensor, batch_size: int) -> Tensor:
    speed, amplitude = (
        MAX_SAMPLE_SCALE * nominal * torch.rand(batch_size)
        for nominal in (path.speed, path.amplitude)
    )
    phase = path.frequency * times[:, None] + math.tau * torch.rand(batch_size)
    labels = torch.zeros(len(times), batch_size, order, 2)
    labels[:, :, 0, 0] = speed * times[:, None]
    labels[:, :, 1:2, 0] = speed[:, None]
    for k in range(order):
        labels[:, :, k, 1] = amplitude * path.frequency**k * torch.sin(phase + k * math.pi / 2)
    return labels


def _sample_pursuit_labels(recipe: ChaserRecipe, scale: list[float], step_count: int) -> Tensor:
    expert, order = recipe.expert, recipe.model.order
    # The velocity tracks the desired velocity through (s + bandwidth)^(order - 1).
    gains = torch.tensor(
        [math.comb(order - 1, k) * expert.bandwidth ** (order - 1 - k) for k in range(order - 1)]
    )

    def compute_expert_derivative(_: Tensor, state: Tensor) -> Tensor:
        error, derivatives = state[:, :1], state[:, 1:]
        saturation_distance = expert.closing_speed / expert.gain
        desired_velocity = (
            -expert.closing_speed
            * error
            / (error.square().sum(-1, True) + saturation_distance**2).sqrt()
        )
        top_derivative = expert.bandwidth ** (order - 1) * desired_velocity - (
            gains[:, None] * derivatives
        ).sum(1, True)
        return torch.cat((derivatives, top_derivative), dim=1)

    initial_state = 0.6 * torch.randn(recipe.batch, order, 2) * torch.tensor(scale[:-1])[:, None]
    # Squaring concentrates the samples near the slot.
    distance = 1.1 * recipe.model.reach * torch.rand(recipe.batch, 1) ** 2
    initial_state[:, 0] = distance * torch.nn.functional.normalize(initial_state[:, 0], dim=-1)
    substep_states = integrate(
        compute_expert_derivative,
        initial_state,
        recipe.solver.step / LABEL_SUBSTEPS,
        step_count * LABEL_SUBSTEPS,
    )
    return substep_states[::LABEL_SUBSTEPS]


def generate_demonstrations(
    recipe: ChaserRecipe, model: Chaser, step_count: int
) -> tuple[Tensor, Tensor]:
    """Sample initial states (batch, order, 4) and labels (steps + 1, batch, order, 4)."""
    order = recipe.model.order
    labels = torch.zeros(step_count + 1, recipe.batch, order, 4)
    times = torch.arange(step_count + 1) * recipe.solver.step
    labels[..., TARGET] = _sample_target_labels(recipe.target, order, times, recipe.batch)
    labels[..., ERROR] = _sample_pursuit_labels(recipe, model.error_scale, step_count)
    # A robot only estimates the target's acceleration. A noisy initial value trains the model to
    # damp an error in x'', which it would otherwise integrate twice.
    initial_state = labels[0].clone()
    for k in range(2, order):
        initial_state[:, k, 0] += ESTIMATE_NOISE * model.target_scale[k] * torch.randn(recipe.batch)
    return initial_state, labels
