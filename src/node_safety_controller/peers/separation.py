"""Peer announcements, stopping extents and the separating half-planes between them.

A robot's stopping extent is the distance that it needs to stop, along a given direction.
"""

import math
from typing import NamedTuple, Self

from ..array_types import Triple
from ..config.parameters import Config
from ..jit.decorators import inline_subroutine, subroutine
from ..model.angles import norm
from ..model.disc_columns import DISC_COLUMNS
from ..model.geometry import compute_separating_direction
from ..model.kinematics import integrate_pose

# Optional announcement columns after those of a disc: the robot's limits, its nominal speed, its
# last command, its deceleration, its position tolerance, and the two bounds of `latency`.
MAX_SPEED, ACCEL, YAW_ACCEL, REACTION_TIME, NOMINAL_SPEED = range(DISC_COLUMNS, 10)
COMMAND_X, COMMAND_Y, COMMAND_YAW = range(10, 13)
DECEL, POSITION_TOLERANCE, MAX_APPARENT_AGE, MAX_ROUND_TRIP, ANNOUNCEMENT_COLUMNS = range(13, 18)
TOLERANCE_STDDEVS = 3.0  # standard deviations of the position that the tolerance covers
MAX_POSITION_TOLERANCE = 10.0  # m
HALF_PLANE_RADIUS = 1000.0  # m; a disc this large approximates a half-plane

Disc = tuple[float, float, float, float, float]


class StoppingLimits(NamedTuple):
    radius: float
    max_speed: float
    accel: float
    yaw_accel: float
    reaction_time: float  # s from a reading until braking begins
    decel: float
    position_tolerance: float = 0.0  # m; the bound on this robot's error in the shared frame
    min_position_tolerance: float = 0.0  # m; the configured minimum, for every robot

    @classmethod
    def from_config(cls, config: Config) -> Self:
        robot = config.robot
        limits = (robot.max_speed, robot.max_accel, robot.max_yaw_accel)
        reaction_time = robot.delay + 2.0 / config.rate
        tolerance = max(
            (source.position_tolerance for source in config.blocks.values()), default=0.0
        )
        return cls(
            robot.outer_radius, *limits, reaction_time, robot.deceleration, tolerance, tolerance
        )


@inline_subroutine
def adjust_stopping_limits(
    limits: StoppingLimits, reaction_time: float, position_stddev: float
) -> StoppingLimits:
    """Return `limits` with `reaction_time`, and a tolerance that covers `position_stddev` in m."""
    tolerance = TOLERANCE_STDDEVS * position_stddev
    if not 0.0 <= tolerance <= MAX_POSITION_TOLERANCE:  # also if it is NaN
        tolerance = MAX_POSITION_TOLERANCE
    return StoppingLimits(
        limits.radius,
        limits.max_speed,
        limits.accel,
        limits.yaw_accel,
        reaction_time,
        limits.decel,
        max(tolerance, limits.min_position_tolerance),
        limits.min_position_tolerance,
    )


class PeerMotionState(NamedTuple):
    x: float
    y: float
    measured_twist: Triple  # velocity and yaw rate, along the same axes as x and y
    command: Triple
    stopping_limits: StoppingLimits


@subroutine
def create_announcement(
    limits: StoppingLimits,
    pose: Triple,
    twist: Triple,
    nominal_speed: float,
    command: Triple,
    age_bounds: tuple[float, float],
) -> tuple[float, ...]:
    """Create a robot's announcement row, along the axes of the frame that `pose` is in."""
    cos, sin = math.cos(pose[2]), math.sin(pose[2])
    velocity = cos * twist[0] - sin * twist[1], sin * twist[0] + cos * twist[1]
    command_velocity = cos * command[0] - sin * command[1], sin * command[0] + cos * command[1]
    return (
        *(pose[0], pose[1], *velocity, limits.radius),
        *(limits.max_speed, limits.accel, limits.yaw_accel, limits.reaction_time),
        *(nominal_speed, *command_velocity, command[2]),
        *(limits.decel, limits.position_tolerance, *age_bounds),
    )


@inline_subroutine
def compute_straight_stopping_extent(
    closing_speed: float, speed: float, age: float, limits: StoppingLimits
) -> float:
    """Return the stopping extent in m along a direction, after accelerating along it for `age` s.

    `closing_speed` is the velocity component along that direction. The robot brakes along its
    velocity. If it is receding, braking also increases `closing_speed`.
    """
    accel = limits.accel if closing_speed >= 0.0 else max(limits.accel, limits.decel)
    max_speed, speed_gain = max(limits.max_speed, speed), accel * age
    final_speed = min(closing_speed + speed_gain, max_speed)
    travel_distance = final_speed * age - (final_speed - closing_speed) ** 2 / (2.0 * accel)
    braking_time = limits.reaction_time + min(speed + speed_gain, max_speed) / (2.0 * limits.decel)
    return max(0.0, travel_distance + max(final_speed, 0.0) * braking_time)


