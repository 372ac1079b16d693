"""The HiDeS paper's chase: eight robots train on one path for 20 s, then extrapolate for 10 s."""

import matplotlib.pyplot as plt
import torch
from torch import Tensor

from benchmarks.common.baseline_models import (
    BASELINES,
    SOLVER,
    fit_baseline,
    get_velocity,
    roll_out_states,
)
from benchmarks.common.tables import Table, parse_options
from node_models.energy import energy, integrate_capped
from node_models.settings import Stage, TargetPath

ROBOT_COUNT, TRAINING_STEPS, EXTRAPOLATION_STEPS = 8, 200, 100
STAGES = [Stage(epochs=1000, steps=TRAINING_STEPS, learning_rate=0.01)]
ENERGY_CAP = 1000.0  # tracking the target needs 1,192, so the paper's 5,000 is never active


def compute_target_states(step_count: int) -> Tensor:
    """Return x, x', x'' and x''' of the target, with shape (step_count + 1, 1, 4, 2)."""
    path, t = TargetPath(), SOLVER.step * torch.arange(step_count + 1)
    labels = torch.zeros(step_count + 1, 1, 4, 2)
    labels[:, 0, 0, 0], labels[:, 0, 1, 0] = path.speed * t, path.speed
    for k in range(4):
        angle = path.frequency * t + path.phase + k * torch.pi / 2
        labels[:, 0, k, 1] = path.amplitude * path.frequency**k * angle.sin()
    return labels


def main() -> None:
    args = parse_options(__doc__, seed_count=5, double_precision=False)
    table = Table(show_medians=True)
    ground_truth = compute_target_states(TRAINING_STEPS + EXTRAPOLATION_STEPS)
    _, axes = plt.subplots(2, 3, figsize=(15, 6))

    def add_metrics(name: str, states: Tensor, velocities: Tensor) -> None:
        errors = (states - ground_truth[:, :, :1]).norm(dim=-1)[:, :, 0]
        used_energy = energy(velocities[1 : TRAINING_STEPS + 1, None])
        table.add_metrics(
            name,
            at_20_s=errors[TRAINING_STEPS].mean(),
            lost=errors[TRAINING_STEPS + 1 :].mean(),
            energy=used_energy,
        )

    for seed in range(args.seeds):
        # The robots start at rest, in a 6 m square centered on the origin.
        initial_state = torch.zeros(ROBOT_COUNT, 3, 2)
        initial_state[:, 0] = (
            6.0 * torch.rand(ROBOT_COUNT, 2, generator=torch.Generator().manual_seed(seed)) - 3.0
        )
        labels = ground_truth[: TRAINING_STEPS + 1]
        for axis, (name, baseline) in zip(axes.flat, BASELINES.items(), strict=False):
            field = fit_baseline(baseline, initial_state, labels, STAGES, seed, power=4)
            states = roll_out_states(field, initial_state, TRAINING_STEPS + EXTRAPOLATION_STEPS)
            add_metrics(name, states, get_velocity(field, states))
            if not seed:
                axis.plot(*ground_truth[:, 0, 0].T, "k", lw=3, alpha=0.3)
                axis.plot(*states[: TRAINING_STEPS + 1, :, 0].permute(2, 0, 1), "C0", lw=0.7)
                axis.plot(*states[TRAINING_STEPS:, :, 0].permute(2, 0, 1), "C3--", lw=0.7)
                axis.set(title=name, xlim=(-4, 17), ylim=(-5, 5))
        penalized_field = fit_baseline(
            baseline, initial_state, labels, STAGES, seed, power=4, energy_cap=ENERGY_CAP
        )
        states = roll_out_states(
            penalized_field, initial_state, TRAINING_STEPS + EXTRAPOLATION_STEPS
        )
        add_metrics(f"{name}, penalty at {ENERGY_CAP:g}", states, states[:, :, 1])
        capped_states = integrate_capped(
            field, initial_state[None], SOLVER.step, TRAINING_STEPS, ENERGY_CAP, gain=1.0
        )[:, 0]
        capped_states = torch.cat(
            (capped_states, roll_out_states(field, capped_states[-1], EXTRAPOLATION_STEPS)[1:])
        )
        add_metrics(f"{name}, invariant at {ENERGY_CAP:g}", capped_states, capped_states[:, :, 1])
        if not seed:
            for label, method_states in (("penalty", states), ("invariant", capped_states)):
                used_energy = (
                    method_states[1 : TRAINING_STEPS + 1, :, 1].square().sum((1, 2)).cumsum(0)
                )
                axes[1, 2].plot(used_energy, label=f"{label} at {ENERGY_CAP:g}")
    axes[1, 2].set(title="energy", xlabel="step")
    axes[1, 2].legend()
    table.print_and_save(args.out, "lost_target")


if __name__ == "__main__":
    main()
