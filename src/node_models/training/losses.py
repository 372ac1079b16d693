"""The HiDeS loss. Trajectories have shape (time, batch, order, dim)."""

import torch
from torch import Tensor


def compute_late_weighted_loss(predicted: Tensor, labels: Tensor, power: float) -> Tensor:
    """Return the error of x and all derivatives, with step k of K weighted by (k / K)^power."""
    weights = torch.linspace(0, 1, len(predicted), device=predicted.device) ** power
    # Smooth L1 keeps a few distant trajectories from dominating centimeter errors near the slot.
    errors = torch.nn.functional.smooth_l1_loss(predicted, labels, reduction="none", beta=0.05)
    return (weights * errors.flatten(1).mean(1)).sum() / weights.sum()