@inline_subroutine
def predict_stop_pose(twist: Triple, age: float, fraction: float, limits: StoppingLimits) -> Triple:
    """Return the relative pose after a `fraction` of the stopping distance along `twist`'s arc."""
    braking_time = max(norm(twist[0], twist[1]) / limits.decel, abs(twist[2]) / limits.yaw_accel)
    return integrate_pose(
        (0.0, 0.0, 0.0), twist, fraction * (age + limits.reaction_time + 0.5 * braking_time)
    )


@subroutine
def compute_stopping_extent(nx: float, ny: float, state: PeerMotionState, age: float) -> float:
    """Return the stopping extent in m along the unit vector (nx, ny).

    It is the larger of the extents for the measured twist and for the command, which may not yet
    have taken effect.
    """
    extent, limits = 0.0, state.stopping_limits
    for twist in (state.measured_twist, state.command):
        closing_speed, speed = nx * twist[0] + ny * twist[1], norm(twist[0], twist[1])
        straight_extent = max(closing_speed, 0.0) * (
            age + limits.reaction_time + speed / (2.0 * limits.decel)
        )
        arc_excess = 0.0  # the distance by which the arc exceeds `straight_extent`
        for sample in range(1, 4 if abs(twist[2]) * speed > 1e-3 else 1):
            x, y, _ = predict_stop_pose(twist, age, sample / 3.0, limits)
            arc_excess = max(arc_excess, nx * x + ny * y - straight_extent)
        extent = max(
            extent, compute_straight_stopping_extent(closing_speed, speed, age, limits) + arc_excess
        )
    return extent


@subroutine
def compute_separating_half_plane(
    fraction: float,
    own_state: PeerMotionState,
    peer_state: PeerMotionState,
    age: float,
    margin: float,
) -> tuple[Disc, bool]:
    """Return a static disc that bounds this robot's half of the gap, and whether a gap exists.

    The gap lies between the two stopping extents. The disc's edge is normal to the shortest segment
    between the two stopping paths, each truncated to a `fraction` of its length.
    """
    ax, ay, _ = predict_stop_pose(own_state.command, 0.0, fraction, own_state.stopping_limits)
    bx, by, _ = predict_stop_pose(peer_state.command, age, fraction, peer_state.stopping_limits)
    nx, ny = compute_separating_direction(
        (own_state.x, own_state.y, ax, ay), (peer_state.x, peer_state.y, bx, by)
    )
    own_boundary = (
        nx * own_state.x
        + ny * own_state.y
        + own_state.stopping_limits.radius
        + compute_stopping_extent(nx, ny, own_state, 0.0)
    )
    peer_boundary = (
        nx * peer_state.x
        + ny * peer_state.y
        - peer_state.stopping_limits.radius
        - compute_stopping_extent(-nx, -ny, peer_state, age)
    )
    center_distance = (
        min(0.5 * (own_boundary + peer_boundary + margin), peer_boundary) + HALF_PLANE_RADIUS
    )
    return (
        nx * center_distance,
        ny * center_distance,
        0.0,
        0.0,
        HALF_PLANE_RADIUS,
    ), own_boundary + margin < peer_boundary


@subroutine
def compute_worst_case_stop_region(state: PeerMotionState, silent_time: float) -> Disc:
    """Return a static disc that covers every stop position if braking starts at `silent_time`."""
    heading = math.atan2(state.measured_twist[1], state.measured_twist[0])
    nx, ny = math.cos(heading), math.sin(heading)
    forward_extent = compute_stopping_extent(nx, ny, state, silent_time)
    backward_extent = compute_stopping_extent(-nx, -ny, state, silent_time)
    lateral_extent = max(
        compute_stopping_extent(-ny, nx, state, silent_time),
        compute_stopping_extent(ny, -nx, state, silent_time),
    )
    center_offset = 0.5 * (forward_extent - backward_extent)
    radius = max(0.5 * (forward_extent + backward_extent), lateral_extent)
    return (
        state.x + center_offset * nx,
        state.y + center_offset * ny,
        0.0,
        0.0,
        state.stopping_limits.radius + radius,
    )
