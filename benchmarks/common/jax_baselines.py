"""JAX versions of a HiDeS field and of torchdiffeq's solvers, for timing Diffrax."""

import os
from typing import Any, ClassVar

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
os.environ["JAX_PLATFORMS"] = "cpu"
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # JAX is faster on one core than on two

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

from node_models import HiDeS

__all__ = ["SOLVERS", "compute_derivative", "diffrax", "export_weights", "jax", "jnp"]


class ThreeEighths(diffrax.AbstractERK):
    """The Runge-Kutta 3/8 rule: torchdiffeq's rk4, which Diffrax does not provide."""

    tableau: ClassVar[diffrax.ButcherTableau] = diffrax.ButcherTableau(
        a_lower=(np.array([1 / 3]), np.array([-1 / 3, 1.0]), np.array([1.0, -1.0, 1.0])),
        b_sol=np.array([1, 3, 3, 1]) / 8,
        b_error=np.zeros(4),
        c=np.array([1 / 3, 2 / 3, 1.0]),
    )
    interpolation_cls: ClassVar[Any] = diffrax.ThirdOrderHermitePolynomialInterpolation.from_k

    def order(self, terms: Any) -> int:
        return 4


SOLVERS = {"euler": diffrax.Euler(), "midpoint": diffrax.Midpoint(), "rk4": ThreeEighths()}


def export_weights(field: HiDeS) -> list[Any]:
    return [jnp.array(parameter.detach().numpy().T) for parameter in field.parameters()]


def compute_derivative(field: HiDeS, weights: list[Any], state: Any) -> Any:
    """Return d(state)/dt of a chained field with two tanh layers."""
    x = (state * field.input_scale.numpy()).reshape(len(state), -1)
    hidden = jnp.tanh(jnp.tanh(x @ weights[0] + weights[1]) @ weights[2] + weights[3])
    highest_derivative = (
        hidden @ weights[4] + weights[5] + x @ weights[6]
    ) * field.output_scale.numpy()
    return jnp.concatenate((state[:, 1:], highest_derivative[:, None]), axis=1)
