"""CSV reader that tolerates title lines, common delimiters and decimal commas."""

import csv
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from node_safety_controller.array_types import Array
from node_safety_controller.errors import InputError

MAX_BYTES = 100_000_000
MAX_HEADER_LINE = 20  # the header must be within this many lines of the start
MAX_MAGNITUDE = 1e20  # exclusive bound on the absolute value of a cell
SI_UNIT_SUFFIX = re.compile(r"\s*[(\[](s|sec|seconds|m|rad|m/s|rad/s)[)\]]$")


def normalize_column_name(text: str) -> str:
    return SI_UNIT_SUFFIX.sub("", text.strip(' "#%\t').lower())


def parse_number(cell: str) -> float:
    """Parse `cell`, accepting a decimal comma. Return NaN if it is not a number."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan


class CsvTable(NamedTuple):
    path: Path
    names: list[str]
    header_line: int  # 1-based line number of the header
    rows: list[list[str]]  # excluding empty rows
    line_numbers: list[int]  # 1-based, one per row

    def get_cells(self, name: str) -> list[str]:
        """Return the cells of column `name`. Raises InputError if it is missing or duplicated."""
        if self.names.count(name) != 1:
            raise InputError(
                f"{self.path}: line {self.header_line}: expected exactly one column named "
                f"{name}, found {self.names.count(name)}"
            )
        index = self.names.index(name)
        return [row[index].strip() if index < len(row) else "" for row in self.rows]

    def parse_numbers(self, name: str) -> Array:
        cells = self.get_cells(name)
        values = np.fromiter(map(parse_number, cells), float, len(cells))
        if len(invalid_indices := np.flatnonzero(~(abs(values) < MAX_MAGNITUDE))):
            raise InputError(
                f"{self.path}: line {self.line_numbers[invalid_indices[0]]}: {name} is "
                f"{cells[invalid_indices[0]][:20]!r}, expected a finite number; correct or "
                f"delete the invalid rows ({len(invalid_indices)} in total)"
            )
        return values

    def encode_labels(self, name: str) -> Array:
        """Map each distinct value of column `name` to an index, in order of first appearance."""
        indices_by_label, cells = dict[str, int](), self.get_cells(name)
        if "" in cells:
            raise InputError(
                f"{self.path}: line {self.line_numbers[cells.index('')]}: {name} is empty"
            )
        return np.array(
            [indices_by_label.setdefault(cell, len(indices_by_label)) for cell in cells], float
        )


def _detect_delimiter(line: str) -> str:
    return max(
        ",;\t| ",
        key=lambda delimiter: (delimiter != " " and line.count(delimiter), delimiter == " "),
    )


def _parse_column_names(line: str) -> list[str]:
    cells = csv.reader([line], delimiter=_detect_delimiter(line), skipinitialspace=True)
    return [normalize_column_name(cell) for cell in next(cells, []) if cell != "#"]


def read_csv_table(
    path: Path, is_header: Callable[[list[str]], bool], header_description: str
) -> CsvTable:
    """Read the table below the line whose column names satisfy `is_header`. Raises InputError.

    `header_description` describes that condition in the error message.
    """
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_BYTES:,} bytes")
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); check the path") from None
    if lines and "\0" in lines[0]:
        raise InputError(f"{path}: is not UTF-8 encoded; save it as CSV UTF-8")
    try:
        header_indices = [
            i
            for i, line in enumerate(lines[:MAX_HEADER_LINE])
            if is_header(_parse_column_names(line))
        ]
        if not header_indices:
            raise InputError(f"{path}: has no header line that {header_description}")
        header_index = header_indices[-1]  # a title line above the header may also match
        table = CsvTable(path, _parse_column_names(lines[header_index]), header_index + 1, [], [])
        reader = csv.reader(
            lines[header_index + 1 :],
            delimiter=_detect_delimiter(lines[header_index]),
            skipinitialspace=True,
        )
        for row in reader:
            line_number = table.header_line + reader.line_num
            if "".join(row[len(table.names) :]).strip():
                raise InputError(
                    f"{path}: line {line_number}: has more cells ({len(row)}) than the header "
                    f"has columns ({len(table.names)})"
                )
            if "".join(row).strip():
                table.rows.append(row)
                table.line_numbers.append(line_number)
    except csv.Error as error:
        raise InputError(f"{path}: invalid CSV ({error}); check the quoting") from None
    return table
