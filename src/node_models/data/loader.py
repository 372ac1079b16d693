"""Loader that converts the `--data` path to the recording that a recipe requires."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from node_safety_controller.array_types import Array
from node_safety_controller.bags import is_bag
from node_safety_controller.errors import InputError

from ..forecaster.settings import MAX_COLUMNS, ForecasterRecipe, GeneratedData
from .bag import read_bag
from .csv_reader import normalize_column_name
from .motion import (
    COMMAND_COLUMNS,
    POSE_COLUMNS,
    TRAVEL_COLUMNS,
    find_mismatched_axis,
    integrate_travel,
    select_commanded_segments,
    split_at_jumps,
)
from .tables import NUMPY_SUFFIXES, RUN_COLUMNS, Table, get_time_column_names, read_csv, read_numpy
from .trajectories import Recording, Trajectory

CSV_SUFFIXES = (".csv", ".tsv")
MAX_FILES = 10_000
INPUT_NAME_PATTERN = re.compile(r"u(_?\d+)?|cmd_.*")


def _list_data_files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path}: no such file or directory; check --data")
    if not path.is_dir() or (path / "metadata.yaml").is_file():
        return [path]
    entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    files = [
        entry
        for entry in entries
        if entry.suffix.lower() in CSV_SUFFIXES + NUMPY_SUFFIXES or is_bag(entry)
    ]
    if not 0 < len(files) <= MAX_FILES:
        raise InputError(
            f"{path}: contains {len(files):,} data files; expected 1 to {MAX_FILES:,} bags, or "
            "CSV, .npy or .npz files"
        )
    return files


def _select_columns(
    names: Sequence[str], recipe: ForecasterRecipe
) -> tuple[list[list[str]], list[str]]:
    """Return the column names of x, x', ... and of the inputs, from `recipe` or by convention."""
    model, configured_derivatives = recipe.model, recipe.data.derivatives
    columns = list(map(normalize_column_name, model.columns))
    if model.role == "base":  # cmd_vy is optional, for nonholonomic bases
        default_inputs = [
            name for name in COMMAND_COLUMNS if name in names or name != COMMAND_COLUMNS[1]
        ]
        return [columns or list(POSE_COLUMNS)], list(
            map(normalize_column_name, model.inputs or default_inputs)
        )
    default_inputs = (
        list(filter(INPUT_NAME_PATTERN.fullmatch, names)) if model.role == "series" else []
    )
    inputs = (
        default_inputs if model.inputs is None else list(map(normalize_column_name, model.inputs))
    )
    derivative_blocks = [
        list(map(normalize_column_name, block)) for block in configured_derivatives or ()
    ]
    if not columns:
        assigned_names = {*inputs, *(name for block in derivative_blocks for name in block)}
        columns = [name for name in names if name not in assigned_names]
        if configured_derivatives is None:  # dx is a derivative only if every column has one
            base_names = [name for name in columns if name[:1] != "d" or name[1:] not in columns]
            columns = base_names if all(f"d{name}" in columns for name in base_names) else columns
        # such as pos_x, pos_y or x_0, x_1
        is_xy_pair = [name[-1] for name in columns] in (["x", "y"], ["0", "1"])
        if model.role == "target" and not is_xy_pair:
            columns = list(POSE_COLUMNS[:2])
    if configured_derivatives is not None:
        return [columns, *derivative_blocks], inputs
    blocks = [columns]
    while columns and {*(derivative_names := [f"d{name}" for name in blocks[-1]])} <= {*names}:
        blocks.append(derivative_names)
    return blocks, inputs


