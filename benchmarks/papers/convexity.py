"""Jensen's inequality as a spec: the state is (a^2, b^2, ((a + b) / 2)^2), and b approaches a."""

import matplotlib.pyplot as plt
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

SAMPLE_COUNT, WINDOW_LENGTH = 100, 10
STEP = 10 / (SAMPLE_COUNT - 1)
PRETRAINING_ITERATIONS, FINE_TUNING_ITERATIONS = 3000, 200  # fine-tuning is per method
NORMAL = (0.5, 0.5, -1.0)
GAIN_RANGE = (1.0, 20.0)  # RK4 at this step is unstable for gains from 28


def h(x: Tensor) -> Tensor:
    return (x[..., 0] + x[..., 1]) / 2 - x[..., 2]


def project_onto_safe_set(x: Tensor) -> Tensor:
    normal = torch.tensor(NORMAL)
    return x - h(x).clamp(max=0.0)[..., None] * normal / normal.square().sum()


def main() -> None:
    args, table = parse_options(__doc__), Table()
    a, separation = torch.linspace(0, 10, SAMPLE_COUNT), torch.linspace(2, 0.1, SAMPLE_COUNT)
    ground_truth = torch.stack((a, a + separation, a + separation / 2), dim=1).square()
    windows = cut_windows([ground_truth], WINDOW_LENGTH)
    field = Network(3, 50, 3, features=lambda x: x / 25 - 1, scale=10.0)
    route = OutputLayer(field.layers[1], columns=range(6))
    _, axes = plt.subplots(1, 4, figsize=(15, 3.5), sharey=True)
    for seed in range(args.seeds):
        model = Invariant(field, [Spec(h, 10.0, learn=GAIN_RANGE)], route, backend="traced")
        roll_out = torch.no_grad(
            lambda f: roll_out_model(f, ground_truth[:1], STEP, SAMPLE_COUNT, GRID_REFINEMENT)[:, 0]
        )
        field.reset_weights(seed)
        fit_model(field, windows, STEP, PRETRAINING_ITERATIONS, 1e-3, seed)
        pretrained_weights = copy_weights(field)
        fit_model(field, windows, STEP, FINE_TUNING_ITERATIONS, 1e-4, seed)
        paths = {"plain": roll_out(field)}
        paths |= {
            "projection": project_onto_safe_set(paths["plain"]),
            "output layer": roll_out(model),
        }
        field.load_state_dict(pretrained_weights)
        fit_model(model, windows, STEP, FINE_TUNING_ITERATIONS, 1e-4, seed)
        paths["output layer, in the loop"] = roll_out(model)
        for ax, (name, x) in zip(axes, paths.items(), strict=True):
            table.add_metrics(
                name,
                min_h=h(x).min(),
                run_mse=(x[::GRID_REFINEMENT] - ground_truth).square().mean(),
            )
            ax.plot(torch.linspace(0, 10, len(x)), h(x), lw=1)
            ax.set(title=name, xlabel="t")
    for ax in axes:
        ax.plot(a, h(ground_truth), "k:")
        ax.axhline(0, color="red", lw=0.5)
    axes[0].set_ylabel("h")
    table.print_and_save(args.out, "convexity")


if __name__ == "__main__":
    main()
