"""Specifications, and the class-K gains of their barriers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Spec:
    """The constraint h(x) >= 0, where `h` maps a batch of states to one or more values per state.

    `degree` is the relative degree: the derivative of h in which the adjusted weights or input
    first appear. `gain`, in 1/s, bounds the rate at which h decays to zero; pass one value for all
    derivatives, or one per derivative. With `learn=(low, high)`, the gains are trainable parameters
    bounded to that range.
    """

    h: Callable[[Tensor], Tensor]
    gain: float | Sequence[float] = 10.0
    degree: int = 1
    learn: tuple[float, float] | None = None
    name: str = ""


class Barrier(nn.Module):
    """A spec with its gains k_i, for psi_0 = h and psi_i = psi_(i-1)' + k_i psi_(i-1)."""

    fixed: Tensor

    def __init__(self, spec: Spec, index: int, added_degree: int) -> None:
        super().__init__()
        self.h, self.range = spec.h, spec.learn
        self.name = f"spec {index} ({spec.name or getattr(spec.h, '__name__', 'unnamed')})"
        self.degree = spec.degree + added_degree
        gains = list(spec.gain) if isinstance(spec.gain, Sequence) else [spec.gain] * self.degree
        low, high = spec.learn or (0.0, math.inf)
        if spec.degree < 1:
            raise ValueError(f"{self.name}: degree must be at least 1; got {spec.degree}")
        if len(gains) != self.degree:
            raise ValueError(
                f"{self.name}: gain has {len(gains)} values; "
                f"pass a scalar, or {self.degree} on this route"
            )
        if not all(0.0 <= low < gain < high for gain in gains):
            raise ValueError(
                f"{self.name}: gain must be positive and between {low} and {high}; got {gains}"
            )
        self.register_buffer("fixed", torch.tensor(gains, dtype=torch.get_default_dtype()), False)
        if spec.learn:
            self.logits = nn.Parameter(torch.logit((self.fixed - low) / (high - low)))

    @property
    def gains(self) -> Tensor:
        if self.range is None:
            return self.fixed
        low, high = self.range
        return low + (high - low) * self.logits.sigmoid()
