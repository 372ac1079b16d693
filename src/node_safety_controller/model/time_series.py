"""A buffer of recent rows in time order."""

import numpy as np

from ..array_types import Array, Triple
from ..jit.arrays import concatenate_rows, set_row
from ..jit.struct import Struct


class TimeSeries(Struct):
    """Rows with a time in column 0. Retains the last `span` seconds and one earlier row."""

    table: Array
    count: int
    span: float

    def __init__(self, column_count: int, span: float) -> None:
        self.table, self.span = np.empty((4, column_count)), span

    def append_row(self, values: tuple[float, ...]) -> None:
        if self.count == len(self.table):
            first_row = 0
            while (
                first_row + 1 < self.count and self.table[first_row + 1, 0] < values[0] - self.span
            ):
                first_row += 1
            # The second copy is spare capacity.
            self.table = concatenate_rows(self.table[first_row:], self.table[first_row:])
            self.count -= first_row
        set_row(self.table, self.count, values)
        self.count += 1

    def get_time(self, row: int) -> float:
        return self.table[row, 0]

    def get_triple(self, row: int, column: int) -> Triple:
        return self.table[row, column], self.table[row, column + 1], self.table[row, column + 2]
