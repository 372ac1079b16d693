"""Projection of points onto the beams of a planar scan."""

import math
from typing import NamedTuple

import numpy as np

from ..array_types import Array, Triple, Vector
from ..jit.arrays import estimate_order_statistic
from ..jit.decorators import inline_subroutine, subroutine
from ..model.angles import compute_bearing, norm

ScanGeometry = tuple[float, float, float, float]  # angle_min, angle_increment, range_min, range_max


class FreeSpaceScan(NamedTuple):
    """A scan in which each range is the distance in m that its beam proves to be free."""

    free_ranges: Vector
    geometry: ScanGeometry
    mount: Array


@subroutine
def project_onto_beams(points: Array, pose: Triple, scan: FreeSpaceScan) -> tuple[Vector, Vector]:
    """Return each point's fractional beam index (-1 outside the field of view) and range in m.

    `points` and `pose`, the base's pose at the time of the scan, are in odom.
    """
    angle_min, increment, range_min, _ = scan.geometry
    mount = scan.mount
    beam_count = len(scan.free_ranges)
    beam_indices, ranges = np.empty(len(points)), np.empty(len(points))
    cos, sin = math.cos(pose[2]), math.sin(pose[2])
    inverse_determinant = 1.0 / (mount[0, 0] * mount[1, 1] - mount[0, 1] * mount[1, 0])
    # The inverse of the mount's 2 x 2 block maps the base's plane to the sensor's.
    xx, xy = mount[1, 1] * inverse_determinant, -mount[0, 1] * inverse_determinant
    yx, yy = -mount[1, 0] * inverse_determinant, mount[0, 0] * inverse_determinant
    mount_x, mount_y = mount[0, 3], mount[1, 3]
    for i in range(len(points)):
        x, y = points[i, 0] - pose[0], points[i, 1] - pose[1]
        x, y = cos * x + sin * y - mount_x, cos * y - sin * x - mount_y
        beam_indices[i], ranges[i] = xx * x + xy * y, yx * x + yy * y
    beams_per_radian = 1.0 / increment if increment else math.nan
    beams_per_turn, turns_per_beam = math.tau * abs(beams_per_radian), abs(increment) / math.tau
    max_index = beam_count - 1 + 2e-6 if beam_count <= beams_per_turn - 1.5 else math.inf
    for i in range(len(points)):  # a separate loop, so that it is vectorized
        x, y = beam_indices[i], ranges[i]
        beam_index = (compute_bearing(x, y) - angle_min) * beams_per_radian + 1e-6
        distance = norm(x, y)
        beam_index -= beams_per_turn * np.floor(beam_index * turns_per_beam)
        beam_indices[i] = (
            max(beam_index, 0.0) if (distance >= range_min) & (beam_index <= max_index) else -1.0
        )
        ranges[i] = distance
    return beam_indices, ranges


@subroutine
def estimate_range_noise(scan: FreeSpaceScan) -> float:
    """Return the standard deviation of the ranges in m.

    It is estimated from the median second difference, which is robust to edges and slopes.
    """
    free_ranges, (_, _, _, range_max), _ = scan
    second_differences, count = np.empty(201), 0
    for i in range(1, len(free_ranges) - 1, len(free_ranges) // 200 + 1):
        before, center, after = free_ranges[i - 1], free_ranges[i], free_ranges[i + 1]
        second_differences[count] = abs(before - 2.0 * center + after)
        count += (min(before, center, after) > 0.0) & (max(before, center, after) < range_max)
    median = estimate_order_statistic(second_differences[:count], count // 2, 12) if count else 0.0
    return median / (0.6745 * math.sqrt(6.0))


@inline_subroutine
def get_adjacent_beams(beam_index: float, beam_count: int) -> tuple[int, int]:
    """Return the indices of the two beams on either side of a fractional `beam_index`."""
    first = int(min(beam_index, beam_count - 1.0))
    return first, first + 1 if first + 1 < beam_count else 0
