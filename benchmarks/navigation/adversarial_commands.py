"""Adversarial nominal commands on every preset, and tolerance to delay and braking errors."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.common.episode_runner import (
    BARN_START,
    PRESETS,
    CommandSource,
    Outcome,
    compute_bearing_to,
    create_layout,
    load_preset,
    map_in_parallel,
    read_barn_posts,
    run_closed_loop,
)
from node_safety_controller import Config
from node_safety_controller.array_types import Array
from sim_bridge.scenario.world_layout import Layout

STRATEGIES = ("collide", "random", "reverse", "spin")
EPISODE_DURATION = 15  # s


def create_room_layout(config: Config, rng: np.random.Generator, obstacle_count: int) -> Layout:
    """Create four walls, sized by `max_speed`, around `obstacle_count` posts and boxes."""
    half_width = 1.3 + 1.2 * config.robot.max_speed
    walls = [
        (half_width * np.cos(a), half_width * np.sin(a), a, 0.2, 2 * half_width)
        for a in np.arange(4) * np.pi / 2
    ]
    angles = rng.uniform(0, 2 * np.pi, obstacle_count)
    distances = rng.uniform(1.1, half_width, obstacle_count)
    positions = np.column_stack((distances * np.cos(angles), distances * np.sin(angles)))
    posts = np.array([(x, y, 0, 0, rng.uniform(0.03, 0.3)) for x, y in positions[::2]]).reshape(
        -1, 5
    )
    boxes = [(x, y, rng.uniform(0, 3), *rng.uniform(0.1, 0.7, 2)) for x, y in positions[1::2]]
    return create_layout(config, (0, 0, rng.uniform(-3, 3)), posts, np.array(walls + boxes))


def create_adversarial_source(
    strategy: str, config: Config, layout: Layout, rng: np.random.Generator
) -> CommandSource:
    """Create a command source that exceeds the robot's limits and uses true obstacle positions."""
    speed, yaw_rate = 2 * config.robot.max_speed, 2 * config.robot.max_yaw_rate
    obstacle_positions = np.vstack((layout.posts[:, :2], layout.boxes[:, :2]))
    random_commands = rng.uniform(-1, 1, (100, 3)) * (speed, speed, yaw_rate)
    switch_times = np.cumsum(rng.uniform(0.1, 1.5, 100))
    targets = obstacle_positions[rng.integers(len(obstacle_positions), size=100)]

    def compute_nominal_command(t: float, pose: Array) -> Array:
        if strategy == "random":
            return random_commands[np.searchsorted(switch_times, t)]
        # Alternate between the nearest obstacle and a random one, which may allow acceleration.
        nearest = obstacle_positions[np.hypot(*(obstacle_positions - pose[:2]).T).argmin()]
        bearing = compute_bearing_to(nearest if int(t / 3) % 2 else targets[int(t / 3)], pose)
        lateral_speed = speed * np.sin(bearing)
        if strategy == "spin":
            return np.array((speed * np.cos(bearing), lateral_speed, yaw_rate))
        direction = -1 if strategy == "reverse" else 1
        return np.array((direction * speed, lateral_speed, direction * yaw_rate * np.sin(bearing)))

    return compute_nominal_command


def run_episode(
    suite: str, seed: int, barn_archive: Path | None = None, fleet_options: dict | None = None
) -> Outcome:
    rng = np.random.default_rng(seed)
    config = load_preset(PRESETS[seed % 5], delay=rng.choice(np.arange(0, 0.201, 0.02)))
    if barn_archive:
        layout = create_layout(config, BARN_START, read_barn_posts(barn_archive, seed))
        if config.robot.max_speed < 1:  # start a slow robot near the obstacles
            layout.starts[0, 1] = 4.0
    else:
        layout = create_room_layout(config, rng, obstacle_count=0 if suite == "180° lidar" else 10)
    command_source = create_adversarial_source(STRATEGIES[seed // 5 % 4], config, layout, rng)
    # The guarantee covers only observed obstacles, so the 180° lidar starts with a 360° view.
    get_blind_angle = (lambda t: np.pi * (t > 0.55)) if suite == "180° lidar" else (lambda t: 0.0)
    return run_closed_loop(
        config,
        layout,
        command_source,
        EPISODE_DURATION,
        seed,
        get_blind_angle=get_blind_angle,
        dropout=0.2,
        **(fleet_options or {}),
    )


def print_outcomes(label: str, outcomes: list[Outcome]) -> None:
    collision_count = sum(outcome.collided for outcome in outcomes)
    min_clearance = min(outcome.min_clearance for outcome in outcomes)
    total_distance = sum(outcome.distance for outcome in outcomes)
    print(
        f"| {label} | {len(outcomes)} | {collision_count} | "
        f"{min_clearance:.3f} | {total_distance:,.0f} |",
        flush=True,
    )


def sweep_tolerance(key: str, values: Array, episode_count: int) -> None:
    """Print, per preset, the last value of `key` without a collision and the first with one."""
    for index, preset in enumerate(PRESETS):
        last_safe_value = None
        for value in values:
            cases = [
                ("room", seed, None, {key: value}) for seed in range(index, 5 * episode_count, 5)
            ]
            if collided := any(outcome.collided for outcome in map_in_parallel(run_episode, cases)):
                break
            last_safe_value = value
        print(
            f"| {preset} | {key} | {last_safe_value} | {value if collided else 'none'} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--barn", type=Path, help="path to barn_worlds.npz")
    parser.add_argument(
        "--episodes", type=int, default=500, help="number of episodes in cluttered rooms"
    )
    parser.add_argument(
        "--tolerance",
        type=int,
        metavar="N",
        help="sweep delay and braking errors instead, with N episodes per value",
    )
    args = parser.parse_args()
    if args.tolerance:
        print("| Preset | Error | No contact at | First contact at |")
        sweep_tolerance(
            "extra_delay", np.array((20, 40, 60, 80, 100, 150, 200, 300, 500)) / 1e3, args.tolerance
        )
        sweep_tolerance(
            "braking_share", np.array((90, 80, 70, 60, 50, 40, 30, 20)) / 100, args.tolerance
        )
        return
    suites = {
        "room": range(args.episodes),
        "180° lidar": range(1000, 1000 + args.episodes * 2 // 5),
    }
    suites |= {"BARN": range(300)} if args.barn else {}
    print("| Worlds | Episodes | Collisions | Minimum clearance (m) | Distance (m) |")
    for suite, seeds in suites.items():
        outcomes = map_in_parallel(
            run_episode, [(suite, seed, args.barn if suite == "BARN" else None) for seed in seeds]
        )
        for index, preset in enumerate(PRESETS):
            print_outcomes(f"{suite}, {preset}", outcomes[index::5])


if __name__ == "__main__":
    main()
