"""Non-reactive pedestrians that follow recorded or generated trajectories."""

from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from node_models.data.csv_reader import read_csv_table
from node_safety_controller.array_types import Array
from node_safety_controller.errors import InputError

from .schema import People

COLUMNS = ("id", "t", "x", "y")
MAX_SPEED = 20.0  # m/s; a higher speed implies units other than m and s
MAX_INTERVAL = 5.0  # s; a larger median interval implies t is in frames or milliseconds
SAMPLE_PERIOD = 0.4  # s; interval of generated samples, and a tracker's velocity window
LEAD_TIME = 2.0  # s of extrapolation before a pedestrian's first sample and after the last
HEADING_NOISE = 0.15  # rad; standard deviation per generated sample


class PedestrianPaths(NamedTuple):
    """Pedestrian trajectories. Pedestrian i is present from `spans[i, 0]` to `spans[i, 1]`."""

    spans: Array
    keys: Array  # interpolation key per sample: 2 i + the elapsed fraction of span i
    x: Array
    y: Array

    @classmethod
    def from_paths(cls, paths: list[Array]) -> Self:
        """Build from one array of time-ordered samples (t, x, y) per pedestrian."""
        spans = np.array([path[[0, -1], 0] for path in paths]).reshape(-1, 2)
        keys = [2 * i + (p[:, 0] - p[0, 0]) / np.ptp(p[:, 0]) for i, p in enumerate(paths)]
        samples = np.vstack([np.zeros((0, 3)), *paths])
        return cls(spans, np.concatenate([[], *keys]), samples[:, 1].copy(), samples[:, 2].copy())

    def get_states(self, t: float) -> tuple[Any, Array]:
        """Return the indices and states (x, y, vx, vy) of the pedestrians present at `t`.

        The velocity is a backward difference over SAMPLE_PERIOD.
        """
        indices = np.flatnonzero((self.spans[:, 0] <= t) & (t <= self.spans[:, 1]))
        if not len(indices):
            return indices, np.zeros((0, 4))
        start_times, end_times = self.spans[indices].T
        previous_times = np.maximum(t - SAMPLE_PERIOD, start_times)
        keys = 2 * indices + (
            np.stack((np.full(len(indices), t), previous_times)) - start_times
        ) / (end_times - start_times)
        x, y = np.interp(keys, self.keys, self.x), np.interp(keys, self.keys, self.y)
        elapsed = np.maximum(t - previous_times, 1e-9)
        return indices, np.column_stack(
            (x[0], y[0], (x[0] - x[1]) / elapsed, (y[0] - y[1]) / elapsed)
        )


def _read_samples(path: Path) -> Array:
    """Return the CSV's samples in COLUMNS order, with each id encoded as a number."""
    csv_table = read_csv_table(path, set(COLUMNS).issubset, "names the columns id, t, x and y")
    return np.column_stack(
        (csv_table.encode_labels("id"), *map(csv_table.parse_numbers, COLUMNS[1:]))
    )


def read_pedestrians(path: Path) -> PedestrianPaths:
    """Read a CSV of samples in meters and seconds, in any order. Raises InputError."""
    table, paths = np.unique(_read_samples(path), axis=0), []
    table[:, 1] -= table[:, 1].min(initial=np.inf)
    for samples in np.split(table[:, 1:], np.flatnonzero(np.diff(table[:, 0])) + 1):
        if len(samples) < 2:
            continue
        deltas = np.diff(samples, axis=0)
        if (
            speed_exceeded := np.hypot(deltas[:, 1], deltas[:, 2]) > MAX_SPEED * deltas[:, 0]
        ).any():
            x, y = samples[speed_exceeded.argmax(), 1:]
            raise InputError(
                f"{path}: pedestrian speed exceeds {MAX_SPEED:g} m/s at ({x:g}, {y:g}); "
                "give x and y in meters, t in seconds, and each pedestrian a unique id"
            )
        # Extrapolate both ends, so that no pedestrian appears abruptly at the camera view's edge.
        lead_in, lead_out = (LEAD_TIME * delta / delta[0] for delta in deltas[[0, -1]])
        paths.append(np.vstack((samples[0] - lead_in, samples, samples[-1] + lead_out)))
    if not paths:
        raise InputError(f"{path}: no pedestrian has two samples; give one row per id and time")
    if (interval := np.median(np.concatenate([np.diff(p[1:-1, 0]) for p in paths]))) > MAX_INTERVAL:
        raise InputError(
            f"{path}: median sample interval is {interval:g} s (maximum {MAX_INTERVAL:g}); "
            "give t in seconds"
        )
    return PedestrianPaths.from_paths(paths)


def generate_pedestrians(
    spec: People, duration: float, rng: np.random.Generator
) -> PedestrianPaths:
    """Generate two opposing streams along x that are already in steady state at t = 0."""
    length, paths = spec.x[1] - spec.x[0], []
    max_crossing_time = length / spec.speed[0]
    for _ in range(round(spec.flow * (duration + max_crossing_time))):
        speed, direction = rng.uniform(*spec.speed), rng.integers(2)
        times = SAMPLE_PERIOD * np.arange(int(length / speed / SAMPLE_PERIOD) + 2)
        heading_noise = rng.normal(0.0, HEADING_NOISE, len(times))
        heading = np.pi * direction + np.convolve(heading_noise, 0.8 ** np.arange(12))[: len(times)]
        deltas = speed * SAMPLE_PERIOD * np.column_stack((np.cos(heading), np.sin(heading)))
        positions = np.cumsum(deltas, axis=0) + np.array((spec.x[direction], rng.uniform(*spec.y)))
        paths.append(
            np.column_stack((times + rng.uniform(-max_crossing_time, duration), positions))
        )
    return PedestrianPaths.from_paths(paths)
