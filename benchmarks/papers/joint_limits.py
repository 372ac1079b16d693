"""HalfCheetah and Walker2d: prediction of 17 joint values, each bounded by its training range."""

from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import torch
from torch import Tensor

from benchmarks.common.invariance_training import (
    GRID_REFINEMENT,
    Network,
    copy_weights,
    cut_windows,
    fit_model,
    roll_out_model,
)
from benchmarks.common.tables import Table, parse_options
from node_models.invariance import Invariant, OutputLayer, Spec

STEP, WINDOW_LENGTH = 0.1, 20  # one sample is 0.1 time units
FINE_TUNING_ITERATIONS = 50  # per method, after the shared pretraining
SUBSTEPS = 2  # with 1, the network fits RK4's error and is inaccurate on the refined grid
GAIN_RANGE = (1.0, 20.0)  # RK4 at this step is unstable for gains from 28
FILE_SPLITS = {"cheetah": (slice(15, 25), slice(5, 15)), "walker": (slice(10, 40), slice(0, 10))}


class Limits(NamedTuple):
    low: Tensor
    high: Tensor

    def h(self, x: Tensor) -> Tensor:
        return torch.cat((x - self.low, self.high - x), dim=-1)


def create_network() -> Network:
    return Network(17, 64, 64, 17, scale=10.0)


def create_invariant(field: Network, limits: Limits, backend: str) -> Invariant:
    route = OutputLayer(field.layers[-1], columns=[0])
    return Invariant(field, [Spec(limits.h, 10.0, learn=GAIN_RANGE)], route, backend=backend)


def load_dataset(directory: Path, name: str) -> tuple[Tensor, Tensor, Limits]:
    """Return training windows, test windows and limits, standardized by the training set."""
    trajectories = [
        torch.from_numpy(np.load(path)).double() for path in sorted(directory.glob("*.npy"))
    ]
    if len(trajectories) < max(split.stop for split in FILE_SPLITS[name]):
        raise SystemExit(
            f"{directory}: too few .npy files ({len(trajectories)}); "
            f"set data to the parent directory of {name}/"
        )
    training_samples = torch.cat(trajectories[FILE_SPLITS[name][0]])
    train, test = (
        [
            (trajectory - training_samples.mean(0)) / training_samples.std(0)
            for trajectory in trajectories[split]
        ]
        for split in FILE_SPLITS[name]
    )
    limits = Limits(*torch.cat(train).aminmax(dim=0))
    windows = cut_windows(test, WINDOW_LENGTH, WINDOW_LENGTH // 2)
    within_limits = limits.h(windows[0]).amin(-1) >= 0.0  # invariance requires h >= 0 initially
    print(
        f"{name}: {within_limits.sum()} of {len(within_limits)} test windows "
        "start within the limits"
    )
    return cut_windows(train, WINDOW_LENGTH), windows[:, within_limits], limits


def main() -> None:
    args, table = parse_options(__doc__, data="directory containing cheetah/ and walker/"), Table()
    _, axes = plt.subplots(1, 2, figsize=(13, 4))
    for ax, name in zip(axes, FILE_SPLITS, strict=True):
        (train, test, limits), field = load_dataset(args.data / name, name), create_network()
        for seed in range(args.seeds):
            model = create_invariant(field, limits, "traced")
            roll_out = torch.no_grad(
                lambda f, initial_states=test[0]: roll_out_model(
                    f, initial_states, STEP, WINDOW_LENGTH, GRID_REFINEMENT
                )
            )
            field.reset_weights(seed)
            fit_model(
                field, train[:2], STEP, 3000, 3e-3, seed, batch_size=128, refinement=2 * SUBSTEPS
            )
            fit_model(field, train, STEP, 300, 3e-4, seed, refinement=SUBSTEPS)
            pretrained_weights = copy_weights(field)
            fit_model(field, train, STEP, FINE_TUNING_ITERATIONS, 1e-4, seed, refinement=SUBSTEPS)
            paths = {"plain": roll_out(field)}
            paths |= {"clipping": paths["plain"].clamp(*limits), "output layer": roll_out(model)}
            field.load_state_dict(pretrained_weights)
            fit_model(model, train, STEP, FINE_TUNING_ITERATIONS, 1e-4, seed, refinement=SUBSTEPS)
            paths["output layer, in the loop"] = roll_out(model)
            for method, x in paths.items():
                error = (x[::GRID_REFINEMENT] - test).square().mean()
                min_h = limits.h(x).amin((0, 2))
                table.add_metrics(
                    f"{name}, {method}",
                    min_h=min_h.min(),
                    test_mse=error,
                    broken=(min_h < -1e-6).sum(),
                )
        # Plot the worst violation of the last seed.
        _, window_index, limit_index = np.unravel_index(
            int(limits.h(paths["plain"]).argmin()), (*x.shape[:2], 34)
        )
        for method, x in paths.items():
            ax.plot(
                torch.arange(len(x)) / GRID_REFINEMENT,
                limits.h(x)[:, window_index, limit_index],
                label=method,
            )
        ax.plot(limits.h(test)[:, window_index, limit_index], "k:", label="recorded")
        ax.axhline(0, color="red", lw=0.5)
        ax.set(title=f"{name}, joint value {limit_index % 17}", xlabel="sample", ylabel="h")
        ax.legend()
    table.print_and_save(args.out, "joints")


if __name__ == "__main__":
    main()
