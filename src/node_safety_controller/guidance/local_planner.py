"""Planning and tracking of a detour around a blockage, back to the nominal line of travel."""

import math

import numpy as np

from ..array_types import Array, Triple
from ..cbf.contacts import CLEARANCE_BUFFER
from ..jit.struct import Struct
from ..model.angles import norm, wrap_angle
from ..model.disc_columns import RADIUS, X, Y
from ..model.geometry import transform_points
from ..model.kinematics import compute_distance, compute_relative_pose, compute_turning_radius
from ..model.state import NO_CONSTRAINT, ActiveConstraint, ConstraintType, PredictedState
from ..perception.discs import NOMINAL_SPEED
from .grid_search import LATERAL_CELLS, search_detour_path
from .rollout import PARKED_SPEED_FRACTION, RobotModel, Velocity
from .static_obstacles import (
    IS_DYNAMIC,
    SOURCE_INDEX,
    compute_free_distance,
    select_static_obstacles,
)

REPLAN_PERIOD = 0.4  # s
PREFERRED_CLEARANCE = 0.15  # m beyond the margin, which a path keeps where possible
HEAD_ON_TOLERANCE = 0.05  # rad
MAX_HEADING_CHANGE = 2.0  # rad by which the intended heading may change during a detour
# Cost factors of the other side. Two robots that meet must both pass on the right. During a detour,
# an obstacle's far side appears shorter only because it is occluded.
INITIAL_SIDE_BIAS, CURRENT_SIDE_BIAS = 1.05, 2.0
MAX_ATTEMPTS = 2  # at one position; if blocked again, the target is inside the blockage


