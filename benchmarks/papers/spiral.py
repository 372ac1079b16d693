"""A cubic spiral among obstacles that are present in the training data, and others that are not."""

from typing import NamedTuple

import matplotlib.pyplot as plt
import torch
from torch import Tensor, nn

from benchmarks.common.invariance_training import (
    GAIN_RANGE,
    GRID_REFINEMENT,
    Network,
    copy_weights,
    cut_windows,
    fit_model,
    roll_out_model,
)
from benchmarks.common.tables import Table, parse_options
from node_models.invariance import AffineInput, HiddenLayer, Invariant, OutputLayer, Route, Spec

STEP, SAMPLE_COUNT, WINDOW_LENGTH, RADIUS = 0.025, 1000, 10, 0.2
PRETRAINING_ITERATIONS, FINE_TUNING_ITERATIONS = 2000, 100  # fine-tuning is per method
COLUMNS, ROWS = range(6), range(25)  # with 6 or 12 rows, tanh saturates before it can steer


class Obstacles(NamedTuple):
    discs: Tensor  # centers
    squares: Tensor  # centers; the safe set is dx^4 + dy^4 >= r^4

    def h(self, x: Tensor) -> Tensor:
        discs = (x[..., None, :] - self.discs).square().sum(-1) - RADIUS**2
        if not len(self.squares):
            return discs
        squares = (x[..., None, :] - self.squares).pow(4).sum(-1) - RADIUS**4
        return torch.cat((discs, squares), dim=-1)

    def project_onto_safe_set(self, x: Tensor) -> Tensor:
        """Move each point of `x` that is inside an obstacle radially out to its boundary."""
        for centers, power in ((self.discs, 2), (self.squares, 4)):
            for center in centers:
                distance = (x - center).norm(power, dim=-1, keepdim=True)
                x = center + (x - center) * (RADIUS / distance).clamp(min=1.0)
        return x


def create_obstacle_cases() -> dict[str, Obstacles]:
    training_obstacles = Obstacles(torch.tensor([[0, 1.3], [-1.03, 0]]), torch.zeros(0, 2))
    held_out_obstacles = Obstacles(
        torch.tensor([[0, 1.2], [-0.9, 0]]), torch.tensor([[-0.1, -1.1], [0.8, 0.1]])
    )
    return {"seen": training_obstacles, "unseen": held_out_obstacles}


def create_network() -> Network:
    return Network(2, 50, 2, features=lambda x: x**3 / 4, scale=4.0)


def create_routes(field: Network) -> dict[str, tuple[Route, float]]:
    """Return each route through `field` with its barrier gain."""
    return {
        "output layer": (OutputLayer(field.layers[1], columns=COLUMNS), 20.0),
        "hidden layer": (HiddenLayer(field.layers[0], rows=ROWS), 30.0),
    }


@torch.no_grad()
def compute_ground_truth(obstacles: Obstacles | None) -> Tensor:
    """Integrate the spiral. A barrier on its two cross terms avoids `obstacles`, if given."""
    cross_coefficients, initial_state = torch.tensor([-2.0, 2.0]), torch.tensor([[2.0, 0.0]])

    def field(t: Tensor, x: Tensor, coefficients: Tensor = cross_coefficients) -> Tensor:
        return -0.1 * x**3 + coefficients * x.flip(-1) ** 3

    if obstacles:
        field = Invariant(field, [obstacles.h], AffineInput(cross_coefficients), backend="traced")
    return roll_out_model(field, initial_state, STEP, SAMPLE_COUNT, 4)[::4, 0]


@torch.no_grad()
def evaluate_model(
    table: Table,
    name: str,
    model: nn.Module,
    obstacles: Obstacles,
    ground_truth: Tensor,
    project: bool = False,
) -> Tensor:
    """Score a full rollout and windows that start on `ground_truth`; return the full rollout."""
    windows = cut_windows([ground_truth], WINDOW_LENGTH, WINDOW_LENGTH)
    full_rollout = roll_out_model(model, ground_truth[:1], STEP, SAMPLE_COUNT, GRID_REFINEMENT)[
        :, 0
    ]
    window_rollouts = roll_out_model(model, windows[0], STEP, WINDOW_LENGTH, GRID_REFINEMENT)
    if project:
        full_rollout = obstacles.project_onto_safe_set(full_rollout)
        window_rollouts = obstacles.project_onto_safe_set(window_rollouts)
    table.add_metrics(
        name,
        min_h=min(obstacles.h(full_rollout).min(), obstacles.h(window_rollouts).min()),
        run_mse=(full_rollout[::GRID_REFINEMENT] - ground_truth).square().mean(),
        window_mse=(window_rollouts[::GRID_REFINEMENT] - windows).square().mean(),
    )
    return full_rollout


def main() -> None:
    args, table, field = parse_options(__doc__), Table(), create_network()
    _, axes = plt.subplots(2, 4, figsize=(15, 7.5), sharex=True, sharey=True)
    for row, (case, obstacles) in zip(axes, create_obstacle_cases().items(), strict=True):
        ground_truth = compute_ground_truth(obstacles)
        windows = cut_windows(
            [ground_truth if case == "seen" else compute_ground_truth(None)], WINDOW_LENGTH
        )
        models = {
            name: Invariant(
                field, [Spec(obstacles.h, gain, learn=GAIN_RANGE)], route, backend="compiled"
            )
            for name, (route, gain) in create_routes(field).items()
        }
        gains = {name: copy_weights(model.barriers) for name, model in models.items()}
        for seed in range(args.seeds):
            field.reset_weights(seed)
            fit_model(field, windows, STEP, PRETRAINING_ITERATIONS, 1e-2, seed, batch_size=64)
            pretrained_weights = copy_weights(field)
            fit_model(field, windows, STEP, FINE_TUNING_ITERATIONS, 3e-4, seed)
            paths = {
                "plain": evaluate_model(table, f"{case}, plain", field, obstacles, ground_truth),
                "projection": evaluate_model(
                    table, f"{case}, projection", field, obstacles, ground_truth, True
                ),
            }
            for name, model in models.items():
                model.barriers.load_state_dict(gains[name])
                paths[name] = evaluate_model(
                    table, f"{case}, {name}", model, obstacles, ground_truth
                )
            for name, model in models.items() if case == "seen" else ():
                field.load_state_dict(pretrained_weights)
                fit_model(model, windows, STEP, FINE_TUNING_ITERATIONS, 3e-4, seed)
                paths[name] = evaluate_model(
                    table, f"{case}, {name}, in the loop", model, obstacles, ground_truth
                )
            for ax, (name, path) in zip(row, paths.items(), strict=True):
                ax.plot(*path.T, lw=0.8)
                ax.set(title=f"{case}: {name}", aspect="equal")
        grid = torch.cartesian_prod(*[torch.linspace(-2, 2, 300)] * 2).view(300, 300, 2)
        for ax in row:
            ax.contourf(*grid.unbind(-1), obstacles.h(grid).amin(-1), [-1, 0], colors="mistyrose")
            ax.plot(*ground_truth.T, "k:", lw=0.8)
    table.print_and_save(args.out, "spiral")


if __name__ == "__main__":
    main()
