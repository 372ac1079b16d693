"""Online forecasting from streamed samples. The caller supplies all timestamps."""

import copy
import math
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.interpolate import make_interp_spline

from node_safety_controller.array_types import Array
from node_safety_controller.errors import InputError

from ..data.trajectories import Trajectory
from ..invariance import Spec
from ..ode.rollout import create_unroll_function
from ..training.checkpoint import read_checkpoint
from ..training.weights import load_weights
from .model import Forecaster, HistoryWindow, StateEstimate
from .settings import ForecasterArchitecture
from .windows import compute_time_grid, create_history_window

MAX_SAMPLES = 100_000  # buffer capacity, at any sample rate
MAX_STEPS = 100_000  # solver steps per forecast


class Forecast:
    """An online forecaster whose modulators average the latest windows and persist across gaps."""

    def __init__(self, model: Forecaster) -> None:
        """Wrap `model`, whose weights must not change afterward."""
        with torch.no_grad():
            self._unroll = create_unroll_function(model.field, model.solver, single=True)
        self.model, self.architecture, self.step = model, model.architecture, model.solver.step
        architecture = self.architecture
        self._buffer_duration = (
            (architecture.history_length + 1) * self.step
            + 2 * (architecture.smoothing or 0.0)
            + (architecture.gap or 0.0)
        )
        self.reset()

    def reset(self) -> None:
        self._samples: deque[tuple[float, Array]] = deque(maxlen=MAX_SAMPLES)
        self._inputs: deque[tuple[float, Array]] = deque(maxlen=MAX_SAMPLES)
        self._state_estimate: StateEstimate | None = None
        self._window_modulators = self._modulators_before_gap = self.model.spread.new_zeros(
            1, 0, self.architecture.dynamics_modulators
        )

    @property
    def time(self) -> float:
        """The time in s of the latest sample."""
        return self._samples[-1][0] if self._samples else -math.inf

    def observe(self, t: float, values: ArrayLike) -> None:
        """Add the sample at time `t`: one value per column, or rows of x, x', ...

        A non-finite sample is ignored, as is one that is out of order by at most `model.gap` s.
        """
        sample = np.array(values, dtype=float).reshape(-1, len(self.architecture.columns))
        gap = self.architecture.gap or math.inf
        if not np.isfinite(sample + t).all() or 0.0 <= self.time - t <= gap:
            return
        if t < self.time:  # the clock jumped backward
            self.reset()
        elif t - self.time > gap:
            self.mark_discontinuity()
        self._samples.append((t, sample))
        self._state_estimate = None
        while self._samples[0][0] < t - self._buffer_duration:
            self._samples.popleft()

    def mark_discontinuity(self) -> None:
        """Discard the samples, since the next one is not continuous with them."""
        if self.state_estimate is not None:
            self._modulators_before_gap = self._window_modulators
        self._samples.clear()
        self._state_estimate = None

    def apply(self, t: float, inputs: ArrayLike) -> None:
        """Record that `inputs` hold from time `t` on. Inputs are zero before the first call."""
        input_values = np.array(inputs, dtype=float).reshape(len(self.architecture.inputs or ()))
        while self._inputs and self._inputs[-1][0] >= t:
            self._inputs.pop()
        self._inputs.append((t, input_values))
        while len(self._inputs) > 1 and self._inputs[1][0] < t - self._buffer_duration:
            self._inputs.popleft()
        if t < self.time:
            self._state_estimate = None

    def copy_until(self, t: float) -> "Forecast":
        """Return a copy that holds only the samples up to time `t`."""
        truncated = copy.copy(self)
        truncated.reset()
        truncated._samples.extend(sample for sample in self._samples if sample[0] <= t)
        truncated._inputs.extend(self._inputs)
        return truncated

    @property
    def trajectory(self) -> Trajectory:
        """The buffered samples and inputs. At least one sample is required."""
        initial_input = (
            self._samples[0][0] - self.step,
            np.zeros(len(self.architecture.inputs or ())),
        )
        inputs = [
            *([] if self._inputs and self._inputs[0][0] <= initial_input[0] else [initial_input]),
            *self._inputs,
        ]
        return Trajectory(
            *(
                np.array(column)
                for rows in (self._samples, inputs)
                for column in zip(*rows, strict=True)
            )
        )

    @property
    def state_estimate(self) -> StateEstimate | None:
        """The current estimate, or None until enough samples have followed the last gap."""
        architecture = self.architecture
        if self._state_estimate is None and self._samples:
            grid = compute_time_grid(run := self.trajectory, architecture, self.step)[
                -architecture.history_length :
            ]
            if len(grid) >= architecture.min_history_length:
                history = HistoryWindow(
                    *(
                        tensor.to(self.model.spread.device)
                        for tensor in create_history_window(run, grid, architecture, self.step)
                    )
                )
                with torch.no_grad():
                    window_modulators = torch.cat(
                        (self._modulators_before_gap, self.model.estimate_modulators(history)),
                        dim=1,
                    )
                    self._window_modulators = window_modulators[:, -architecture.window_count :]
                    self._state_estimate = self.model.estimate_state(
                        history, self._window_modulators
                    )
        return self._state_estimate

    @property
    def modulators(self) -> Array | None:
        """The dynamics modulators followed by the static modulators."""
        if (estimate := self.state_estimate) is None:
            return None
        return torch.cat((estimate.dynamics[0], estimate.static[0])).cpu().numpy()

    def predict(
        self, times: ArrayLike, inputs: ArrayLike | None = None, specs: Sequence[Spec] = ()
    ) -> Array:
        """Return the forecast (times, blocks, columns) at `times`, from the latest sample on.

        `inputs` are held from the latest sample on, and default to those passed to `apply`. See
        `Forecaster.forecast_with_specs` for `specs`. Raises ValueError.
        """
        if (estimate := self.state_estimate) is None:
            required_duration = self.architecture.min_history_length * self.step + (
                self.architecture.smoothing or 0.0
            )
            raise ValueError(
                f"a forecast requires about {required_duration:.2g} s of samples without a gap"
            )
        steps = (np.array(times, dtype=float, ndmin=1) - self.time) / self.step
        if not ((steps > -1e-3) & (steps <= MAX_STEPS)).all():
            raise ValueError(
                f"times: must be 0 to {MAX_STEPS:,} solver steps after the latest sample, at "
                f"{self.time:g} s"
            )
        with torch.no_grad():
            if self.architecture.form == "iterated" and not specs:
                return (
                    self.model.forecast_iterated(estimate, torch.from_numpy(steps))[:, 0]
                    .cpu()
                    .numpy()
                )
            # Always use the trained step: the model was fitted with that step's solver error.
            grid = np.arange(max(math.ceil(steps.max() - 1e-6), 3) + 1)
            if inputs is None:
                step_inputs = self.trajectory.compute_mean_inputs(
                    self.time + self.step * grid[:-1], self.step
                )
            else:
                step_inputs = np.full(
                    (len(grid) - 1, estimate.inputs.shape[-1]), inputs, dtype=float
                )
            arguments = estimate, torch.from_numpy(step_inputs)[None].to(estimate.origin)
            states = (
                self.model.forecast_with_specs(*arguments, specs)
                if specs
                else self.model(*arguments, self._unroll)
            )
        predictions, nearest_steps = states[:, 0].cpu().numpy(), steps.round()
        if not np.isfinite(predictions).all():
            raise ValueError("the forecast diverged to NaN or infinity")
        if abs(steps - nearest_steps).max() < 1e-9:
            return predictions[nearest_steps.astype(int)]
        return make_interp_spline(grid, predictions)(steps)


def load_forecaster(checkpoint: str | Path, device: str = "auto") -> Forecast:
    """Load a forecaster from a path or a shipped policy's name. Raises InputError."""
    loaded = read_checkpoint(checkpoint)
    if not isinstance(loaded.architecture, ForecasterArchitecture):
        raise InputError(
            f"{loaded.path}: is a {loaded.architecture.kind}; specify a forecaster checkpoint"
        )
    return Forecast(load_weights(Forecaster(loaded.architecture, loaded.solver), loaded, device))
