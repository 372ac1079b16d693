"""Conversion of the nominal command into the goal for the CBF QP.

Guidance avoids dynamic obstacles well in advance, and veers right in congestion. If the robot is
still blocked, it plans a detour around static obstacles. If that fails, it yields to the peer
ahead. An Ackermann base cannot turn in place, so it reverses and tries again.
"""

import math

from ..array_types import Array, Triple
from ..jit.decorators import subroutine
from ..jit.stages import internal_stage
from ..jit.struct import Struct
from ..model.angles import norm, wrap_angle
from ..model.disc_columns import RADIUS, VX, VY, X, Y
from ..model.kinematics import compute_distance, compute_relative_pose, controls_to_twist
from ..model.state import (
    NO_CONSTRAINT,
    ActiveConstraint,
    ConstraintType,
    PredictedState,
    StatusCode,
)
from ..perception.discs import HAS_PRIORITY, NON_COOPERATIVE, ROLE
from .avoidance import AvoidanceContext, select_avoidance_velocity
from .intent_estimator import IntentEstimator
from .local_planner import LocalPlanner
from .priority_rules import YieldController
from .reversing import ReverseController, select_passing_side
from .rollout import (
    HOLD_SPEED_FRACTION,
    PARKED_SPEED_FRACTION,
    YIELD_SPEED_FRACTION,
    RobotModel,
    Velocity,
    rotate_velocity,
    velocity_to_controls,
)

BLOCKED_SPEED_FRACTION = 0.2  # of the nominal speed, below which the robot is blocked
BLOCKED_TIMEOUT = 0.7  # s blocked before a detour or yielding; doubled during a detour
REVERSE_TIMEOUT = 1.4  # s blocked before an Ackermann base reverses
# When moving peers slow the robot for about CONGESTION_TIME, it veers right by VEER_GAIN times the
# fraction of speed lost beyond CONGESTION_THRESHOLD. A ring of robots thus circulates before it can
# deadlock.
CONGESTION_TIME, VEER_GAIN, CONGESTION_THRESHOLD = 2.0, 1.5, 0.2  # s, rad, fraction
# Time constants in s of the stored intended speed. Of two robots that cross side by side, the one
# that must yield falls behind.
SPEED_DECAY_TIME, YIELDING_SPEED_DECAY_TIME = 8.0, 1.0
STUCK_TIMEOUT = 2.0  # s
RESET_TIMEOUT = 0.5  # s without a tick

# A velocity, its cause, and whether it is only a retreat to free up space.
GuidanceResult = tuple[Velocity, ActiveConstraint, bool]


@subroutine
def _find_nearest_obstacle(dynamic_obstacles: Array) -> ActiveConstraint:
    min_gap, nearest_index = math.inf, 0
    for i in range(len(dynamic_obstacles)):
        gap = norm(dynamic_obstacles[i, X], dynamic_obstacles[i, Y]) - dynamic_obstacles[i, RADIUS]
        if gap < min_gap:
            min_gap, nearest_index = gap, i
    return ActiveConstraint(ConstraintType.DYNAMIC_OBSTACLE, nearest_index)


