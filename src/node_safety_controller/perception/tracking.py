"""Detection and velocity estimation of moving obstacles in a sequence of scans.

A static obstacle's visible outline shifts as the robot passes it. So a track is created and kept
only on evidence of motion: returns in space that an earlier scan observed as free, or a previously
occupied position that is now free. Tracks add discs and remove no points, so a false track can
delay the robot but cannot hide a wall. An obstacle that only recedes creates no track, and is
treated as static.
"""

import math
from typing import NamedTuple

import numpy as np

from ..array_types import Array, Indices, Triple
from ..jit.arrays import concatenate_rows, copy_row, select_rows, set_row
from ..jit.decorators import subroutine
from ..jit.struct import Struct
from ..model.angles import norm, wrap_angle
from ..model.disc_columns import DISC_COLUMNS, RADIUS, VX, VY, X, Y
from .beams import FreeSpaceScan, estimate_range_noise, get_adjacent_beams, project_onto_beams
from .discs import DYNAMIC_OBSTACLE_COLUMNS, NOMINAL_SPEED, ROLE, TRACKED
from .obstacle_sources import SourceSnapshot

# Track columns after those of a disc: the Kalman covariance (position, cross term, velocity),
# common to both axes; the initial position; the time of the last observation; the fraction of
# recent scans with evidence of motion; and the anchor, a recently occupied point, with its time.
(
    COV_PP,
    COV_PV,
    COV_VV,
    INITIAL_X,
    INITIAL_Y,
    OBSERVATION_TIME,
    MOTION_SCORE,
    ANCHOR_X,
    ANCHOR_Y,
    ANCHOR_TIME,
    TRACK_COLUMNS,
) = range(DISC_COLUMNS, DISC_COLUMNS + 11)
MAX_TRACKS = 128
MIN_SCAN_INTERVAL = 0.06  # s between the scans that are processed
REFERENCE_SCAN_AGE = 0.28  # s; the age of the two scans against which motion is detected
# A point is in free space if a beam passes it by MIN_RANGE_MARGIN (m) plus RANGE_NOISE_FACTOR times
# the range noise.
MIN_RANGE_MARGIN, RANGE_NOISE_FACTOR = 0.04, 4.0
# The bearing tolerance is BEARING_UNCERTAINTY (rad) plus the rotation during SCAN_SKEW_TIME (s),
# the lag within a scan.
BEARING_UNCERTAINTY, SCAN_SKEW_TIME = math.radians(1.0), 0.07
MIN_POINT_SPACING = 0.04  # m; closer returns are redundant
ASSOCIATION_GATE = 0.06  # m beyond a track's edge, within which returns are assigned to it
CLUSTER_RADIUS = 0.38  # m from a new track's seed return, within which returns are assigned to it
RADIUS_LIMITS = (0.1, 0.3)  # m
# Standard deviations: of a measured center (m), of the velocity's random walk (m/s^1.5), and of the
# initial velocity (m/s).
MEASUREMENT_NOISE, PROCESS_NOISE, INITIAL_SPEED_STD = 0.05, 1.0, 1.5
# A chair leg gives fewer returns than this, and appears intermittently between the beams.
MIN_OBSERVATION_POINTS = 3
TRACK_TIMEOUT = 0.5  # s without an observation, after which a track is deleted
SCORE_RISE_TIME, SCORE_DECAY_TIME = 0.2, 0.5  # s; time constants of the motion score
# A track is deleted below the first motion score, and confirmed above the second.
DELETION_SCORE, CONFIRMATION_SCORE = 0.12, 0.45
# The displacement in m that confirmation requires: a thin post also appears where earlier beams
# missed it.
MIN_DISPLACEMENT = 0.12
SPEED_LIMITS = (0.2, 4.0)  # m/s; the speed range of a confirmed track


class ScanRecord(NamedTuple):
    t: float
    pose: Triple
    scan: FreeSpaceScan
    range_margin: float  # m
    yaw_rate: float  # rad/s


@subroutine
def _estimate_range_margin(scan: FreeSpaceScan) -> float:
    """Return the distance in m by which a beam must pass a point to prove that it is free."""
    return MIN_RANGE_MARGIN + RANGE_NOISE_FACTOR * estimate_range_noise(scan)


