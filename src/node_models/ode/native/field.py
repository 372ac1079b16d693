"""The memory layout of an exported field for the kernels, with NumPy and autograd interfaces."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from ..hides import HiDeS
from ..solvers import compute_butcher_tableau
from .export import export_matrices
from .kernels import BLOCK_ROWS, ELU, LANES, SILU, TANH, Floats
from .runge_kutta import Program, backpropagate_steps, integrate_steps

ACTIVATION_CODES = {nn.Tanh: TANH, nn.SiLU: SILU, nn.ELU: ELU}


def _allocate_ones(*shape: int) -> Floats:
    return torch.ones(shape, dtype=torch.float32).numpy()  # torch aligns to a cache line


def _build_layer_table(matrices: list[Tensor]) -> list[tuple[int, ...]]:
    """Return the rows of the `layers` table that `runge_kutta` describes."""
    hidden_offsets = np.cumsum([0, *(matrix.shape[1] + 1 for matrix in matrices[:-1])])
    input_starts = (hidden_offsets[-1] - 1, *hidden_offsets[:-1])
    output_starts = (*hidden_offsets[:-1], input_starts[-1] + len(matrices[-1]))
    weight_offsets = np.cumsum([0, *map(len, matrices[:-1])])
    return [
        (
            weight_offset,
            input_start,
            input_start + len(matrix),
            output_start,
            output_start + matrix.shape[1],
        )
        for weight_offset, input_start, output_start, matrix in zip(
            weight_offsets, input_starts, output_starts, matrices, strict=True
        )
    ]


class NativeField:
    """Native solver steps of `field` with its current weights. `is_exportable(field)` must hold.

    With `single`, samples are processed one at a time, which is faster for a small batch but
    provides no gradient.
    """

    def __init__(self, field: HiDeS, method: str, single: bool = False) -> None:
        matrices = export_matrices(field)
        layers = np.array(_build_layer_table(matrices), np.int64)
        tableau = compute_butcher_tableau(method)
        width = LANES * ((max(matrix.shape[1] for matrix in matrices) + BLOCK_ROWS) // LANES + 1)
        padded = [nn.functional.pad(matrix, (0, width - matrix.shape[1])) for matrix in matrices]
        self.weights = torch.cat((*padded, padded[0].new_zeros(BLOCK_ROWS, width)))
        self._state_size = matrices[-1].shape[1]
        self._context_size = len(matrices[0]) - 1 - self._state_size
        self._tape_shape = len(tableau), layers[-1, -1] + LANES, 1 if single else LANES
        self.program: Program = (
            self.weights.detach().numpy(),
            layers,
            ACTIVATION_CODES[type(field.network[1])],
            field.modulators,
            tableau,
            _allocate_ones(*self._tape_shape),
            _allocate_ones(*self._tape_shape),
        )

    def unroll(self, state: Tensor, contexts: Tensor, step: float) -> Tensor:
        """Return the states as `rollout.unroll_field` does, with steps of `step` s."""
        initial_state = state.reshape(math.prod(state.shape[:-2]), self._state_size)
        flat_contexts = contexts.reshape(len(contexts), len(initial_state), self._context_size)
        states = _NativeUnroll.apply(
            self, step, self.weights, initial_state, flat_contexts.contiguous()
        )
        return states.view(len(states), *state.shape)

    def compute_gradients(
        self, h: float, states: Floats, contexts: Floats, grad_states: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Return the gradients with respect to the weights, the initial state and the contexts."""
        assert self._tape_shape[2] == LANES
        grad_weights, tape_row_count = np.zeros_like(self.program[0]), self._tape_shape[1]
        grad_initial_state, grad_contexts = np.empty_like(states[0]), np.empty_like(contexts)
        width = grad_weights.shape[1]
        workspace = (
            _allocate_ones(*self._tape_shape),
            _allocate_ones(tape_row_count, LANES),
            _allocate_ones(tape_row_count, width),
            _allocate_ones(LANES, width),
        )
        for tile_start in range(0, len(grad_initial_state), LANES):
            tile = slice(tile_start, tile_start + LANES)
            tiles = [
                array[:, tile].copy() for array in (states, contexts, grad_states, grad_contexts)
            ]
            backpropagate_steps(
                self.program, h, *tiles, grad_weights, (*workspace, tiles[0][:1].copy())
            )
            grad_initial_state[tile], grad_contexts[:, tile] = tiles[2][0], tiles[3]
        return grad_weights, grad_initial_state, grad_contexts


class _NativeUnroll(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        field: NativeField,
        h: float,
        weights: Tensor,
        initial_state: Tensor,
        contexts: Tensor,
    ) -> Tensor:
        states = initial_state.new_empty(len(contexts) + 1, *initial_state.shape)
        states[0], state_array = initial_state, states.numpy()
        integrate_steps(
            field.program, h, state_array[0], contexts.detach().numpy(), state_array[1:]
        )
        ctx.field, ctx.h = field, h
        ctx.save_for_backward(states, contexts)
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grad_outputs: Tensor) -> Any:
        arrays = (tensor.detach().numpy() for tensor in (*ctx.saved_tensors, *grad_outputs))
        return None, None, *map(torch.from_numpy, ctx.field.compute_gradients(ctx.h, *arrays))
