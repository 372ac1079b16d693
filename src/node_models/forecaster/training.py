"""Training of a forecaster on a recording."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from node_safety_controller.config.validation import validate_settings
from node_safety_controller.errors import InputError

from ..data.derivatives import select_smoothing_width
from ..data.trajectories import Recording, Trajectory
from ..settings import Solver, Stage
from ..training.loop import TrainingState, run_training_loop
from ..training.losses import compute_late_weighted_loss
from .model import Forecaster
from .settings import ForecasterArchitecture, ForecasterRecipe
from .windows import Batch, WindowDataset, compute_time_grid

# the default `model.gap` in median intervals, and its minimum in s
GAP_INTERVALS, MIN_GAP = 5.0, 0.5
MIN_RUNS_FOR_RUN_SPLIT = 5  # with fewer runs, the end of each run is held out instead of whole runs
MIN_TRAINING_WINDOWS = 20
MAX_VALIDATION_WINDOWS = 256
MAX_ELEMENTS = 100_000_000  # on the solver grid, and in one batch


class TrainingData(NamedTuple):
    recipe: ForecasterRecipe  # with all data-dependent fields filled in
    training: WindowDataset
    held_out: WindowDataset


class TrainingResult(NamedTuple):
    model: Forecaster
    training_state: TrainingState
    held_out: Batch
    forecasts: Tensor  # for `held_out`


def _complete_recipe(
    recipe: ForecasterRecipe, data: Recording
) -> tuple[ForecasterRecipe, list[Trajectory]]:
    """Return `recipe` with omitted fields inferred from `data`, and the runs split at gaps."""
    intervals = np.concatenate([[], *(np.diff(run.times) for run in data.runs)])
    if not len(intervals):
        raise InputError("insufficient data: no run has at least 2 samples")
    model, solver, interval = recipe.model, recipe.solver, float(np.median(intervals))
    if interval > 1.0 + 1e-6 and not model.gap:
        raise InputError(
            f"the median sample interval is {interval:g} s; give time in seconds, at 1 Hz or more"
        )
    if "step" not in solver.model_fields_set:
        solver = Solver(method=solver.method, step=min(max(float(f"{interval:.4g}"), 0.001), 1.0))
    gap = model.gap or max(GAP_INTERVALS * interval, MIN_GAP)
    runs = [segment for run in data.runs for segment in run.split(np.diff(run.times) > gap)]
    inferred_fields = {
        "columns": data.columns,
        "inputs": data.inputs,
        "gap": gap,
        "horizon": model.horizon or max(stage.steps for stage in recipe.stages),
    }
    if model.smoothing is None:
        inferred_fields["smoothing"] = select_smoothing_width(
            [run for run in runs if len(run.times) > 1] or data.runs, model.block_count
        )
    model = validate_settings(
        ForecasterArchitecture, model.model_dump() | inferred_fields, "the recipe", ("model",)
    )
    return recipe.model_copy(update={"model": model, "solver": solver}), runs


def _split_runs(
    runs: list[Trajectory], fraction: float
) -> tuple[list[Trajectory], list[Trajectory]]:
    """Return the training and held-out runs, holding out about `fraction` of the samples.

    The split is never random within a run, since adjacent windows would leak the labels.
    """
    cumulative_counts = np.cumsum([len(run.times) for run in runs])
    if len(runs) >= MIN_RUNS_FOR_RUN_SPLIT:
        split_index = (
            int(abs(cumulative_counts[:-1] - (1.0 - fraction) * cumulative_counts[-1]).argmin()) + 1
        )
        if (
            fraction / 2
            < 1.0 - cumulative_counts[split_index - 1] / cumulative_counts[-1]
            < 2 * fraction
        ):
            return runs[:split_index], runs[split_index:]
    split_points = [(run, round((1.0 - fraction) * len(run.times))) for run in runs]
    return (
        [run.select_range(0, split_index) for run, split_index in split_points],
        [run.select_range(split_index, len(run.times)) for run, split_index in split_points],
    )


def prepare_training_data(recipe: ForecasterRecipe, data: Recording) -> TrainingData:
    """Complete `recipe` and split `data`. Raises InputError if the data is too small or large."""
    recipe, runs = _complete_recipe(recipe, data)
    model, step = recipe.model, recipe.solver.step
    window_length = model.history_length + max(
        model.horizon or 0, *(stage.steps for stage in recipe.stages)
    )
    durations = [float(run.times[-1] - run.times[0]) for run in runs]
    sample_size = model.block_count * len(model.columns) + len(data.inputs)
    if (
        sample_size
        * max(sum(durations) / step, window_length * max(recipe.batch, MAX_VALIDATION_WINDOWS))
        > MAX_ELEMENTS
    ):
        raise InputError(
            f"the resampled data or a batch exceeds {MAX_ELEMENTS:,} elements; increase "
            f"solver.step ({step:g} s), or use less data or fewer steps"
        )
    # At the limit, backpropagation takes about 3 GB.
    if recipe.batch * window_length * sum(model.hidden) > MAX_ELEMENTS:
        raise InputError(
            f"batch x steps x hidden is {recipe.batch} x {window_length} x {sum(model.hidden)}, "
            f"over the limit of {MAX_ELEMENTS:,}; reduce one of them in the recipe"
        )

    def select_usable_runs(subset: list[Trajectory]) -> list[Trajectory]:
        return [run for run in subset if len(compute_time_grid(run, model, step)) >= window_length]

    subsets = [
        select_usable_runs(subset)
        for subset in _split_runs(select_usable_runs(runs), recipe.validation)
    ]
    window_counts = [
        sum(len(compute_time_grid(run, model, step)) - window_length + 1 for run in subset)
        for subset in subsets
    ]
    if window_counts[0] < MIN_TRAINING_WINDOWS or not window_counts[1]:
        min_run_duration = (window_length + 3) * step + (model.smoothing or 0.0)
        min_single_run_duration = max(
            min_run_duration / recipe.validation,
            2 * (min_run_duration + MIN_TRAINING_WINDOWS * step),
        )
        raise InputError(
            f"insufficient data: the longest run without a gap lasts {max(durations):.3g} s, but "
            f"the recipe requires one run of {min_single_run_duration:.3g} s, or "
            f"{MIN_TRAINING_WINDOWS + MIN_RUNS_FOR_RUN_SPLIT} runs of {min_run_duration:.3g} s; "
            "record more data, or reduce the stages' steps"
        )
    return TrainingData(recipe, *(WindowDataset(subset, model, step) for subset in subsets))


def train_forecaster(
    training_data: TrainingData, device: torch.device | str = "cpu", **options: Any
) -> TrainingResult:
    """Seed torch's generator and train, passing `options` to `run_training_loop`.

    Raises InputError if training diverges.
    """
    recipe, training, held_out = training_data
    torch.manual_seed(recipe.seed)
    model = Forecaster(recipe.model, recipe.solver, training.compute_scales()).to(device)
    start_indices = {
        stage.steps: training.find_start_indices(stage.steps) for stage in recipe.stages
    }
    horizon = recipe.model.horizon or 1
    validation_indices = held_out.find_start_indices(horizon)
    validation_indices = validation_indices[
        torch.linspace(
            0, len(validation_indices) - 1, min(len(validation_indices), MAX_VALIDATION_WINDOWS)
        ).long()
    ]
    validation_batch = held_out.create_batch(validation_indices, horizon, device)

    def compute_batch_loss(batch: Batch, block_count: int | None, power: float) -> Tensor:
        errors = model(model.estimate_state(batch.history), batch.inputs) - batch.labels
        errors = (errors / model.observation_scale)[:, :, :block_count]
        return compute_late_weighted_loss(errors, torch.zeros_like(errors), power)

    def compute_stage_loss(stage: Stage) -> Tensor:
        sampled_indices = start_indices[stage.steps][
            torch.randint(len(start_indices[stage.steps]), (recipe.batch,))
        ]
        return compute_batch_loss(
            training.create_batch(sampled_indices, stage.steps, device),
            recipe.supervised,
            recipe.late_power,
        )

    def compute_validation_loss() -> float:
        return float(compute_batch_loss(validation_batch, 1, 0.0))

    training_state = run_training_loop(
        model, recipe.stages, compute_stage_loss, validate=compute_validation_loss, **options
    )
    initial_loss, *trained_losses = (entry[2] for entry in training_state.curve)
    if not min(trained_losses) < 2.0 * initial_loss + 1e-3:
        raise InputError(
            f"stages: training diverged: the validation loss rose from {initial_loss:.2e} to "
            f"{min(trained_losses):.2e}; reduce learning_rate"
        )
    with torch.no_grad():
        forecasts = model(model.estimate_state(validation_batch.history), validation_batch.inputs)
    return TrainingResult(model.eval(), training_state, validation_batch, forecasts)
