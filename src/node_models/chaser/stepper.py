"""One solver step of the chaser on NumPy arrays, by the fastest method for the device.

The state has shape (1 + robots, order, 2): the shared target state, then each robot's slot error.
The step is computed in float32.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..ode.cuda_graph import CudaGraphFunction
from ..ode.native.export import is_exportable
from ..ode.native.field import NativeField
from ..ode.native.kernels import Floats
from ..ode.native.runge_kutta import integrate_steps
from ..ode.solvers import take_solver_step
from .model import Chaser

# Maps (state, step in s) to the next state. The next call may overwrite the result.
StepFunction = Callable[[NDArray[np.floating], float], Floats]
MAX_UNTILED_ROBOTS = 8  # up to this many robots, one at a time is faster than a tile


def compute_fleet_derivative(model: Chaser, t: Tensor | None, state: Tensor) -> Tensor:
    return torch.cat((model.target(t, state[:1]), model.pursuit(t, state[1:])))


class _NativeStep:
    @torch.no_grad()
    def __init__(self, model: Chaser, method: str, shape: tuple[int, int, int]) -> None:
        self._shape = shape
        self._programs = [
            (
                NativeField(field, method, row_count <= MAX_UNTILED_ROBOTS).program,
                row_slice,
                np.zeros((1, row_count, 0), "f"),
            )
            for field, row_slice, row_count in (
                (model.target, slice(1), 1),
                (model.pursuit, slice(1, None), shape[0] - 1),
            )
        ]
        self(np.zeros(shape), 0.0)  # JIT-compile now, not in a tick

    def __call__(self, state: NDArray[np.floating], h: float) -> Floats:
        initial_state = state.astype(np.float32, order="C").reshape(
            self._shape[0], 2 * self._shape[1]
        )
        next_state = np.empty_like(initial_state)
        for program, row_slice, empty_context in self._programs:
            integrate_steps(
                program,
                float(h),
                initial_state[row_slice],
                empty_context,
                next_state[None, row_slice],
            )
        return next_state.reshape(self._shape)


def create_chase_step(model: Chaser, method: str, robot_count: int) -> StepFunction:
    """Return a step function for the current weights of `model`."""
    shape, device = (1 + robot_count, model.architecture.order, 2), model.target.input_scale.device
    if is_exportable(model.target):
        return _NativeStep(model, method, shape)

    @torch.no_grad()
    def take_step(state: Tensor, h: Tensor | float) -> Tensor:
        return take_solver_step(partial(compute_fleet_derivative, model, None), state, h, method)

    if device.type == "cuda":
        return CudaGraphFunction(take_step, (shape, ()), device)
    return lambda state, h: take_step(torch.from_numpy(state).float(), h).numpy()
