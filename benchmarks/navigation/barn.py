"""The safety filter in the BARN worlds, with pure pursuit of a path planned on the known map."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.common.episode_runner import (
    BARN_GOAL,
    BARN_START,
    CommandSource,
    Outcome,
    compute_bearing_to,
    create_layout,
    load_preset,
    map_in_parallel,
    read_barn_posts,
    run_closed_loop,
)
from node_safety_controller.array_types import Array
from sim_bridge.scenario.barn import create_known_costmap

LOOKAHEAD_DISTANCE = 0.6  # m


def create_path_follower(path: Array, speed: float) -> CommandSource:
    """Create a pure-pursuit command source that slows with the bearing and ignores obstacles."""
    arc_lengths = np.append(0, np.cumsum(np.hypot(*np.diff(path, axis=0).T)))

    def compute_nominal_command(_: float, pose: Array) -> tuple[float, float, float]:
        target_arc_length = (
            arc_lengths[np.hypot(*(path - pose[:2]).T).argmin()] + LOOKAHEAD_DISTANCE
        )
        bearing = compute_bearing_to(
            np.array([np.interp(target_arc_length, arc_lengths, axis) for axis in path.T]), pose
        )
        forward_speed = speed * max(np.cos(bearing), 0.0) ** 4
        return (
            forward_speed,
            0.0,
            2 * max(forward_speed, 0.8) * np.sin(np.clip(bearing, -1.5, 1.5)) / LOOKAHEAD_DISTANCE,
        )

    return compute_nominal_command


def run_episode(archive: Path, world_index: int) -> Outcome:
    config, posts = load_preset("jackal_barn"), read_barn_posts(archive, world_index)
    path = create_known_costmap(posts[:, :2], 0.165 + config.margin).plan_path(
        BARN_START[:2], BARN_GOAL
    )
    return run_closed_loop(
        config,
        create_layout(config, BARN_START, posts),
        create_path_follower(path, config.robot.max_speed),
        100,
        world_index,
        has_arrived=lambda pose: bool(np.hypot(*(pose[:2] - BARN_GOAL)) < 1),
        get_blind_angle=lambda t: np.pi / 2,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path, help="path to barn_worlds.npz")
    parser.add_argument("--others", action="store_true", help="use the 250 tuning worlds")
    args = parser.parse_args()
    with np.load(args.archive) as data:
        world_indices, all_optimal_times = data["test_worlds"], data["optimal_time"]
    if args.others:
        world_indices = np.setdiff1d(np.arange(len(all_optimal_times)), world_indices)
    outcomes = map_in_parallel(
        run_episode, [(args.archive, int(world_index)) for world_index in world_indices]
    )
    collided, arrived, clearance, travel_times, _ = np.array(outcomes).T
    optimal_times = all_optimal_times[world_indices]
    score = np.mean(
        arrived * optimal_times / np.clip(travel_times, 2 * optimal_times, 8 * optimal_times)
    )
    print(f"{arrived.sum():.0f} of {len(world_indices)} finished, {collided.sum():.0f} collisions")
    print(f"score {score:.3f}, minimum clearance {clearance.min():.3f} m")
    print("not finished:", world_indices[arrived == 0].tolist())


if __name__ == "__main__":
    main()
