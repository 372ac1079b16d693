"""Planar range scans."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..array_types import Array, Triple, Vector
from ..config.parameters import Config
from ..jit.arrays import set_row
from ..jit.decorators import subroutine
from ..jit.stages import internal_stage, load_stage, stage
from ..jit.struct import Struct
from ..model.angles import norm
from ..model.geometry import Shape, contains_point, find_nearest_point
from ..model.kinematics import is_finite
from .beams import FreeSpaceScan, ScanGeometry, get_adjacent_beams, project_onto_beams
from .discs import MAX_MAGNITUDE
from .observed_floor import ObservedFloor
from .obstacle_memory import (
    CELL_SIZE,
    MAX_STRAY_FRACTION,
    MIN_WALL_ANGLE,
    RETURNS_VANISHED,
    SURFACE_TOLERANCE,
    ObstacleMemory,
    merge_points,
)
from .obstacle_sources import MAX_ROWS, SourceKind, compute_sensing_radius
from .odometry import OdometryBuffer
from .range_source import RangeSource
from .tracking import Tracker

MAX_TILT = math.radians(45)


@subroutine
def _find_footprint_exit(body: Shape, x: float, y: float, target_x: float, target_y: float) -> Any:
    """Return the first point outside `body` on the beam from (x, y) toward the target.

    An obstacle that is too close to measure may be at that point.
    """
    scale = CELL_SIZE / math.hypot(target_x - x, target_y - y)
    dx, dy = (target_x - x) * scale, (target_y - y) * scale
    x, y = x + dx, y + dy
    while find_nearest_point(body.outline, x, y)[0] < body.padding:
        x, y = x + dx, y + dy
    return x, y


@subroutine
def _extract_returns(
    scan: FreeSpaceScan, directions: Array, body: Shape, mask: Shape, stamp: float
) -> tuple[Array, int]:
    """Return the scan's points in the base frame, and the number of valid beams.

    As in REP 117, +inf is free and -inf is too close to measure. NaN, zero, values outside
    [range_min, range_max] and returns from the robot itself are unknown: neither occupied nor free.
    Each range of `scan` is overwritten with the distance that its beam proves to be free: zero
    if the robot blocks the beam, and -inf if the reading is unknown.
    """
    ranges, (_, _, range_min, range_max), mount = scan
    xx, xy, mount_x = mount[0, 0], mount[0, 1], mount[0, 3]
    yx, yy, mount_y = mount[1, 0], mount[1, 1], mount[1, 3]
    points, point_count, free_beam_count = np.empty((len(ranges), 4)), 0, 0
    max_valid_range = min(range_max, MAX_MAGNITUDE)
    self_radius_sq = max(body.extent + body.padding, mask.extent) ** 2
    for i in range(len(ranges)):
        reading, observation_time, cos, sin = ranges[i], stamp, directions[i, 0], directions[i, 1]
        is_too_close = reading == -math.inf
        if not (is_too_close or (range_min <= reading <= max_valid_range and reading > 0.0)):
            ranges[i], free_beam_count = (
                (range_max, free_beam_count + 1)
                if reading == math.inf
                else (-math.inf, free_beam_count)
            )
            continue
        distance = max(0.5 * range_min, CELL_SIZE) if is_too_close else reading
        x = mount_x + distance * (xx * cos + xy * sin)
        y = mount_y + distance * (yx * cos + yy * sin)
        if is_too_close or x * x + y * y < self_radius_sq:
            if contains_point(mask, x, y) or (contains_point(body, x, y) and not is_too_close):
                ranges[i] = 0.0
                continue
            if is_too_close:
                x, y = _find_footprint_exit(body, mount_x, mount_y, x, y)
                observation_time = -math.inf
        set_row(points, point_count, (x, y, 0.0, observation_time))
        point_count += 1
    return points[:point_count], point_count + free_beam_count


@subroutine
def _compute_visibility_mask(points: Array, pose: Triple, scan: FreeSpaceScan) -> Any:
    (beam_indices, ranges), free_ranges = project_onto_beams(points, pose, scan), scan.free_ranges
    visible_mask = np.zeros(len(points), np.bool_)
    for i in range(len(points)):
        if beam_indices[i] >= 0.0:
            first, second = get_adjacent_beams(beam_indices[i], len(free_ranges))
            # The nearest beam must be valid. Either beam may reach the point; otherwise an oblique
            # wall would occlude itself.
            first_range, second_range = free_ranges[first], free_ranges[second]
            nearest_beam_range = first_range if beam_indices[i] - first < 0.5 else second_range
            visible_mask[i] = (nearest_beam_range > 0.0) & (
                ranges[i] < max(first_range, second_range) + SURFACE_TOLERANCE
            )
    return visible_mask


@subroutine
def _have_returns_vanished(
    return_count: int, stored_points: Array, visible_mask: Any, pose: Triple, geometry: ScanGeometry
) -> bool:
    """Return whether so few returns remain of a wall in the last scan that the lidar has failed."""
    if return_count >= MAX_STRAY_FRACTION * len(stored_points):
        return False
    latest_time, lost_count = -math.inf, 0
    for i in range(len(stored_points)):
        latest_time = max(latest_time, stored_points[i, 3])
    for i in range(len(stored_points)):
        if visible_mask[i] and stored_points[i, 3] == latest_time:
            lost_count += (
                norm(stored_points[i, 0] - pose[0], stored_points[i, 1] - pose[1])
                < 0.8 * geometry[3]
            )
    return (
        lost_count >= 3
        and lost_count * abs(geometry[1]) >= MIN_WALL_ANGLE
        and return_count < MAX_STRAY_FRACTION * lost_count
    )


@subroutine
def _record_view(observed_floor: ObservedFloor, scan: FreeSpaceScan, pose: Triple) -> None:
    """Add the view of `scan` from the base at `pose`. A beam with no echo observes range_max."""
    free_ranges, (angle_min, increment, _, range_max), mount = scan
    ranges = np.empty(len(free_ranges))
    for i in range(len(ranges)):
        ranges[i] = range_max if free_ranges[i] < 0.0 else free_ranges[i]
    cos, sin = math.cos(angle_min - 0.5 * increment), math.sin(angle_min - 0.5 * increment)
    start_angle = pose[2] + math.atan2(
        mount[1, 0] * cos + mount[1, 1] * sin, mount[0, 0] * cos + mount[0, 1] * sin
    )
    handedness = math.copysign(1.0, mount[0, 0] * mount[1, 1] - mount[0, 1] * mount[1, 0])
    cos, sin = math.cos(pose[2]), math.sin(pose[2])
    x = pose[0] + cos * mount[0, 3] - sin * mount[1, 3]
    y = pose[1] + sin * mount[0, 3] + cos * mount[1, 3]
    observed_floor.add_view(x, y, start_angle, handedness * increment * len(ranges), ranges)


class ScanProcessor(Struct):
    memory: ObstacleMemory
    observed_floor: ObservedFloor
    mask: Shape
    mount: Array  # 3 x 4, as configured; NaN if each scan brings its own
    tracker: Tracker
    tracking_enabled: bool  # whether `tracker` is updated
    beam_angles: tuple[float, float]  # the angle_min and angle_increment of `directions`
    directions: Array  # (cos, sin) of each beam
    new_points: Array  # the last scan's returns, in the base frame
    scan: FreeSpaceScan
    pending: bool  # whether that scan awaits the odometry of its stamp

    def __init__(
        self,
        memory: ObstacleMemory,
        observed_floor: ObservedFloor,
        mask: Shape,
        mount: Array,
        sensing_radius: float,
        tracking_enabled: bool,
    ) -> None:
        self.memory, self.mask, self.mount = memory, mask, mount
        self.observed_floor = observed_floor
        self.tracker = Tracker(memory.snapshot, sensing_radius)
        self.tracking_enabled, self.directions = tracking_enabled, np.empty((0, 2))

    def discard_pending_scan(self) -> None:
        self.pending = False

    def reset_tracks(self) -> None:
        self.tracker.reset()

    def update_directions(self, beam_count: int, beam_angles: tuple[float, float]) -> None:
        if beam_count == len(self.directions) and beam_angles == self.beam_angles:
            return
        self.beam_angles, self.directions = beam_angles, np.empty((beam_count, 2))
        cos = math.cos(beam_angles[0])
        sin = math.sin(beam_angles[0])
        increment_cos = math.cos(beam_angles[1])
        increment_sin = math.sin(beam_angles[1])
        for i in range(beam_count):
            set_row(self.directions, i, (cos, sin))
            cos, sin = (
                cos * increment_cos - sin * increment_sin,
                sin * increment_cos + cos * increment_sin,
            )


@internal_stage
def integrate_pending_scan(processor: ScanProcessor, odometry: OdometryBuffer) -> None:
    """Add the pending scan to the tracks and the memory, once odometry for its stamp is known."""
    if not processor.pending:
        return
    memory, scan, new_points = processor.memory, processor.scan, processor.new_points
    pose = memory.expire_and_locate(odometry)
    if not is_finite(pose):
        return
    processor.pending, snapshot = False, memory.snapshot
    visible_mask = _compute_visibility_mask(memory.points, pose, scan)
    if _have_returns_vanished(len(new_points), memory.points, visible_mask, pose, scan.geometry):
        snapshot.monitor.set_fault(RETURNS_VANISHED)
        return
    if processor.tracking_enabled:
        processor.tracker.update(snapshot.monitor.stamp, new_points, scan, pose)
    merge_points(memory, new_points, visible_mask, pose)
    snapshot.free_space, snapshot.sensor_pose = scan, pose
    _record_view(processor.observed_floor, scan, pose)


@stage
def read_scan(
    processor: ScanProcessor,
    odometry: OdometryBuffer,
    t: float,
    age: float,
    ranges: Vector,
    geometry: ScanGeometry,
    mount: Array,
) -> None:
    """Validate a scan and, if it is usable, make it pending. Retain and overwrite `ranges`."""
    integrate_pending_scan(processor, odometry)
    memory, (angle_min, increment, range_min, range_max) = processor.memory, geometry
    monitor = memory.snapshot.monitor
    if not (math.isfinite(angle_min + increment + range_min) and range_min < range_max):
        problem = "angles and range_min must be finite, and range_min below range_max"
    elif increment == 0.0 and len(ranges) > 1:
        problem = "angle_increment must be nonzero for more than one beam"
    elif not abs(mount[0, 0] * mount[1, 1] - mount[0, 1] * mount[1, 0]) >= math.cos(MAX_TILT):
        problem = "mount is tilted by over 45 degrees; use a source of type cloud"
    else:
        processor.update_directions(len(ranges), (angle_min, increment))
        scan, stamp = FreeSpaceScan(ranges, geometry, mount), t - max(age, 0.0)
        new_points, valid_beam_count = _extract_returns(
            scan, processor.directions, memory.body, processor.mask, stamp
        )
        if monitor.record_reading(t, age, "" if valid_beam_count else "no beam has a valid range"):
            processor.new_points, processor.scan, processor.pending = new_points, scan, True
        return
    monitor.record_reading(t, age, problem)


class ScanSource(RangeSource):
    kind = SourceKind.SCAN
    scan_index: int  # among the filter's scan sources

    def __init__(self, name: str, index: int, config: Config) -> None:
        super().__init__(name, index, config)
        self.processor = ScanProcessor(
            self._memory,
            self.observed_floor,
            self._mask,
            np.full((3, 4), math.nan) if self.mount is None else self.mount,
            compute_sensing_radius(config),
            self._source.track,
        )
        self._read_scan = load_stage(read_scan)

    @property
    def pending(self) -> bool:  # type: ignore[override]
        return self.processor.pending

    def clear(self) -> None:
        super().clear()
        self.processor.discard_pending_scan()
        self.processor.reset_tracks()

    def handle_odometry_jump(self, t: float, jumped_back: bool) -> None:
        super().handle_odometry_jump(t, jumped_back)
        self.processor.reset_tracks()

    def update(
        self,
        t: float,
        age: float,
        ranges: ArrayLike,
        geometry: ScanGeometry,
        mount: Array | None,
        odometry: OdometryBuffer,
    ) -> None:
        if (mount := self._resolve_mount(t, age, mount)) is None:
            return
        try:
            range_array = np.array(ranges, np.float64, ndmin=1)
        except (TypeError, ValueError, OverflowError):
            range_array = np.zeros((0, 0))
        if range_array.ndim != 1 or len(range_array) > MAX_ROWS:
            self.monitor.record_reading(
                t, age, f"ranges must be a flat list of at most {MAX_ROWS:,} numbers"
            )
        else:
            self._read_scan(self.processor, odometry, t, age, range_array, geometry, mount)
