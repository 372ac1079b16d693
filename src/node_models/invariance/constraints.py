"""Barrier constraints of a vector field by autodiff, as pure tensor functions for tracing."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.func import jvp, vjp, vmap

from .routes import Field, Route
from .specs import Barrier


class EvaluationPoint(NamedTuple):
    t: Tensor
    x: Tensor
    aux: Tensor  # the route's auxiliary state
    reference_input: Tensor  # the external input


def linearize(function: Callable[[Tensor], Tensor], point: Tensor) -> tuple[Tensor, Tensor]:
    """Return `function`'s value (batch, m) and Jacobians (batch, m, n) at `point` (batch, n)."""
    value, pullback, *_ = vjp(function, point)
    basis = torch.eye(value.shape[1], dtype=value.dtype, device=value.device)
    (jacobians,) = vmap(pullback)(basis[:, None].expand(-1, len(point), -1))
    return value, jacobians.transpose(0, 1).contiguous()


class BarrierConstraints(NamedTuple):
    field: Field
    route: Route
    barriers: Sequence[Barrier]

    def create_zero_correction(self, point: EvaluationPoint) -> Tensor:
        return point.x.new_zeros(len(point.x), self.route.get_variable_count(point.reference_input))

    def evaluate_psi(
        self, barrier: Barrier, level: int, point: EvaluationPoint, w: Tensor
    ) -> Tensor:
        """Return psi at `level`, shape (batch, m). Only the last level depends on `w`, affinely."""
        if level == 0:
            return barrier.h(point.x).reshape(len(point.x), -1)

        def evaluate_previous_level(t: Tensor, x: Tensor, aux: Tensor) -> Tensor:
            return self.evaluate_psi(
                barrier,
                level - 1,
                EvaluationPoint(t, x, aux, point.reference_input),
                self.create_zero_correction(point),
            )

        derivatives = self.route.compute_derivatives(self.field, *point, w)
        value, derivative, *_ = jvp(
            evaluate_previous_level, point[:3], (torch.ones_like(point.t), *derivatives)
        )
        return derivative + barrier.gains[level - 1].to(value) * value

    def evaluate_top_psi(self, point: EvaluationPoint, w: Tensor) -> Tensor:
        return torch.cat(
            [self.evaluate_psi(barrier, barrier.degree, point, w) for barrier in self.barriers],
            dim=1,
        )

    def build_qp(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        """Return whether w = 0 is feasible, the QP's A and b, and x' and aux' at w = 0."""
        point = EvaluationPoint(*tensors)
        value, jacobian = linearize(
            lambda w: self.evaluate_top_psi(point, w), self.create_zero_correction(point)
        )
        constraint_matrix, bounds = self.route.extend_qp(-jacobian, value, point.aux)
        derivatives = self.route.compute_derivatives(
            self.field, *point, self.create_zero_correction(point)
        )
        return (bounds >= 0.0).all(), constraint_matrix, bounds, *derivatives

    def apply_solution(
        self, solution: Tensor, bounds: Tensor, *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        """Evaluate the constraints and the field at the QP's `solution`.

        Return whether all constraints are satisfied, the mask of satisfied ones, x' and aux'.
        """
        point = EvaluationPoint(*tensors)
        w = solution[:, : self.route.get_variable_count(point.reference_input)]
        value = self.evaluate_top_psi(point, w)
        # Each constraint has its own tolerance.
        tolerance_scale = 1.0 + bounds[:, : value.shape[1]].abs().nan_to_num(posinf=0.0)
        satisfied = value >= -(torch.finfo(value.dtype).eps ** 0.5) * tolerance_scale
        return satisfied.all(), satisfied, *self.route.compute_derivatives(self.field, *point, w)
