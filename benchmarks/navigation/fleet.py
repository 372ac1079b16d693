"""Fleets without obstacles, filter against ORCA: random goals, symmetric rings, degraded links."""

import argparse
from typing import Any, NamedTuple

from benchmarks.common.orca import (
    Orca,
    Summary,
    compute_mean,
    create_scenario,
    run_fleet_episodes,
    tune_orca,
)
from node_safety_controller import Config
from sim_bridge.scenario.loader import Scenario

EPISODE_COUNTS = {64: 10, 256: 3, 1024: 1}  # by robot count
TUNING_SEEDS = (1000, 1001)
DEGRADED_FLEET = {"radio": {"rate": 10, "delay": 0.04, "loss": 0.2}, "freeze": {"at": 3}}
POSITION_ERROR, CLOCK_OFFSET = 0.1, 0.1  # m and s, of each robot
ERROR_TIME_SCALE = 3.0  # of the time limit: the tolerances double the area that a robot occupies
ROW_NAMES = ("random", "ring", "lossy", "errors")


class Row(NamedTuple):
    name: str  # one of ROW_NAMES
    label: str
    scenario: Scenario
    episode_count: int
    has_baseline: bool  # whether ORCA runs it too


def create_random_scenario(
    kinematics: str, robot_count: int, time_scale: float = 1.0, **fleet_options: Any
) -> Scenario:
    """Create random trips at one robot per 2 m², with over three times the longest trip's time."""
    fleet_options |= {"count": robot_count, "sources": ["peers"]}
    duration = time_scale * (10 + 6 * robot_count**0.5)
    return create_scenario(
        kinematics, duration=duration, fleet=fleet_options, trips={"pattern": "random"}
    )


def create_ring_scenario(kinematics: str, robot_count: int) -> Scenario:
    """Create a ring swap without noise, so that nothing breaks the symmetry."""
    fleet_options = {"count": robot_count, "sources": ["peers"]}
    noise = {"position": 0, "velocity": 0}
    return create_scenario(
        kinematics, duration=40 + robot_count, fleet=fleet_options, trips={}, noise=noise
    )


def create_error_scenario(kinematics: str) -> Scenario:
    """Create 64 random trips with localization errors, which are declared, and clock offsets."""
    radio = {"position_error": POSITION_ERROR, "clock_offset": CLOCK_OFFSET}
    scenario = create_random_scenario(kinematics, 64, ERROR_TIME_SCALE, radio=radio)
    parameters = scenario.configs[0].to_parameters()
    parameters["peers"]["position_tolerance"] = POSITION_ERROR
    parameters["allow_evasion"] = True  # with these tolerances, parked robots enclose some goals
    return scenario._replace(configs=(Config.from_parameters(parameters),))


def create_rows(kinematics: str, robot_counts: list[int]) -> list[Row]:
    random_rows = [
        Row(
            "random",
            f"{n} at random",
            create_random_scenario(kinematics, n),
            EPISODE_COUNTS.get(n, 1),
            True,
        )
        for n in robot_counts
    ]
    ring_rows = [
        Row("ring", f"ring of {n}", create_ring_scenario(kinematics, n), 1, True)
        for n in (2, 8, 32, 64)
    ]
    lossy_scenario = create_random_scenario(kinematics, 64, **DEGRADED_FLEET)
    return [
        *random_rows,
        *ring_rows,
        Row("lossy", "64, lossy radio, 1 frozen", lossy_scenario, 5, False),
        Row("errors", "64, 10 cm and 100 ms off", create_error_scenario(kinematics), 10, False),
    ]


def compute_cost(summaries: list[Summary]) -> tuple[float, float]:
    return -compute_mean(summaries, "success_rate"), compute_mean(summaries, "travel_ratio")


def run_and_print_row(
    label: str, scenario: Scenario, episode_count: int, orca: Orca | None
) -> None:
    summaries = run_fleet_episodes(scenario, range(episode_count), orca)
    print(
        f"{label:26}{'ORCA' if orca else 'filter':8}{episode_count:9}"
        f"{sum(summary['collisions'] for summary in summaries):12}"
        f"{min(summary['min_clearance'] for summary in summaries):11.3f}"
        f"{compute_mean(summaries, 'arrival_rate'):9.1%}"
        f"{compute_mean(summaries, 'travel_ratio'):7.2f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--robots",
        type=int,
        nargs="*",
        default=list(EPISODE_COUNTS),
        help="fleet sizes for random trips",
    )
    parser.add_argument("--kinematics", nargs="+", default=["holonomic", "differential"])
    parser.add_argument("--rows", nargs="+", choices=ROW_NAMES, default=ROW_NAMES)
    parser.add_argument("--episodes", type=int, help="the maximum episode count of a row")
    parser.add_argument("--no-orca", action="store_true", help="neither tune nor run ORCA")
    args = parser.parse_args()
    for kinematics in args.kinematics:
        rows = [row for row in create_rows(kinematics, args.robots) if row.name in args.rows]
        orca = None
        if not args.no_orca and any(row.has_baseline for row in rows):
            cases = [(create_random_scenario(kinematics, 64), seed) for seed in TUNING_SEEDS]
            orca = tune_orca(cases, compute_cost)
        print(f"\n{kinematics}" + (f", against {orca}" if orca else ""))
        print(f"{'':35}episodes  collisions  clearance  arrived  time / straight line")
        for row in rows:
            episode_count = min(row.episode_count, args.episodes or row.episode_count)
            run_and_print_row(row.label, row.scenario, episode_count, None)
            if orca and row.has_baseline:
                run_and_print_row(row.label, row.scenario, episode_count, orca)


if __name__ == "__main__":
    main()
