"""The forecaster, which in every form encodes the history, propagates a state and decodes it.

The modulators follow Auzina et al., "Modulated Neural ODEs", NeurIPS 2023, but are causal.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..invariance import AffineInput, Invariant, Spec
from ..ode.hides import HiDeS, create_mlp
from ..ode.iteration import Iteration
from ..ode.rollout import UnrollFunction, create_unroll_function
from ..ode.solvers import take_solver_step
from ..settings import Solver
from .settings import ForecasterArchitecture


class Scales(NamedTuple):
    """Typical magnitudes of the data, which normalize the network inputs to order 1.

    The field names are buffer names in checkpoints.
    """

    centre: Tensor  # mean of each column
    spread: Tensor
    blocks: Tensor  # of x, x', ..., x^(order), in units of `spread`
    input_range: Tensor  # (2, inputs): the minimum and maximum in the training data
    input_spread: Tensor


class HistoryWindow(NamedTuple):
    """Samples up to and including the present, one solver step apart, in data units."""

    observations: Tensor  # (batch, samples, blocks, columns); float64 for large positions
    inputs: Tensor  # (batch, samples, inputs); each is the mean over the step before its sample


class StateEstimate(NamedTuple):
    state: Tensor  # (batch, order, size)
    dynamics: Tensor  # (batch, modulators)
    static: Tensor
    origin: Tensor  # (batch, 1, columns)
    inputs: Tensor  # (batch, lags, inputs), the most recent inputs


class Forecaster(nn.Module):
    centre: Tensor
    spread: Tensor
    blocks: Tensor
    input_range: Tensor
    input_spread: Tensor

    def __init__(
        self, architecture: ForecasterArchitecture, solver: Solver, scales: Scales | None = None
    ) -> None:
        """Build the networks. Omit `scales` if a checkpoint's weights will be loaded."""
        super().__init__()
        self.architecture, self.solver = architecture, solver
        column_count, input_count = len(architecture.columns), len(architecture.inputs or ())
        shapes = column_count, column_count, architecture.order + 1, (2, input_count), input_count
        scales = scales or Scales(*(torch.ones(shape).double() for shape in shapes))
        for name, value in scales._asdict().items():
            self.register_buffer(name, value if name == "centre" else value.float())
        block_size = architecture.latent or column_count
        sample_size = architecture.block_count * column_count + input_count

        def create_network(
            input_size: int, output_size: int, activation: str = "silu", zero_output: bool = False
        ) -> Any:
            return (
                create_mlp((input_size, *architecture.hidden, output_size), activation, zero_output)
                if input_size * output_size
                else None
            )

        self.encoder = create_network(
            architecture.recent * sample_size,
            architecture.order * block_size,
            zero_output=not architecture.latent,
        )
        self.dynamics = create_network(
            architecture.window * sample_size, architecture.dynamics_modulators
        )
        self.static = create_network(sample_size, architecture.static_modulators)
        self.decoder = create_network(
            architecture.latent + architecture.static_modulators,
            column_count,
            architecture.activation,
        )
        self.field: nn.Module
        if architecture.form == "iterated":
            self.field = Iteration(
                architecture.order * block_size, architecture.warps, architecture.hidden[0]
            )
        else:
            self.field = HiDeS(
                architecture.order,
                block_size,
                architecture.hidden,
                chained=architecture.form != "free",
                scale=self.blocks.tolist(),
                sees_position=architecture.sees_position or bool(architecture.latent),
                heavy_ball=architecture.form == "heavy_ball",
                modulators=architecture.dynamics_modulators,
                inputs=input_count * (architecture.lags + 1),
                activation=architecture.activation,
            )

    @property
    def observation_scale(self) -> Tensor:
        """The typical magnitude of each element of a sample, of shape (blocks, columns)."""
        return self.blocks[: self.architecture.block_count, None] * self.spread

    def _get_origin(self, observations: Tensor) -> Tensor:
        """Return the origin (..., 1, columns) of `observations` (..., samples, blocks, columns)."""
        last_position = observations[..., -1, :1, :]
        return (
            self.centre.expand_as(last_position)
            if self.architecture.sees_position
            else last_position
        )

    def _compute_features(self, observations: Tensor, inputs: Tensor) -> Tensor:
        """Return the normalized observations and inputs, of shape (..., samples, features)."""
        centered = observations.clone()
        centered[..., 0, :] -= self._get_origin(observations)
        scaled = (centered.float() / self.observation_scale).flatten(-2)
        return torch.cat((scaled, inputs.float() / self.input_spread), dim=-1)

    def estimate_modulators(self, history: HistoryWindow) -> Tensor:
        """Return each window's dynamics modulators as (batch, windows, modulators), latest last."""
        if self.dynamics is None:
            return self.spread.new_zeros(len(history.observations), 1, 0)
        length, stride = self.architecture.window, self.architecture.stride
        skip_count = (history.observations.shape[1] - length) % stride
        windows = (
            tensor[:, skip_count:].unfold(1, length, stride).movedim(-1, 2) for tensor in history
        )
        return self.dynamics(self._compute_features(*windows).flatten(-2))

    def estimate_state(
        self, history: HistoryWindow, window_modulators: Tensor | None = None
    ) -> StateEstimate:
        """Encode `history` as an initial state and modulators.

        `window_modulators` replaces `estimate_modulators(history)`, and may include windows from an
        earlier history.
        """
        architecture, block_scales = self.architecture, self.blocks[:-1, None]
        features = self._compute_features(*history)
        state = 0.0 if architecture.latent else features[:, -1, : self.observation_scale.numel()]
        if self.encoder is not None:
            state = state + self.encoder(features[:, -architecture.recent :].flatten(1))
        assert isinstance(state, Tensor)
        return StateEstimate(
            state.unflatten(1, (architecture.order, -1)) * block_scales,
            (
                self.estimate_modulators(history)
                if window_modulators is None
                else window_modulators
            ).mean(1),
            features[:, 0, :0] if self.static is None else self.static(features).mean(1),
            self._get_origin(history.observations),
            history.inputs[:, history.inputs.shape[1] - architecture.lags :],
        )

    def forward(
        self, estimate: StateEstimate, inputs: Tensor, unroll: UnrollFunction | None = None
    ) -> Tensor:
        """Forecast from `estimate` under `inputs` of shape (batch, steps, inputs).

        Return shape (steps + 1, batch, blocks, columns), starting at the present.
        """
        if isinstance(self.field, Iteration):
            return self.forecast_iterated(estimate, torch.arange(inputs.shape[1] + 1))
        unroll = unroll or create_unroll_function(self.field, self.solver)
        return self._decode_states(
            unroll(estimate.state, self._build_contexts(estimate, inputs)), estimate
        )

    def forecast_with_specs(
        self, estimate: StateEstimate, inputs: Tensor, specs: Sequence[Spec]
    ) -> Tensor:
        """Forecast like `forward`, minimally correcting the highest derivative to satisfy `specs`.

        A spec's h takes (batch, blocks, columns) in data units. Raises InvarianceError.
        """
        if self.decoder is not None or isinstance(self.field, Iteration):
            raise ValueError(
                "specs: require an ODE over the data columns; use a model with latent: 0 and a "
                "form other than iterated"
            )
        block_size, last_block = estimate.state.shape[-1], self.architecture.order - 1

        def evaluate_corrected_field(t: Tensor, state: Tensor, field_input: Tensor) -> Tensor:
            context, correction = field_input[:, block_size:], field_input[:, None, :block_size]
            return self.field(t, state, context) + nn.functional.pad(
                correction, (0, 0, last_block, 0)
            )

        def convert_to_state_spec(spec: Spec) -> Spec:
            return replace(spec, h=lambda x: spec.h(self._decode_states(x, estimate)).to(x))

        signals = nn.functional.pad(self._build_contexts(estimate, inputs), (block_size, 0))
        route = AffineInput(signals[0], columns=range(block_size))
        invariant_field = Invariant(
            evaluate_corrected_field,
            list(map(convert_to_state_spec, specs)),
            route,
            backend="traced",
        )
        states, start_time = [estimate.state], estimate.state.new_zeros(())
        step, method = self.solver.step, self.solver.method
        for signal in signals:
            route.signal = signal
            states.append(
                take_solver_step(partial(invariant_field, start_time), states[-1], step, method)
            )
        return self._decode_states(torch.stack(states), estimate)

    def _build_contexts(self, estimate: StateEstimate, inputs: Tensor) -> Tensor:
        scaled_inputs = torch.cat((estimate.inputs, inputs), dim=1).float() / self.input_spread
        lagged_inputs = (
            scaled_inputs.unfold(1, self.architecture.lags + 1, 1).flatten(2).transpose(0, 1)
        )
        return torch.cat((estimate.dynamics.expand(inputs.shape[1], -1, -1), lagged_inputs), dim=-1)

    def forecast_iterated(self, estimate: StateEstimate, steps: Tensor) -> Tensor:
        """Return the iterated map's forecast after each of `steps`, which may be fractional."""
        block_scales = self.blocks[:-1, None]
        states = self.field((estimate.state / block_scales).flatten(1), steps[:, None])
        return self._decode_states(
            states.unflatten(-1, estimate.state.shape[1:]) * block_scales, estimate
        )

    def _decode_states(self, states: Tensor, estimate: StateEstimate) -> Tensor:
        if self.decoder is not None:
            static = estimate.static.expand(len(states), -1, -1)
            states = self.decoder(torch.cat((states[..., 0, :], static), dim=-1))[..., None, :]
        decoded = (states * self.spread).double()
        return torch.cat((decoded[..., :1, :] + estimate.origin, decoded[..., 1:, :]), dim=-2)
