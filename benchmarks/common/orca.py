"""Fleet and crowd episodes with the safety filter or ORCA, on the same plant and seeds."""

import itertools
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyrvo

from benchmarks.common.episode_runner import map_in_parallel
from node_safety_controller import Config
from node_safety_controller.array_types import Array
from sim_bridge.engine.episode import run_episode
from sim_bridge.engine.simulation import Simulation
from sim_bridge.physics.actuators import rotate_vectors
from sim_bridge.scenario.loader import Scenario
from sim_bridge.scenario.pedestrians import PedestrianPaths
from sim_bridge.scenario.schema import ScenarioFile

ROBOT = {
    "radius": 0.2,
    "max_speed": 1.0,
    "max_yaw_rate": 2.0,
    "max_accel": 2.0,
    "max_yaw_accel": 4.0,
    "delay": 0.1,
}
NEIGHBOR_LIMITS = (6.0, 20)  # ORCA's neighbor radius in m, and maximum neighbor count
Summary = dict[str, Any]


class Orca(NamedTuple):
    margin: float  # m between discs
    horizon: float  # s
    use_measured_velocity: bool  # start from the measured velocity instead of the previous output
    compensate_delay: bool  # predict all positions over the delay


def create_scenario(
    kinematics: str, pedestrians: PedestrianPaths | None = None, **scenario_fields: Any
) -> Scenario:
    spec = ScenarioFile.model_validate({"physics": False, **scenario_fields})
    robot = {"kinematics": kinematics, **ROBOT}
    parameters = {"robot": robot, "sources": spec.fleet.sources, "scan": {"mount": (0, 0, 0)}}
    return Scenario(Path(), spec, (Config.from_parameters(parameters),), pedestrians=pedestrians)


def _convert_to_twists(velocities: Array, poses: Array, holonomic: bool) -> Array:
    """Convert world-frame `velocities` to body twists.

    A differential base turns toward its velocity by the same law as toward its goal.
    """
    x, y = rotate_vectors(velocities, -poses[:, 2]).T
    if holonomic:
        return np.column_stack((x, y, 0 * x))
    return np.column_stack(
        (np.maximum(x, 0), 0 * x, 3 * np.arctan2(y, x) * (np.hypot(x, y) > 0.02))
    )


def _run_orca_episode(scenario: Scenario, seed: int, orca: Orca) -> Summary:
    robot, robot_count = scenario.configs[0].robot, scenario.spec.fleet.count
    with closing(Simulation(scenario, seed)) as sim:
        velocities, pedestrians = np.zeros((robot_count, 2)), np.zeros((0, 5))
        while not sim.is_finished(scenario.spec.duration):
            readings, t = sim.read_sensors(), sim.time
            poses = readings.poses
            pedestrians = pedestrians if readings.posts is None else readings.posts
            if orca.use_measured_velocity:
                velocities = rotate_vectors(readings.twists, poses[:, 2])[:, :2]
            robots = np.column_stack((poses[:, :2], velocities, sim.layout.radii))
            # Rebuilt every tick: the set of pedestrians changes, and `clear_agents` corrupts it.
            rvo = pyrvo.RVOSimulator()
            rvo.set_time_step(sim.period)
            # ORCA leaves half of each avoidance to the pedestrian, but on every tick the robot
            # takes half of the remainder.
            agents = np.vstack((robots, pedestrians))
            agents[:, :2] += orca.compensate_delay * robot.delay * agents[:, 2:4]
            for x, y, vx, vy, radius in agents.tolist():
                settings = (orca.horizon, orca.horizon, radius + orca.margin / 2, robot.max_speed)
                rvo.set_agent_velocity(rvo.add_agent((x, y), *NEIGHBOR_LIMITS, *settings), (vx, vy))
            for index, velocity in enumerate(sim.task.compute_preferred_velocities(poses).tolist()):
                rvo.set_agent_pref_velocity(index, velocity)
            rvo.do_step()
            velocities = np.array(
                [rvo.get_agent_velocity(i).to_tuple() for i in range(robot_count)]
            )
            for index, twist in enumerate(
                _convert_to_twists(velocities, poses, robot.kinematics == "holonomic")
            ):
                sim.actuators.send_command(t, index, twist.tolist())
            sim.advance()
            pedestrians[:, :2] += pedestrians[:, 2:4] * sim.period
        return sim.metrics.get_summary()


def run_fleet_episode(scenario: Scenario, seed: int, orca: Orca | None) -> Summary:
    return _run_orca_episode(scenario, seed, orca) if orca else run_episode(scenario, seed).summary


def run_fleet_episodes(
    scenario: Scenario, seeds: Iterable[int], orca: Orca | None
) -> list[Summary]:
    return map_in_parallel(run_fleet_episode, [(scenario, seed, orca) for seed in seeds])


def tune_orca(
    cases: list[tuple[Scenario, int]], compute_cost: Callable[[list[Summary]], Any]
) -> Orca:
    """Return the ORCA settings that minimize `compute_cost` over `cases`.

    Search 15 (margin, horizon) pairs, then the other flag combinations for the best two pairs.
    """
    costs: dict[Orca, Any] = {}

    def rank_settings(grid: list[Orca]) -> list[Orca]:
        grid = [orca for orca in grid if orca not in costs]
        summaries = map_in_parallel(
            run_fleet_episode, [(*case, orca) for orca in grid for case in cases]
        )
        for k, orca in enumerate(grid):
            costs[orca] = compute_cost(summaries[k * len(cases) : (k + 1) * len(cases)])
        return sorted(costs, key=costs.__getitem__)

    margins_and_horizons = itertools.product((0.05, 0.1, 0.2, 0.35, 0.5), (1.0, 2.0, 4.0))
    best = rank_settings([Orca(*settings, False, True) for settings in margins_and_horizons])[:2]
    modes = list(itertools.product((False, True), repeat=2))
    return rank_settings([Orca(*orca[:2], *mode) for orca in best for mode in modes])[0]


def compute_mean(summaries: list[Summary], key: str) -> float:
    values = [summary[key] for summary in summaries if summary[key] is not None]
    return float(np.mean(values)) if values else np.nan
