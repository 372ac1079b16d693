"""The HiDeS energy cap, on the sum of v^2 over robots and steps, as a penalty or an invariant."""

import math

import numpy as np
import torch
from scipy.linalg import solve_continuous_lyapunov
from torch import Tensor, nn

from .invariance import AffineInput, InvarianceError, Invariant, Spec
from .ode.hides import HiDeS

SOLVER_ERROR_FRACTION = 1e-3  # fraction of the cap that is reserved for the solver's error
SUBSTEP_COUNTS = (1, 4, 16)  # solver steps per output step, tried in order


def energy(velocity: Tensor) -> Tensor:
    """Return each trajectory's sum of v^2, for `velocity` of shape (time, batch, ...)."""
    return velocity.square().sum(0).flatten(1).sum(1)


def energy_penalty(velocity: Tensor, cap: float) -> Tensor:
    """Return the paper's penalty as (max(e, cap) - cap) / cap: a soft hinge with no guarantee."""
    return torch.relu(energy(velocity) / cap - 1.0).mean()


def _compute_stopping_cost(order: int, braking: float) -> Tensor:
    """Return P, where z' P z is the integral of v^2 while z = (v, v', ...) brakes to zero.

    The braking law has the characteristic polynomial (s + braking)^order.
    """
    companion_matrix = np.eye(order, k=1)
    companion_matrix[-1] = [-math.comb(order, k) * braking ** (order - k) for k in range(order)]
    return torch.from_numpy(
        solve_continuous_lyapunov(companion_matrix.T, -np.diag(np.eye(order)[0]))
    )


class _EnergyAugmentedField(nn.Module):
    """`field` on a flat state whose last entry is the energy used. `correction` adds to x^(c)."""

    def __init__(self, field: HiDeS, shape: torch.Size, step: float) -> None:
        super().__init__()
        self.field, self.shape, self.step = field, shape, step

    def unflatten_state(self, flat_state: Tensor) -> Tensor:
        return flat_state[..., :-1].unflatten(-1, self.shape)

    def forward(self, t: Tensor, flat_state: Tensor, correction: Tensor) -> Tensor:
        state = self.unflatten_state(flat_state)
        derivative = self.field(t, state)
        top_derivative = derivative[..., -1:, :] + correction.view_as(derivative[..., -1:, :])
        power = state[..., 1, :].square().flatten(1).sum(1, keepdim=True) / self.step
        return torch.cat(
            (torch.cat((derivative[..., :-1, :], top_derivative), -2).flatten(1), power), 1
        )


def integrate_capped(
    field: HiDeS,
    state: Tensor,
    step: float,
    steps: int,
    cap: float,
    *,
    braking: float = 1.0,
    gain: float = 0.5,
) -> Tensor:
    """Integrate as `integrate` does, minimally changing the top derivative to keep energy <= `cap`.

    `state` has shape (batch, ..., order, dim); all axes but the first share one cap. The spec is
    h = cap - energy used - the cost of stopping at `braking` rad/s. Stopping at that rate leaves h
    constant, so the QP is always feasible. h decays at no more than `gain` * h per second. Raise
    ValueError or InvarianceError rather than return states that exceed `cap`.
    """
    if state.ndim < 3 or state.shape[-2] < 2 or field.learned != 1:
        raise ValueError(
            "state and field: expected a batch of states and a chained field of order >= 2; "
            f"got state shape {tuple(state.shape)}"
        )
    augmented_field = _EnergyAugmentedField(field, state.shape[1:], step)
    stopping_cost = _compute_stopping_cost(state.shape[-2] - 1, braking).to(state) / step

    def compute_energy_margin(flat_state: Tensor) -> Tensor:
        z = augmented_field.unflatten_state(flat_state)[..., 1:, :]
        return (
            1.0
            - SOLVER_ERROR_FRACTION
            - (flat_state[:, -1] + (z * (stopping_cost @ z)).flatten(1).sum(1)) / cap
        )

    initial_state = nn.functional.pad(state.flatten(1), (0, 1))
    if not (compute_energy_margin(initial_state) >= 0).all():
        raise ValueError(
            f"cap: {cap} is below the energy of an immediate stop; increase cap or braking"
        )
    route = AffineInput(state.new_zeros(state[0, ..., 0, :].numel()))
    model = Invariant(augmented_field, [Spec(compute_energy_margin, gain)], route, backend="traced")
    failure_reason = "the energy exceeded cap between steps"
    # The spec holds for the exact solution, but a coarse solver step can violate it.
    for substep_count in SUBSTEP_COUNTS:
        times = torch.arange(steps * substep_count + 1).to(state) * step / substep_count
        try:
            states = augmented_field.unflatten_state(
                model.trajectory(initial_state, times, method="rk4")[::substep_count]
            )
        except InvarianceError as error:
            failure_reason = str(error)
        else:
            if (energy(states[1:, ..., 1, :]) <= cap).all():
                return states
    raise InvarianceError(f"cap: not satisfied ({failure_reason}); decrease step, gain or braking")
