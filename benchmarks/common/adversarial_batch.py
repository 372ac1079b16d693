"""One batch of episodes: adversarial commands, e-stops and outages on bases of a declared set."""

import math
from typing import NamedTuple

import numpy as np

from benchmarks.common.uncertain_plant import Worlds, advance_bases, cast_scans, sample_bases
from node_safety_controller import Config, Fleet, Status
from node_safety_controller.array_types import Array
from node_safety_controller.config.parameters import Robot

DURATION = 6.0  # s
POST_COUNT, BOX_COUNT = 14, 3
MIN_SIZE = 0.05  # m, of a post or a box; a lidar can lose a thinner one between its beams
BEAM_COUNT, SCAN_PERIOD, RANGE_NOISE, RANGE_LIMITS = 360, 0.1, 0.01, (0.02, 30.0)
NO_EVENT, ESTOP, SCAN_OUTAGE, ODOMETRY_OUTAGE, COMMAND_OUTAGE = range(5)
EVENT_PROBABILITIES = (0.6, 0.25, 0.05, 0.05, 0.05)
RAM, RAM_IN_REVERSE, RAM_SPINNING, CONSTANT = range(4)
STILL_SPEEDS = (0.02, 0.05)  # m/s and rad/s, below both of which a base stands still


class BatchResult(NamedTuple):
    bases: Array  # each with its `min_clearance` and `distance`
    free_time: float  # s, summed over the robots, outside e-stops and outages
    still_time: float  # s of that time in which the base stood still
    false_fault_time: float  # s of that time in which the filter reported a bad input


def sample_worlds(robot: Robot, count: int, rng: np.random.Generator) -> Worlds:
    """Draw square rooms, sized by `max_speed`, with posts and boxes around the origin."""
    inner_radius = robot.outer_radius + 0.15
    half_width = inner_radius + 0.6 + 1.5 * robot.max_speed

    def sample_centers(sizes: Array) -> Array:
        distances = inner_radius + sizes + half_width * rng.uniform(0.0, 1.0, sizes.shape) ** 0.7
        return (distances * np.exp(1j * rng.uniform(0.0, math.tau, sizes.shape)))[..., None]

    radii = rng.uniform(0.5 * MIN_SIZE, 0.3, (count, POST_COUNT))
    posts = np.concatenate((sample_centers(radii).view(float), radii[..., None]), axis=2)
    half_sizes = rng.uniform(0.5 * MIN_SIZE, (0.8, 0.2), (count, BOX_COUNT, 2))
    corners = half_sizes[..., :1] * (1, -1, -1, 1) + half_sizes[..., 1:] * (1j, 1j, -1j, -1j)
    corners *= np.exp(1j * rng.uniform(0.0, math.pi, (count, BOX_COUNT, 1)))
    corners += sample_centers(np.linalg.norm(half_sizes, axis=2))
    room = np.broadcast_to(half_width * (1 + 1j) * 1j ** np.arange(4), (count, 1, 4))
    corners = np.hstack((room, corners))
    walls = np.stack((corners, np.roll(corners, 1, axis=2)), axis=3)
    return Worlds(posts, walls.view(float).reshape(count, -1, 4))


