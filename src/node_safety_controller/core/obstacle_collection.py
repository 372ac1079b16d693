"""Collection of every source's latest obstacles in the frame of the predicted pose."""

import math
from typing import NamedTuple

import numpy as np

from ..array_types import Array, Triple
from ..jit.arrays import concatenate_rows
from ..jit.decorators import subroutine
from ..jit.stages import internal_stage
from ..model.angles import norm
from ..model.disc_columns import KIND, LISTED, PREDICTED_DISC_COLUMNS, RADIUS, SENSED, VX, VY, X, Y
from ..model.geometry import Shape
from ..model.kinematics import compute_relative_pose
from ..model.state import NO_CONSTRAINT, ActiveConstraint, ConstraintType, PredictedState
from ..peers.peer_source import build_peer_boundaries
from ..peers.separation import StoppingLimits
from ..perception.discs import (
    DYNAMIC_OBSTACLE_COLUMNS,
    predict_relative_discs,
    select_moving_obstacles,
)
from ..perception.obstacle_sources import SourceKind, SourceSnapshot
from ..perception.odometry import OdometryBuffer
from ..perception.tracking import select_unmatched_tracks

SourceObstacles = tuple[Array, float, Array]  # discs, minimum clearance in m, dynamic obstacles


class PredictionContext(NamedTuple):
    t: float
    pose: Triple  # predicted for t + delay
    twist: Triple  # as measured
    command: Triple  # the twist sent last
    stopping_limits: StoppingLimits  # with this tick's reaction time
    delay: float
    margin: float
    sensing_radius: float


@subroutine
def _freeze_discs(discs: Array, age: float) -> None:
    """Make the `discs` of a timed-out optional source static, at their positions after `age` s."""
    for i in range(len(discs)):
        discs[i, X] += discs[i, VX] * age
        discs[i, Y] += discs[i, VY] * age
        discs[i, VX] = discs[i, VY] = 0.0


@subroutine
def _predict_source_obstacles(
    snapshot: SourceSnapshot,
    odometry: OdometryBuffer,
    body: Shape,
    context: PredictionContext,
    known_dynamic: Array,
) -> SourceObstacles:
    """Predict one source's obstacles. `known_dynamic` holds those of the preceding sources."""
    t, pose, monitor = context.t, context.pose, snapshot.monitor
    if snapshot.kind == SourceKind.PEERS:
        current_pose = compute_relative_pose(snapshot.frame, odometry.get_pose_at(t))
        pose = compute_relative_pose(snapshot.frame, pose)
        own_motion = (current_pose, context.twist, context.command, pose)
        peer_parameters = (context.stopping_limits, context.margin, context.sensing_radius)
        return build_peer_boundaries(
            snapshot.discs, t, monitor.timeout, *own_motion, *peer_parameters
        )
    if snapshot.kind == SourceKind.OBSTACLES:
        if t - monitor.receive_time > monitor.timeout:
            _freeze_discs(snapshot.discs, monitor.receive_time + monitor.timeout - monitor.stamp)
        discs, clearance = predict_relative_discs(
            pose, snapshot.discs, LISTED, t - monitor.stamp + context.delay, body
        )
        return discs, clearance, select_moving_obstacles(discs, context.sensing_radius)
    discs, clearance = predict_relative_discs(pose, snapshot.discs, SENSED, 0.0, body)
    if not len(snapshot.tracks):
        return discs, clearance, known_dynamic[:0]
    age = min(t - snapshot.track_time, monitor.timeout) + context.delay
    dynamic_obstacles = select_unmatched_tracks(
        predict_relative_discs(pose, snapshot.tracks, SENSED, age, body)[0], known_dynamic
    )
    point_count, discs = len(discs), concatenate_rows(discs, dynamic_obstacles)
    for i in range(point_count, len(discs)):
        discs[i, KIND] = SENSED
    return discs, clearance, dynamic_obstacles


@internal_stage
def collect_obstacles(
    snapshots: list[SourceSnapshot],
    odometry: OdometryBuffer,
    body: Shape,
    context: PredictionContext,
) -> tuple[Array, Array, float]:
    """Return the discs, the dynamic obstacles and the minimum clearance in m, over all sources."""
    discs, min_clearance = np.empty((0, PREDICTED_DISC_COLUMNS)), math.inf
    dynamic_obstacles = np.empty((0, DYNAMIC_OBSTACLE_COLUMNS))
    for snapshot in snapshots:
        snapshot.disc_count = snapshot.dynamic_count = 0
        if len(snapshot.discs):
            source_discs, clearance, source_dynamic = _predict_source_obstacles(
                snapshot, odometry, body, context, dynamic_obstacles
            )
            discs = concatenate_rows(discs, source_discs)
            dynamic_obstacles = concatenate_rows(dynamic_obstacles, source_dynamic)
            min_clearance = min(min_clearance, clearance)
            snapshot.disc_count, snapshot.dynamic_count = len(source_discs), len(source_dynamic)
    return discs, dynamic_obstacles, min_clearance


@subroutine
def locate_constraint(
    constraint: ActiveConstraint,
    snapshots: list[SourceSnapshot],
    state: PredictedState,
    dynamic_obstacles: Array,
) -> tuple[ActiveConstraint, tuple[float, float]]:
    """Return the input that reported an obstacle `constraint`, and its nearest point in odom.

    Any other constraint is returned unchanged, with a NaN point.
    """
    is_disc = constraint.constraint_type == ConstraintType.DISC
    if not (is_disc or constraint.constraint_type == ConstraintType.DYNAMIC_OBSTACLE):
        return constraint, (math.nan, math.nan)
    table, row = state.discs if is_disc else dynamic_obstacles, constraint.instance_index
    x, y, pose = table[row, X], table[row, Y], state.pose
    distance, heading = norm(x, y) - table[row, RADIUS], pose[2] + math.atan2(y, x)
    point = pose[0] + distance * math.cos(heading), pose[1] + distance * math.sin(heading)
    for snapshot in snapshots:
        row -= snapshot.disc_count if is_disc else snapshot.dynamic_count
        if row < 0:
            return ActiveConstraint(ConstraintType.INPUT, snapshot.index), point
    return NO_CONSTRAINT, (math.nan, math.nan)
