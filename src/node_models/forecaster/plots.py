"""Training reports: loss curves and forecasts of held-out data."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from node_safety_controller.array_types import Array

from .training import TrainingResult

PLOT_COUNT = 4  # columns and windows to plot


def compute_horizon_errors(result: TrainingResult) -> tuple[Array, Array]:
    """Return each column's RMS error at the horizon, for the model and for the baseline.

    The baseline is constant velocity, or a constant value if the data has no velocity block.
    """
    step, batch = result.model.solver.step, result.held_out
    observations = batch.history.observations.cpu().numpy()
    labels = batch.labels[-1, :, 0].cpu().numpy()
    baseline = observations[:, -1, 0]
    if observations.shape[2] > 1:
        baseline = baseline + observations[:, -1, 1] * step * batch.inputs.shape[1]
    predictions = result.forecasts[-1, :, 0].cpu().numpy()
    return np.sqrt(np.square(predictions - labels).mean(0)), np.sqrt(
        np.square(baseline - labels).mean(0)
    )


def describe_training(result: TrainingResult) -> str:
    architecture = result.model.architecture
    model_errors, baseline_errors = compute_horizon_errors(result)
    baseline_name = "at constant velocity" if architecture.block_count > 1 else "at constant value"
    lines = [
        f"held-out RMS error, {(architecture.horizon or 0) * result.model.solver.step:.3g} s ahead:"
    ]
    lines += [
        f"  {name}: {model_error:.3g}, against {baseline_error:.3g} {baseline_name}"
        for name, model_error, baseline_error in zip(
            architecture.columns[: 2 * PLOT_COUNT], model_errors, baseline_errors, strict=False
        )
    ]
    return "\n".join(lines)


def plot_training(result: TrainingResult, path: Path) -> None:
    model, batch = result.model, result.held_out
    names = model.architecture.columns[:PLOT_COUNT]
    figure = Figure(figsize=(4 * (len(names) + 1), 3.6), layout="constrained")
    loss_axis, *axes = figure.subplots(1, len(names) + 1)
    epochs, training_losses, validation_losses = np.transpose(result.training_state.curve)
    loss_axis.semilogy(epochs, training_losses, label="training, at the stage's horizon")
    loss_axis.semilogy(epochs, validation_losses, label="validation")
    loss_axis.set(xlabel="epoch", title="loss")
    loss_axis.legend()
    history, labels = batch.history.observations[:, :, 0].cpu(), batch.labels[:, :, 0].cpu()
    history_steps, forecast_steps = np.arange(1 - history.shape[1], 1), np.arange(len(labels))
    step, forecasts = model.solver.step, result.forecasts[:, :, 0].cpu()
    for column, (axis, name) in enumerate(zip(axes, names, strict=True)):
        for color_index, window in enumerate(
            np.linspace(0, len(history) - 1, PLOT_COUNT).astype(int)
        ):
            offset = 0.0 if model.architecture.sees_position else history[window, -1, column]
            axis.plot(
                step * history_steps,
                history[window, :, column] - offset,
                f"C{color_index}",
                alpha=0.4,
            )
            axis.plot(step * forecast_steps, labels[:, window, column] - offset, f"C{color_index}")
            axis.plot(
                step * forecast_steps, forecasts[:, window, column] - offset, f"C{color_index}--"
            )
        axis.set_title(f"{name[:30]}: held out, and forecast (dashed)", parse_math=False)
        axis.set_xlabel("time from forecast start (s)")
    figure.savefig(path, dpi=90)
