"""Second-order opinion dynamics: models are trained on the first 5 s and tested on the next 5."""

from collections.abc import Callable

import matplotlib.pyplot as plt
import torch
from torch import Tensor

from benchmarks.common.baseline_models import BASELINES, SOLVER, fit_baseline, roll_out_states
from benchmarks.common.tables import Table, parse_options
from node_models import integrate
from node_models.settings import Stage

STEP_COUNT, GROUP_SIZE = 50, 4  # GROUP_SIZE people in each of two groups
STAGES = [Stage(epochs=1000, steps=STEP_COUNT, learning_rate=0.01)]
Force = Callable[[Tensor, Tensor], Tensor]  # (x, x') -> x''


def sample_crossing_task(generator: torch.Generator) -> tuple[Force, Tensor]:
    """Sample eight initial states, at rest or moving, of one opinion that is attracted to zero."""
    initial_state = (2.0 * torch.rand(8, 2, 1, generator=generator) - 1.0) * torch.tensor(
        [[2.0], [1.0]]
    )
    return lambda x, v: -2.0 * x.tanh() - 0.2 * v, initial_state


def create_group_sampler(
    within_weight: float, between_weight: float
) -> Callable[[torch.Generator], tuple[Force, Tensor]]:
    """Create a sampler for x_i'' = mean_j w_ij tanh(x_j - x_i) - 0.2 x_i - 0.5 x_i'.

    w_ij is `within_weight` in a group and `between_weight` across groups. Positive weights attract.
    """
    group_indices = torch.arange(2 * GROUP_SIZE) // GROUP_SIZE
    weights = torch.where(group_indices == group_indices[:, None], within_weight, between_weight)

    def compute_force(x: Tensor, v: Tensor) -> Tensor:
        return (weights * (x[..., None, :] - x[..., None]).tanh()).mean(-1) - 0.2 * x - 0.5 * v

    def sample_task(generator: torch.Generator) -> tuple[Force, Tensor]:
        initial_state = torch.zeros(1, 2, 2 * GROUP_SIZE)
        initial_state[0, 0] = (
            2.0 * group_indices - 1.0 + 0.5 * torch.randn(2 * GROUP_SIZE, generator=generator)
        )
        return compute_force, initial_state

    return sample_task


TASKS = {
    "crossing": sample_crossing_task,
    "agree within, agree between": create_group_sampler(2.0, 1.0),
    "agree within, differ between": create_group_sampler(2.0, -1.0),
    "differ within, agree between": create_group_sampler(-2.0, 1.0),
    "differ within, differ between": create_group_sampler(-2.0, -1.0),
}


def compute_ground_truth(force: Force, initial_state: Tensor) -> Tensor:
    """Return x, x', x'' and x''' with shape (2 STEP_COUNT + 1, batch, 4, dim)."""

    def compute_derivative(_: Tensor, state: Tensor) -> Tensor:
        return torch.stack((state[:, 1], force(*state.unbind(1))), dim=1)

    x, v = (
        integrate(compute_derivative, initial_state, SOLVER.step / 5, 10 * STEP_COUNT)[::5]
        .movedim(2, 0)
        .contiguous()
    )
    a, jerk = torch.func.jvp(force, (x, v), (v, force(x, v)))
    return torch.stack((x, v, a, jerk), dim=2)


def main() -> None:
    args = parse_options(__doc__, seed_count=5, double_precision=False)
    table = Table(show_medians=True)
    _, axes = plt.subplots(len(TASKS), len(BASELINES), figsize=(17, 13), sharex=True, sharey="row")
    times = SOLVER.step * torch.arange(2 * STEP_COUNT + 1)
    for row, (task, sample_task) in zip(axes, TASKS.items(), strict=True):
        for seed in range(args.seeds):
            ground_truth = compute_ground_truth(*sample_task(torch.Generator().manual_seed(seed)))
            for axis, (name, baseline) in zip(row, BASELINES.items(), strict=True):
                field = fit_baseline(
                    baseline,
                    ground_truth[0],
                    ground_truth[: STEP_COUNT + 1],
                    STAGES,
                    seed,
                    activation="elu",
                )
                predicted = roll_out_states(field, ground_truth[0], 2 * STEP_COUNT)[:, :, 0]
                expected = ground_truth[:, :, 0]
                errors = (predicted - expected).square().mean((1, 2))
                table.add_metrics(
                    f"{task}: {name}",
                    training=errors[: STEP_COUNT + 1].mean(),
                    test=errors[STEP_COUNT + 1 :].mean(),
                )
                if not seed:
                    axis.plot(times, expected.flatten(1), "k", alpha=0.25, lw=3)
                    axis.plot(times, predicted.flatten(1), lw=1)
                    axis.set(
                        title=f"{name}: {task}",
                        ylim=1.5 * expected.abs().max() * torch.tensor([-1, 1]),
                    )
                    axis.title.set_size(9)
                    axis.axvline(times[STEP_COUNT], color="k", ls=":")
    table.print_and_save(args.out, "opinions")


if __name__ == "__main__":
    main()
