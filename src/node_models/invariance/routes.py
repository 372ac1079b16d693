"""The four routes by which the QP acts on a field. Each is affine in the QP's variable w."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

Field = Callable[..., Tensor]
Signal = Tensor | Callable[[Tensor], Tensor]
Indices = Sequence[int] | None
MAX_VARIABLES = 1024  # limit on the size of w; the QP's cost is cubic in that size


class Route(ABC):
    """The means by which w changes the field. Every tensor has the batch axis first.

    `reference_input` is the external input, with zero columns on a route that has none. `aux` is
    the route's auxiliary state, which a stateless route ignores.
    """

    auxiliary = False  # whether w drives an auxiliary state, which adds 1 to the relative degree

    def get_reference_input(self, t: Tensor, x: Tensor) -> Tensor:
        return x.new_empty((x.shape[0], 0))

    def create_initial_aux(self, reference_input: Tensor) -> Tensor:
        """Return the initial value of `aux`."""
        return (
            reference_input.new_zeros(
                len(reference_input), self.get_variable_count(reference_input)
            )
            if self.auxiliary
            else reference_input
        )

    @abstractmethod
    def get_variable_count(self, reference_input: Tensor) -> int:
        """Return the size of w."""

    @abstractmethod
    def compute_derivatives(
        self, field: Field, t: Tensor, x: Tensor, aux: Tensor, reference_input: Tensor, w: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return x' and aux'."""

    def extend_qp(
        self, constraint_matrix: Tensor, bounds: Tensor, aux: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the full QP: the barrier constraints, then any added constraints or variables."""
        return constraint_matrix, bounds


def _validate_indices(indices: Indices, count: int, parameter_name: str) -> list[int]:
    selected = list(range(count) if indices is None else indices)
    if (
        not selected
        or len(set(selected)) < len(selected)
        or not all(0 <= i < count for i in selected)
    ):
        raise ValueError(
            f"{parameter_name}: is {selected}; use distinct indices from 0 to {count - 1}"
        )
    return selected


class _WeightRoute(Route):
    """A route that offsets a block of `layer`'s weights per sample, without modifying `layer`."""

    def __init__(self, layer: nn.Linear, *, rows: Indices = None, columns: Indices = None) -> None:
        if not isinstance(layer, nn.Linear):
            raise ValueError(f"layer: has type {type(layer).__name__}; pass a torch.nn.Linear")
        self.layer = layer
        self.rows = _validate_indices(rows, layer.out_features, "rows")
        self.columns = _validate_indices(columns, layer.in_features, "columns")
        self._all_rows, self._all_columns = rows is None, columns is None

    def get_variable_count(self, reference_input: Tensor) -> int:
        return len(self.rows) * len(self.columns)

    def evaluate_with_offset(
        self, field: Field, t: Tensor, x: Tensor, weight_offset: Tensor
    ) -> Tensor:
        block = weight_offset.unflatten(1, (len(self.rows), len(self.columns)))

        def add_offset(layer: nn.Module, inputs: Any, output: Tensor) -> Tensor:
            z = inputs[0] if self._all_columns else inputs[0][..., self.columns]
            broadcast_block = block.view(len(z), *[1] * (z.ndim - 2), *block.shape[1:])
            output_offset = (broadcast_block * z[..., None, :]).sum(-1)
            if self._all_rows:
                return output + output_offset
            return output.index_add(-1, torch.tensor(self.rows, device=z.device), output_offset)

        with self.layer.register_forward_hook(add_offset):
            return field(t, x)


class OutputLayer(_WeightRoute):
    """A route through the weights of a layer that no nonlinearity follows. w is their offset."""

    def compute_derivatives(
        self, field: Field, t: Tensor, x: Tensor, aux: Tensor, reference_input: Tensor, w: Tensor
    ) -> tuple[Tensor, Tensor]:
        return self.evaluate_with_offset(field, t, x, w), torch.zeros_like(aux)


class HiddenLayer(_WeightRoute):
    """A route through any layer's weights: e' = w, where e is the offset from the trained values.

    One Lyapunov constraint per weight, (e^2)' + recovery e^2 <= slack, drives e back to zero. The
    QP minimizes |w|^2 + penalty |slack|^2.
    """

    auxiliary = True

    def __init__(
        self,
        layer: nn.Linear,
        *,
        rows: Indices = None,
        columns: Indices = None,
        recovery: float = 10.0,
        penalty: float = 100.0,
    ) -> None:
        super().__init__(layer, rows=rows, columns=columns)
        if not (recovery > 0.0 and penalty > 0.0):
            raise ValueError(
                f"recovery and penalty: must be positive; got {recovery} and {penalty}"
            )
        self.recovery, self.penalty = recovery, penalty

    def compute_derivatives(
        self, field: Field, t: Tensor, x: Tensor, aux: Tensor, reference_input: Tensor, w: Tensor
    ) -> tuple[Tensor, Tensor]:
        return self.evaluate_with_offset(field, t, x, aux), w

    def extend_qp(
        self, constraint_matrix: Tensor, bounds: Tensor, aux: Tensor
    ) -> tuple[Tensor, Tensor]:
        slack_coefficients = torch.full_like(aux, -(self.penalty**-0.5))
        lyapunov_matrix = torch.cat(
            (torch.diag_embed(2.0 * aux), torch.diag_embed(slack_coefficients)), dim=2
        )
        barrier_matrix = torch.cat((constraint_matrix, torch.zeros_like(constraint_matrix)), dim=2)
        return (
            torch.cat((barrier_matrix, lyapunov_matrix), dim=1),
            torch.cat((bounds, -self.recovery * aux.square()), dim=1),
        )


class _InputRoute(Route):
    """A route through the input I of field(t, x, I).

    `signal` is I, or a function of t that returns I, and can be reassigned. Only the entries in
    `columns` are changed; by default, all.
    """

    def __init__(self, signal: Signal, *, columns: Indices = None) -> None:
        self.signal, self.columns = signal, columns

    def get_reference_input(self, t: Tensor, x: Tensor) -> Tensor:
        signal = self.signal(t) if callable(self.signal) else self.signal
        return signal.to(x).expand(len(x), -1).contiguous()

    def get_variable_count(self, reference_input: Tensor) -> int:
        return len(_validate_indices(self.columns, reference_input.shape[1], "columns"))

    def offset_input(self, reference_input: Tensor, w: Tensor) -> Tensor:
        if self.columns is None:
            return reference_input + w
        return reference_input.index_add(1, torch.tensor(self.columns, device=w.device), w)


class AffineInput(_InputRoute):
    """A route through the input of x' = f(x) + G(x) I. w is the offset added to I."""

    def compute_derivatives(
        self, field: Field, t: Tensor, x: Tensor, aux: Tensor, reference_input: Tensor, w: Tensor
    ) -> tuple[Tensor, Tensor]:
        return field(t, x, self.offset_input(reference_input, w)), torch.zeros_like(aux)


class NonAffineInput(_InputRoute):
    """A route through the input of any x' = f(x, y), with y' = bandwidth (I + w - y).

    The field's input therefore lags by 1 / `bandwidth` seconds.
    """

    auxiliary = True

    def __init__(self, signal: Signal, *, columns: Indices = None, bandwidth: float = 20.0) -> None:
        super().__init__(signal, columns=columns)
        if not bandwidth > 0.0:
            raise ValueError(f"bandwidth: must be positive; got {bandwidth}")
        self.bandwidth = bandwidth

    def create_initial_aux(self, reference_input: Tensor) -> Tensor:
        return reference_input

    def compute_derivatives(
        self, field: Field, t: Tensor, x: Tensor, aux: Tensor, reference_input: Tensor, w: Tensor
    ) -> tuple[Tensor, Tensor]:
        return field(t, x, aux), self.bandwidth * (self.offset_input(reference_input, w) - aux)
