"""Readers that expose CSV and NumPy files as named columns."""

import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from node_safety_controller.array_types import Array
from node_safety_controller.errors import InputError

from ..forecaster.settings import MAX_COLUMNS, DataOptions
from .csv_reader import MAX_MAGNITUDE, normalize_column_name, parse_number, read_csv_table

TIME_COLUMNS = ("t", "time", "timestamp", "stamp", "seconds", "time_s", "__time")
RUN_COLUMNS = ("run", "episode", "id")
NUMPY_SUFFIXES = (".npy", ".npz")
MAX_BYTES = 1_000_000_000  # total uncompressed size of the arrays


class Table(NamedTuple):
    names: list[str]
    parse_numbers: Callable[[str], Array]  # raises InputError on a non-finite value
    encode_labels: Callable[[str], Array]  # one number per distinct value
    describe_row: Callable[[int], str]  # location of a row in the file, for error messages


def get_time_column_names(options: DataOptions) -> Sequence[str]:
    return (normalize_column_name(options.time),) if options.time else TIME_COLUMNS


def read_csv(path: Path, options: DataOptions) -> Table:
    def is_header(names: list[str]) -> bool:
        if options.period:
            return any(
                name[:1].isalpha() and name != "nan" and np.isnan(parse_number(name))
                for name in names[:1]
            )
        return len(names) > 1 and not set(names).isdisjoint(get_time_column_names(options))

    time_header_description = (
        f"names the time column, in seconds, as {get_time_column_names(options)[0]}; add one, or "
        "set data.time or data.period"
    )
    csv_table = read_csv_table(
        path, is_header, "names the columns" if options.period else time_header_description
    )
    names = [name for name in csv_table.names if name]
    return Table(
        names,
        csv_table.parse_numbers,
        csv_table.encode_labels,
        lambda row: f"line {csv_table.line_numbers[row]}",
    )


def _load_arrays(path: Path) -> dict[str, Any]:
    try:
        byte_count = path.stat().st_size
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                byte_count = sum(member.file_size for member in archive.infolist())
        if byte_count > MAX_BYTES:
            raise InputError(
                f"{path}: size of {byte_count:,} bytes exceeds the limit of {MAX_BYTES:,}"
            )
        with path.open("rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            if not isinstance(loaded, np.ndarray):
                return {name: np.asarray(loaded[name]) for name in loaded.files}
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path}: is truncated or contains Python objects; save numeric arrays with numpy.savez"
        ) from None
    return (
        {name: loaded[name] for name in loaded.dtype.names} if loaded.dtype.names else {"": loaded}
    )


def read_numpy(path: Path, options: DataOptions, expected_names: Sequence[str]) -> Table:
    """Read arrays of shape (samples,), (samples, k) or (runs, samples, k).

    The columns of an unnamed array are the time, unless `options.period` is set, followed by
    `expected_names`.
    """
    arrays = {normalize_column_name(name): array for name, array in _load_arrays(path).items()}
    # skip scalars, such as a seed
    arrays = {name: array for name, array in arrays.items() if array.ndim}
    if not arrays or not all(array.size for array in arrays.values()):
        raise InputError(f"{path}: insufficient data: the file has no array, or an empty array")
    highest_rank_array = max(arrays.values(), key=lambda array: array.ndim)
    time_array = next(
        (array for name, array in arrays.items() if name in get_time_column_names(options)),
        highest_rank_array,
    )
    has_run_axis = highest_rank_array.ndim > 2 or (
        time_array is not highest_rank_array and time_array.ndim == 2 and time_array.shape[1] > 1
    )
    leading_shape = highest_rank_array.shape[: 1 + has_run_axis]
    columns: dict[str, Any] = {}
    for name, array in arrays.items():
        if has_run_axis and array.shape == leading_shape[1:]:  # shared by all runs
            array = np.broadcast_to(array, leading_shape)
        column_count = array.size // np.prod(leading_shape)
        if (
            array.shape[: len(leading_shape)] != leading_shape
            or array.dtype.kind not in "fiub"
            or column_count > MAX_COLUMNS
        ):
            raise InputError(
                f"{path}: {name or 'array'}: got {array.dtype} of shape {array.shape}; expected "
                f"a numeric array with leading shape {leading_shape} and at most {MAX_COLUMNS:,} "
                "columns"
            )
        names = (
            [name or "x"]
            if column_count == 1
            else [f"{name or 'x'}_{k}" for k in range(column_count)]
        )
        if not name:
            names = [] if options.period else [get_time_column_names(options)[0]]
            data_column_count = column_count - len(names)
            names += (
                expected_names
                if len(expected_names) == data_column_count
                else [f"x_{k}" for k in range(data_column_count)]
            )
        columns.update(zip(names, array.reshape(-1, column_count).T, strict=True))
    if has_run_axis:
        columns[RUN_COLUMNS[0]] = np.repeat(np.arange(leading_shape[0]), leading_shape[1])

    def describe_row(row: int) -> str:
        return (
            "run {}, row {}".format(*divmod(row, leading_shape[1]))
            if has_run_axis
            else f"row {row}"
        )

    def parse_numbers(name: str) -> Array:
        values = columns[name].astype(float)
        if len(invalid_indices := np.flatnonzero(~(abs(values) < MAX_MAGNITUDE))):
            raise InputError(
                f"{path}: {describe_row(invalid_indices[0])}: {name} is "
                f"{values[invalid_indices[0]]}, expected a finite number; correct or delete the "
                f"invalid rows ({len(invalid_indices)} in total)"
            )
        return values

    return Table(list(columns), parse_numbers, parse_numbers, describe_row)
