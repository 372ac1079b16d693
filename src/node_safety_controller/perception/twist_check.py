"""The check of odometry's twist against its poses."""

import math

from ..array_types import ZERO, Triple
from ..jit.decorators import inline_subroutine
from ..jit.struct import Struct
from ..model.angles import norm, wrap_angle
from ..model.kinematics import compute_relative_pose

TRAVEL_TIME_CONSTANT = 0.5  # s over which the two estimates of travel are compared
# They disagree if they differ by this tolerance plus this fraction of the larger.
LINEAR_TOLERANCE, ANGULAR_TOLERANCE, MISMATCH_FRACTION = 0.05, 0.15, 0.25  # m, rad
MIN_DIFFERENCE_INTERVAL = 0.035  # s between the poses from which a twist is computed


@inline_subroutine
def _compute_body_displacement(start: Triple, end: Triple) -> Triple:
    """Return the motion from `start` to `end`, along the body's axes halfway between them."""
    rotation = wrap_angle(end[2] - start[2])
    x, y, _ = compute_relative_pose((start[0], start[1], start[2] + 0.5 * rotation), end)
    return x, y, rotation


@inline_subroutine
def _combine(first: Triple, first_weight: float, second: Triple, second_weight: float) -> Triple:
    return (
        first_weight * first[0] + second_weight * second[0],
        first_weight * first[1] + second_weight * second[1],
        first_weight * first[2] + second_weight * second[2],
    )


@inline_subroutine
def _compute_median(a: float, b: float, c: float) -> float:
    return max(min(a, b), min(max(a, b), c))


@inline_subroutine
def _update_mismatch(was_mismatched: bool, error: float, travel: float, tolerance: float) -> bool:
    """Return whether the twist is wrong. Only travel on which it is right clears a mismatch."""
    if was_mismatched:
        return travel < 2.0 * tolerance or error > 0.5 * MISMATCH_FRACTION * travel
    return error > tolerance + MISMATCH_FRACTION * travel


class TwistCheck(Struct):
    pose_travel: Triple  # exponentially weighted, along the body's axes
    twist_travel: Triple  # the same, by integrating the twist
    linear_mismatch: bool
    angular_mismatch: bool
    last_stamp: float
    last_pose: Triple
    last_twist: Triple
    interval_stamp: float  # at which the current difference interval began
    interval_pose: Triple
    recent_twists: tuple[Triple, Triple, Triple]  # from the last three intervals

    def __init__(self) -> None:
        self.restart(-math.inf, ZERO, ZERO)

    def restart(self, stamp: float, pose: Triple, twist: Triple) -> None:
        """Begin at a reading that is not continuous with the last one. A mismatch remains."""
        self.pose_travel = self.twist_travel = ZERO
        self.last_stamp = self.interval_stamp = stamp
        self.last_pose = self.interval_pose = pose
        self.last_twist, self.recent_twists = twist, (twist, twist, twist)

    def get_pose_twist(self) -> Triple:
        """Return the twist that the poses show. The median rejects a localizer's correction."""
        a, b, c = self.recent_twists
        return (
            _compute_median(a[0], b[0], c[0]),
            _compute_median(a[1], b[1], c[1]),
            _compute_median(a[2], b[2], c[2]),
        )

    def correct_twist(self, stamp: float, pose: Triple, twist: Triple) -> Triple:
        """Record a reading. Return `twist`, with the poses' in place of any that is wrong."""
        dt = stamp - self.last_stamp
        decay = math.exp(-dt / TRAVEL_TIME_CONSTANT)
        displacement = _compute_body_displacement(self.last_pose, pose)
        integral = _combine(self.last_twist, 0.5 * dt, twist, 0.5 * dt)
        by_pose = self.pose_travel = _combine(self.pose_travel, decay, displacement, 1.0)
        by_twist = self.twist_travel = _combine(self.twist_travel, decay, integral, 1.0)
        self.last_stamp, self.last_pose, self.last_twist = stamp, pose, twist
        interval = stamp - self.interval_stamp
        if interval >= MIN_DIFFERENCE_INTERVAL:
            displacement = _compute_body_displacement(self.interval_pose, pose)
            pose_twist = _combine(displacement, 1.0 / interval, ZERO, 0.0)
            self.recent_twists = pose_twist, self.recent_twists[0], self.recent_twists[1]
            self.interval_stamp, self.interval_pose = stamp, pose
        self.linear_mismatch = _update_mismatch(
            self.linear_mismatch,
            norm(by_pose[0] - by_twist[0], by_pose[1] - by_twist[1]),
            max(norm(by_pose[0], by_pose[1]), norm(by_twist[0], by_twist[1])),
            LINEAR_TOLERANCE,
        )
        self.angular_mismatch = _update_mismatch(
            self.angular_mismatch,
            abs(by_pose[2] - by_twist[2]),
            max(abs(by_pose[2]), abs(by_twist[2])),
            ANGULAR_TOLERANCE,
        )
        pose_twist = self.get_pose_twist()
        vx, vy, _ = pose_twist if self.linear_mismatch else twist
        return vx, vy, pose_twist[2] if self.angular_mismatch else twist[2]
