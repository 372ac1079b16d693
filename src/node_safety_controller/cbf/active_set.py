"""The built-in QP solver, for few variables and many constraints.

    minimize |x - target|^2  subject to  A x <= b

It is the dual active-set method of Goldfarb and Idnani. No library solver can be called from
compiled code, and a callback into Python costs a third of a tick.
"""

import math

import numpy as np

from ..array_types import Array, Indices, Vector
from ..jit.arrays import copy_row
from ..jit.decorators import inline_subroutine, subroutine

MAX_PIVOTS = 200
FEASIBILITY_TOLERANCE = 1e-9  # the largest violation that counts as satisfied
# A normal is linearly dependent if its squared component outside the active span is below this.
DEPENDENCE_TOLERANCE = 1e-16


@inline_subroutine
def compute_violation(x: Vector, normals: Array, bounds: Vector, i: int) -> float:
    """Return A[i] . x - b[i], which is positive if `x` violates constraint `i`."""
    violation = -bounds[i]
    for j in range(len(x)):
        violation += normals[i, j] * x[j]
    return violation


@subroutine
def _orthogonalize(
    normals: Array, active: Indices, active_count: int, basis: Array, coefficients: Array
) -> float:
    """Orthogonalize the entering normal against the active ones, by Gram-Schmidt.

    With n = `active_count`, fill `basis` and `coefficients` so that

        normals[active[n]] = basis[n] + sum over k < n of coefficients[n, k] normals[active[k]]

    Return |basis[n]|^2. basis[n] is orthogonal to the first n active normals.
    """
    dimension = normals.shape[1]
    for i in range(active_count + 1):
        copy_row(basis, i, normals, active[i])
        for k in range(i):
            projection = 0.0
            for j in range(dimension):
                projection += basis[i, j] * basis[k, j]
            projection /= coefficients[k, k]
            for j in range(dimension):
                basis[i, j] -= projection * basis[k, j]
            for j in range(k):
                coefficients[i, j] -= projection * coefficients[k, j]
            coefficients[i, k] = projection
        coefficients[i, i] = 0.0
        for j in range(dimension):
            coefficients[i, i] += basis[i, j] ** 2
    return coefficients[active_count, active_count] if active_count < dimension else 0.0


@subroutine
def solve_projection(target: Vector, normals: Array, bounds: Vector) -> Vector:
    """Return the x nearest `target` with normals @ x <= bounds; an empty array if infeasible.

    The rows of `normals` must have unit length.
    """
    x, dimension = target.copy(), len(target)
    active, multipliers = np.empty(dimension + 1, np.int64), np.empty(dimension + 1)
    basis = np.empty((dimension + 1, dimension))
    coefficients = np.empty((dimension + 1, dimension + 1))
    active_count, violation, is_entering = 0, 0.0, False
    for _ in range(MAX_PIVOTS):
        if not is_entering:
            violation, worst_index = FEASIBILITY_TOLERANCE, -1
            for i in range(len(normals)):
                row_violation = compute_violation(x, normals, bounds, i)
                if row_violation > violation:
                    violation, worst_index = row_violation, i
            if worst_index < 0:
                return x
            active[active_count], multipliers[active_count] = worst_index, 0.0
        # Step until the entering constraint is satisfied or an active multiplier reaches zero.
        squared_norm = _orthogonalize(normals, active, active_count, basis, coefficients)
        step = violation / squared_norm if squared_norm > DEPENDENCE_TOLERANCE else math.inf
        leaving_index = -1
        for k in range(active_count):
            if (
                coefficients[active_count, k] > 0.0
                and multipliers[k] < step * coefficients[active_count, k]
            ):
                step, leaving_index = multipliers[k] / coefficients[active_count, k], k
        if step == math.inf:
            break
        for j in range(dimension if squared_norm > DEPENDENCE_TOLERANCE else 0):
            x[j] -= step * basis[active_count, j]
        for k in range(active_count):
            multipliers[k] -= step * coefficients[active_count, k]
        multipliers[active_count] += step
        violation, is_entering = violation - step * squared_norm, leaving_index >= 0
        for k in range(leaving_index if is_entering else active_count, active_count):
            active[k], multipliers[k] = active[k + 1], multipliers[k + 1]
        active_count += -1 if is_entering else 1
    return x[:0]