@subroutine
def _find_points_in_free_space(
    record: ScanRecord, points: Array, bearing_tolerance: float
) -> Indices:
    """Return the indices of the `points`, in odom, that the scan of `record` observed as free."""
    beam_indices, ranges = project_onto_beams(points, record.pose, record.scan)
    free_ranges = record.scan.free_ranges
    beam_count, indices, count = len(free_ranges), np.empty(len(points), np.int64), 0
    beam_tolerance = int(
        min(bearing_tolerance / max(abs(record.scan.geometry[1]), 1e-12) + 0.5, beam_count / 16)
    )
    for i in range(len(points)):
        if beam_indices[i] < 0.0:
            continue
        first, second = get_adjacent_beams(beam_indices[i], beam_count)
        required_range = ranges[i] + record.range_margin
        if min(free_ranges[first], free_ranges[second]) < required_range:
            continue
        for beam in range(first - beam_tolerance, first + 2 + beam_tolerance):
            if 0.0 < free_ranges[beam % beam_count] < required_range:
                break
        else:
            indices[count], count = i, count + 1
    return indices[:count]


@subroutine
def _downsample_returns(new_points: Array, pose: Triple, sensing_radius: float) -> Array:
    """Return the points within `sensing_radius`, downsampled and transformed to odom."""
    points, count = np.empty((len(new_points), 2)), 0
    cos, sin, last_x, last_y = math.cos(pose[2]), math.sin(pose[2]), math.inf, math.inf
    for i in range(len(new_points)):
        x, y = new_points[i, 0], new_points[i, 1]
        if (
            x * x + y * y < sensing_radius**2
            and abs(x - last_x) + abs(y - last_y) > MIN_POINT_SPACING
        ):
            set_row(points, count, (pose[0] + cos * x - sin * y, pose[1] + sin * x + cos * y))
            count, last_x, last_y = count + 1, x, y
    return points[:count]


@subroutine
def _assign_points(
    points: Array, tracks: Array, track_count: int, moving_indices: Indices, pose: Triple
) -> tuple[Indices, int]:
    """Return each point's track index (or -1), and the track count.

    Unassigned points among `moving_indices` seed new tracks, which the count includes.
    """
    assignments, min_gaps = np.full(len(points), -1), np.full(len(points), np.inf)
    for k in range(track_count):
        gate = min(ASSOCIATION_GATE + 1.5 * math.sqrt(tracks[k, COV_PP]), 5.0 * ASSOCIATION_GATE)
        for i in range(len(points)):
            dx, dy = points[i, 0] - tracks[k, X], points[i, 1] - tracks[k, Y]
            gap = math.sqrt(dx * dx + dy * dy) - tracks[k, RADIUS]
            if gap < min(gate, min_gaps[i]):
                min_gaps[i], assignments[i] = gap, k
    while track_count < MAX_TRACKS:
        # An obstacle's nearest point is on the line of sight to its center.
        min_distance, seed_index = math.inf, -1
        for i in moving_indices:
            distance = norm(points[i, 0] - pose[0], points[i, 1] - pose[1])
            if assignments[i] < 0 and distance < min_distance:
                min_distance, seed_index = distance, i
        if seed_index < 0:
            break
        for j in range(len(points)):
            dx, dy = points[seed_index, 0] - points[j, 0], points[seed_index, 1] - points[j, 1]
            if assignments[j] < 0 and dx * dx + dy * dy < CLUSTER_RADIUS**2:
                assignments[j] = track_count
        track_count += 1
    return assignments, track_count


@subroutine
def _fit_disc(points: Array, pose: Triple) -> Triple:
    """Return the centroid of `points`, and the radius of a disc whose near side they sample."""
    x, y, min_offset, max_offset = 0.0, 0.0, math.inf, -math.inf
    for i in range(len(points)):
        x, y = x + points[i, 0], y + points[i, 1]
    x, y = x / len(points), y / len(points)
    distance = max(norm(x - pose[0], y - pose[1]), 1e-6)
    nx, ny = (x - pose[0]) / distance, (y - pose[1]) / distance
    for i in range(len(points)):
        lateral_offset = (points[i, 1] - y) * nx - (points[i, 0] - x) * ny
        min_offset, max_offset = min(min_offset, lateral_offset), max(max_offset, lateral_offset)
    return (
        x,
        y,
        min(
            max(0.5 * (max_offset - min_offset) + MIN_POINT_SPACING / 2, RADIUS_LIMITS[0]),
            RADIUS_LIMITS[1],
        ),
    )


