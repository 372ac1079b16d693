"""Explicit Runge-Kutta steps of an exported field, and their exact gradient.

The field is evaluated on a tape, with one row per scalar and one column per sample of a tile:

    first hidden layer, 1, ..., last hidden layer, 1, state, context, products, rate

Each row of `layers` is (offset, in_start, in_end, out_start, out_end): tape[out_start:out_end] is
the product of tape[in_start:in_end] and weights[offset:], followed by the activation unless it is
the rate, x'. The products are those of the state and the modulators, which are the first entries
of the context. Row s of `tableau` gives stage s from the stage derivatives, and the last row gives
the step. Tapes and weights are padded, since a block of a matrix product may extend past their last
row or column.
"""

import numpy as np
from numpy.typing import NDArray

from node_safety_controller.array_types import Array

from .kernels import (
    BLOCK_ROWS,
    LANES,
    Floats,
    add_scaled,
    apply_activation,
    copy_overlap,
    kernel,
    multiply_block,
    multiply_by_activation_derivative,
    multiply_row,
)

# (weights, layers, activation code, modulator count, tableau, tapes, pre-activation tapes)
Program = tuple[Floats, NDArray[np.int64], int, int, Array, Floats, Floats]


@kernel
def integrate_steps(
    program: Program, h: float, initial_state: Floats, contexts: Floats, states: Floats
) -> None:
    """Fill `states` (steps, batch, n) with the state after each step of `h` s.

    `initial_state` has shape (batch, n), and `contexts` has shape (steps, batch, context).
    """
    weights, layers, activation, modulator_count, tableau, tapes, raw_tapes = program
    state_start, rate_start, rate_end = layers[0, 1] + 1, layers[-1, 3], layers[-1, 4]
    state_size, stage_count, lane_count = rate_end - rate_start, len(tableau) - 1, tapes.shape[2]
    context_start = state_start + state_size
    product_start = rate_start - state_size * modulator_count
    state = tapes[stage_count, state_start:context_start]
    for tile_start in range(0, len(initial_state), lane_count):
        state.fill(0.0)  # includes the unused lanes
        copy_overlap(state, initial_state[tile_start:].T)
        for step in range(len(states)):
            for s in range(stage_count + 1):
                tape, raw_tape = tapes[s], raw_tapes[s]
                copy_overlap(tape[state_start:context_start], state)
                for j in range(s):
                    add_scaled(
                        tape[state_start:context_start],
                        h * tableau[s, j],
                        tapes[j, rate_start:rate_end],
                    )
                if s == stage_count:
                    break
                copy_overlap(tape[context_start:product_start], contexts[step, tile_start:].T)
                for i in range(state_size * modulator_count):
                    state_row = state_start + i // modulator_count
                    modulator_row = context_start + i % modulator_count
                    for lane in range(lane_count):
                        tape[product_start + i, lane] = (
                            tape[state_row, lane] * tape[modulator_row, lane]
                        )
                for layer in range(len(layers)):
                    offset, in_start, in_end, out_start, out_end = layers[layer]
                    matrix = weights[offset : offset + in_end - in_start]
                    out = (tape if out_end == rate_end else raw_tape)[out_start:]
                    if lane_count == 1:
                        for j in range(0, out_end - out_start, LANES):
                            multiply_row(out.T, tape[in_start:in_end].T, matrix, 0, j)
                    else:
                        for i in range(0, out_end - out_start, BLOCK_ROWS):
                            multiply_block(out, matrix.T, tape[in_start:in_end], i, 0)
                    if out_end < rate_end:
                        apply_activation(tape[out_start:out_end], activation, out)
            copy_overlap(states[step, tile_start:].T, state)


@kernel
def backpropagate_steps(
    program: Program,
    h: float,
    states: Floats,
    contexts: Floats,
    grad_states: Floats,
    grad_contexts: Floats,
    grad_weights: Floats,
    workspace: tuple[Floats, Floats, Floats, Floats, Floats],
) -> None:
    """Backpropagate through the steps of one tile, adding to `grad_states` and `grad_weights`.

    `states` begins with the initial state. Each state's gradient receives those of the later
    states. Each step is recomputed to restore its stages on the tapes.
    """
    weights, layers, activation, modulator_count, tableau, tapes, raw_tapes = program
    grad_tapes, grad_input, grad_matrix, grad_transposed, scratch_state = workspace
    state_start, rate_start, rate_end = layers[0, 1] + 1, layers[-1, 3], layers[-1, 4]
    state_size, stage_count, sample_count = rate_end - rate_start, len(tableau) - 1, states.shape[1]
    context_start = state_start + state_size
    product_start = rate_start - state_size * modulator_count
    grad_total = grad_tapes[stage_count]
    for step in range(len(contexts) - 1, -1, -1):
        integrate_steps(program, h, states[step], contexts[step : step + 1], scratch_state)
        grad_tapes.fill(0.0)
        copy_overlap(grad_total[state_start:context_start], grad_states[step + 1].T)
        for s in range(stage_count - 1, -1, -1):
            tape, grad_tape = tapes[s], grad_tapes[s]
            for later_stage in range(s + 1, stage_count + 1):
                add_scaled(
                    grad_tape[rate_start:rate_end],
                    h * tableau[later_stage, s],
                    grad_tapes[later_stage, state_start:context_start],
                )
            for layer in range(len(layers) - 1, -1, -1):
                offset, in_start, in_end, out_start, out_end = layers[layer]
                if out_end < rate_end:
                    multiply_by_activation_derivative(
                        grad_tape[out_start:out_end],
                        activation,
                        raw_tapes[s, out_start:out_end],
                        tape[out_start:out_end],
                    )
                copy_overlap(grad_transposed, grad_tape[out_start:out_end].T)
                for i in range(0, in_end - in_start, BLOCK_ROWS):
                    multiply_block(grad_input, weights[offset:], grad_tape[out_start:out_end], i, 0)
                    for j in range(0, out_end - out_start, LANES):
                        multiply_block(
                            grad_matrix, tape[in_start:], grad_transposed[:sample_count], i, j
                        )
                add_scaled(grad_tape[in_start:in_end], 1.0, grad_input)
                add_scaled(grad_weights[offset : offset + in_end - in_start], 1.0, grad_matrix)
            for i in range(state_size * modulator_count):
                state_row = state_start + i // modulator_count
                modulator_row = context_start + i % modulator_count
                for lane in range(sample_count):
                    grad_tape[state_row, lane] += (
                        grad_tape[product_start + i, lane] * tape[modulator_row, lane]
                    )
                    grad_tape[modulator_row, lane] += (
                        grad_tape[product_start + i, lane] * tape[state_row, lane]
                    )
        for s in range(stage_count):
            add_scaled(
                grad_total[state_start:product_start], 1.0, grad_tapes[s, state_start:product_start]
            )
        copy_overlap(grad_contexts[step], grad_total[context_start:product_start].T)
        copy_overlap(scratch_state[0], grad_total[state_start:context_start].T)
        add_scaled(grad_states[step], 1.0, scratch_state[0])
