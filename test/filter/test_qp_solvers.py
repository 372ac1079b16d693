"""Tests that every QP solver must pass."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from node_safety_controller.cbf.solvers import SOLVERS, DaqpSolver, LibrarySolver, solve_qp


class BuiltinSolver:
    def project(self, target, normals, bounds):
        x = solve_qp(0, target, normals.copy(), bounds.copy())
        return x if len(x) else None


@pytest.fixture(scope="module", params=[BuiltinSolver, *SOLVERS.values()])
def solver(request):
    return request.param()


def solve_by_enumeration(target, normals, bounds):
    """Return the optimum by enumerating every possible active set."""
    candidates = [target]
    for active_count in range(1, len(target) + 1):
        for active in map(list, combinations(range(len(normals)), active_count)):
            shift = np.linalg.lstsq(normals[active], bounds[active] - normals[active] @ target)[0]
            candidates.append(target + shift)
    feasible = [x for x in candidates if (normals @ x <= bounds + 1e-9).all()]
    return min(feasible, key=lambda x: np.linalg.norm(x - target))


@given(st.integers(0, 2**32), st.integers(2, 3), st.integers(0, 8))
def test_finds_the_nearest_feasible_point(solver, seed, dimension, constraint_count):
    rng = np.random.default_rng(seed)
    normals, target = rng.normal(size=(constraint_count, dimension)), rng.normal(0, 3, dimension)
    bounds = normals @ rng.normal(size=dimension) + rng.uniform(0.05, 1, constraint_count)
    expected = solve_by_enumeration(target, normals, bounds)
    assert solver.project(target, normals, bounds) == pytest.approx(expected, abs=1e-5)


@given(st.integers(0, 2**32))
def test_solves_near_parallel_constraints_at_any_scale(solver, seed):
    rng = np.random.default_rng(seed)
    angles, scale = rng.uniform(-0.05, 0.05, 1000), 10 ** rng.uniform(-3, 3, 1000)
    normals = np.column_stack((np.cos(angles), np.sin(angles)))
    x = solver.project(np.array([2.0, 0.0]), normals * scale[:, None], 0.5 * scale)
    assert (normals @ x).max() <= 0.5 + 1e-6
    assert x == pytest.approx([0.5, 0.0], abs=2e-3)


@settings(max_examples=1000)
@given(st.integers(0, 2**32), st.integers(2, 4), st.integers(1, 40), st.booleans())
def test_the_builtin_solver_agrees_with_daqp(seed, dimension, constraint_count, degenerate):
    """Include integer constraints, which can be duplicate, opposed, zero or share a vertex."""
    rng = np.random.default_rng(seed)
    normals, target = rng.normal(size=(constraint_count, dimension)), rng.normal(0, 3, dimension)
    bounds = rng.normal(1, 1, constraint_count)
    if degenerate:
        normals, bounds = normals.round(), bounds.round()
    actual, expected = (
        solver_class().project(target, normals, bounds)
        for solver_class in (BuiltinSolver, DaqpSolver)
    )
    assert actual is None if expected is None else actual == pytest.approx(expected, abs=1e-6)


def test_reports_an_infeasible_problem_and_recovers(solver):
    normals = np.array([[1.0, 0.0], [-1.0, 0.0]])
    assert solver.project(np.zeros(2), normals, np.array([-1.0, -1.0])) is None
    assert solver.project(np.zeros(2), normals, np.array([-1.0, 2.0])) == pytest.approx([-1, 0])


@pytest.mark.parametrize("solution", [[1.0, 0.0], [np.nan, 0.0]])
def test_invalid_solution_from_solver_is_rejected(solution):
    class IncorrectSolver(LibrarySolver):
        def _solve(self, target, normals, bounds):
            return np.array(solution)

    assert IncorrectSolver().project(np.ones(2), np.array([[1e-7, 0.0]]), np.zeros(1)) is None
