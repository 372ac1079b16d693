"""A spatial hash, whose query time does not grow with the number of distant points."""

import math
from typing import NamedTuple

import numpy as np

from ..array_types import Array, Indices
from ..jit.arrays import select_rows
from ..jit.decorators import inline_subroutine, subroutine
from ..model.disc_columns import X, Y

CELLS_PER_RADIUS = 2


class SpatialHash(NamedTuple):
    table: Array  # rows (x, y, ...), sorted by cell key
    row_indices: Indices  # each row's index in the original table
    cell_keys: Indices
    search_radius: float


@inline_subroutine
def _compute_cell_key(x: float, y: float, search_radius: float) -> int:
    """Return the cell's key. Keys are consecutive along y; both cell indices are below 2^30."""
    return (math.floor(x * CELLS_PER_RADIUS / search_radius) << 32) + math.floor(
        y * CELLS_PER_RADIUS / search_radius
    )


@subroutine
def build_spatial_hash(table: Array, row_indices: Indices, search_radius: float) -> SpatialHash:
    """Build a hash of the rows `row_indices` of `table`. `search_radius` is at least 0.2 m."""
    cell_keys = np.empty(len(row_indices), np.int64)
    for k in range(len(row_indices)):
        cell_keys[k] = _compute_cell_key(
            table[row_indices[k], X], table[row_indices[k], Y], search_radius
        )
    order, sorted_indices, sorted_keys = np.argsort(cell_keys), row_indices.copy(), cell_keys.copy()
    for k in range(len(row_indices)):
        sorted_indices[k], sorted_keys[k] = row_indices[order[k]], cell_keys[order[k]]
    return SpatialHash(
        select_rows(table, sorted_indices), sorted_indices, sorted_keys, search_radius
    )


@subroutine
def find_neighbors(
    grid: SpatialHash, x: float, y: float, excluded_index: int, index_buffer: Indices
) -> Array:
    """Return the rows within the search radius of (x, y), except row `excluded_index`.

    `index_buffer` is scratch space with capacity for all rows.
    """
    table, row_indices, cell_keys, search_radius = grid
    count, query_key = 0, _compute_cell_key(x, y, search_radius)
    for x_offset in range(-CELLS_PER_RADIUS, CELLS_PER_RADIUS + 1):
        center_key = query_key + (x_offset << 32)
        k = np.searchsorted(cell_keys, center_key - CELLS_PER_RADIUS)
        while k < len(cell_keys) and cell_keys[k] <= center_key + CELLS_PER_RADIUS:
            index_buffer[count] = k
            count += ((table[k, X] - x) ** 2 + (table[k, Y] - y) ** 2 <= search_radius**2) & (
                row_indices[k] != excluded_index
            )
            k += 1
    return select_rows(table, index_buffer[:count])