class BehaviorSelector(Struct):
    robot: RobotModel
    detour_width: float  # m; the maximum lateral offset of a detour
    enabled: bool  # if false, only stuck detection runs
    planner: LocalPlanner
    yield_controller: YieldController
    reverse_controller: ReverseController
    intent_estimator: IntentEstimator
    time: float  # of the last tick
    last_override_time: float  # when guidance last changed the nominal command
    previous_velocity: Velocity  # of the last tick, in odom; NaN if it was the nominal command
    recent_poses: tuple[Triple, Triple]  # one robot radius apart
    intervened: bool  # whether the last command was an intervention
    avoided_peer_role: float  # of the moving peer avoided in the last tick, else NON_COOPERATIVE
    blocked_time: float  # s
    unblocked_time: float  # s
    congestion: float  # the fraction of speed lost to moving peers
    progress_pose: Triple  # where the robot last made progress
    progress_time: float  # when the robot last made progress

    def __init__(self, robot: RobotModel, detour_width: float, enabled: bool) -> None:
        self.robot = robot
        self.detour_width = detour_width if enabled else 0.0
        self.enabled = enabled
        self.reset()

    def reset(self) -> None:
        """Reinitialize the state at the next tick."""
        self.time = -math.inf

    def select_goal(
        self, t: float, state: PredictedState, goal: Triple, dynamic_obstacles: Array
    ) -> tuple[Triple, ActiveConstraint]:
        """Return the goal controls, and the cause of their difference from the nominal `goal`."""
        robot, pose, dt = self.robot, state.pose, t - self.time
        if not 0.0 <= dt < RESET_TIMEOUT:
            self._initialize(pose)
            dt = 0.0
        self.time = t
        dynamic_obstacles = dynamic_obstacles[: len(dynamic_obstacles) if self.enabled else 0]
        nominal_twist = controls_to_twist(goal, robot.limits)
        current_twist = controls_to_twist(state.controls, robot.limits)
        velocity, backward = nominal_twist[:2], not robot.holonomic and nominal_twist[0] < 0.0
        if not robot.holonomic:
            speed_decay = math.exp(
                -dt
                / (
                    YIELDING_SPEED_DECAY_TIME
                    if self.avoided_peer_role == HAS_PRIORITY
                    else SPEED_DECAY_TIME
                )
            )
            velocity = self.intent_estimator.estimate_velocity(
                nominal_twist, pose[2], speed_decay, t - self.last_override_time < 1.0
            )
            if compute_distance(pose, self.recent_poses[1]) > robot.radius:
                self.recent_poses = self.recent_poses[1], pose
        if self.reverse_controller.update_progress(t, pose, goal[0]):
            self.previous_velocity, self.last_override_time = (math.nan, math.nan), t
            if abs(current_twist[0]) > PARKED_SPEED_FRACTION * robot.limits.speed:
                self.progress_pose, self.progress_time = pose, t
            controls = self.reverse_controller.compute_controls(pose, goal[0])
            return controls, ActiveConstraint(ConstraintType.GUIDANCE, 0)
        velocity, cause, is_retreating = self._select_behavior(
            dt, state, velocity, nominal_twist[2], current_twist, dynamic_obstacles
        )
        self.avoided_peer_role = NON_COOPERATIVE
        if is_retreating:
            backward = backward or self._retraces_path(pose, velocity)
        elif len(dynamic_obstacles):
            velocity, backward, cause = self._avoid_dynamic_obstacles(
                state, velocity, backward, cause, current_twist, dynamic_obstacles
            )
        if cause == NO_CONSTRAINT and not self.intent_estimator.must_restore_heading:
            self.previous_velocity = math.nan, math.nan
            return goal, cause
        self.previous_velocity, self.last_override_time = rotate_velocity(velocity, pose[2]), t
        if cause == NO_CONSTRAINT:
            cause = ActiveConstraint(ConstraintType.GUIDANCE, 0)
        return velocity_to_controls(velocity, backward, goal, robot), cause

    def is_stuck(self, status: StatusCode) -> bool:
        """Record the verified command's `status`, and return whether the robot is stuck."""
        self.intervened = StatusCode.STEERED <= status <= StatusCode.STUCK
        return self.intervened and self.time - self.progress_time > STUCK_TIMEOUT

    def _initialize(self, pose: Triple) -> None:
        self.planner, self.yield_controller = (
            LocalPlanner(self.robot, self.detour_width),
            YieldController(self.robot),
        )
        self.reverse_controller = ReverseController(self.robot)
        self.intent_estimator = IntentEstimator(self.robot.limits.yaw_rate)
        self.previous_velocity = (math.nan, math.nan)
        self.last_override_time, self.recent_poses, self.intervened = -math.inf, (pose, pose), False
        self.avoided_peer_role = NON_COOPERATIVE
        self.blocked_time = 0.0
        self.unblocked_time = 0.0
        self.congestion = 0.0
        self.progress_pose, self.progress_time = pose, math.inf

    def _select_behavior(
        self,
        dt: float,
        state: PredictedState,
        intent: Velocity,
        nominal_yaw_rate: float,
        current_twist: Triple,
        dynamic_obstacles: Array,
    ) -> GuidanceResult:
        """Select yielding, a detour around the blockage, or the unchanged `intent`."""
        t, limits, yield_controller = self.time, self.robot.limits, self.yield_controller
        intends_motion = norm(*intent) > PARKED_SPEED_FRACTION * limits.speed
        is_yielding = len(dynamic_obstacles) > 0 and t < yield_controller.end_time
        holds_position = norm(*intent) < HOLD_SPEED_FRACTION * limits.speed and not (
            limits.wheelbase or nominal_yaw_rate
        )
        if len(dynamic_obstacles) and holds_position and not is_yielding and self.detour_width:
            is_yielding = yield_controller.start_yielding_if_blocking(
                t, dt, state.pose, dynamic_obstacles
            )
        if is_yielding and (
            intends_motion or yield_controller.started_while_parked or nominal_yaw_rate
        ):
            velocity, is_retreating = yield_controller.compute_yield_velocity(
                t, state, intent, dynamic_obstacles
            )
            self.progress_pose, self.progress_time = state.pose, t
            return velocity, _find_nearest_obstacle(dynamic_obstacles), is_retreating
        # An Ackermann base must turn before it is blocked.
        if intends_motion and (self.intervened or limits.wheelbase):
            return self._resolve_blockage(dt, state, intent, current_twist, dynamic_obstacles)
        self._update_unblocked_state(dt, state.pose, nominal_yaw_rate)
        return intent, NO_CONSTRAINT, False

    def _avoid_dynamic_obstacles(
        self,
        state: PredictedState,
        velocity: Velocity,
        backward: bool,
        cause: ActiveConstraint,
        current_twist: Triple,
        dynamic_obstacles: Array,
    ) -> tuple[Velocity, bool, ActiveConstraint]:
        """Return `velocity`, `backward` and `cause`, adjusted to avoid `dynamic_obstacles`."""
        previous_velocity = (
            velocity
            if math.isnan(self.previous_velocity[0])
            else rotate_velocity(self.previous_velocity, -state.pose[2])
        )
        blocked_fraction = (
            min(self.blocked_time / (2.5 * BLOCKED_TIMEOUT), 1.0) if cause == NO_CONSTRAINT else 1.0
        )
        context = AvoidanceContext(
            velocity, backward, previous_velocity, current_twist, blocked_fraction
        )
        velocity, backward, index = select_avoidance_velocity(
            dynamic_obstacles, state.discs, context, self.robot
        )
        if index < 0:
            return velocity, backward, cause
        is_moving = (
            norm(dynamic_obstacles[index, VX], dynamic_obstacles[index, VY])
            > PARKED_SPEED_FRACTION * self.robot.limits.speed
        )
        if (
            is_moving
            and dynamic_obstacles[index, ROLE] > NON_COOPERATIVE
            and self.time > self.yield_controller.end_time
        ):
            self.avoided_peer_role = dynamic_obstacles[index, ROLE]
        return velocity, backward, ActiveConstraint(ConstraintType.DYNAMIC_OBSTACLE, index)

    def _retraces_path(self, pose: Triple, velocity: Velocity) -> bool:
        """Return whether `velocity` reverses along the path that the robot just drove forward."""
        x, y, _ = compute_relative_pose(pose, self.recent_poses[0])
        is_behind = x < -2.0 * abs(y) and velocity[0] < -2.0 * abs(velocity[1])
        return is_behind and not self.robot.holonomic

    def _update_unblocked_state(self, dt: float, pose: Triple, nominal_yaw_rate: float) -> None:
        """Update the timers when translation is unblocked or not commanded.

        Rotation may still be blocked.
        """
        intends_rotation = (
            abs(nominal_yaw_rate) > BLOCKED_SPEED_FRACTION * self.robot.limits.yaw_rate
        )
        rotation = abs(wrap_angle(pose[2] - self.progress_pose[2]))
        is_rotation_blocked = (
            self.intervened
            and intends_rotation
            and rotation < BLOCKED_SPEED_FRACTION * abs(nominal_yaw_rate)
        )
        self.blocked_time = max(self.blocked_time - dt, 0.0)
        self.unblocked_time = (
            0.0
            if is_rotation_blocked and self.progress_time < math.inf
            else self.unblocked_time + dt
        )
        self.congestion *= math.exp(-dt / CONGESTION_TIME)
        self.planner.active = False
        if self.unblocked_time > BLOCKED_TIMEOUT:
            self.progress_pose, self.progress_time = pose, self.time
        if self.unblocked_time > STUCK_TIMEOUT:
            self.planner.reset()

    def _resolve_blockage(
        self,
        dt: float,
        state: PredictedState,
        intent: Velocity,
        current_twist: Triple,
        dynamic_obstacles: Array,
    ) -> GuidanceResult:
        t, pose, planner, nominal_speed = self.time, state.pose, self.planner, norm(*intent)
        if (
            compute_distance(pose, self.progress_pose)
            > BLOCKED_SPEED_FRACTION * nominal_speed * STUCK_TIMEOUT
            or self.progress_time > t
        ):
            self.progress_pose, self.progress_time = pose, t
        self.unblocked_time, cause = 0.0, NO_CONSTRAINT
        is_ackermann, was_detouring = self.robot.limits.wheelbase > 0.0, planner.active
        if self.detour_width and (
            was_detouring or is_ackermann or self.blocked_time > BLOCKED_TIMEOUT
        ):
            is_stopped = (
                is_ackermann
                and self.intervened
                and self.blocked_time > REVERSE_TIMEOUT
                and abs(current_twist[0]) < PARKED_SPEED_FRACTION * self.robot.limits.speed
            )
            intent, cause = planner.compute_detour_velocity(
                t, state, intent, dynamic_obstacles, is_stopped
            )
            if is_stopped:
                self._start_reversing(pose, intent, dynamic_obstacles)
            if cause != NO_CONSTRAINT:
                self.progress_time = self.progress_time if was_detouring else t
                reverse_velocity = (-YIELD_SPEED_FRACTION * nominal_speed, 0.0)
                needs_turn = abs(intent[1]) > 0.3 * intent[0]
                if (
                    planner.lacks_turning_clearance
                    and needs_turn
                    and not is_ackermann
                    and self._retraces_path(pose, reverse_velocity)
                ):
                    return reverse_velocity, cause, True
            timeout_ratio = self.blocked_time / (
                BLOCKED_TIMEOUT if cause == NO_CONSTRAINT else 2.0 * BLOCKED_TIMEOUT
            )
            if (
                timeout_ratio > 1.0
                and not is_ackermann
                and self.yield_controller.start_yielding(
                    t, pose, timeout_ratio, intent, dynamic_obstacles
                )
            ):
                self.blocked_time, planner.active = 0.0, False
        if (
            cause == NO_CONSTRAINT
            and len(dynamic_obstacles)
            and self.congestion > CONGESTION_THRESHOLD
        ):
            intent = rotate_velocity(intent, -VEER_GAIN * (self.congestion - CONGESTION_THRESHOLD))
            cause = _find_nearest_obstacle(dynamic_obstacles)
        self._record_progress(
            dt,
            (intent[0] * current_twist[0] + intent[1] * current_twist[1]) / nominal_speed**2,
            current_twist[2],
        )
        return intent, cause, False

    def _start_reversing(self, pose: Triple, velocity: Velocity, dynamic_obstacles: Array) -> None:
        """Reverse to turn onto the `velocity` of an active detour, or away from a blocking peer."""
        direction = math.copysign(1.0, self.intent_estimator.speed)
        side = select_passing_side(dynamic_obstacles, direction, self.robot)
        is_blocked_by_peer = side != 0.0
        if self.planner.active:
            side = math.copysign(1.0, direction * velocity[1])
        if side:
            self.reverse_controller.start_reversing(
                self.time, pose, direction, side, is_blocked_by_peer
            )
        if self.reverse_controller.active:
            self.blocked_time = 0.0

    def _record_progress(self, dt: float, progress: float, yaw_rate: float) -> None:
        lost_fraction = (
            0.0 if self.avoided_peer_role == NON_COOPERATIVE else 1.0 - max(progress, 0.0)
        )
        self.congestion += (lost_fraction - self.congestion) * dt / CONGESTION_TIME
        if progress > BLOCKED_SPEED_FRACTION:
            self.blocked_time = max(self.blocked_time - dt, 0.0)
        elif self.robot.holonomic or abs(yaw_rate) < 0.5 * self.robot.limits.yaw_rate:
            self.blocked_time = min(self.blocked_time + dt, 7.0 * BLOCKED_TIMEOUT)


@internal_stage
def select_goal(
    guidance: BehaviorSelector,
    t: float,
    state: PredictedState,
    goal: Triple,
    dynamic_obstacles: Array,
) -> tuple[Triple, ActiveConstraint]:
    """Run `BehaviorSelector.select_goal` as a stage."""
    return guidance.select_goal(t, state, goal, dynamic_obstacles)
