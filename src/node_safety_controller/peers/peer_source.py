"""Peers: other robots that run this filter, and so share the responsibility for separation.

Each pair computes a separating half-plane midway between their stopping extents, and each robot
keeps its whole stopping trajectory on its own side.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..array_types import ZERO, Array, Triple, Vector
from ..config.parameters import Config
from ..jit.arrays import set_row
from ..jit.decorators import inline_subroutine
from ..jit.stages import internal_stage
from ..model.angles import norm
from ..model.disc_columns import (
    DISC_COLUMNS,
    HALF_PLANE,
    LISTED,
    PREDICTED_DISC_COLUMNS,
    RADIUS,
    VX,
    VY,
    X,
    Y,
)
from ..model.kinematics import compute_relative_pose
from ..model.transforms import create_transform_matrix
from ..perception.discs import (
    DYNAMIC_OBSTACLE_COLUMNS,
    HAS_PRIORITY,
    MUST_YIELD,
    NON_COOPERATIVE,
    transform_discs,
)
from ..perception.input_monitor import MAX_AGE, to_finite_triple
from ..perception.obstacle_sources import MAX_ROWS, DiscSource, SourceKind
from ..perception.odometry import OdometryBuffer
from .registry import RECEIVE_TIME, STAMP, PeerRegistry
from .separation import (
    ACCEL,
    ANNOUNCEMENT_COLUMNS,
    COMMAND_X,
    COMMAND_Y,
    COMMAND_YAW,
    DECEL,
    MAX_SPEED,
    NOMINAL_SPEED,
    POSITION_TOLERANCE,
    REACTION_TIME,
    YAW_ACCEL,
    PeerMotionState,
    StoppingLimits,
    compute_separating_half_plane,
    compute_straight_stopping_extent,
    compute_worst_case_stop_region,
    create_announcement,
)

ROW_LENGTHS = (DISC_COLUMNS, COMMAND_YAW + 1, ANNOUNCEMENT_COLUMNS)  # omitted columns are 0
MAX_COAST_TIME = 2.0  # s for which a silent peer may also have continued at constant velocity
# Of two robots, the one farther along this axis of the shared frame yields. Any oblique direction
# breaks ties.
PRIORITY_AXIS = (math.cos(0.4), math.sin(0.4))


@inline_subroutine
def _rotate_into_frame(x: float, y: float, yaw_rate: float, cos: float, sin: float) -> Triple:
    return cos * x + sin * y, cos * y - sin * x, yaw_rate


@inline_subroutine
def compute_own_extent(own_limits: StoppingLimits, yaw_rate: float, margin: float) -> float:
    """Return twice this robot's maximum stopping extent in m, as it gets half of the gap."""
    extent = (
        compute_straight_stopping_extent(
            own_limits.max_speed, own_limits.max_speed, 0.0, own_limits
        )
        + own_limits.radius
        + margin
    )
    return 2.0 * (extent + own_limits.max_speed * abs(yaw_rate) / (2.0 * own_limits.yaw_accel))


@inline_subroutine
def get_stopping_limits(table: Array, i: int, own_limits: StoppingLimits) -> StoppingLimits:
    """Return the limits of peer `i`, with both robots' position tolerances added to its radius."""
    default_tolerance = (
        own_limits.min_position_tolerance if table[i, ACCEL] else own_limits.position_tolerance
    )
    tolerance = max(table[i, POSITION_TOLERANCE], default_tolerance)
    return StoppingLimits(
        table[i, RADIUS] + tolerance + own_limits.position_tolerance,
        table[i, MAX_SPEED] or own_limits.max_speed,
        table[i, ACCEL] or own_limits.accel,
        table[i, YAW_ACCEL] or own_limits.yaw_accel,
        table[i, REACTION_TIME] or own_limits.reaction_time,
        table[i, DECEL] or table[i, ACCEL] or own_limits.decel,
        0.0,
        0.0,
    )


@inline_subroutine
def get_latency(table: Array, i: int) -> float:
    return table[i, RECEIVE_TIME] - table[i, STAMP]


@inline_subroutine
def compute_peer_extents(
    table: Array, i: int, age: float, timeout: float, peer_limits: StoppingLimits
) -> tuple[float, float]:
    """Return peer `i`'s maximum coasting distance after `age` s, and its stopping extent, in m."""
    speed = norm(table[i, VX], table[i, VY])
    braking_time = (
        abs(table[i, COMMAND_YAW]) / peer_limits.yaw_accel
        + 0.5 * peer_limits.max_speed / peer_limits.decel
    )
    travel_time = (
        min(age, get_latency(table, i) + timeout) + peer_limits.reaction_time + braking_time
    )
    return speed * min(age, MAX_COAST_TIME), max(peer_limits.max_speed, speed) * travel_time


