"""One interface to all QP solvers: minimize |x - target|^2 subject to A x <= b."""

from abc import ABC, abstractmethod
from importlib.util import find_spec
from typing import Any

import daqp
import numpy as np

from ..array_types import Array, Vector
from ..errors import InputError
from ..jit.callbacks import invoke_callback
from ..jit.decorators import kernel, subroutine
from ..jit.stages import stage
from .active_set import compute_violation, solve_projection

BUILTIN_SOLVER = 0  # no callback has this handle
TOLERANCE = 1e-6  # the largest accepted constraint violation, in the units of x


@subroutine
def _normalize_constraints(normals: Array, bounds: Array) -> None:
    """Scale the constraints in place to unit normals, so that one tolerance applies to all."""
    for i in range(len(normals)):
        squared_norm = 0.0
        for j in range(normals.shape[1]):
            squared_norm += normals[i, j] ** 2
        scale = 1.0 / np.sqrt(squared_norm) if squared_norm > 0.0 else 1.0
        bounds[i] *= scale
        for j in range(normals.shape[1]):
            normals[i, j] *= scale


@subroutine
def _is_feasible(x: Array, normals: Array, bounds: Array) -> bool:
    for i in range(len(normals)):  # noqa: SIM110
        if not compute_violation(x, normals, bounds, i) <= TOLERANCE:  # NaN fails too
            return False
    return True


@stage
def solve_qp(solver: int, target: Vector, normals: Array, bounds: Vector) -> Vector:
    """Return the solution, verified against the constraints, or an empty array.

    `solver` is the callback handle of a `LibrarySolver`, or BUILTIN_SOLVER. `normals`
    (A) and `bounds` (b) are overwritten.
    """
    _normalize_constraints(normals, bounds)
    x = (
        invoke_callback(solver, normals, bounds, target)
        if solver != BUILTIN_SOLVER
        else solve_projection(target, normals, bounds)
    )
    return x if len(x) and _is_feasible(x, normals, bounds) else x[:0]


_normalize_kernel, _is_feasible_kernel = kernel(_normalize_constraints), kernel(_is_feasible)


class LibrarySolver(ABC):
    """An adapter for a third-party QP solver."""

    def project(self, target: Array, normals: Array, bounds: Array) -> Array | None:
        """Return the solution, verified against the constraints, or None if none was found."""
        normals, bounds = normals.copy(), bounds.copy()
        _normalize_kernel(normals, bounds)
        x = self(normals, bounds, target)
        return x if len(x) and _is_feasible_kernel(x, normals, bounds) else None

    def __call__(self, normals: Array, bounds: Vector, target: Vector) -> Vector:
        """Return the solution, or an empty array if the solver fails."""
        try:
            x = self._solve(target, normals, bounds) if len(normals) else target
        except Exception:  # the tick must still return a braking command
            x = None
        return target[:0] if x is None else x

    @abstractmethod
    def _solve(self, target: Array, normals: Array, bounds: Array) -> Array | None: ...


class DaqpSolver(LibrarySolver):
    """DAQP, a dual active-set method, and therefore exact."""

    def __init__(self) -> None:
        self._identity: dict[int, Array] = {}

    def _solve(self, target: Array, normals: Array, bounds: Array) -> Array | None:
        dimension = len(target)
        if dimension not in self._identity:
            self._identity[dimension] = np.eye(dimension)
        x, _, exit_flag, _ = daqp.solve(
            self._identity[dimension], -target, normals, bounds, primal_tol=1e-9
        )
        return np.asarray(x) if exit_flag == 1 else None


class OsqpSolver(LibrarySolver):
    """ADMM on a working set of the most violated constraints, grown until none is violated.

    On hundreds of near-parallel constraints at once, ADMM is slow and does not reach TOLERANCE.
    """

    MAX_ROWS = 64

    def __init__(self) -> None:
        if find_spec("osqp") is None:  # it has no build for Python 3.15, where pip omits it
            raise InputError("solver: osqp is not installed; pip install osqp, or use builtin")
        import osqp  # lazily: with SciPy, the import takes 0.25 s
        from scipy import sparse

        self._osqp, self._sparse = osqp, sparse
        self._workspaces: dict[tuple[int, int], Any] = {}

    def _solve(self, target: Array, normals: Array, bounds: Array) -> Array | None:
        x = target
        working_set: list[int] = []
        for _ in range(self.MAX_ROWS):
            residuals = normals @ x - bounds
            worst_index = int(np.argmax(residuals))
            if residuals[worst_index] <= 0.01 * TOLERANCE or worst_index in working_set:
                return x
            working_set = [i for i in working_set if residuals[i] > -TOLERANCE] + [worst_index]
            workspace = self._get_workspace(len(working_set), len(target))
            workspace.update(q=-target, u=bounds[working_set], Ax=normals[working_set].ravel("F"))
            result = workspace.solve(raise_error=False)
            if "infeasible" in result.info.status:
                return None
            x = result.x
        return None

    def _get_workspace(self, row_count: int, column_count: int) -> Any:
        if (row_count, column_count) not in self._workspaces:
            workspace = self._osqp.OSQP()
            workspace.setup(
                P=self._sparse.identity(column_count, format="csc"),
                q=np.zeros(column_count),
                A=self._sparse.csc_matrix(np.ones((row_count, column_count))),
                l=np.full(row_count, -np.inf),
                u=np.ones(row_count),
                eps_abs=1e-9,
                eps_rel=1e-9,
                eps_prim_inf=1e-7,
                scaling=0,
                check_termination=10,
                adaptive_rho_interval=20,
                verbose=False,
            )
            self._workspaces[row_count, column_count] = workspace
        return self._workspaces[row_count, column_count]


SOLVERS: dict[str, type[LibrarySolver]] = {"daqp": DaqpSolver, "osqp": OsqpSolver}
