"""A straight-to-goal nominal command through clutter: the filter against a slow-down monitor.

The monitor reimplements the approach rule of Nav2's collision monitor; it is not Nav2 itself.
"""

from itertools import product
from typing import Any

import numpy as np
from numba import njit

from benchmarks.common.episode_runner import (
    PRESETS,
    CommandSource,
    Outcome,
    compute_bearing_to,
    create_layout,
    load_preset,
    map_in_parallel,
    run_closed_loop,
)
from node_safety_controller import Config, Result, Status
from node_safety_controller.array_types import Array, Triple
from node_safety_controller.model.geometry import Shape, contains_points, transform_points
from node_safety_controller.model.kinematics import integrate_pose

GOAL = np.array((10.0, 0.0))
POST_COUNTS = (6, 12)  # in 7 m x 6 m
TUNING_SEEDS, TEST_SEEDS = range(1000, 1030), range(100)
HORIZONS, PADDINGS = (0.6, 1.2, 2.0, 3.0), (0.001, 0.02, 0.05)  # s and m


@njit(cache=True)
def compute_time_to_collision(points: Array, shape: Shape, twist: Triple, horizon: float) -> float:
    for t in np.arange(0.0, horizon, 0.02):
        x, y, yaw = integrate_pose((0.0, 0.0, 0.0), twist, t)
        if contains_points(
            transform_points(transform_points(points, (-x, -y, 0.0)), (0.0, 0.0, -yaw)), shape
        ).any():
            return t
    return horizon


class ApproachMonitor:
    """A monitor that scales the nominal command to keep a time to collision of `horizon` s.

    Only the latest scan is checked against the footprint.
    """

    def __init__(self, config: Config, horizon: float, padding: float) -> None:
        self._shape, self._horizon = Shape.from_robot(config.robot).add_padding(padding), horizon
        self._mount, self._wheelbase = config.blocks["scan"].mount, config.robot.wheelbase or 0.0
        self._points = np.zeros((0, 2))

    def update_odometry(self, _: float, pose: Array, __: Array) -> None:
        self._pose = tuple(pose)

    def update_scan(
        self, _: float, ranges: Array, angle_min: float, angle_increment: float, *__: float
    ) -> None:
        beam_indices = np.flatnonzero(np.isfinite(ranges))
        sensor_points = (
            ranges[beam_indices, None]
            * np.c_[
                np.cos(angle_min + angle_increment * beam_indices),
                np.sin(angle_min + angle_increment * beam_indices),
            ]
        )
        # Store the points in the odometry frame, to compensate for motion since the scan.
        self._points = transform_points(transform_points(sensor_points, self._mount), self._pose)

    def step(self, _: float, wish: Triple) -> Result:
        points = transform_points(self._points - self._pose[:2], (0.0, 0.0, -self._pose[2]))
        max_range = self._shape.extent + self._shape.padding + np.hypot(*wish[:2]) * self._horizon
        points = points[np.hypot(*points.T) < max_range]
        fraction = (
            compute_time_to_collision(points, self._shape, wish, self._horizon) / self._horizon
        )
        steer = np.arctan2(wish[2] * self._wheelbase, wish[0])
        return Result(
            (fraction * wish[0], fraction * wish[1], fraction * wish[2]), Status.PASSED, steer=steer
        )


def create_goal_follower(goal: Array, config: Config) -> CommandSource:
    speed = min(config.robot.max_speed, 1.0)

    def compute_nominal_command(_: float, pose: Array) -> Triple:
        bearing = compute_bearing_to(goal, pose)
        if config.robot.kinematics == "holonomic":
            return speed * np.cos(bearing), speed * np.sin(bearing), 0.0
        return speed, 0.0, float(np.clip(1.5 * speed * bearing, -1.2, 1.2))

    return compute_nominal_command


def run_episode(
    preset: str, post_count: int, seed: int, monitor_settings: tuple[float, float] | None
) -> Outcome:
    rng, config = np.random.default_rng(seed), load_preset(preset)
    posts = rng.uniform((1.5, -3, 0, 0, 0.1), (8.5, 3, 0, 0, 0.35), (post_count, 5))
    return run_closed_loop(
        config,
        create_layout(config, (0, 0, 0), posts),
        create_goal_follower(GOAL, config),
        30 / min(config.robot.max_speed, 1.0),  # three times the straight-line travel time
        seed,
        stall_timeout=6,
        safety_filter=monitor_settings and ApproachMonitor(config, *monitor_settings),
        has_arrived=lambda pose: bool(np.hypot(*(pose[:2] - GOAL)) < 0.5),
    )


def count_outcomes(
    preset: str, post_count: int, seeds: range, monitor_settings: Any
) -> tuple[int, int]:
    """Return the collision count and the arrival count over `seeds`."""
    outcomes = map_in_parallel(
        run_episode, [(preset, post_count, seed, monitor_settings) for seed in seeds]
    )
    return sum(outcome.collided for outcome in outcomes), sum(
        outcome.arrived for outcome in outcomes
    )


def run_door_episode(kinematics: str, seed: int) -> Outcome:
    """Drive a 0.4 m disc through a 0.6 m door from up to 10 cm off center, with default noise."""
    config, lateral_offset = load_preset(kinematics), np.random.default_rng(seed).uniform(-0.1, 0.1)
    wall = np.array([(2, y, 0, 0.15, 4) for y in (-2.3, 2.3)], float)
    layout = create_layout(config, (0, lateral_offset, 0), boxes=wall)
    return run_closed_loop(
        config,
        layout,
        create_goal_follower(GOAL, config),
        15,
        seed,
        has_arrived=lambda pose: pose[0] > 3,
    )


def main() -> None:
    for kinematics in ("holonomic", "differential"):
        outcomes = map_in_parallel(run_door_episode, [(kinematics, seed) for seed in range(50)])
        print(
            f"door, {kinematics}: {sum(outcome.arrived for outcome in outcomes)} of 50 pass",
            flush=True,
        )
    print("| Preset | Posts | Filter: arrivals, collisions | Monitor | Monitor horizon, padding |")
    for preset in PRESETS[1:]:
        # Tune on separate seeds: fewest collisions first, then most arrivals.
        counts_by_settings = {
            settings: count_outcomes(preset, POST_COUNTS[0], TUNING_SEEDS, settings)
            for settings in product(HORIZONS, PADDINGS)
        }
        best_settings = min(
            counts_by_settings,
            key=lambda settings: (
                counts_by_settings[settings][0],
                -counts_by_settings[settings][1],
                -settings[0],
            ),
        )
        for post_count in POST_COUNTS:
            filter_counts, monitor_counts = (
                count_outcomes(preset, post_count, TEST_SEEDS, monitor_settings)[::-1]
                for monitor_settings in (None, best_settings)
            )
            print(
                f"| {preset} | {post_count} | {filter_counts} | {monitor_counts} | "
                f"{best_settings} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
