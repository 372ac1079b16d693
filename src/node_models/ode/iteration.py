"""Continuous iteration: a discrete map F_1, applied any real number of times.

F_t(x) = phi^-1(exp(t A) phi(x)), where A is affine and phi is an invertible network. So F_0 is the
identity and F_s(F_t(x)) = F_(s+t)(x) for any weights, and no solver is needed.
"""

from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.linalg import logm
from torch import Tensor, nn

from .hides import create_mlp


class _Warp(nn.Module):
    """An invertible layer: sinh-arcsinh, affine coupling, linear mixing and rotation."""

    free: Tensor

    def __init__(self, dim: int, index: int, width: int) -> None:
        super().__init__()
        self.bend = nn.Parameter(torch.zeros(4, dim))
        self.mixing = nn.Parameter(torch.zeros(dim, dim))  # matrix logarithm
        self.twist = nn.Parameter(torch.zeros(2, dim // 2))
        self.register_buffer("free", (torch.arange(dim) + index) % 2 == 0, persistent=False)
        self.coupling = (
            create_mlp((dim, width, 2 * dim), "tanh", zero_output=True) if dim > 1 else None
        )

    def _compute_coupling(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if self.coupling is None:
            return x.new_zeros(()), x.new_ones(())
        shift, scale = self.coupling(x * ~self.free).chunk(2, dim=-1)
        return shift * self.free, (scale.tanh() * self.free).exp()

    def _rotate_pairs(self, x: Tensor, sign: float) -> Tensor:
        """Rotate coordinate pairs by a radius-dependent angle, as a pendulum's rate varies."""
        pair_count = self.twist.shape[1]
        a, b, unpaired = x.split((pair_count, pair_count, x.shape[-1] % 2), dim=-1)
        radius_squared = a * a + b * b
        angle = sign * (self.twist[0] * radius_squared + self.twist[1] * radius_squared.log1p())
        cos, sin = angle.cos(), angle.sin()
        return torch.cat((a * cos - b * sin, a * sin + b * cos, unpaired), dim=-1)

    def forward(self, x: Tensor) -> Tensor:
        offset, gain, skew, tail = self.bend
        x = torch.sinh(tail.exp() * torch.asinh(gain.exp() * x + offset) + skew)
        shift, scale = self._compute_coupling(x)
        return self._rotate_pairs((x * scale + shift) @ torch.linalg.matrix_exp(self.mixing), 1.0)

    def inverse(self, x: Tensor) -> Tensor:
        offset, gain, skew, tail = self.bend
        x = self._rotate_pairs(x, -1.0) @ torch.linalg.matrix_exp(-self.mixing)
        shift, scale = self._compute_coupling(x)
        x = (x - shift) / scale
        return (torch.sinh((torch.asinh(x) - skew) / tail.exp()) - offset) / gain.exp()


class Iteration(nn.Module):
    """The map F_t, which is affine if `warps` is 0.

    No number of warps can represent a limit cycle or two fixed points.
    """

    def __init__(self, dim: int, warps: int = 0, width: int = 32) -> None:
        super().__init__()
        self.generator = nn.Parameter(torch.zeros(dim, dim + 1))  # A without its zero last row
        self.warps = nn.ModuleList(_Warp(dim, index, width) for index in range(warps))

    def forward(self, x: Tensor, steps: Tensor | float) -> Tensor:
        """Return F_steps(x) for `x` (..., dim). `steps` broadcasts over the leading axes."""
        for warp in self.warps:
            x = warp(x)
        square_generator = nn.functional.pad(self.generator, (0, 0, 0, 1))
        steps = torch.as_tensor(steps, dtype=x.dtype, device=x.device)
        transition = torch.linalg.matrix_exp(steps[..., None, None] * square_generator)[..., :-1, :]
        x = (transition[..., :-1] @ x[..., None])[..., 0] + transition[..., -1]
        for warp in reversed(self.warps):
            x = warp.inverse(x)  # type: ignore[operator]
        return x

    @classmethod
    def affine(cls, matrix: ArrayLike, offset: ArrayLike) -> Self:
        """Create the float64 iteration of x -> `matrix` x + `offset`. Raise ValueError."""
        augmented_matrix = np.column_stack((np.atleast_2d(matrix), offset)).astype(float)
        eigenvalues = np.linalg.eigvals(augmented_matrix[:, :-1])
        tolerance = 1e-7 * abs(eigenvalues).max()
        if (
            on_branch_cut := (abs(eigenvalues.imag) <= tolerance)
            & (eigenvalues.real <= 1e-9 * tolerance)
        ).any():
            raise ValueError(
                f"matrix: has the eigenvalue {eigenvalues[on_branch_cut][0].real:.3g}, so the map "
                "reflects or collapses the state and has no fractional iterate; sample faster"
            )
        layer = cls(len(augmented_matrix)).double()
        logarithm = logm(np.vstack((augmented_matrix, np.eye(len(augmented_matrix) + 1)[-1])))
        layer.generator.data = torch.from_numpy(logarithm.real[:-1].copy())
        return layer

    @classmethod
    def fit(
        cls, before: ArrayLike, after: ArrayLike, warps: int = 0, iterations: int = 500
    ) -> "Iteration":
        """Fit by least squares to `before` and `after`, (n, dim) states one step apart.

        Raise ValueError if they are invalid.
        """
        x, y = np.asarray(before, float), np.asarray(after, float)
        if x.ndim != 2 or x.shape != y.shape or not np.isfinite(x + y).all():
            raise ValueError(
                "before and after: must be finite arrays of the same shape (n, dim); "
                f"got shapes {x.shape} and {y.shape}"
            )
        if np.linalg.matrix_rank(x - x.mean(axis=0)) < x.shape[1]:
            raise ValueError(
                "before: is rank deficient after centering; pass more samples or fewer columns"
            )
        # Initialize the first warp to standardize the data, and the map to the affine fit.
        gain = 0.5 / x.std(axis=0) if warps else np.ones(x.shape[1])
        offset = -gain * x.mean(axis=0) * bool(warps)
        design_matrix = np.column_stack((x * gain + offset, np.ones(len(x))))
        solution = np.linalg.lstsq(design_matrix, y * gain + offset, rcond=None)[0]
        layer = cls.affine(solution[:-1].T, solution[-1])
        if warps:
            layer.warps = cls(x.shape[1], warps).double().warps
            layer.get_parameter("warps.0.bend").data[:2] = torch.tensor(
                np.array([offset, np.log(gain)])
            )
            layer._refine_fit(torch.tensor(x), torch.tensor(y), iterations)
        return layer

    def _refine_fit(self, x: Tensor, y: Tensor, iterations: int) -> None:
        optimizer = torch.optim.LBFGS(
            self.parameters(), max_iter=iterations, line_search_fn="strong_wolfe", history_size=50
        )

        def evaluate_loss() -> Tensor:
            optimizer.zero_grad()
            # The logarithm keeps L-BFGS's tolerances relative, however small the error gets.
            log_loss = ((self(x, 1.0) - y).square().mean() + 1e-24).log()
            if not log_loss.isfinite():  # the line search overshot
                return x.new_tensor(1e3)
            log_loss.backward()
            return log_loss

        optimizer.step(evaluate_loss)
