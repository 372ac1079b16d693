"""Modulators on sine and predator-prey data, with forecasts to three times the training length."""

from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from scipy.integrate import solve_ivp

from benchmarks.common.modulator_training import (
    STEP,
    Sample,
    SampleGenerator,
    compute_forecast,
    compute_r_squared,
    create_stages,
    estimate_state,
    train_model,
)
from benchmarks.common.tables import Table, parse_options
from node_models.invariance import Spec

TEST_RUN_COUNT = 600


def generate_sines(rng: np.random.Generator, run_count: int, sample_count: int) -> Sample:
    amplitude, frequency, phase = rng.uniform((1, 0.5, 0), (4, 1, 1), (run_count, 3)).T[..., None]
    ground_truth = (
        amplitude * np.sin(2 * np.pi * (frequency * STEP * np.arange(sample_count) + phase))
    )[..., None]
    return Sample(
        ground_truth + 0.2 * rng.random(ground_truth.shape),
        ground_truth + 0.1,
        np.hstack((amplitude, frequency)),
    )


def generate_predator_prey(rng: np.random.Generator, run_count: int, sample_count: int) -> Sample:
    factors = rng.uniform((1, 0.5, 1, 0.2), (3.5, 0.6, 3.5, 0.3), (run_count, 4))
    birth, predation, death, growth = factors.T

    def compute_derivative(_: float, state: np.ndarray) -> np.ndarray:
        prey, predators = state.reshape(2, -1)
        return np.hstack(
            (prey * (birth - predation * predators), predators * (growth * prey - death))
        )

    times, initial_state = STEP * np.arange(sample_count), rng.uniform(1, 5, 2 * run_count)
    solution = solve_ivp(
        compute_derivative, times[[0, -1]], initial_state, t_eval=times, rtol=1e-8, atol=1e-8
    )
    ground_truth = solution.y.reshape(2, run_count, -1).transpose(1, 2, 0)
    return Sample(ground_truth + 0.3 * rng.random(ground_truth.shape), ground_truth + 0.15, factors)


class Task(NamedTuple):
    generate: SampleGenerator
    run_count: int
    sample_count: int  # per run
    history_length: int  # samples observed before a forecast
    latent_size: int  # dimension of the latent state, and of the modulators
    recent_length: int  # samples that set the initial state when modulators encode the rest
    order: int  # ODE order of the direct model, whose state is the observation
    stages: list[dict]


TASKS = {
    "sine": Task(
        generate_sines,
        300,
        50,
        10,
        4,
        3,
        2,
        create_stages((1000, 5, 0.005), (1000, 15, 0.003), (2000, 30, 0.002)),
    ),
    "predator-prey": Task(
        generate_predator_prey,
        600,
        100,
        40,
        8,
        8,
        1,
        create_stages((1500, 5, 0.005), (1500, 15, 0.003), (2000, 40, 0.002)),
    ),
}
NON_NEGATIVE_SPECS = [Spec(lambda x: x[:, 0], gain=10.0)]


def create_architectures(task: Task) -> dict[str, dict]:
    """Return architectures with equal histories; the two latent ones have equal total dimension."""
    plain = {
        "order": 1,
        "smoothing": 0,
        "history": task.history_length,
        "recent": task.history_length,
    }
    window = task.history_length * 3 // 4
    modulated = plain | {
        "dynamics_modulators": task.latent_size,
        "window": window,
        "recent": task.recent_length,
    }
    return {
        "latent": plain | {"latent": 2 * task.latent_size},
        "latent, modulated": modulated | {"latent": task.latent_size},
        "direct": plain | {"order": task.order},
        "direct, modulated": modulated | {"order": task.order},
    }


def main() -> None:
    args = parse_options(__doc__, seed_count=5, double_precision=False)
    table = Table(show_medians=True)
    _, axes = plt.subplots(len(TASKS), figsize=(12, 8))
    for axis, (title, task) in zip(axes, TASKS.items(), strict=True):
        test = task.generate(np.random.default_rng(999), TEST_RUN_COUNT, 3 * task.sample_count)
        history = test.observations[:, : task.history_length]
        future = test.ground_truth[:, task.history_length :]
        times, step_count = STEP * np.arange(3 * task.sample_count), future.shape[1]
        axis.plot(times, test.ground_truth[0, :, 0], "k", lw=3, alpha=0.3, label=title)
        axis.set_ylim(axis.get_ylim())
        errors = np.square(history.mean(1, keepdims=True) - future)
        table.add_metrics(f"{title}: the mean of the past", three_times=errors.mean())
        for seed in range(args.seeds):
            data = task.generate(
                np.random.default_rng(seed), task.run_count, task.sample_count
            ).observations
            for name, architecture in create_architectures(task).items():
                model = train_model(data, architecture, seed, stages=task.stages, supervised=1)
                estimate = estimate_state(model, history)
                forecast = compute_forecast(model, estimate, step_count)
                errors = np.square(forecast - future)
                codes = estimate.dynamics if "modulated" in name else estimate.state.flatten(1)
                metrics = {
                    "trained_length": errors[:, : task.sample_count - task.history_length].mean(),
                    "three_times": errors.mean(),
                    "r2": compute_r_squared(codes.numpy(), test.factors),
                    "r2_linear": compute_r_squared(codes.numpy(), test.factors, linear=True),
                }
                if task.generate is generate_predator_prey and "direct" in name:
                    constrained_forecast = compute_forecast(
                        model, estimate, step_count, NON_NEGATIVE_SPECS
                    )
                    metrics["not_negative"] = np.square(constrained_forecast - future).mean()
                table.add_metrics(f"{title}: {name}", **metrics)
                if not seed:
                    axis.plot(times[task.history_length :], forecast[0, :, 0], label=name, lw=1)
        axis.legend()
    table.print_and_save(args.out, "modulators")


if __name__ == "__main__":
    main()
