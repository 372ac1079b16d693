"""Row operations for compiled code. Their NumPy equivalents take Numba seconds to compile."""

from typing import Any

import numpy as np

from ..array_types import Array, Indices, Vector
from .decorators import inline_subroutine, subroutine


@inline_subroutine
def set_row(table: Array, row: int, values: Any) -> None:
    """Assign table[row, :len(values)] = values."""
    for column in range(len(values)):
        table[row, column] = values[column]


@inline_subroutine
def copy_row(table: Array, row: int, source: Array, index: int) -> None:
    """Assign table[row] = source[index], over the columns that both have."""
    for column in range(min(table.shape[1], source.shape[1])):
        table[row, column] = source[index, column]


@inline_subroutine
def swap_rows(table: Array, first_row: int, second_row: int) -> None:
    for column in range(table.shape[1]):
        table[first_row, column], table[second_row, column] = (
            table[second_row, column],
            table[first_row, column],
        )


@subroutine
def select_rows(table: Array, rows: Indices) -> Array:
    """Return table[rows]."""
    result = np.empty((len(rows), table.shape[1]))
    for i in range(len(rows)):
        copy_row(result, i, table, rows[i])
    return result


@subroutine
def concatenate_rows(first: Array, second: Array) -> Array:
    """Stack tables at the width of `first`. If one is empty, the result may alias the other."""
    if not len(second):
        return first
    if not len(first) and first.shape[1] == second.shape[1]:
        return second
    result = np.empty((len(first) + len(second), first.shape[1]))
    for i in range(len(first)):
        copy_row(result, i, first, i)
    for i in range(len(second)):
        copy_row(result, len(first) + i, second, i)
    return result


@subroutine
def estimate_order_statistic(values: Vector, rank: int, bisection_count: int) -> float:
    """Return a lower bound close to np.sort(values)[rank], for non-negative `values`.

    Counting is vectorized, so bisection on the value range is faster than sorting.
    """
    lower_bound, total = 0.0, 0.0
    for i in range(len(values)):
        total += values[i]
    width = total / (len(values) - rank)  # that many values are >= the result
    for _ in range(bisection_count):
        width, count_below = 0.5 * width, 0
        for i in range(len(values)):
            count_below += values[i] < lower_bound + width
        lower_bound += width if count_below <= rank else 0.0
    return lower_bound
