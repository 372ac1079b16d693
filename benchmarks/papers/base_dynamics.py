"""The 1 s forecast error of the shipped `base` recipe, trained on one bag and tested on another."""

import matplotlib.pyplot as plt
import numpy as np
import torch

from benchmarks.common.tables import Table, parse_options
from node_models.data.bag import read_bag
from node_models.data.loader import read_data
from node_models.data.motion import integrate_travel, reconstruct_poses
from node_models.forecaster.training import prepare_training_data, train_forecaster
from node_models.forecaster.windows import WindowDataset
from node_models.training.recipes import load_recipe

HORIZON_STEPS = 10


def main() -> None:
    args = parse_options(
        __doc__, 5, double_precision=False, training="training bag", test="test bag"
    )
    recipe, table = load_recipe("base"), Table(show_medians=True)
    data = read_data(args.training, recipe)
    # Use the test bag from its first command onward, with a zero-order hold on commands.
    trajectory = read_bag(args.test, recipe.data.topics, "base").runs[0]
    recorded = trajectory.values[:, 0].copy()
    recorded[:, 2] = np.unwrap(recorded[:, 2])
    times, ground_truth = trajectory.times, trajectory._replace(values=recorded[:, None])
    trajectory = trajectory._replace(values=integrate_travel(recorded)[:, None])
    trajectory = trajectory.select_range(
        np.searchsorted(trajectory.times, trajectory.input_times[0]), len(trajectory.times)
    )
    for seed in range(args.seeds):
        model = train_forecaster(
            prepare_training_data(recipe.model_copy(update={"seed": seed}), data)
        ).model
        dt = model.solver.step
        windows = WindowDataset([trajectory], model.architecture, model.solver.step)
        start_indices = windows.find_start_indices(HORIZON_STEPS)
        batch = windows.create_batch(start_indices, HORIZON_STEPS)
        with torch.no_grad():
            forecast = model(model.estimate_state(batch.history), batch.inputs)[:, :, 0].numpy()

        # The ground truth is the recorded pose, without smoothing.
        end_times = times[-1] - dt * np.arange(len(start_indices))[::-1]
        start_poses = ground_truth.interpolate(end_times - HORIZON_STEPS * dt)
        end_poses = ground_truth.interpolate(end_times)
        pose_changes = end_poses - start_poses
        body_displacements = (pose_changes[:, 0] + 1j * pose_changes[:, 1]) * np.exp(
            -1j * start_poses[:, 2]
        )

        commanded_twists = batch.inputs.transpose(0, 1).numpy()
        current_twists = batch.history.observations[:, -1, 1].numpy()
        twists = {
            "Does as it is told": commanded_twists,
            "Keeps its twist": np.broadcast_to(current_twists, commanded_twists.shape),
        }
        paths = {
            name: np.pad(dt * twist.cumsum(axis=0), ((1, 0), (0, 0), (0, 0)))
            for name, twist in twists.items()
        }
        for name, path in (paths | {"Learned": forecast}).items():
            x, y, yaw = reconstruct_poses(path)[-1].T
            position_errors = abs(x + 1j * y - body_displacements)
            yaw_errors = abs(yaw - pose_changes[:, 2])
            table.add_metrics(
                name,
                mean_m=position_errors.mean(),
                rms_m=np.sqrt(np.square(position_errors).mean()),
                mean_rad=yaw_errors.mean(),
            )
            if not seed:
                plt.plot(end_times - times[0], position_errors, label=name)
    plt.gca().set(xlabel="s", ylabel="1 s forecast error (m)")
    plt.legend()
    table.print_and_save(args.out, "dynamics")


if __name__ == "__main__":
    main()