@subroutine
def _correct_track(track: Array, x: float, y: float) -> None:
    innovation_variance = track[COV_PP] + MEASUREMENT_NOISE**2
    position_gain = track[COV_PP] / innovation_variance
    velocity_gain = track[COV_PV] / innovation_variance
    for axis, innovation in enumerate((x - track[X], y - track[Y])):
        track[axis] += position_gain * innovation
        track[axis + VX] += velocity_gain * innovation
    track[COV_VV] -= velocity_gain * track[COV_PV]
    track[COV_PP], track[COV_PV] = (
        (1.0 - position_gain) * track[COV_PP],
        (1.0 - position_gain) * track[COV_PV],
    )


@subroutine
def _predict_track(track: Array, dt: float) -> None:
    track[X], track[Y] = track[X] + track[VX] * dt, track[Y] + track[VY] * dt
    track[COV_PP] += (
        dt * (2.0 * track[COV_PV] + dt * track[COV_VV]) + PROCESS_NOISE**2 * dt**3 / 3.0
    )
    track[COV_PV] += dt * track[COV_VV] + PROCESS_NOISE**2 * dt**2 / 2.0
    track[COV_VV] += PROCESS_NOISE**2 * dt


@subroutine
def _update_track(
    track: Array,
    points: Array,
    is_new: bool,
    moving_count: int,
    current: ScanRecord,
    dt: float,
    bearing_tolerance: float,
) -> None:
    """Update `track` from its `points`, of which `moving_count` lie in previously free space."""
    (x, y, radius), pose = _fit_disc(points, current.pose), current.pose
    # A partly occluded obstacle appears smaller than it is, so the radius decreases slowly.
    track[RADIUS] += (radius - track[RADIUS]) * (
        1.0 if is_new else 0.3 if radius > track[RADIUS] else 0.05
    )
    center_offset_ratio = 0.25 * math.pi * track[RADIUS] / max(norm(x - pose[0], y - pose[1]), 1e-6)
    x, y = x + center_offset_ratio * (x - pose[0]), y + center_offset_ratio * (y - pose[1])
    has_moved = moving_count > max(0.2 * len(points), 1.0)
    if is_new:
        track[X] = x
        track[Y] = y
        track[COV_PP] = MEASUREMENT_NOISE**2
        track[COV_VV] = INITIAL_SPEED_STD**2
        track[INITIAL_X], track[INITIAL_Y], track[ANCHOR_TIME] = x, y, -math.inf
    else:
        _correct_track(track, x, y)
        anchor = np.empty((1, 2))
        set_row(anchor, 0, (track[ANCHOR_X], track[ANCHOR_Y]))
        has_moved = (
            has_moved or len(_find_points_in_free_space(current, anchor, bearing_tolerance)) > 0
        )
    track[OBSERVATION_TIME] = current.t
    time_constant = SCORE_RISE_TIME if has_moved else SCORE_DECAY_TIME
    track[MOTION_SCORE] += (has_moved - track[MOTION_SCORE]) * (1.0 - math.exp(-dt / time_constant))
    if current.t - track[ANCHOR_TIME] > REFERENCE_SCAN_AGE:
        track[ANCHOR_X], track[ANCHOR_Y] = points[len(points) // 2, 0], points[len(points) // 2, 1]
        track[ANCHOR_TIME] = current.t


@subroutine
def _update_tracks(
    old_tracks: Array,
    dt: float,
    points: Array,
    current: ScanRecord,
    older: ScanRecord,
    oldest: ScanRecord,
) -> Array:
    """Return the tracks after the `current` scan, whose returns in odom are `points`."""
    bearing_tolerance = BEARING_UNCERTAINTY + SCAN_SKEW_TIME * max(
        current.yaw_rate, older.yaw_rate, oldest.yaw_rate
    )
    moving_indices = _find_points_in_free_space(oldest, points, bearing_tolerance)
    if len(moving_indices):
        confirmed_indices = _find_points_in_free_space(
            older, select_rows(points, moving_indices), bearing_tolerance
        )
        for k in range(len(confirmed_indices)):
            moving_indices[k] = moving_indices[confirmed_indices[k]]
        moving_indices = moving_indices[: len(confirmed_indices)]
    if not len(old_tracks) and not len(moving_indices):
        return old_tracks
    tracks = concatenate_rows(old_tracks, np.zeros((len(moving_indices), TRACK_COLUMNS))).copy()
    for k in range(len(old_tracks)):
        _predict_track(tracks[k], dt)
    assignments, track_count = _assign_points(
        points, tracks, len(old_tracks), moving_indices, current.pose
    )
    track_points, retained_count = np.empty(points.shape), 0
    for k in range(track_count):
        point_count = moving_count = 0
        for i in range(len(points)):
            if assignments[i] == k:
                copy_row(track_points, point_count, points, i)
                point_count += 1
        for i in moving_indices:
            moving_count += assignments[i] == k
        if point_count >= MIN_OBSERVATION_POINTS:
            _update_track(
                tracks[k],
                track_points[:point_count],
                k >= len(old_tracks),
                moving_count,
                current,
                dt,
                bearing_tolerance,
            )
        if (
            current.t - tracks[k, OBSERVATION_TIME] < TRACK_TIMEOUT
            and tracks[k, MOTION_SCORE] > DELETION_SCORE
        ):
            copy_row(tracks, retained_count, tracks, k)
            retained_count += 1
    return tracks[:retained_count]


@subroutine
def _select_confirmed_tracks(tracks: Array) -> Array:
    """Return the discs of the confirmed tracks."""
    discs, count = np.empty((len(tracks), DISC_COLUMNS)), 0
    for k in range(len(tracks)):
        has_moved = (
            norm(tracks[k, X] - tracks[k, INITIAL_X], tracks[k, Y] - tracks[k, INITIAL_Y])
            > MIN_DISPLACEMENT
        )
        is_plausible = SPEED_LIMITS[0] < norm(tracks[k, VX], tracks[k, VY]) < SPEED_LIMITS[1]
        if has_moved and is_plausible and tracks[k, MOTION_SCORE] > CONFIRMATION_SCORE:
            copy_row(discs, count, tracks, k)
            count += 1
    return discs[:count]


@subroutine
def select_unmatched_tracks(tracks: Array, known_obstacles: Array) -> Array:
    """Return the tracks that match none of `known_obstacles`, as dynamic obstacles."""
    dynamic_obstacles, count = np.empty((len(tracks), DYNAMIC_OBSTACLE_COLUMNS)), 0
    for k in range(len(tracks)):
        for i in range(len(known_obstacles)):
            if (
                norm(tracks[k, X] - known_obstacles[i, X], tracks[k, Y] - known_obstacles[i, Y])
                < known_obstacles[i, RADIUS] + RADIUS_LIMITS[1]
            ):
                break
        else:
            copy_row(dynamic_obstacles, count, tracks, k)
            dynamic_obstacles[count, ROLE] = TRACKED
            dynamic_obstacles[count, NOMINAL_SPEED] = math.nan
            count = count + 1
    return dynamic_obstacles[:count]


class Tracker(Struct):
    snapshot: SourceSnapshot  # receives the confirmed tracks
    sensing_radius: float
    tracks: Array
    history: list[ScanRecord]

    def __init__(self, snapshot: SourceSnapshot, sensing_radius: float) -> None:
        self.snapshot, self.sensing_radius = snapshot, sensing_radius
        self.reset()

    def reset(self) -> None:
        """Clear the confirmed tracks, so that tracking restarts at the next scan."""
        self.snapshot.tracks, self.snapshot.track_time = np.empty((0, DISC_COLUMNS)), -math.inf

    def update(self, t: float, new_points: Array, scan: FreeSpaceScan, pose: Triple) -> None:
        """Update the tracks from a scan at `t`. `new_points` is in the base frame."""
        snapshot, dt = self.snapshot, t - self.snapshot.track_time
        if 0.0 <= dt < MIN_SCAN_INTERVAL:
            return
        if 0.0 <= dt < 2.0 * TRACK_TIMEOUT:
            history = self.history
            while len(history) > 2 and t - history[2].t >= REFERENCE_SCAN_AGE:
                # Numba's `pop` frees an item's arrays twice.
                history = self.history = history[1:]
            yaw_rate = abs(wrap_angle(pose[2] - history[-1].pose[2])) / dt
            current = ScanRecord(t, pose, scan, _estimate_range_margin(scan), yaw_rate)
            points = _downsample_returns(new_points, pose, self.sensing_radius)
            older = history[min(1, len(history) - 1)]
            self.tracks = _update_tracks(self.tracks, dt, points, current, older, history[0])
            history.append(current)
        else:
            self.tracks = np.empty((0, TRACK_COLUMNS))
            self.history = [ScanRecord(t, pose, scan, _estimate_range_margin(scan), 0.0)]
        snapshot.tracks, snapshot.track_time = _select_confirmed_tracks(self.tracks), t
