"""Vectorized float32 arithmetic on small matrices, for the kernels. Indices are not checked."""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable
from numpy.typing import NDArray

from node_safety_controller.jit.decorators import kernel as cached_kernel

Floats = NDArray[np.float32]

BLOCK_ROWS, LANES = 3, 32  # shape of a matrix product's block, whose sums stay in registers
TANH, SILU, ELU = range(3)
FMA_FLAGS = ("contract",)  # allows fused multiply-add instructions
ONE, HALF = np.float32(1.0), np.float32(0.5)
# tanh x = x P(x^2) / Q(x^2) to within 1e-6, with Eigen's coefficients. libm's does not vectorize.
P = np.array(
    (-2.760768e-16, 2.000188e-13, -8.604672e-11, 5.122297e-8, 1.485722e-5, 6.372619e-4, 4.893525e-3)
).astype(np.float32)
Q = np.array((1.198258e-6, 1.185347e-4, 2.2684346e-3, 4.893525e-3)).astype(np.float32)
TANH_SATURATION = np.float32(7.90531111)

# Kernels allocate nothing, so they skip reference counting, which costs more than a small layer.
_OPTIONS = {"_nrt": False, "fastmath": set(FMA_FLAGS), "error_model": "numpy"}
kernel: Any = partial(cached_kernel, **_OPTIONS)
subroutine = register_jitable(**_OPTIONS)  # compiled only as part of a kernel


def _create_multiply_intrinsic(row_count: int) -> Any:
    """Create an intrinsic that computes one block of `row_count` rows of a matrix product.

        out[i : i + row_count, j : j + LANES] = a[i : i + row_count] @ b[:, j : j + LANES]

    The intrinsic uses LLVM vectors, which are portable to any CPU. At these sizes BLAS takes twice
    as long, and may start threads. The rows of `out` and `b` must be contiguous.
    """
    vector_type = ir.VectorType(ir.FloatType(), LANES)
    broadcast_mask = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        out, a, b = range(3)
        arrays = [
            context.make_array(signature.args[n])(context, builder, args[n]) for n in range(3)
        ]
        i, j = [builder.add(args[3], args[3].type(row)) for row in range(row_count)], args[4]

        def get_pointer(n: int, *index: Any, pointee_type: Any = vector_type) -> Any:
            item_pointer = cgutils.get_item_pointer(
                context, builder, signature.args[n], arrays[n], index
            )
            return builder.bitcast(item_pointer, pointee_type.as_pointer())

        accumulators = [cgutils.alloca_once_value(builder, vector_type(None)) for _ in i]
        with cgutils.for_range(builder, builder.extract_value(arrays[b].shape, 0)) as k:
            b_vector = builder.load(get_pointer(b, k.index, j), align=4)
            for row, accumulator in zip(i, accumulators, strict=True):
                a_element = builder.load(
                    get_pointer(a, row, k.index, pointee_type=vector_type.element)
                )
                a_vector = builder.insert_element(vector_type(None), a_element, ir.IntType(32)(0))
                term = builder.fmul(
                    builder.shuffle_vector(a_vector, a_vector, broadcast_mask),
                    b_vector,
                    flags=FMA_FLAGS,
                )
                builder.store(
                    builder.fadd(builder.load(accumulator), term, flags=FMA_FLAGS), accumulator
                )
        for row, accumulator in zip(i, accumulators, strict=True):
            builder.store(builder.load(accumulator), get_pointer(out, row, j), align=4)

    return intrinsic(lambda _, out, a, b, i, j: (types.void(out, a, b, i, j), generate_code))


multiply_block, multiply_row = _create_multiply_intrinsic(BLOCK_ROWS), _create_multiply_intrinsic(1)


@subroutine
def tanh(x: Any) -> Any:
    # The clamp propagates NaN.
    x = TANH_SATURATION if x > TANH_SATURATION else -TANH_SATURATION if x < -TANH_SATURATION else x
    s = x * x
    numerator = (((((P[0] * s + P[1]) * s + P[2]) * s + P[3]) * s + P[4]) * s + P[5]) * s + P[6]
    return x * numerator / (((Q[0] * s + Q[1]) * s + Q[2]) * s + Q[3])


@subroutine
def apply_activation(out: Floats, activation: int, pre_activation: Floats) -> None:
    flat_input, flat_output = pre_activation.flat, out.flat
    if activation == TANH:
        for i in range(out.size):
            flat_output[i] = tanh(flat_input[i])
    else:
        for i in range(out.size):
            x = flat_input[i]
            t = tanh(HALF * x)  # the sigmoid is (1 + t) / 2, and e^x is (1 + t) / (1 - t)
            flat_output[i] = (
                x * HALF * (ONE + t) if activation == SILU else x if x > 0 else (t + t) / (ONE - t)
            )


@subroutine
def multiply_by_activation_derivative(
    out: Floats, activation: int, pre_activation: Floats, activated: Floats
) -> None:
    """Multiply `out` in place by the derivative of `activation` at `pre_activation`."""
    flat_output, x, y = out.flat, pre_activation.flat, activated.flat
    if activation == SILU:
        for i in range(out.size):
            flat_output[i] *= y[i] + HALF * (ONE + tanh(HALF * x[i])) * (ONE - y[i])
    else:
        for i in range(out.size):
            flat_output[i] *= (
                ONE - y[i] * y[i] if activation == TANH else ONE if y[i] > 0 else ONE + y[i]
            )


@subroutine
def add_scaled(out: Floats, gain: float, x: Floats) -> None:
    """Compute out += gain * x over the first `out.size` elements of `x`."""
    flat_output, flat_input, factor = out.flat, x.flat, np.float32(gain)
    for i in range(out.size):
        flat_output[i] += factor * flat_input[i]


@subroutine
def copy_overlap(out: Floats, x: Floats) -> None:
    """Copy `x` to `out` where their shapes overlap; Numba's own copy takes seconds to compile."""
    for i in range(min(out.shape[0], x.shape[0])):
        for j in range(min(out.shape[1], x.shape[1])):
            out[i, j] = x[i, j]