@internal_stage
def build_peer_boundaries(
    table: Array,
    t: float,
    timeout: float,
    current_pose: Triple,
    twist: Triple,
    command: Triple,
    predicted_pose: Triple,
    own_limits: StoppingLimits,
    margin: float,
    sensing_radius: float,
) -> tuple[Array, float, Array]:
    """Return the boundary discs, minimum clearance and dynamic obstacles for the peer `table`.

    Each announcement is extrapolated to the worst case for its age. One that arrived more than
    `timeout` ago is not trusted: the peer becomes a disc that covers every position at which it can
    have stopped.
    """
    discs = np.empty((2 * len(table), PREDICTED_DISC_COLUMNS))
    dynamic_obstacles = np.empty((len(table), DYNAMIC_OBSTACLE_COLUMNS))
    disc_count, dynamic_count, min_gap = 0, 0, math.inf
    cos, sin = math.cos(predicted_pose[2]), math.sin(predicted_pose[2])
    # Everything below is in the frame of `predicted_pose`.
    own_x, own_y, relative_yaw = compute_relative_pose(predicted_pose, current_pose)
    measured_twist = _rotate_into_frame(
        twist[0], twist[1], command[2], math.cos(relative_yaw), -math.sin(relative_yaw)
    )
    command_twist = _rotate_into_frame(
        command[0], command[1], command[2], math.cos(relative_yaw), -math.sin(relative_yaw)
    )
    linear_twist = (measured_twist[0], measured_twist[1], 0.0)
    announced_state = PeerMotionState(own_x, own_y, measured_twist, command_twist, own_limits)
    observed_state = PeerMotionState(own_x, own_y, linear_twist, linear_twist, own_limits)
    own_extent = compute_own_extent(own_limits, command[2], margin)
    for i in range(len(table)):
        dx = table[i, X] - predicted_pose[0]
        dy = table[i, Y] - predicted_pose[1]
        age = max(t - table[i, STAMP], 0.0)
        peer_limits = get_stopping_limits(table, i, own_limits)
        distance, latency = norm(dx, dy), get_latency(table, i)
        gap, min_gap = distance - peer_limits.radius, min(min_gap, distance - table[i, RADIUS])
        coast_distance, peer_extent = compute_peer_extents(table, i, age, timeout, peer_limits)
        if gap > max(sensing_radius + coast_distance, own_extent + peer_extent):
            continue
        x, y, _ = _rotate_into_frame(dx, dy, 0.0, cos, sin)
        vx, vy, yaw_rate = _rotate_into_frame(
            table[i, VX], table[i, VY], table[i, COMMAND_YAW], cos, sin
        )
        peer_command = _rotate_into_frame(
            table[i, COMMAND_X], table[i, COMMAND_Y], yaw_rate, cos, sin
        )
        peer_state = PeerMotionState(x, y, (vx, vy, yaw_rate), peer_command, peer_limits)
        prediction_time = age + own_limits.reaction_time
        if t - table[i, RECEIVE_TIME] > timeout:
            stop_region = compute_worst_case_stop_region(peer_state, latency + timeout)
            set_row(discs, disc_count, (*stop_region, LISTED))
            disc_count += 1
            if age < MAX_COAST_TIME:
                coasting_disc = (
                    x + vx * prediction_time,
                    y + vy * prediction_time,
                    vx,
                    vy,
                    peer_limits.radius,
                )
                set_row(discs, disc_count, (*coasting_disc, LISTED))
                set_row(
                    dynamic_obstacles, dynamic_count, (*coasting_disc, NON_COOPERATIVE, math.nan)
                )
                disc_count, dynamic_count = disc_count + 1, dynamic_count + 1
            continue
        priority_offset = (table[i, X] - current_pose[0]) * PRIORITY_AXIS[0] + (
            table[i, Y] - current_pose[1]
        ) * PRIORITY_AXIS[1]
        role = MUST_YIELD if priority_offset > 0.0 else HAS_PRIORITY
        nominal_speed = table[i, NOMINAL_SPEED] if table[i, ACCEL] else math.nan
        # Even a parked peer may have accelerated during the latency. The half-plane excludes that
        # extent, so guidance must plan around it.
        latency_extent = compute_straight_stopping_extent(0.0, 0.0, latency, peer_limits)
        set_row(
            dynamic_obstacles,
            dynamic_count,
            (
                x + vx * prediction_time,
                y + vy * prediction_time,
                vx,
                vy,
                peer_limits.radius + latency_extent,
                role,
                nominal_speed,
            ),
        )
        dynamic_count += 1
        if gap < own_extent + peer_extent:
            # A peer that does not announce its command cannot be assumed to know this robot's.
            own_state = announced_state if table[i, ACCEL] else observed_state
            # If the stopping extents overlap, the first half-plane may not separate the bodies. The
            # second, computed between the bodies, does.
            for fraction in (1.0, 0.0):
                disc, is_separated = compute_separating_half_plane(
                    fraction, own_state, peer_state, age, margin
                )
                set_row(discs, disc_count, (*disc, HALF_PLANE))
                disc_count += 1
                if is_separated:
                    break
    return discs[:disc_count], min_gap - own_limits.radius, dynamic_obstacles[:dynamic_count]


