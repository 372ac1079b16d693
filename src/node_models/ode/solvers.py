"""Fixed-step integration by torchdiffeq, and equivalent single steps for export or capture."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchdiffeq import odeint

from node_safety_controller.array_types import Array

Field = Callable[[Tensor, Tensor], Tensor]
STAGE_COUNTS = {"euler": 1, "midpoint": 2, "rk4": 4}


def integrate(field: Field, state: Tensor, step: float, steps: int, method: str = "rk4") -> Tensor:
    """Return the states at 0, `step`, ..., `steps` * `step`, stacked on a new first axis."""
    times = torch.arange(steps + 1, dtype=state.dtype, device=state.device) * step
    return odeint(field, state, times, method=method)


def take_solver_step[State: (Tensor, Array)](
    derivative: Callable[[State], State], x: State, h: Any, method: str
) -> State:
    k1 = derivative(x)
    if method == "euler":
        return x + h * k1
    if method == "midpoint":
        return x + h * derivative(x + h / 2 * k1)
    k2 = derivative(x + h / 3 * k1)  # the 3/8 rule
    k3 = derivative(x + h * (k2 - k1 / 3))
    k4 = derivative(x + h * (k1 - k2 + k3))
    return x + h / 8 * (k1 + 3 * (k2 + k3) + k4)


@cache
def compute_butcher_tableau(method: str) -> Array:
    """Return the Butcher matrix a of `method`, with the weights b as its last row.

    They are read from `take_solver_step` by passing unit vectors as the stage derivatives.
    """
    unit_vectors, stage_rows = np.eye(STAGE_COUNTS[method]), []

    def record_stage(x: Array) -> Array:
        stage_rows.append(x)
        return unit_vectors[len(stage_rows) - 1]

    weights = take_solver_step(record_stage, np.zeros(len(unit_vectors)), 1.0, method)
    return np.array([*stage_rows, weights])
