"""The world and sensors of one episode, shared by `nsc eval` and the `sim_bridge` node."""

import math
from functools import partial
from typing import Any

import numpy as np

from node_safety_controller.array_types import Array
from node_safety_controller.config.parameters import Robot

from ..physics.actuators import Actuators, rotate_vectors
from ..physics.kinematic_world import KinematicWorld
from ..scenario.loader import Scenario
from ..scenario.placement import sample_layout
from ..scenario.schema import Fleet
from ..scenario.world_layout import Layout
from ..sensors.lidar import Lidars
from ..sensors.peer_channel import PeerChannel, is_due
from ..tasks import create_task
from ..tasks.task import Readings
from .metrics import EpisodeMetrics

PHYSICS_RATE = 240.0  # Hz; the minimum rate of physics substeps


def _apply_model_mismatch(robot: Robot, fleet: Fleet) -> Robot:
    """Return the true base: `robot` with the fleet's `extra_delay` and `braking_share` applied."""
    return robot.model_copy(
        update={
            "delay": max(robot.delay + fleet.extra_delay, 0.0),
            "max_accel": robot.max_accel * fleet.braking_share,
            "max_yaw_accel": robot.max_yaw_accel * fleet.braking_share,
        }
    )


class Simulation:
    def __init__(self, scenario: Scenario, seed: int, layout: Layout | None = None) -> None:
        """Build the world. If `layout` is None, sample it from `scenario` with `seed`."""
        spec, fleet = scenario.spec, scenario.spec.fleet
        self.layout = layout or sample_layout(scenario, seed)
        self.task = create_task(scenario, self.layout)
        robots = [_apply_model_mismatch(config.robot, fleet) for config in scenario.configs]
        self.actuators = Actuators(robots, fleet.count, fleet.command_timeout)
        self.peer_channel = PeerChannel(scenario, seed)
        self.metrics = EpisodeMetrics(scenario, seed, self.layout, self.task)
        self.period = 1.0 / scenario.rate
        self.tick_count = 0
        self.scan_geometry = spec.lidar.geometry
        self._spec = spec
        self._rng = np.random.default_rng([seed, 1])
        has_lidar = "scan" in scenario.configs[0].sources
        self._lidars = Lidars(scenario, self.layout, self._rng) if has_lidar else None
        self._substep_count = math.ceil(PHYSICS_RATE * self.period)

        create_world: Any = KinematicWorld
        if spec.physics:
            # PyBullet prints on import, so import it only after the input is validated.
            from ..physics.pybullet_world import PyBulletWorld

            create_world = PyBulletWorld
        if fleet.wheels:
            from ..physics.wheeled_base import WheeledWorld

            create_world = partial(
                WheeledWorld, wheelbase=robots[0].wheelbase or 0.0, actuators=self.actuators
            )
        self._world = create_world(self.layout, self.period / self._substep_count)
        self.poses, self._rates = self._world.get_state()
        self._record_tick()

    @property
    def time(self) -> float:
        return self.tick_count * self.period

    def has_reached(self, t: float) -> bool:
        return self.time >= t - 1e-9

    def is_finished(self, duration: float | None) -> bool:
        return self.task.finished or bool(duration and self.has_reached(duration))

    def close(self) -> None:
        self._world.close()

    def advance(self) -> None:
        """Advance the physics by one tick."""
        dt = self.period / self._substep_count
        for k in range(self._substep_count):
            t = self.time + k * dt
            accelerations = self.actuators.compute_accelerations(t, dt, self.poses, self._rates)
            if (freeze := self._spec.fleet.freeze) and t >= freeze.at:
                accelerations[freeze.robot] = -self._rates[freeze.robot] / dt
            self.metrics.add_contacts(t + dt, self._world.step(accelerations), self.poses)
            self.poses, self._rates = self._world.get_state()
        self.tick_count += 1
        self._record_tick()

    def read_sensors(self) -> Readings:
        spec, noise, normal = self._spec, self._spec.noise, self._rng.normal
        poses = normal(self.poses, noise.position)
        twists = normal(rotate_vectors(self._rates, -self.poses[:, 2]), noise.velocity)
        states = np.hstack((poses[:, :2], rotate_vectors(twists, poses[:, 2])[:, :2]))
        peers = self.peer_channel.exchange(
            self.time, states, rotate_vectors(self.actuators.sent_commands, poses[:, 2])
        )
        scans = self._simulate_scans()
        posts = None
        if is_due(self.time, self.period, spec.obstacles.rate):
            posts = self.layout.get_discs(self.time)
            posts[:, :2] = normal(posts[:, :2], noise.position)
        hidden = any(start <= self.time < end for start, end in spec.target.hidden)
        target = None if hidden else self.task.get_target(self.time)
        if target is not None:
            target = normal(target, noise.target)
        readings = Readings(poses, twists, peers, scans, posts, target)
        return readings._replace(plan=self.task.get_plan(self.time, readings))

    def _simulate_scans(self) -> dict[int, Array]:
        scans = self._lidars.simulate_scans(self.time, self.poses) if self._lidars else {}
        for index, (sensor_pose, ranges) in scans.items():
            self.metrics.add_scan(index, sensor_pose, ranges)
        return {index: ranges for index, (_, ranges) in scans.items()}

    def _record_tick(self) -> None:
        self.metrics.add_tick(self.time, self.poses, self._rates)
