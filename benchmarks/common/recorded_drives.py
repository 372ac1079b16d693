"""Recorded drives among posts, replayed by the benchmarks that time a filter tick."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common.episode_runner import compute_bearing_to, create_layout, run_closed_loop
from node_safety_controller import Config, SafetyFilter
from node_safety_controller.array_types import Array

WALLS = np.array([(5 * np.cos(a), 5 * np.sin(a), a, 0.2, 10) for a in np.arange(4) * np.pi / 2])
CORNERS = np.array([(3.5, 3.5), (-3.5, 3.5), (3.5, -3.5), (-3.5, -3.5)])
RANGE = 10.0  # m, the lidar's maximum range


class RecordedTick(NamedTuple):
    t: float
    pose: list[float]
    twist: list[float]
    ranges: Array | None  # present at 10 Hz; float32, as in a ROS message
    nominal_command: tuple[float, float, float]


class _Recorder(SafetyFilter):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.recorded_ticks: list[RecordedTick] = []

    def update_odometry(self, t: float, pose: Any, twist: Any) -> None:
        self._latest_inputs = [pose.tolist(), twist.tolist(), None]
        super().update_odometry(t, pose, twist)

    def update_scan(self, t: float, ranges: Any, *geometry: float) -> None:
        self._latest_inputs[2] = np.float32(ranges)
        super().update_scan(t, self._latest_inputs[2], *geometry)

    def step(self, t: float, wish: Any) -> Any:
        self.recorded_ticks.append(RecordedTick(t, *self._latest_inputs, wish))
        return super().step(t, wish)


def record_drive(
    config: Config, beam_count: int, duration: float, seed: int, moving_post_count: int = 0
) -> list[RecordedTick]:
    """Record a drive toward each corner of a room in turn, through 12 posts.

    The first `moving_post_count` posts move. `duration` is in s.
    """
    rng, speed = np.random.default_rng(seed), min(config.robot.max_speed, 1.0)
    positions = rng.uniform(-3, 3, (12, 2))
    positions = np.where(np.hypot(*positions.T)[:, None] < 1.0, positions + 2.0, positions)
    velocities = rng.normal(0, 0.5, (12, 2)) * (np.arange(12) < moving_post_count)[:, None]
    posts = np.column_stack((positions, velocities, rng.uniform(0.1, 0.3, 12)))

    def compute_nominal_command(t: float, pose: Array) -> tuple[float, float, float]:
        bearing = compute_bearing_to(CORNERS[int(t / 6 + seed) % 4], pose)
        return speed, 0.0, float(np.clip(2.0 * bearing, -1.0, 1.0))

    safety_filter, layout = _Recorder(config), create_layout(config, (0, 0, 0), posts, WALLS)
    run_closed_loop(
        config,
        layout,
        compute_nominal_command,
        duration,
        seed,
        safety_filter=safety_filter,
        beam_count=beam_count,
    )
    return safety_filter.recorded_ticks


def create_scan_update(ranges: Array) -> tuple[str, tuple[Any, ...]]:
    """Return the name and arguments of the filter method that receives `ranges` as a scan."""
    return "update_scan", (ranges, -np.pi, 2 * np.pi / len(ranges), 0.05, RANGE)


def create_cloud_update(ring_count: int, ranges: Array) -> tuple[str, tuple[Any, ...]]:
    """Return the method name and arguments for a point cloud sensed 0.4 m above the floor."""
    azimuths = np.linspace(-np.pi, np.pi, len(ranges), False)
    slopes = np.linspace(-0.4, 0.4, ring_count)[:, None]
    rays = np.stack(np.broadcast_arrays(np.cos(azimuths), np.sin(azimuths), slopes), axis=-1)
    depths = np.minimum(np.minimum(ranges, RANGE), 0.4 / np.maximum(-slopes, 1e-9))
    return "update_cloud", (np.float32(rays * depths[..., None]),)


def time_ticks(
    config: Config, recorded_ticks: list[RecordedTick], create_update: Callable = create_scan_update
) -> Array:
    """Return a row (duration in s, whether the filter intervened) per tick with a new reading."""
    safety_filter, rows = SafetyFilter(config), []
    for t, pose, twist, ranges, nominal_command in recorded_ticks:
        if ranges is None:
            safety_filter.update_odometry(t, pose, twist)
            safety_filter.step(t, nominal_command)
            continue
        method_name, arguments = create_update(ranges)
        update = getattr(safety_filter, method_name)
        start_time = time.perf_counter()
        safety_filter.update_odometry(t, pose, twist)
        update(t, *arguments)
        result = safety_filter.step(t, nominal_command)
        rows.append((time.perf_counter() - start_time, result.status.is_intervention))
        assert not result.status.is_fault, result
    return np.array(rows)