def _hash_ids(ids: Any) -> Any:
    """Return an integer for each id of any type. A small integer maps to itself; NaN is omitted."""
    if isinstance(ids, np.ndarray) and ids.dtype.kind in "iu":
        return ids.astype(np.int64)
    try:
        return np.array([hash(peer_id) for peer_id in ids if peer_id == peer_id], np.int64)
    except (TypeError, ValueError):
        return np.zeros((1, 1))


def _convert_ages(age: ArrayLike) -> tuple[Vector, float]:
    """Return `age` as a vector, and its maximum, which is NaN unless every value is finite."""
    if isinstance(age, float):
        return np.array((age,)), age
    ages = np.array(age, np.float64).ravel()
    if not ages.size:
        return ages, 0.0
    return ages, float(ages.max()) if np.isfinite(ages).all() else math.nan


class PeerSource(DiscSource):
    kind = SourceKind.PEERS

    def __init__(self, name: str, index: int, config: Config) -> None:
        super().__init__(name, index, config)
        self._stopping_limits = StoppingLimits.from_config(config)
        self._registry = PeerRegistry(self._stopping_limits)
        self._last_receive_time, self._clock_tolerance = -math.inf, 1.0 / config.rate
        self._rejection_time, self._rejected_age = -math.inf, 0.0  # of the last age over MAX_AGE

    def clear(self) -> None:
        super().clear()
        self._registry, self._last_receive_time = PeerRegistry(self._stopping_limits), -math.inf

    def handle_odometry_jump(self, t: float, jumped_back: bool) -> None:
        """Keep all peers: the jump does not move them, and a silent one will not re-announce."""

    def update(
        self,
        t: float,
        apparent_age: ArrayLike,
        rows: ArrayLike,
        ids: Any,
        frame: Any,
        odometry: OdometryBuffer,
    ) -> None:
        # After the clock jumps back, old rows would take precedence over new ones.
        if -math.inf < t < self._last_receive_time - self._clock_tolerance:
            self.clear()
        self._last_receive_time = t if math.isfinite(t) else self._last_receive_time
        monitor, registry = self.monitor, self._registry
        ages, age = _convert_ages(apparent_age)
        if age > MAX_AGE:
            self._rejection_time, self._rejected_age = t, age
        if (shared_frame := ZERO if frame is None else to_finite_triple(frame)) is None:
            monitor.record_reading(t, age, "frame must be three finite numbers: x, y, yaw")
        elif (discs := self._validate_rows(t, age, rows, ROW_LENGTHS)) is None:
            return
        elif ids is not None and (ids := _hash_ids(ids)).shape != (len(discs),):
            monitor.record_reading(t, age, f"ids must hold one id per row; got {len(discs):,} rows")
        elif len(ages) not in (1, len(discs)):
            problem = f"age must be one number, or one per row; got {len(discs):,} rows"
            monitor.record_reading(t, age, problem)
        elif len(registry.rows) > 2 * MAX_ROWS:
            monitor.record_reading(t, age, f"peer count exceeds the limit of {2 * MAX_ROWS:,}")
        else:
            if ids is not None:
                registry.update_by_id(discs, ids, t, ages)
            else:
                _, pose, twist = odometry.get_latest_sample()
                own_motion: Any = create_announcement(
                    self._stopping_limits,
                    compute_relative_pose(shared_frame, pose),
                    twist,
                    0.0,
                    ZERO,
                    (0.0, 0.0),
                )[:4]
                registry.update_by_position(discs, t, ages, own_motion)
            self.snapshot.set_discs(registry.rows, shared_frame)
            # A rejected peer is not avoided, so the other peers must not clear its fault.
            if 0.0 <= t - self._rejection_time <= monitor.timeout:
                monitor.record_reading(t, self._rejected_age, "")

    def get_discs_in_odom(self) -> Array:
        discs = np.ascontiguousarray(self.snapshot.discs[:, :DISC_COLUMNS])
        frame = self.snapshot.frame
        return transform_discs(discs, create_transform_matrix(frame)) if any(frame) else discs
