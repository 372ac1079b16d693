"""The reverse leg of a multi-point turn, for an Ackermann base that is blocked."""

import math

from ..array_types import Array, Triple
from ..jit.decorators import subroutine
from ..jit.struct import Struct
from ..model.angles import wrap_angle
from ..model.disc_columns import RADIUS, X, Y
from ..model.kinematics import clamp_velocity, compute_distance, compute_turning_radius
from ..perception.discs import NON_COOPERATIVE, ROLE
from .rollout import RobotModel, compute_yield_speed

# The length of a leg in turning radii: at the first attempt, and added per attempt.
INITIAL_DISTANCE_RADII, DISTANCE_STEP_RADII = 0.8, 0.4
MAX_HEADING_CHANGE = 0.7  # rad; the remainder of a leg is straight
MAX_SPEED = 0.5  # m/s, unless min_speed is higher
STALL_DISTANCE, STALL_TIMEOUT = 0.03, 1.0  # a leg ends if it covers less than this many m in s
MAX_ATTEMPTS = 4  # at one position, for a static obstacle
KEEP_RIGHT_BEARING = 0.3  # rad; a peer farther than this to the right is passed on the left


@subroutine
def select_passing_side(dynamic_obstacles: Array, direction: float, robot: RobotModel) -> float:
    """Return the turn direction away from the peer that blocks travel in `direction`, +1 or -1.

    The result is +1 for counterclockwise, -1 for clockwise, and 0 if no peer is near enough.
    """
    min_gap, side = robot.radius + compute_turning_radius(robot.limits), 0.0
    for i in range(len(dynamic_obstacles)):
        x, y = direction * dynamic_obstacles[i, X], direction * dynamic_obstacles[i, Y]
        gap = math.hypot(x, y) - dynamic_obstacles[i, RADIUS]
        if dynamic_obstacles[i, ROLE] > NON_COOPERATIVE and x > 0.0 and gap < min_gap:
            min_gap, side = gap, 1.0 if math.atan2(y, x) < -KEEP_RIGHT_BEARING else -1.0
    return side


class ReverseController(Struct):
    robot: RobotModel
    active: bool
    attempt_count: int
    first_attempt_pose: Triple
    start_pose: Triple
    direction: float  # of the nominal command: +1 forward, -1 backward
    side: float  # the sign of the heading change
    progress_pose: Triple
    progress_time: float

    def __init__(self, robot: RobotModel) -> None:
        self.robot = robot

    def start_reversing(
        self, t: float, pose: Triple, direction: float, side: float, is_blocked_by_peer: bool
    ) -> None:
        """Start a leg against `direction` that turns toward `side`, if an attempt remains.

        A peer may move, so the attempts against one are unlimited.
        """
        if compute_distance(pose, self.first_attempt_pose) > self._compute_distance(MAX_ATTEMPTS):
            self.attempt_count, self.first_attempt_pose = 0, pose
        if self.attempt_count < MAX_ATTEMPTS or is_blocked_by_peer:
            self.attempt_count = self.attempt_count % MAX_ATTEMPTS + 1
            self.active, self.direction, self.side = True, direction, side
            self.start_pose, self.progress_pose, self.progress_time = pose, pose, t

    def update_progress(self, t: float, pose: Triple, nominal_speed: float) -> bool:
        """Return whether the leg continues. It ends if the signed `nominal_speed` is withdrawn."""
        if self.active:
            if compute_distance(pose, self.progress_pose) > STALL_DISTANCE:
                self.progress_pose, self.progress_time = pose, t
            self.active = (
                nominal_speed * self.direction > 0.0
                and t - self.progress_time < STALL_TIMEOUT
                and compute_distance(pose, self.start_pose)
                < self._compute_distance(self.attempt_count)
            )
        return self.active

    def compute_controls(self, pose: Triple, nominal_speed: float) -> Triple:
        """Return the controls (speed, 0, steering angle) of the active leg."""
        limits = self.robot.limits
        speed = min(compute_yield_speed(abs(nominal_speed), limits), MAX_SPEED)
        is_turning = self.side * wrap_angle(pose[2] - self.start_pose[2]) < MAX_HEADING_CHANGE
        steer = -self.direction * self.side * limits.steer if is_turning else 0.0
        return clamp_velocity((-self.direction * max(speed, limits.min_speed), 0.0, steer), limits)

    def _compute_distance(self, attempt_number: int) -> float:
        """Return the length in m of the leg of `attempt_number`, which counts from 1."""
        radii = INITIAL_DISTANCE_RADII + DISTANCE_STEP_RADII * (attempt_number - 1)
        return radii * max(compute_turning_radius(self.robot.limits), self.robot.radius)
