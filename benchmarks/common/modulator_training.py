"""Training and evaluation of forecasters with and without modulators, under equal conditions."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.interpolate import RBFInterpolator

from node_models.data.trajectories import Recording, Trajectory
from node_models.forecaster.model import Forecaster, HistoryWindow, StateEstimate
from node_models.forecaster.settings import ForecasterRecipe
from node_models.forecaster.training import prepare_training_data, train_forecaster
from node_models.forecaster.windows import create_history_window
from node_models.invariance import Spec
from node_safety_controller.array_types import Array

STEP = 0.1


class Sample(NamedTuple):
    observations: Array  # (runs, samples, columns), with noise
    ground_truth: Array
    factors: Array  # (runs, factors)


# (rng, run_count, sample_count) -> Sample
SampleGenerator = Callable[[np.random.Generator, int, int], Sample]


def create_stages(*stage_values: tuple[int, int, float]) -> list[dict]:
    return [
        dict(zip(("epochs", "steps", "learning_rate"), values, strict=True))
        for values in stage_values
    ]


def create_trajectories(observations: Array) -> list[Trajectory]:
    return [Trajectory(STEP * np.arange(len(values)), values[:, None]) for values in observations]


def train_model(
    observations: Array, architecture: dict[str, Any], seed: int, **recipe_options: Any
) -> Forecaster:
    recipe = ForecasterRecipe(model=architecture, seed=seed, validation=0.1, **recipe_options)
    columns = tuple(map(str, range(observations.shape[-1])))
    return train_forecaster(
        prepare_training_data(recipe, Recording(create_trajectories(observations), columns))
    ).model


@torch.no_grad()
def estimate_state(model: Forecaster, observations: Array) -> StateEstimate:
    """Estimate each run's state from `observations` alone."""
    architecture = model.architecture
    histories = [
        create_history_window(trajectory, trajectory.times, architecture, STEP)
        for trajectory in create_trajectories(observations)
    ]
    return model.estimate_state(HistoryWindow(*map(torch.cat, zip(*histories, strict=True))))


@torch.no_grad()
def compute_forecast(
    model: Forecaster, estimate: StateEstimate, step_count: int, specs: Sequence[Spec] = ()
) -> Array:
    """Return the forecast with shape (runs, step_count, columns), excluding the current sample."""
    inputs = torch.zeros(len(estimate.state), step_count, 0)
    states = (
        model.forecast_with_specs(estimate, inputs, specs) if specs else model(estimate, inputs)
    )
    return states[1:, :, 0].transpose(0, 1).numpy()


def compute_r_squared(codes: Array, factors: Array, linear: bool = False) -> float:
    """Return the R² of a regression from `codes` to `factors`, averaged over the factors.

    The regression is fitted on the first half of the runs and scored on the second half.
    """
    codes, train_count = (codes - codes.mean(0)) / codes.std(0), len(codes) // 2
    smoothing = 1e9 if linear else 1.0  # 1e9 reduces the thin-plate spline to its linear part
    predicted = RBFInterpolator(codes[:train_count], factors[:train_count], smoothing=smoothing)(
        codes[train_count:]
    )
    return float(
        np.mean(
            1 - np.square(predicted - factors[train_count:]).mean(0) / factors[train_count:].var(0)
        )
    )
