"""Comparison of the odometry's stopping distances with those that a lidar measured."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.spatial import KDTree

from ..array_types import Array
from .odometry_checks import OPEN_LOOP_FIX, InvalidOdometryError
from .response_fit import MIN_SPEED_CHANGE, ResponseFit
from .response_model import LINEAR, compute_axis_speeds

MAX_STOP_COUNT = 5
MAX_STOP_DURATION = 4.0  # s
MAX_POINT_COUNT = 400  # of a scan
MATCH_TOLERANCE = 0.03  # m; the error of scan matching over one stop
STAMP_TOLERANCE = 0.05  # s; the error of a scan's stamp


def _find_straight_stops(fit: ResponseFit) -> list[tuple[float, float]]:
    """Return the start and end times of zero commands that follow motion without rotation."""
    commanded = fit.commanded
    moving_mask = commanded[:, 1:].any(axis=1)
    moving_times = np.append(commanded[moving_mask, 0], np.inf)
    straight_mask = moving_mask & (abs(commanded[:, 3]) < MIN_SPEED_CHANGE)
    starts = commanded[1:, 0][straight_mask[:-1] & ~moving_mask[1:]][:MAX_STOP_COUNT]
    ends = moving_times[np.searchsorted(moving_times, starts, "right")]
    return list(zip(starts, np.minimum(ends, starts + MAX_STOP_DURATION), strict=True))


def _convert_to_points(scan: Any) -> Array:
    ranges = np.asarray(scan.ranges, np.float64)
    angles = scan.angle_min + scan.angle_increment * np.arange(len(ranges))
    valid_mask = (ranges > scan.range_min) & (ranges < scan.range_max) & np.isfinite(angles)
    ranges, angles = ranges[valid_mask], angles[valid_mask]
    points = np.column_stack((ranges * np.cos(angles), ranges * np.sin(angles)))
    return points[:: len(points) // MAX_POINT_COUNT + 1]


def _match_translation(reference: Array, points: Array, translation: Array) -> Array:
    """Return the translation of `points` onto `reference`, by point-to-line ICP from a guess.

    Along a direction that the geometry does not constrain, the result is 0.
    """
    tangents = np.roll(reference, -2, axis=0) - np.roll(reference, 2, axis=0)
    normals = tangents[:, ::-1] * (1, -1) / (np.linalg.norm(tangents, axis=1)[:, None] + 1e-12)
    tree = KDTree(reference)
    for scale in np.geomspace(0.3, 0.03, 8):  # m, of the Cauchy weights
        distances, indices = tree.query(points + translation)
        offsets = ((reference[indices] - points) * normals[indices]).sum(axis=1)
        errors = offsets - normals[indices] @ translation
        weights = (distances < 0.5) / np.hypot(1.0, errors / scale)
        matrix = normals[indices] * weights[:, None]
        translation = np.linalg.lstsq(matrix, offsets * weights, rcond=0.1)[0]
    return translation


def _measure_distance(clouds: Sequence[Array]) -> float:
    """Return the distance in m from the first to the last of `clouds`, which ends at rest."""
    total, translation = np.zeros(2), np.zeros(2)
    for later, earlier in pairwise(reversed(clouds)):
        translation = _match_translation(later, earlier, translation)
        total += translation
    return float(np.linalg.norm(total))


def check_stops_against_scans(fit: ResponseFit, scans: Iterable[tuple[float, Any]]) -> None:
    """Raise InvalidOdometryError if most stops are longer in `scans` than in the odometry.

    `scans` yields (time, LaserScan) in time order. A straight stop needs no lidar mount.
    """
    stops = _find_straight_stops(fit)
    stop_scans: list[list[tuple[float, Array]]] = [[] for _ in stops]
    for t, scan in scans:
        if not stops or t > stops[-1][1]:
            break
        for (start_time, end_time), timed_clouds in zip(stops, stop_scans, strict=True):
            if start_time - 0.2 <= t <= end_time and len(points := _convert_to_points(scan)) >= 20:
                timed_clouds.append((t, points))
    times, speeds = fit.measured[:, 0], compute_axis_speeds(fit.measured, LINEAR)
    path_lengths = cumulative_trapezoid(speeds, times, initial=0.0)
    excesses, tolerances = [], []
    for timed_clouds in stop_scans:
        if len(timed_clouds) >= 3:
            scan_times, clouds = zip(*timed_clouds, strict=True)
            distance = np.ptp(np.interp(scan_times, times, path_lengths))
            excesses.append(_measure_distance(clouds) - distance)
            speed = np.interp(scan_times[0], times, speeds)
            tolerances.append(MATCH_TOLERANCE + STAMP_TOLERANCE * speed)
    if 2 * np.greater(excesses, tolerances).sum() > len(excesses):
        raise InvalidOdometryError(
            f"the odometry only repeats the commands: in the scans, a stop is "
            f"{np.median(excesses):.2f} m longer than in the odometry. {OPEN_LOOP_FIX}"
        )