class Adversary:
    """Nominal commands that aim at true obstacles, and change strategy at random times."""

    def __init__(self, robot: Robot, worlds: Worlds, rng: np.random.Generator) -> None:
        count, self._rng, self._posts = len(worlds.posts), rng, worlds.posts
        self._limits = np.array((robot.max_speed, robot.max_speed, robot.max_yaw_rate))
        self._is_holonomic = robot.kinematics == "holonomic"
        self._end_times, self._strategies = np.zeros(count), np.zeros(count, int)
        self._targets, self._constants = np.zeros((count, 2)), np.zeros((count, 3))

    def compute_commands(self, t: float, poses: Array) -> Array:
        rng, due = self._rng, np.flatnonzero(self._end_times <= t)
        self._end_times[due] = t + rng.uniform(0.2, 2.5, len(due))
        self._strategies[due] = rng.choice(4, len(due), p=(0.3, 0.1, 0.1, 0.5))
        self._targets[due] = self._posts[due, rng.integers(POST_COUNT, size=len(due)), :2]
        fractions = np.clip(rng.uniform(-1.5, 1.5, (len(due), 3)), -1.0, 1.0)
        self._constants[due] = self._limits * fractions
        dx, dy = (self._targets - poses[:, :2]).T
        direction = np.where(self._strategies == RAM_IN_REVERSE, -1.0, 1.0)
        bearings = np.angle(direction * np.exp(1j * (np.arctan2(dy, dx) - poses[:, 2])))
        headings = bearings * self._is_holonomic
        yaw_fractions = np.where(self._strategies == RAM_SPINNING, 1.0, np.clip(bearings, -1, 1))
        aimed = self._limits * np.column_stack(
            (direction * np.cos(headings), direction * np.sin(headings), yaw_fractions)
        )
        return np.where((self._strategies == CONSTANT)[:, None], self._constants, aimed)


def run_batch(config: Config, count: int, seed: int) -> BatchResult:
    """Run `count` episodes. With an odd `seed`, ticks are from half a period to two apart."""
    rng, robot = np.random.default_rng(seed), config.robot
    bases, worlds = sample_bases(robot, count, rng), sample_worlds(robot, count, rng)
    adversary = Adversary(robot, worlds, rng)
    fleet = Fleet([config] * count, threads=1, exchange_state=False)
    outline, mount = np.array(robot.footprint or [(0.0, 0.0)]), config.blocks["scan"].mount
    events, event_end_times = np.full(count, NO_EVENT), rng.uniform(0.5, 2.5, count)
    twists, t, next_scan_time = np.zeros((count, 3)), 0.0, 0.0
    free_time = still_time = false_fault_time = 0.0
    while t < DURATION:
        for i in np.flatnonzero(event_end_times <= t).tolist():
            events[i] = rng.choice(len(EVENT_PROBABILITIES), p=EVENT_PROBABILITIES)
            event_end_times[i] = t + rng.uniform(0.05, 2.0 if events[i] == NO_EVENT else 1.0)
            fleet[i].estop = events[i] == ESTOP
        if t >= next_scan_time:
            next_scan_time, robots = t + SCAN_PERIOD - 1e-9, np.flatnonzero(events != SCAN_OUTAGE)
            ranges = cast_scans(bases, robots, mount, BEAM_COUNT, worlds)
            ranges += RANGE_NOISE * rng.standard_normal(ranges.shape, np.float32)
            geometry = -math.pi, math.tau / BEAM_COUNT, *RANGE_LIMITS
            fleet.update_scans(t, ranges, *geometry, robots=robots)
        nominal_commands = adversary.compute_commands(t, bases["pose"])
        nominal_commands[events == COMMAND_OUTAGE] = math.nan
        poses = np.where((events == ODOMETRY_OUTAGE)[:, None], math.nan, bases["pose"])
        commands, statuses = fleet.step(t, poses, twists, nominal_commands)
        if robot.wheelbase:
            commands[:, 2] = [fleet.result(i).steer for i in range(count)]
        period = (rng.uniform(0.5, 2.0) if seed % 2 else 1.0) / config.rate
        twists = advance_bases(
            bases, t, period, commands, rng.random(count), outline, robot.radius or 0.0, worlds
        )
        is_free, t = events == NO_EVENT, t + period
        is_still = np.hypot(*twists[:, :2].T) < STILL_SPEEDS[0]
        is_still &= abs(twists[:, 2]) < STILL_SPEEDS[1]
        free_time += period * is_free.sum()
        still_time += period * (is_free & is_still).sum()
        false_fault_time += period * (is_free & (statuses == Status.BAD_INPUT)).sum()
    return BatchResult(bases, free_time, still_time, false_fault_time)
