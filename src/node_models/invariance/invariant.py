"""The nn.Module that enforces specs on a user's vector field."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, get_args

import torch
from torch import Tensor, nn
from torchdiffeq import odeint

from .backends import Backend, trace_function
from .constraints import BarrierConstraints, EvaluationPoint
from .qp import project
from .routes import MAX_VARIABLES, Field, Route
from .specs import Barrier, Spec
from .validation import (
    InvarianceError,
    check_degrees,
    describe_step_fault,
    find_admissible_aux,
    find_start_faults,
)

State = Tensor | tuple[Tensor, Tensor]


class Invariant(nn.Module):
    """A torchdiffeq vector field that satisfies every spec, and equals `field` wherever that does.

    The first axis of x is the batch, unless x is one-dimensional. On an auxiliary route the state
    is the pair (x, aux) from `start`. A spec that cannot be satisfied raises InvarianceError. With
    `strict=False`, that sample's derivative is zero instead, so h stays constant, and `faults`
    counts the reason.
    """

    def __init__(
        self,
        field: Field,
        specs: Sequence[Spec | Callable[[Tensor], Tensor]],
        route: Route,
        *,
        strict: bool = True,
        backend: Backend = "eager",
    ) -> None:
        super().__init__()
        if not specs:
            raise ValueError("specs: is empty; pass at least one Spec or function")
        if backend not in get_args(Backend):
            raise ValueError(f"backend: is {backend!r}; use one of {', '.join(get_args(Backend))}")
        barriers = [
            Barrier(spec if isinstance(spec, Spec) else Spec(spec), index, int(route.auxiliary))
            for index, spec in enumerate(specs)
        ]
        self.field, self.route, self.barriers = field, route, nn.ModuleList(barriers)
        self.strict, self.backend = strict, backend
        self.project = project  # the QP solver, which a benchmark replaces
        self.faults: Counter[str] = Counter()
        self._checked = False
        self._examples: dict[Any, EvaluationPoint] = {}  # tracing inputs, keyed as _steps
        self._steps: dict[Any, tuple[Callable[..., Any], Callable[..., Any]]] = {}

    def start(self, x: Tensor, t: Tensor | float = 0.0) -> State:
        """Return the initial state for `x` at time `t`, checking that the specs are satisfiable."""
        batch = x if x.ndim > 1 else x[None]
        reference_input = self.route.get_reference_input(t := torch.as_tensor(t).to(x), batch)
        point = EvaluationPoint(
            t, batch, self.route.create_initial_aux(reference_input), reference_input
        )
        if self.route.auxiliary:
            point = point._replace(aux=find_admissible_aux(self._constraints, point))
        self._validate_start(point)
        self._drop_stale_traces()
        return (x, point.aux) if self.route.auxiliary else x

    def trajectory(self, x: Tensor, times: Tensor, **options: Any) -> Tensor:
        """Return x at each of `times`, on any route. `options` are passed to odeint."""
        if times[-1] < times[0]:
            raise ValueError("times: must be increasing; a spec is enforced only forward in time")
        states = odeint(self, self.start(x, times[0]), times, **options)
        states = states[0] if self.route.auxiliary else states
        non_finite = (~states[-1].isfinite()).reshape(len(x) if x.ndim > 1 else 1, -1).any(1)
        sample_indices = non_finite.nonzero()[:, 0].tolist()
        self._report_faults(dict.fromkeys(sample_indices, "the state is not finite"), times[-1])
        return states

    def forward(self, t: Tensor, state: State) -> State:
        route = self.route
        if isinstance(state, tuple) != route.auxiliary:
            raise ValueError(
                "state: has the wrong structure for this route; integrate from start(x)"
            )
        x, aux = state if isinstance(state, tuple) else (state, None)
        batch = x.contiguous() if x.ndim > 1 else x[None].contiguous()
        reference_input = route.get_reference_input(t, batch)
        point = EvaluationPoint(
            t,
            batch,
            route.create_initial_aux(reference_input) if aux is None else aux.contiguous(),
            reference_input,
        )
        if not self._checked:
            self._validate_start(point)
        build_qp, apply_solution = self._get_step_functions(point)
        nominal_feasible, constraint_matrix, bounds, derivative, aux_derivative = build_qp(*point)
        if not nominal_feasible:
            solution, unsolved_indices = self.project(constraint_matrix, bounds)
            all_satisfied, satisfied, derivative, aux_derivative = apply_solution(
                solution, bounds, *point
            )
            if unsolved_indices or not all_satisfied:
                faults = {
                    i: describe_step_fault(
                        self._constraints,
                        point,
                        constraint_matrix[i],
                        bounds[i],
                        ~satisfied[i],
                        i not in unsolved_indices,
                    )
                    for i in {*unsolved_indices, *(~satisfied).nonzero()[:, 0].tolist()}
                }
                self._report_faults(faults, t)
                failed_indices = torch.tensor(list(faults), device=x.device)
                derivative, aux_derivative = (
                    tensor.index_fill(0, failed_indices, 0.0)
                    for tensor in (derivative, aux_derivative)
                )
        derivative = derivative if x.ndim > 1 else derivative[0]
        return derivative if aux is None else (derivative, aux_derivative)

    @property
    def _constraints(self) -> BarrierConstraints:
        return BarrierConstraints(self.field, self.route, list(self.barriers))  # type: ignore[arg-type]

    def _validate_start(self, point: EvaluationPoint) -> None:
        if not self._checked:
            if self.route.get_variable_count(point.reference_input) > MAX_VARIABLES:
                raise ValueError(
                    f"route: has over {MAX_VARIABLES:,} QP variables; select fewer rows or columns"
                )
            check_degrees(self._constraints, point)
        self._report_faults(find_start_faults(self._constraints, point), point.t)
        self._checked = True

    def _get_step_functions(
        self, point: EvaluationPoint
    ) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """Return the functions that run before and after the QP, traced once per input type."""
        t, x, aux, reference_input = point
        shapes = x.shape, aux.shape, reference_input.shape, x.dtype, aux.dtype, t.dtype, x.device
        key = shapes, self.training, torch.is_grad_enabled()
        if not (step_functions := self._steps.get(key)):
            constraints = self._constraints
            _, constraint_matrix, bounds, *_ = constraints.build_qp(*point)
            if self.backend != "eager":
                self._examples[key] = EvaluationPoint(
                    *(tensor.detach().clone() for tensor in point)
                )
            step_functions = self._steps[key] = (
                trace_function(constraints.build_qp, point, self.backend),
                trace_function(
                    constraints.apply_solution,
                    (constraint_matrix[:, 0], bounds, *point),
                    self.backend,
                ),
            )
        return step_functions

    @torch.no_grad()
    def _drop_stale_traces(self) -> None:
        """Drop the traces that captured tensors which h or the field has since replaced."""
        for key, point in self._examples.items():
            if key in self._steps and key[1] == self.training:
                traced_outputs = self._steps[key][0](*point)[1:]
                eager_outputs = self._constraints.build_qp(*point)[1:]
                if not all(
                    map(
                        partial(torch.allclose, atol=1e-5, equal_nan=True),
                        traced_outputs,
                        eager_outputs,
                    )
                ):
                    del self._steps[key]

    def _report_faults(self, faults: dict[int, str], t: Tensor) -> None:
        if faults and self.strict:
            sample_index = min(faults)
            raise InvarianceError(
                f"at t = {float(t):g}, sample {sample_index}: {faults[sample_index]}"
            )
        self.faults.update(faults.values())

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._steps.clear()  # to() replaces the tensors that the traces captured
        return super()._apply(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_steps": {}}  # a copy must trace its own weights