class LocalPlanner(Struct):
    robot: RobotModel
    detour_width: float
    turning_radius: float  # m
    last_plan_time: float
    blockage_distance: float  # m along the line
    path: Array  # in odom
    attempt_count: int
    first_attempt_pose: Triple  # where the first attempt began
    active: bool
    line_pose: Triple  # in odom
    lacks_turning_clearance: bool  # whether an obstacle ahead is too close for turning around

    def __init__(self, robot: RobotModel, detour_width: float) -> None:
        self.robot = robot
        self.detour_width = detour_width
        self.turning_radius = compute_turning_radius(robot.limits)
        self.last_plan_time, self.path = -math.inf, np.empty((0, 2))

    def compute_detour_velocity(
        self,
        t: float,
        state: PredictedState,
        intent: Velocity,
        dynamic_obstacles: Array,
        is_stopped: bool,
    ) -> tuple[Velocity, ActiveConstraint]:
        """Return the velocity that replaces `intent`, and the obstacle that blocks it, if any.

        `is_stopped` is whether an Ackermann base is already blocked at a standstill.
        """
        robot, pose, is_starting = self.robot, state.pose, not self.active
        is_replan_due, self.active = not 0.0 <= t - self.last_plan_time < REPLAN_PERIOD, False
        if compute_distance(pose, self.first_attempt_pose) > self.detour_width:
            self.attempt_count, self.first_attempt_pose = 0, pose
        if is_starting and not (is_replan_due and self.attempt_count < MAX_ATTEMPTS):
            return intent, NO_CONSTRAINT
        self.last_plan_time = t if is_replan_due else self.last_plan_time
        heading = math.atan2(intent[1], intent[0])
        static_obstacles = select_static_obstacles(
            state.discs,
            dynamic_obstacles,
            3 * PARKED_SPEED_FRACTION * robot.limits.speed,
            4 * self.detour_width,
        )
        free_distance, blocker_index = self._find_blockage(
            static_obstacles, heading, pose[2], is_starting, is_stopped
        )
        if free_distance > (
            2.0 * (robot.radius + self.turning_radius)
            if is_starting
            else self.detour_width + self.turning_radius
        ):
            return intent, NO_CONSTRAINT
        row = int(static_obstacles[blocker_index, SOURCE_INDEX])
        is_dynamic = static_obstacles[blocker_index, IS_DYNAMIC] > 0.0
        cause = ActiveConstraint(
            ConstraintType.DYNAMIC_OBSTACLE if is_dynamic else ConstraintType.DISC, row
        )
        if is_starting:
            if (
                is_dynamic
                and dynamic_obstacles[row, NOMINAL_SPEED]
                > PARKED_SPEED_FRACTION * robot.limits.speed
            ):
                return (
                    intent,
                    NO_CONSTRAINT,
                )  # that peer is blocked too, and one of the two will yield
            self.line_pose = (pose[0], pose[1], pose[2] + heading)
            self.blockage_distance = free_distance
        if abs(wrap_angle(pose[2] + heading - self.line_pose[2])) > MAX_HEADING_CHANGE:
            return intent, NO_CONSTRAINT
        if is_replan_due:
            self._plan_path(static_obstacles, pose, is_starting)
        x, y = self._find_lookahead_point(pose)
        if math.isnan(x):
            return intent, NO_CONSTRAINT
        self.active, self.lacks_turning_clearance = True, False
        self.attempt_count += is_starting and not is_dynamic  # which may still move
        for i in range(len(static_obstacles)):
            gap = norm(static_obstacles[i, X], static_obstacles[i, Y]) - static_obstacles[i, RADIUS]
            self.lacks_turning_clearance |= (
                gap < robot.radius and static_obstacles[i, X] > robot.half_width
            )
        scale = norm(*intent) / max(norm(x, y), 1e-9)
        return (scale * x, scale * y), cause

    def reset(self) -> None:
        """End the detour and reset the attempt count, once the robot is no longer blocked."""
        self.active, self.attempt_count = False, 0

    def _find_blockage(
        self,
        static_obstacles: Array,
        heading: float,
        yaw: float,
        is_starting: bool,
        is_stopped: bool,
    ) -> tuple[float, int]:
        """Return the free distance and the blocking disc, as `compute_free_distance` does."""
        robot = self.robot
        # An Ackermann base's nominal steering suffices, unless the approach is head-on.
        if self.turning_radius and is_starting and not is_stopped:
            free_distance, blocker_index = compute_free_distance(
                static_obstacles, heading, 0.5 * robot.half_width
            )
            return math.inf if abs(
                math.sin(heading)
            ) > HEAD_ON_TOLERANCE else free_distance, blocker_index
        along_intent = compute_free_distance(
            static_obstacles, heading, robot.half_width + CLEARANCE_BUFFER
        )
        if is_starting or robot.holonomic:
            return along_intent
        # After a nonholonomic base has turned away, its intent is only an estimate.
        along_line = compute_free_distance(
            static_obstacles, self.line_pose[2] - yaw, robot.half_width + CLEARANCE_BUFFER
        )
        return along_line if along_line < along_intent else along_intent

    def _plan_path(self, static_obstacles: Array, pose: Triple, is_starting: bool) -> None:
        side_bias = -INITIAL_SIDE_BIAS
        if not is_starting:
            side_bias = math.copysign(
                CURRENT_SIDE_BIAS, compute_relative_pose(self.line_pose, pose)[1] - 0.05
            )
        clearances = (
            self.robot.half_width + CLEARANCE_BUFFER,
            self.robot.radius + PREFERRED_CLEARANCE,
        )
        path = search_detour_path(
            static_obstacles,
            compute_relative_pose(pose, self.line_pose),
            self.blockage_distance,
            side_bias,
            self.detour_width,
            *clearances,
        )
        self.path = transform_points(path, pose)

    def _find_lookahead_point(self, pose: Triple) -> tuple[float, float]:
        """Return the path's lookahead point in the robot's frame, or NaN at the path's end."""
        path, min_distance, index = self.path, math.inf, -1
        for i in range(len(path)):
            distance = norm(path[i, 0] - pose[0], path[i, 1] - pose[1])
            if distance < min_distance:
                min_distance, index = distance, i
        if index == len(path) - 1:
            return math.nan, math.nan
        lookahead_count = max(
            round(
                (self.robot.radius + self.turning_radius / 2) * LATERAL_CELLS / self.detour_width
            ),
            2,
        )
        index = min(index + lookahead_count, len(path) - 1)
        return compute_relative_pose(pose, (path[index, 0], path[index, 1], 0.0))[:2]