def _convert_table(path: Path, table: Table, recipe: ForecasterRecipe) -> Recording:
    period = recipe.data.period
    time_column = next(
        (name for name in get_time_column_names(recipe.data) if name in table.names), None
    )
    run_column = next((name for name in RUN_COLUMNS if name in table.names), None)
    if time_column is None and not period:
        raise InputError(f"{path}: has no array named t; add it, or set data.time or data.period")
    data_names = [
        name
        for name in table.names
        if name not in (*get_time_column_names(recipe.data), *RUN_COLUMNS)
    ]
    blocks, inputs = _select_columns(data_names, recipe)
    for name in (*(name for block in blocks for name in block), *inputs):
        if name not in table.names:
            raise InputError(
                f"{path}: has no column {name}, only {', '.join(table.names[:20])}; rename a "
                "column, or set model.columns and model.inputs in the recipe"
            )
    if not 0 < len(blocks[0]) <= MAX_COLUMNS or len({*map(len, blocks)}) > 1:
        raise InputError(
            f"{path}: expected 1 to {MAX_COLUMNS:,} state columns and the same number for each "
            f"derivative; got {[len(block) for block in blocks]}"
        )
    values = np.array([list(map(table.parse_numbers, block)) for block in blocks]).transpose(
        2, 0, 1
    )
    input_values = np.reshape(list(map(table.parse_numbers, inputs)), (len(inputs), len(values))).T
    labels = table.encode_labels(run_column) if run_column else np.zeros(len(values))
    if len(np.unique(labels)) == len(labels):  # unique labels are row numbers, not run identifiers
        labels = np.zeros(len(labels))
    timestamps: Array | None = (
        None if period or time_column is None else table.parse_numbers(time_column)
    )
    row_order, runs = np.argsort(labels, kind="stable"), []
    for row_indices in np.split(row_order, np.flatnonzero(np.diff(labels[row_order])) + 1):
        times: Array = (
            np.arange(len(row_indices), dtype=float) * (period or 0.0)
            if timestamps is None
            else timestamps[row_indices]
        )
        if len(unsorted_indices := np.flatnonzero(np.diff(times) <= 0)):
            raise InputError(
                f"{path}: {table.describe_row(row_indices[unsorted_indices[0] + 1])}: times are "
                f"unsorted or repeated: {times[unsorted_indices[0] + 1]:.15g} follows "
                f"{times[unsorted_indices[0]]:.15g}; sort the rows by time, identify runs in a "
                "column named run, or set data.period if there is no time column"
            )
        runs.append(Trajectory(times, values[row_indices], times, input_values[row_indices]))
    if not len(values):
        raise InputError(f"{path}: insufficient data: the table has no rows")
    return Recording(runs, tuple(blocks[0]), tuple(inputs))


def _read_file(path: Path, recipe: ForecasterRecipe) -> Recording:
    model = recipe.model
    if is_bag(path):
        return read_bag(path, recipe.data.topics, model.role)
    if path.suffix.lower() not in NUMPY_SUFFIXES:
        return _convert_table(path, read_csv(path, recipe.data), recipe)
    blocks, inputs = _select_columns((), recipe)
    return _convert_table(path, read_numpy(path, recipe.data, [*blocks[0], *inputs]), recipe)


def _prepare_base_runs(
    path: Path, runs: list[Trajectory], hold_time: float, notes: list[str]
) -> list[Trajectory]:
    """Convert poses to travel, split at jumps, and keep the segments with a known command."""
    continuous_runs = []
    for run in runs:
        commands = run.inputs if run.inputs.shape[1] == 3 else np.insert(run.inputs, 1, 0.0, axis=1)
        continuous_runs += split_at_jumps(
            run._replace(values=integrate_travel(run.values[:, 0])[:, None], inputs=commands)
        )
    segments = [
        segment
        for continuous_run in continuous_runs
        for segment in select_commanded_segments(continuous_run, hold_time)
    ]
    total_duration, retained_duration = (
        sum(np.ptp(run.times) for run in group) for group in (continuous_runs, segments)
    )
    if total_duration - retained_duration > 1.0:
        notes.append(
            f"dropped {total_duration - retained_duration:.0f} s of {total_duration:.0f} s with "
            f"no command in the preceding {hold_time:g} s; if the base holds its last command, "
            "increase data.hold in the recipe"
        )
    if axis := find_mismatched_axis(segments):
        raise InputError(
            f"{path}: {axis}: command magnitude does not match the measured motion; use m, rad "
            "and s, and data from one robot"
        )
    return segments


def read_data(path: Path, recipe: ForecasterRecipe) -> Recording:
    """Read a bag, a CSV or NumPy file, or a directory of them. Raises InputError."""
    files = _list_data_files(path)
    runs = list[Trajectory]()
    notes = list[str]()
    first_recording = None
    for file in files:
        recording = _read_file(file, recipe)
        first_recording = first_recording or recording
        if (
            recording[1:3] != first_recording[1:3]
            or recording.runs[0].values.shape[1] != first_recording.runs[0].values.shape[1]
        ):
            raise InputError(f"{file}: its columns differ from those of {files[0].name}")
        runs += recording.runs
        notes += [f"{file.name}: {note}" for note in recording.notes]
    assert first_recording is not None
    if recipe.model.role == "base":
        runs = _prepare_base_runs(path, runs, recipe.data.hold, notes)
        return Recording(runs, TRAVEL_COLUMNS, COMMAND_COLUMNS, tuple(notes))
    if recipe.model.role == "target":
        runs = [segment for run in runs for segment in split_at_jumps(run)]
    return first_recording._replace(runs=runs, notes=tuple(notes))


def generate_data(spec: GeneratedData, seed: int) -> Recording:
    rng, runs = np.random.default_rng(seed), []
    for _ in range(spec.runs):
        times = np.arange(0.0, spec.duration, 1.0 / rng.uniform(*spec.rate))
        positions = rng.normal(spec.sample_path(rng).get_position(times), rng.uniform(*spec.noise))
        runs.append(Trajectory(times, positions[:, None]))
    return Recording(runs, POSE_COLUMNS[:2])
