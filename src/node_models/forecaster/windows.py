"""Resampling of runs to the solver's time grid, and batching of their windows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from node_safety_controller.array_types import Array

from ..data.derivatives import estimate_derivatives
from ..data.trajectories import Trajectory
from .model import HistoryWindow, Scales
from .settings import ForecasterArchitecture

# By role, the position columns in m, which share one spread.
SHARED_SCALE_COLUMNS = {"target": slice(0, 2), "base": slice(0, 2)}


def compute_time_grid(run: Trajectory, architecture: ForecasterArchitecture, step: float) -> Array:
    """Return times `step` s apart, from the first valid causal estimate to the last sample."""
    warmup_count = max(architecture.block_count - run.values.shape[1], 0)
    # samples that precede the first derivative estimate
    warmup_count = warmup_count and warmup_count + 1
    if len(run.times) <= warmup_count:
        return np.zeros(0)
    start_time = max(
        run.times[warmup_count], run.times[0] + (architecture.smoothing or 0.0) * bool(warmup_count)
    )
    point_count = math.floor((run.times[-1] - start_time) / step + 1e-3) + 1
    return run.times[-1] - step * np.arange(point_count)[::-1]


def create_history_window(
    run: Trajectory, grid: Array, architecture: ForecasterArchitecture, step: float
) -> HistoryWindow:
    """Resample `run` causally on `grid`, as a batch of size 1."""
    observations = estimate_derivatives(
        run, grid, architecture.block_count, architecture.smoothing or 0.0, causal=True
    )
    return HistoryWindow(
        *(
            torch.from_numpy(array)[None]
            for array in (observations, run.compute_mean_inputs(grid - step, step))
        )
    )


class Batch(NamedTuple):
    history: HistoryWindow
    inputs: Tensor  # (batch, steps, inputs)
    labels: Tensor  # (steps + 1, batch, blocks, columns)


class WindowDataset:
    """The concatenation of resampled runs. Each run must have a nonempty time grid."""

    def __init__(
        self, runs: Sequence[Trajectory], architecture: ForecasterArchitecture, step: float
    ) -> None:
        self._architecture, self._step = architecture, step
        grids = [compute_time_grid(run, architecture, step) for run in runs]
        histories = [
            create_history_window(run, grid, architecture, step)
            for run, grid in zip(runs, grids, strict=True)
        ]
        self._history = HistoryWindow(
            *(torch.cat(tensors, dim=1)[0] for tensors in zip(*histories, strict=True))
        )
        labels = [
            estimate_derivatives(run, grid, architecture.block_count, architecture.smoothing or 0.0)
            for run, grid in zip(runs, grids, strict=True)
        ]
        self._labels = torch.from_numpy(np.concatenate(labels))
        self._preceding_counts = torch.cat([torch.arange(len(grid)) for grid in grids])  # per run
        self._following_counts = torch.cat([torch.arange(len(grid)).flip(0) for grid in grids])

    @property
    def inputs(self) -> Tensor:
        return self._history.inputs

    def find_start_indices(self, steps: int) -> Tensor:
        """Return the indices of samples with a full history and at least `steps` successors."""
        return (
            (self._preceding_counts >= self._architecture.history_length - 1)
            & (self._following_counts >= steps)
        ).nonzero()[:, 0]

    def create_batch(
        self, start_indices: Tensor, steps: int, device: torch.device | str = "cpu"
    ) -> Batch:
        history_indices = start_indices[:, None] + torch.arange(
            1 - self._architecture.history_length, 1
        )
        future_indices = start_indices[:, None] + torch.arange(steps + 1)
        return Batch(
            HistoryWindow(*(tensor[history_indices].to(device) for tensor in self._history)),
            self._history.inputs[future_indices[:, 1:]].to(device),
            self._labels[future_indices.T].to(device),
        )

    def compute_scales(self) -> Scales:
        architecture, labels, inputs = self._architecture, self._labels, self._history.inputs
        center = labels[:, 0].mean(0)
        rates = labels.diff(dim=0)[self._following_counts[:-1] > 0] / self._step
        if architecture.sees_position:
            offsets = labels[:, 0] - center
        else:  # displacement during a forecast
            offsets = rates[:, 0] * self._step * (architecture.horizon or 1) / 2
        spread = self._compute_spread(offsets)
        blocks = [offsets, *labels[:, 1:].unbind(1), rates[:, -1]]
        block_scales = [float((block / spread).square().mean().sqrt()) or 1.0 for block in blocks]
        if architecture.latent:  # only the time scale of a latent state is known
            block_scales = [
                min(block_scales[1] / block_scales[0], 1.0 / self._step) ** k
                for k in range(architecture.order + 1)
            ]
        input_range = torch.stack((inputs.amin(0), inputs.amax(0)))
        return Scales(
            center, spread, torch.tensor(block_scales), input_range, self._compute_spread(inputs)
        )

    def _compute_spread(self, values: Tensor) -> Tensor:
        spread = values.square().mean(0).sqrt()
        if (shared_columns := SHARED_SCALE_COLUMNS.get(self._architecture.role)) and len(spread):
            spread[shared_columns] = spread[shared_columns].max()
        return torch.where(spread > 1e-9, spread, 1.0)
