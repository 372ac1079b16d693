"""Integration of a field whose context changes at each step."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from ..settings import Solver
from .hides import HiDeS
from .native.export import is_exportable
from .native.field import NativeField
from .solvers import take_solver_step

UnrollFunction = Callable[[Tensor, Tensor], Tensor]


def _unroll_with_torch(field: nn.Module, state: Tensor, contexts: Tensor, solver: Solver) -> Tensor:
    states = [state]
    for context in contexts:
        compute_derivative = partial(field, None, context=context if context.shape[-1] else None)
        states.append(take_solver_step(compute_derivative, states[-1], solver.step, solver.method))
    return torch.stack(states)


def create_unroll_function(
    field: nn.Module, solver: Solver, single: bool = False
) -> UnrollFunction:
    """Return `unroll_field` bound to `field` and `solver`, valid until the weights change.

    `single` is passed to NativeField.
    """
    if isinstance(field, HiDeS) and is_exportable(field):
        return partial(NativeField(field, solver.method, single).unroll, step=solver.step)
    return partial(_unroll_with_torch, field, solver=solver)


def unroll_field(field: nn.Module, state: Tensor, contexts: Tensor, solver: Solver) -> Tensor:
    """Return the initial `state` and the state after each step.

    `contexts[k]` is constant over step k, and may have zero columns. A small field on the CPU runs
    as native code, as does its gradient.
    """
    return create_unroll_function(field, solver)(state, contexts)
