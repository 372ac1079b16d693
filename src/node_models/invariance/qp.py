"""Batched differentiable QPs: minimize |w|^2 subject to rows @ w <= bounds."""

from functools import lru_cache

import daqp
import numpy as np
import torch
from torch import Tensor

from node_safety_controller.array_types import Array
from node_safety_controller.cbf.solvers import LibrarySolver

_get_identity = lru_cache(maxsize=8)(np.eye)


class _ActiveSetSolver(LibrarySolver):
    """DAQP, with the multipliers that identify the linearly independent active constraints."""

    def __init__(self, variable_count: int) -> None:
        self._identity = _get_identity(variable_count)

    def _solve(self, target: Array, rows: Array, bounds: Array) -> Array | None:
        w, _, exit_flag, info = daqp.solve(self._identity, target, rows, bounds, primal_tol=1e-10)
        self.multipliers = info["lam"]
        return w if exit_flag == 1 else None


def _to_host_array(tensor: Tensor) -> Array:
    is_numpy_compatible = tensor.is_cpu and not tensor.requires_grad
    return np.asarray(
        (tensor if is_numpy_compatible else tensor.detach().cpu()).numpy(), np.float64
    )


def _solve_on_active_set(rows: Tensor, bounds: Tensor, active: Tensor) -> Tensor:
    """Return the QP's solution differentiably: w = A' (A A')^-1 b over the `active` constraints."""
    active_indices = active.byte().argsort(dim=1, descending=True)[:, : int(active.sum(1).max())]
    # False for padding, where a sample has fewer active constraints than another.
    is_active = active.gather(1, active_indices)
    a = rows.take_along_dim(active_indices[..., None], 1).double().where(is_active[..., None], 0.0)
    b = bounds.gather(1, active_indices).double().where(is_active, 0.0)
    multipliers = torch.linalg.solve(a @ a.mT + torch.diag_embed(~is_active), b[..., None])
    return (a.mT @ multipliers)[..., 0].to(rows.dtype)


def project(rows: Tensor, bounds: Tensor) -> tuple[Tensor, list[int]]:
    """Return solutions (batch, n) for `rows` (batch, m, n), and the indices of unsolved samples.

    Unsolved samples get zero. The active set is found exactly, on the CPU in double precision.
    """
    a, b = _to_host_array(rows), _to_host_array(bounds)
    variable_count = a.shape[2]
    solver, origin, failed_indices = _ActiveSetSolver(variable_count), np.zeros(variable_count), []
    solutions, multipliers = np.zeros((len(a), variable_count)), np.zeros(b.shape)
    for i, min_bound in enumerate(np.minimum.reduce(b, 1).tolist()):
        if min_bound >= 0.0:
            continue
        if (w := solver.project(origin, a[i], b[i])) is None:  # also if a or b has a NaN
            failed_indices.append(i)
        else:
            solutions[i], multipliers[i] = w, solver.multipliers
    if torch.is_grad_enabled() and (rows.requires_grad or bounds.requires_grad):
        active = torch.from_numpy(multipliers != 0.0).to(rows.device)
        return _solve_on_active_set(rows, bounds, active), failed_indices
    return torch.from_numpy(solutions).to(rows), failed_indices
