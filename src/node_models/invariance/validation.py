"""Checks of the invariance guarantee's preconditions, and their error messages."""

import torch
from torch import Tensor

from .constraints import BarrierConstraints, EvaluationPoint, linearize
from .qp import project
from .specs import Barrier

PROBE_COUNT = 3  # points near the initial state, in case a derivative vanishes exactly there
MAX_NEWTON_STEPS = 20
NEWTON_OVERSHOOT = 1e-3  # added to psi's target, so that Newton's method ends inside the safe set


class InvarianceError(RuntimeError):
    """The error raised when a specification cannot be satisfied."""


def _depends_on_control(
    constraints: BarrierConstraints, barrier: Barrier, level: int, point: EvaluationPoint
) -> bool:
    """Return whether psi at `level` depends on w or, below the last level, on the input."""
    w = constraints.create_zero_correction(point)
    jacobians = [linearize(lambda w: constraints.evaluate_psi(barrier, level, point, w), w)[1]]
    if level < barrier.degree and point.reference_input.numel():

        def evaluate_psi(reference_input: Tensor) -> Tensor:
            return constraints.evaluate_psi(
                barrier, level, point._replace(reference_input=reference_input), w
            )

        jacobians.append(linearize(evaluate_psi, point.reference_input)[1])
    return any(jacobian.nan_to_num().any() for jacobian in jacobians)


def check_degrees(constraints: BarrierConstraints, point: EvaluationPoint) -> None:
    """Raise InvarianceError if a barrier's degree is not its relative degree near `point`.

    With too high a degree, the QP would enforce a constraint that does not imply h >= 0.
    """
    generator = torch.Generator().manual_seed(0)
    perturbations = 0.1 * torch.randn(PROBE_COUNT, *point.x.shape, generator=generator).to(point.x)
    probes = [point, *(point._replace(x=point.x + perturbation) for perturbation in perturbations)]
    for barrier in constraints.barriers:
        levels = range(1, barrier.degree + 1)
        relative_degree = next(
            (
                level
                for level in levels
                if any(_depends_on_control(constraints, barrier, level, probe) for probe in probes)
            ),
            0,
        )
        if not relative_degree:
            raise InvarianceError(
                f"{barrier.name}: h does not depend on the selected weights or input; "
                "select others, or increase degree"
            )
        if relative_degree < barrier.degree:
            raise InvarianceError(
                f"{barrier.name}: degree is too high; "
                f"decrease degree by {barrier.degree - relative_degree}"
            )


def _compute_psi_margin(
    constraints: BarrierConstraints, barrier: Barrier, level: int, point: EvaluationPoint
) -> Tensor:
    """Return psi with negative h taken as zero: outside the safe set, h need only not decrease."""
    w = constraints.create_zero_correction(point)
    violation = constraints.evaluate_psi(barrier, 0, point, w).clamp(max=0.0)
    return (
        constraints.evaluate_psi(barrier, level, point, w)
        - barrier.gains[:level].prod().to(w) * violation
    )


def find_admissible_aux(constraints: BarrierConstraints, point: EvaluationPoint) -> Tensor:
    """Adjust `point.aux` by Newton's method until each barrier's second-to-last psi is >= 0."""

    def evaluate_psi(aux: Tensor) -> Tensor:
        trial_point = point._replace(aux=aux)
        margins = [
            _compute_psi_margin(constraints, barrier, barrier.degree - 1, trial_point)
            for barrier in constraints.barriers
        ]
        return torch.cat(margins, dim=1)

    aux = point.aux
    for _ in range(MAX_NEWTON_STEPS):
        value, jacobian = linearize(evaluate_psi, aux)
        is_violated = (value < 0.0).any(1, keepdim=True)
        if not is_violated.any():
            break
        step = project(-jacobian, value - NEWTON_OVERSHOOT * is_violated)[0]
        aux = aux + step / step.norm(dim=1, keepdim=True).clamp(min=1.0)  # tanh saturates
    return aux


def find_start_faults(constraints: BarrierConstraints, point: EvaluationPoint) -> dict[int, str]:
    """Return a fault message by sample index for the initial states that are inadmissible.

    Inside the safe set, h stays >= 0 only if every psi below the last level also starts >= 0.
    """
    faults, tolerance = {}, torch.finfo(point.x.dtype).eps ** 0.5
    for barrier in constraints.barriers:
        inside = (
            constraints.evaluate_psi(barrier, 0, point, constraints.create_zero_correction(point))
            >= -tolerance
        )
        for level in range(1, barrier.degree):
            too_fast = inside & (
                _compute_psi_margin(constraints, barrier, level, point) < -tolerance
            )
            for sample_index, _ in too_fast.nonzero().tolist():
                faults[sample_index] = (
                    f"{barrier.name}: h initially decreases faster than its gains allow; "
                    "increase gain, or adjust more weights"
                )
    return faults


def describe_step_fault(
    constraints: BarrierConstraints,
    point: EvaluationPoint,
    constraint_matrix: Tensor,
    bounds: Tensor,
    violated: Tensor,
    solved: bool,
) -> str:
    """Explain the `violated` constraints of one sample's QP, `constraint_matrix` w <= `bounds`."""
    constraint_matrix, bounds = constraint_matrix[: len(violated)], bounds[: len(violated)]
    uncontrollable = violated & ~constraint_matrix.any(1)
    if bounds.isnan().any() or not constraint_matrix.isfinite().all():
        problem = "h or the field is not finite or not differentiable here; use smaller steps"
    elif uncontrollable.any():
        violated = uncontrollable
        problem = "the selected weights or input have no effect on h at this state; select more"
    elif solved:
        problem = "the field is not affine in the QP variable; use HiddenLayer or NonAffineInput"
    else:
        problem = "the QP is infeasible; adjust more weights or inputs, or relax the specs"
    w = constraints.create_zero_correction(point)
    constraint_names = [
        f"{barrier.name}, value {i}"
        for barrier in constraints.barriers
        for i in range(constraints.evaluate_psi(barrier, 0, point, w).shape[1])
    ]
    return f"{constraint_names[int(violated.byte().argmax())]}: {problem}"
