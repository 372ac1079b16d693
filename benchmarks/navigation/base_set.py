"""Adversarial commands, e-stops and outages, on bases drawn from each preset's declared set."""

import argparse

import numpy as np

from benchmarks.common.adversarial_batch import run_batch
from benchmarks.common.episode_runner import load_preset, map_in_parallel
from benchmarks.common.timing import print_heading, print_row
from node_safety_controller import load_config

PRESETS = (
    "turtlebot3",
    "turtlebot4",
    "jackal",
    "jackal_barn",
    "f1tenth",
    "differential",
    "holonomic",
)
BATCH_SIZE = 100


def run_preset_batch(preset: str, seed: int) -> tuple[float, ...]:
    """Run one batch. Half of them declare other delays and another deceleration than the preset."""
    rng, overrides = np.random.default_rng([seed, 1]), {}
    if seed // 2 % 2:
        delay = rng.uniform(0.0, 0.3)
        overrides = {
            "delay": delay,
            "min_delay": max(rng.uniform(-delay, delay), 0.0),
            "max_decel": load_config(preset).robot.max_accel * 2.0 ** rng.uniform(-0.5, 1.5),
        }
    bases, *times = run_batch(load_preset(preset, **overrides), BATCH_SIZE, seed)
    clearances = bases["min_clearance"]
    return (clearances <= 0.0).sum(), clearances.min(), bases["distance"].sum(), *times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100_000, help="over all presets")
    parser.add_argument("--seed", type=int, default=0, help="of the first batch")
    args = parser.parse_args()
    batch_count = -(-args.episodes // (BATCH_SIZE * len(PRESETS)))
    seeds = args.seed + np.arange(len(PRESETS) * batch_count).reshape(len(PRESETS), -1)
    cases = [(preset, seed) for preset, row in zip(PRESETS, seeds, strict=True) for seed in row]
    results = np.reshape(map_in_parallel(run_preset_batch, cases), (*seeds.shape, -1))
    safety_columns = "Contacts", "Minimum clearance (m)"
    progress_columns = "Distance (km)", "Standing still", "False faults"
    print_heading("Preset", "Episodes", *safety_columns, *progress_columns)
    for preset, batches in zip(PRESETS, results, strict=True):
        contacts, _, distance, free_time, still_time, false_fault_time = batches.sum(axis=0)
        print_row(
            f"`{preset}`",
            f"{batch_count * BATCH_SIZE:,}",
            f"{contacts:.0f}",
            f"{batches[:, 1].min():.3f}",
            f"{distance / 1e3:.1f}",
            f"{still_time / free_time:.1%}",
            f"{false_fault_time / free_time:.3%}",
        )
    if len(failed_seeds := seeds[results[..., 0] > 0]):
        print("Batches with a contact:", *failed_seeds)


if __name__ == "__main__":
    main()
