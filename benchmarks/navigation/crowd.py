"""One robot crossing recorded, non-reactive crowds: the safety filter against ORCA."""

import argparse
from pathlib import Path

from benchmarks.common.episode_runner import map_in_parallel
from benchmarks.common.orca import (
    Orca,
    Summary,
    compute_mean,
    create_scenario,
    run_fleet_episode,
    tune_orca,
)
from sim_bridge.scenario.loader import Scenario
from sim_bridge.scenario.pedestrians import read_pedestrians

ROUTES = (((7.5, 1), (7.5, 12)), ((1.5, 6), (13.5, 6)))  # across and along UCY's 15 x 13 m views
TUNING_SEEDS = range(1000, 1008)


def create_crossing_scenarios(recording: Path, kinematics: str, source: str) -> list[Scenario]:
    """Create a scenario for each route in each direction.

    The episode's seed selects the start time, and shifts the endpoints by up to 1 m.
    """
    pedestrians, fleet = read_pedestrians(recording), {"count": 1, "sources": [source]}
    routes = [
        {"start": start, "goal": goal}
        for endpoints in ROUTES
        for start, goal in (endpoints, endpoints[::-1])
    ]
    scenario_fields = {"duration": 60, "fleet": fleet, "lidar": {"range": 8}}
    return [
        create_scenario(
            kinematics, pedestrians, trips={"routes": [route], "jitter": (1, 1)}, **scenario_fields
        )
        for route in routes
    ]


def create_cases(scenarios: list[Scenario], seeds: range) -> list[tuple[Scenario, int]]:
    return [(scenarios[seed % len(scenarios)], seed) for seed in seeds]


def sum_metric(summaries: list[Summary], key: str) -> int:
    return sum(summary[key] for summary in summaries)


def compute_cost(summaries: list[Summary]) -> tuple[float, ...]:
    return compute_mean(summaries, "arrival_rate") < 0.98, sum_metric(summaries, "collisions")


def run_and_print_row(
    label: str, scenarios: list[Scenario], episode_count: int, orca: Orca | None
) -> None:
    summaries = map_in_parallel(
        run_fleet_episode, [(*case, orca) for case in create_cases(scenarios, range(episode_count))]
    )
    print(
        f"  {label:26}{compute_mean(summaries, 'arrival_rate'):8.1%}"
        f"{sum_metric(summaries, 'collisions'):10}"
        f"{sum_metric(summaries, 'people_from_nowhere'):14}"
        f"{sum_metric(summaries, 'people_driven_into'):13}"
        f"{compute_mean(summaries, 'travel_ratio'):7.2f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, nargs="+", help="CSV files of UCY trajectories")
    parser.add_argument("--crossings", type=int, default=100, help="episodes per recording")
    parser.add_argument("--kinematics", nargs="+", default=["holonomic", "differential"])
    args = parser.parse_args()
    for kinematics in args.kinematics:
        scenarios_by_recording = {
            path: create_crossing_scenarios(path, kinematics, "obstacles")
            for path in args.recordings
        }
        orca = tune_orca(
            [
                case
                for scenarios in scenarios_by_recording.values()
                for case in create_cases(scenarios, TUNING_SEEDS)
            ],
            compute_cost,
        )
        print(f"\n{kinematics}, against {orca}")
        for path, scenarios in scenarios_by_recording.items():
            print(
                f"{path.stem:29}arrived  contacts  sudden entry  driven into  time / straight line"
            )
            run_and_print_row("filter, known pedestrians", scenarios, args.crossings, None)
            run_and_print_row(
                "filter, lidar only",
                create_crossing_scenarios(path, kinematics, "scan"),
                args.crossings,
                None,
            )
            run_and_print_row("ORCA, known pedestrians", scenarios, args.crossings, orca)


if __name__ == "__main__":
    main()
