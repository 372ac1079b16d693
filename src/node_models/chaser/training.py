"""Chaser training from a recipe, by backpropagation through the solver's steps."""

from typing import Any

import torch

from ..energy import energy_penalty
from ..ode.rollout import unroll_field
from ..settings import ChaserRecipe, Stage
from ..training.loop import run_training_loop
from ..training.losses import compute_late_weighted_loss
from .demonstrations import generate_demonstrations
from .model import ERROR, TARGET, Chaser

ENERGY_STEPS = 200  # length of the paper's trajectory, to which `max_energy` refers


def train_chaser(
    recipe: ChaserRecipe, device: torch.device | str = "cpu", **options: Any
) -> tuple[Chaser, float]:
    """Return the trained model and its final loss.

    This seeds torch's generator. `options` are passed to `run_training_loop`.
    """
    torch.manual_seed(recipe.seed)
    model = Chaser(recipe.model).to(device)

    def compute_loss(stage: Stage) -> torch.Tensor:
        initial_state, labels = (
            tensor.to(device) for tensor in generate_demonstrations(recipe, model, stage.steps)
        )
        empty_context = initial_state.new_zeros(stage.steps, len(initial_state), 0)
        fields = (model.target, TARGET), (model.pursuit, ERROR)
        rollouts = [
            unroll_field(field, initial_state[..., columns], empty_context, recipe.solver)
            for field, columns in fields
        ]
        predicted = torch.cat(rollouts, dim=-1)
        loss = compute_late_weighted_loss(predicted, labels, recipe.late_power)
        if recipe.max_energy is not None:
            cap = recipe.max_energy * stage.steps / ENERGY_STEPS
            loss = loss + energy_penalty(model.compute_velocity(predicted[1:]), cap)
        return loss

    # One field's large gradient must not shrink the other's step.
    progress = run_training_loop(
        model, recipe.stages, compute_loss, parts=list(model.children()), **options
    )
    return model.eval(), progress.curve[-1][1]
