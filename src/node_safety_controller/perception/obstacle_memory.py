"""Memory of sensed points, which keeps those that are out of view."""

import math
from typing import Any

import numpy as np

from ..array_types import NAN_TRIPLE, Array, Triple
from ..jit.arrays import copy_row, estimate_order_statistic, set_row
from ..jit.decorators import inline_subroutine, kernel, subroutine
from ..jit.struct import Struct
from ..model.angles import norm
from ..model.disc_columns import DISC_COLUMNS
from ..model.geometry import Shape, contains_point
from .obstacle_sources import SourceSnapshot
from .odometry import OdometryBuffer

CELL_SIZE = 0.01  # m; one point is stored per square cell
SURFACE_TOLERANCE = 0.05  # m; a return at most this far short of a stored point replaces it
MAX_STORED_POINTS = 200_000
# Returns that span this angle cannot all disappear between two readings.
MIN_WALL_ANGLE = math.radians(30)
MAX_STRAY_FRACTION = 0.1  # the fraction of those returns that a failed sensor may still report
RETURNS_VANISHED = "returns from a nearby wall vanished between two readings"
NO_POINTS = np.zeros((0, 4))  # rows (x, y, z, observation time)


@subroutine
def create_cell_table(capacity: int) -> Any:
    """Create an empty hash table for `insert_into_cell` that holds `capacity` points."""
    return np.zeros((1 << int(math.log2(capacity + 1) + 2), 2), np.int64)


@inline_subroutine
def insert_into_cell(cell_table: Any, x: float, y: float, point_index: int) -> Any:
    """Store `point_index` in the cell of (x, y) if it is empty. Return the cell's stored index.

    (x, y) must be near the origin.
    """
    key = ((math.floor(x / CELL_SIZE) + (1 << 24)) << 25) + math.floor(y / CELL_SIZE) + (1 << 24)
    slot = (key * 0x2545F4914F6CDD1D >> 32) & (len(cell_table) - 1)
    while cell_table[slot, 0] and cell_table[slot, 0] != key:
        slot = (slot + 1) & (len(cell_table) - 1)
    if not cell_table[slot, 0]:
        cell_table[slot, 0], cell_table[slot, 1] = key, point_index
    return cell_table[slot, 1]


@kernel
def transform_into_frame(points: Array, pose: Triple) -> Array:
    """Transform `points` from odom into the frame of `pose`."""
    transformed, cos, sin = points.copy(), math.cos(pose[2]), math.sin(pose[2])
    for i in range(len(transformed)):
        x, y = transformed[i, 0] - pose[0], transformed[i, 1] - pose[1]
        transformed[i, 0], transformed[i, 1] = cos * x + sin * y, cos * y - sin * x
    return transformed


class ObstacleMemory(Struct):
    snapshot: SourceSnapshot
    body: Shape
    avoidance_radius: float  # m within which points are avoided
    retention_radius: float  # m within which points are stored
    retention_time: float  # s for which points are stored
    capacity: int  # the maximum number of stored points
    points: Array  # in odom

    def __init__(
        self,
        snapshot: SourceSnapshot,
        body: Shape,
        avoidance_radius: float,
        retention_radius: float,
        retention_time: float,
        capacity: int,
    ) -> None:
        self.snapshot, self.body, self.points = snapshot, body, np.empty((0, 4))
        self.avoidance_radius = avoidance_radius
        self.retention_radius = retention_radius
        self.retention_time = retention_time
        self.capacity = capacity

    def set_points(self, points: Array) -> None:
        self.points = points

    def expire_and_locate(self, odometry: OdometryBuffer) -> Triple:
        """Drop expired points. Return the pose at the last reading, or NaN while it is unknown."""
        stamp, points, count = self.snapshot.monitor.stamp, self.points, 0
        if not odometry.can_locate(stamp):
            return NAN_TRIPLE
        if self.retention_time < math.inf:
            for i in range(len(points)):
                copy_row(points, count, points, i)
                count += points[i, 3] >= stamp - self.retention_time
            self.points = points[:count]
        return odometry.get_pose_at(stamp)


@subroutine
def _retain_nearest_points(points: Array, pose: Triple, max_count: int) -> Array:
    """Return at most `max_count` of `points`, those nearest to `pose`. Overwrite `points`."""
    distances, retained_count = np.empty(len(points)), 0
    for i in range(len(points)):
        distances[i] = norm(points[i, 0] - pose[0], points[i, 1] - pose[1])
    max_distance = estimate_order_statistic(distances, max_count, 50)
    for i in range(len(points)):
        copy_row(points, retained_count, points, i)
        retained_count += distances[i] < max_distance
    return points[:retained_count]


@subroutine
def merge_points(
    memory: ObstacleMemory, new_points: Array, visible_mask: Any, pose: Triple
) -> None:
    """Merge `new_points`, in the frame of `pose`, into `memory`, and update its snapshot's discs.

    A stored point is dropped if it is in `visible_mask`, beyond the retention radius or inside the
    footprint. New points whose observation time is -inf are avoided but not stored.
    """
    old_points, body, hidden_count = memory.points, memory.body, 0
    for i in range(len(old_points)):
        hidden_count += not visible_mask[i]
    points = np.empty((len(new_points) + hidden_count, 4))
    discs = np.empty((len(new_points) + hidden_count, DISC_COLUMNS))
    cos = math.cos(pose[2])
    sin = math.sin(pose[2])
    avoidance_radius_sq = memory.avoidance_radius**2
    retention_radius_sq = memory.retention_radius**2
    point_count = disc_count = 0
    for i in range(len(new_points)):
        x_body, y_body, observation_time = new_points[i, 0], new_points[i, 1], new_points[i, 3]
        x, y = pose[0] + cos * x_body - sin * y_body, pose[1] + sin * x_body + cos * y_body
        set_row(points, point_count, (x, y, new_points[i, 2], observation_time))
        set_row(discs, disc_count, (x, y, 0.0, 0.0, 0.0))
        point_count = point_count + (observation_time > -math.inf)
        disc_count = disc_count + (x_body**2 + y_body**2 <= avoidance_radius_sq)
    # Cells are fixed in odom. Cells that moved with the robot would progressively merge stored
    # points.
    cell_table = create_cell_table(hidden_count)
    origin_x = np.floor(pose[0])
    origin_y = np.floor(pose[1])
    for i in range(len(old_points)):
        if visible_mask[i]:
            continue
        x, y = old_points[i, 0], old_points[i, 1]
        dx, dy = x - pose[0], y - pose[1]
        if dx * dx + dy * dy > retention_radius_sq or contains_point(
            body, cos * dx + sin * dy, cos * dy - sin * dx
        ):
            continue
        if insert_into_cell(cell_table, x - origin_x, y - origin_y, i) == i:
            set_row(points, point_count, (x, y, old_points[i, 2], old_points[i, 3]))
            set_row(discs, disc_count, (x, y, 0.0, 0.0, 0.0))
            point_count = point_count + 1
            disc_count = disc_count + (dx * dx + dy * dy <= avoidance_radius_sq)
    memory.snapshot.discs, memory.points = discs[:disc_count], points[:point_count]
    if point_count > memory.capacity:
        memory.points = _retain_nearest_points(memory.points, pose, memory.capacity)
