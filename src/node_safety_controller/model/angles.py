"""Angle and norm functions for compiled loops."""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from ..jit.decorators import inline_subroutine

# atan(r) / r as a polynomial in r^2, for r <= 1, highest power first. Accurate to 1e-11.
_ARCTAN_FIT = Chebyshev.interpolate(lambda square: np.arctan(square**0.5) / square**0.5, 13, (0, 1))
_ARCTAN_COEFFICIENTS = tuple(_ARCTAN_FIT.convert(kind=Polynomial).coef[::-1].tolist())


@inline_subroutine
def norm(x: float, y: float) -> float:
    """Return sqrt(x^2 + y^2). Faster than math.hypot, but overflows above 1e154."""
    return math.sqrt(x * x + y * y)


@inline_subroutine
def wrap_angle(angle: float) -> float:
    """Wrap `angle` to [-pi, pi]."""
    return angle - math.tau * np.rint(angle / math.tau)


@inline_subroutine
def compute_bearing(x: float, y: float) -> float:
    """Return atan2(y, x), computed in a form that the compiler can vectorize."""
    ratio = min(abs(x), abs(y)) / max(abs(x), abs(y), 1e-300)
    angle = 0.0
    for k in range(len(_ARCTAN_COEFFICIENTS)):
        angle = angle * (ratio * ratio) + _ARCTAN_COEFFICIENTS[k]
    angle *= ratio
    angle = 0.5 * math.pi - angle if abs(y) > abs(x) else angle
    return math.copysign(math.pi - angle if x < 0.0 else angle, y)
