"""Yielding to a peer that blocks the robot: to the right, and farther at each attempt."""

import math

from ..array_types import Array, Triple
from ..cbf.contacts import CLEARANCE_BUFFER
from ..jit.decorators import subroutine
from ..jit.struct import Struct
from ..model.angles import norm
from ..model.disc_columns import RADIUS, VX, VY, X, Y
from ..model.kinematics import compute_distance
from ..model.state import PredictedState
from ..perception.discs import HAS_PRIORITY, NOMINAL_SPEED, NON_COOPERATIVE, ROLE
from .rollout import (
    PARKED_SPEED_FRACTION,
    YIELD_SPEED_FRACTION,
    RobotModel,
    Velocity,
    compute_yield_speed,
    rotate_velocity,
)
from .static_obstacles import compute_free_distance, select_static_obstacles

# Angles in rad from the intended heading: at the first attempt, added per attempt, and at most.
INITIAL_YIELD_ANGLE, YIELD_ANGLE_STEP, MAX_YIELD_ANGLE = 1.7, 0.3, 2.8
# Limits per attempt so far, in s and in robot radii. Yielding ends at whichever is reached first.
YIELD_DURATION, YIELD_DISTANCE_RADII = 1.5, 2.0
MAX_ATTEMPTS, COOLDOWN_TIME = 6, 6.0  # consecutive attempts; s before the next series
BLOCKING_TIMEOUT = 1.0  # s for which a parked robot blocks a peer before it moves
RETRY_WINDOW = 8.0  # s after an attempt, within which another continues the series
PRIORITY_TIMEOUT_FACTOR = 5.0  # multiplies the timeout when the peer should yield first


@subroutine
def is_blocking_peer(dynamic_obstacles: Array, radius: float, parked_speed: float) -> bool:
    """Return whether a nearby peer is stationary although its nominal speed is not zero."""
    for i in range(len(dynamic_obstacles)):
        is_near = (
            norm(dynamic_obstacles[i, X], dynamic_obstacles[i, Y])
            < dynamic_obstacles[i, RADIUS] + 2.0 * radius
        )
        if is_near and dynamic_obstacles[i, NOMINAL_SPEED] > 2.0 * parked_speed > norm(
            dynamic_obstacles[i, VX], dynamic_obstacles[i, VY]
        ):
            return True
    return False


class YieldController(Struct):
    robot: RobotModel
    attempt_count: int
    start_pose: Triple
    blocking_time: float  # s
    end_time: float
    started_while_parked: bool  # whether the nominal command was to hold position at the start

    def __init__(self, robot: RobotModel) -> None:
        self.robot, self.end_time = robot, -math.inf

    def start_yielding(
        self,
        t: float,
        pose: Triple,
        timeout_ratio: float,
        intent: Velocity,
        dynamic_obstacles: Array,
    ) -> bool:
        """Return whether yielding starts. `timeout_ratio` is the blocked time over its timeout."""
        robot = self.robot
        free_distance, index = compute_free_distance(
            dynamic_obstacles, math.atan2(intent[1], intent[0]), 1.8 * robot.radius
        )
        if free_distance > 3.0 * robot.radius or dynamic_obstacles[index, ROLE] <= NON_COOPERATIVE:
            return False
        # A peer without priority, or one that announces zero nominal speed, should move first.
        peer_has_priority = (
            dynamic_obstacles[index, ROLE] == HAS_PRIORITY
            and dynamic_obstacles[index, NOMINAL_SPEED] != 0.0
        )
        return (
            peer_has_priority or timeout_ratio > PRIORITY_TIMEOUT_FACTOR
        ) and self._start_attempt(t, pose, False)

    def start_yielding_if_blocking(
        self, t: float, dt: float, pose: Triple, dynamic_obstacles: Array
    ) -> bool:
        """Return whether a robot that holds its position starts yielding to a peer it blocks."""
        is_blocking = is_blocking_peer(
            dynamic_obstacles, self.robot.radius, PARKED_SPEED_FRACTION * self.robot.limits.speed
        )
        self.blocking_time = (
            self.blocking_time + dt if is_blocking else max(self.blocking_time - dt, 0.0)
        )
        return self.blocking_time > BLOCKING_TIMEOUT and self._start_attempt(t, pose, True)

    def _start_attempt(self, t: float, pose: Triple, is_parked: bool) -> bool:
        robot, elapsed_time = self.robot, t - self.end_time
        if self.attempt_count == MAX_ATTEMPTS and elapsed_time < COOLDOWN_TIME:
            return False
        self.attempt_count = (
            self.attempt_count % MAX_ATTEMPTS + 1 if elapsed_time < RETRY_WINDOW else 1
        )
        turn_time = 0.0 if robot.holonomic else INITIAL_YIELD_ANGLE / robot.limits.yaw_rate
        self.end_time = t + turn_time + YIELD_DURATION * self.attempt_count
        self.start_pose = pose
        self.blocking_time = 0.0
        self.started_while_parked = is_parked
        return True

    def compute_yield_velocity(
        self, t: float, state: PredictedState, intent: Velocity, dynamic_obstacles: Array
    ) -> tuple[Velocity, bool]:
        """Return the yield velocity, and whether it is a retreat.

        The robot moves sideways or, if it is enclosed, retreats directly away from its neighbors.
        """
        robot, speed = self.robot, norm(*intent)
        if (
            compute_distance(state.pose, self.start_pose)
            > YIELD_DISTANCE_RADII * robot.radius * self.attempt_count
        ):
            self.end_time = t
        heading = math.atan2(intent[1], intent[0]) - min(
            INITIAL_YIELD_ANGLE + YIELD_ANGLE_STEP * (self.attempt_count - 1), MAX_YIELD_ANGLE
        )
        yield_speed = compute_yield_speed(0.0 if self.started_while_parked else speed, robot.limits)
        has_neighbor = False
        x = 0.0
        y = 0.0
        for i in range(len(dynamic_obstacles)):
            distance = norm(dynamic_obstacles[i, X], dynamic_obstacles[i, Y])
            if distance < dynamic_obstacles[i, RADIUS] + 5.0 * robot.radius:
                repulsion = 1.0 / (distance + 1e-9) ** 3
                has_neighbor = True
                x = x - repulsion * dynamic_obstacles[i, X]
                y = y - repulsion * dynamic_obstacles[i, Y]
        nearby_obstacles = select_static_obstacles(
            state.discs, dynamic_obstacles, math.inf, 3.0 * robot.radius
        )
        is_enclosed = (
            compute_free_distance(nearby_obstacles, heading, robot.radius + CLEARANCE_BUFFER)[0]
            < 2.0 * robot.radius
        )
        if has_neighbor and (is_enclosed or speed <= PARKED_SPEED_FRACTION * robot.limits.speed):
            return rotate_velocity(
                (min(yield_speed, YIELD_SPEED_FRACTION * robot.limits.speed), 0.0), math.atan2(y, x)
            ), True
        return rotate_velocity((yield_speed, 0.0), heading), False
