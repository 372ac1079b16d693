"""Closed-loop episodes of one PyBullet robot, with a nominal command source and a safety filter."""

import multiprocessing
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from node_safety_controller import Config, SafetyFilter, load_config
from node_safety_controller.array_types import Array
from node_safety_controller.model.geometry import Shape
from sim_bridge.engine.simulation import Simulation
from sim_bridge.scenario.barn import GOAL, START, read_barn_worlds
from sim_bridge.scenario.loader import Scenario
from sim_bridge.scenario.schema import ScenarioFile
from sim_bridge.scenario.world_layout import Layout

PRESETS = ("turtlebot3", "turtlebot4", "jackal", "f1tenth", "holonomic")
MOUNTS = {
    "turtlebot3": (-0.032, 0, 0),
    "turtlebot4": (-0.04, 0, np.pi / 2),
    "f1tenth": (0.27, 0, 0),
}
BARN_START, BARN_GOAL = START, np.array(GOAL)
NO_OBSTACLES = np.zeros((0, 5))

CommandSource = Callable[[float, Array], Any]  # (t, measured pose) -> nominal command


class Outcome(NamedTuple):
    collided: bool
    arrived: bool
    min_clearance: float  # m
    time: float  # s, measured from the first 0.1 m of displacement
    distance: float  # m driven


def load_preset(name: str, margin: float | None = None, **robot_overrides: Any) -> Config:
    parameters = load_config(name).to_parameters()
    parameters["robot"] |= robot_overrides
    parameters["scan"]["mount"] = MOUNTS.get(name, (0, 0, 0))
    return Config.from_parameters(parameters | ({} if margin is None else {"margin": margin}))


def read_barn_posts(archive: Path, world_index: int) -> Array:
    return read_barn_worlds(archive)[world_index].posts


def create_layout(
    config: Config, start_pose: Any, posts: Array = NO_OBSTACLES, boxes: Array = NO_OBSTACLES
) -> Layout:
    body = Shape.from_robot(config.robot)
    return Layout(np.array([start_pose], float), posts, boxes, (body,))


def run_closed_loop(
    config: Config,
    layout: Layout,
    command_source: CommandSource,
    duration: float,
    seed: int,
    *,
    safety_filter: Any = None,
    has_arrived: Callable[[Array], bool] = lambda pose: False,
    get_blind_angle: Callable[[float], float] = lambda t: 0.0,
    dropout: float = 0.0,
    beam_count: int = 720,
    stall_timeout: float = np.inf,
    **fleet_options: float,
) -> Outcome:
    """Simulate until a collision, arrival, `duration` in s, or a stall.

    A stall is `stall_timeout` seconds within 5 cm of one position. `get_blind_angle(t)` is the
    width in rad of the masked sector behind the lidar.
    """
    lidar = {
        "beams": beam_count,
        "range": 10,
        "dropout": dropout,
        "mount": config.blocks["scan"].mount,
    }
    spec = ScenarioFile(fleet={"count": 1, **fleet_options}, lidar=lidar, scoring={"catch_up": 1e9})
    # The robot does not chase this target.
    layout = layout._replace(target=spec.target.sample_path(np.random.default_rng(seed)))
    safety_filter = safety_filter or SafetyFilter(config)
    distance, motion_start_time, stall_pose, stall_start_time = 0.0, 0.0, layout.starts[0], 0.0
    with closing(Simulation(Scenario(Path(), spec, (config,)), seed, layout)) as sim:
        while not (
            sim.has_reached(duration) or sim.metrics.collisions or has_arrived(sim.poses[0])
        ):
            t, readings, previous_pose = sim.time, sim.read_sensors(), sim.poses[0]
            safety_filter.update_odometry(t, readings.poses[0], readings.twists[0])
            if readings.scans:
                angle_min, angle_increment, *range_limits = sim.scan_geometry
                masked_count = round(get_blind_angle(t) / 2 / angle_increment)
                safety_filter.update_scan(
                    t,
                    readings.scans[0][masked_count : beam_count - masked_count],
                    angle_min + masked_count * angle_increment,
                    angle_increment,
                    *range_limits,
                )
            result = safety_filter.step(t, command_source(t, readings.poses[0]))
            sim.actuators.send_command(t, 0, result.command, result.steer)
            sim.advance()
            distance += float(np.hypot(*(sim.poses[0] - previous_pose)[:2]))
            if not motion_start_time and np.hypot(*(sim.poses[0] - layout.starts[0])[:2]) > 0.1:
                motion_start_time = sim.time
            if np.hypot(*(sim.poses[0] - stall_pose)[:2]) > 0.05:
                stall_pose, stall_start_time = sim.poses[0], t
            elif t - stall_start_time > stall_timeout:
                break
        collided = sim.metrics.collisions > 0
        min_clearance = sim.metrics.get_summary()["min_clearance"]
        return Outcome(
            collided,
            has_arrived(sim.poses[0]) and not collided,
            min_clearance,
            sim.time - motion_start_time,
            distance,
        )


def compute_bearing_to(point: Array, pose: Array) -> float:
    angle = np.arctan2(point[1] - pose[1], point[0] - pose[0]) - pose[2]
    return float((angle + np.pi) % (2 * np.pi) - np.pi)


def map_in_parallel(function: Callable[..., Any], cases: Iterable[tuple[Any, ...]]) -> list[Any]:
    cases = list(cases)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        results = pool.map(function, *zip(*cases, strict=True))
        return list(tqdm(results, total=len(cases), disable=None, leave=False))
