"""Exact planar ray casting against discs and boxes, much faster than PyBullet's."""

import math

import numpy as np

from node_safety_controller.array_types import Array
from node_safety_controller.jit.decorators import cached_njit


@cached_njit
def _compute_beam_span(
    dx: float, dy: float, radius: float, first_angle: float, beam_count: int
) -> tuple[int, int]:
    """Return the half-open range of unwrapped beam indices that can hit a disc at (dx, dy)."""
    distance = math.hypot(dx, dy)
    if distance <= radius:
        return 0, beam_count
    center_angle, half_angle = math.atan2(dy, dx) - first_angle, math.asin(radius / distance)
    angle_increment = math.tau / beam_count
    return math.ceil((center_angle - half_angle) / angle_increment), math.floor(
        (center_angle + half_angle) / angle_increment
    ) + 1


@cached_njit
def _intersect_box(
    x: float, y: float, angle: float, half_length: float, half_width: float
) -> float:
    """Return the range from (x, y) along `angle` to a box, in the box's frame (slab method)."""
    entry_range, exit_range = 0.0, math.inf
    for origin, direction, half_extent in (
        (x, math.cos(angle), half_length),
        (y, math.sin(angle), half_width),
    ):
        direction = math.copysign(max(abs(direction), 1e-12), direction)
        lower_crossing = (-half_extent - origin) / direction
        upper_crossing = (half_extent - origin) / direction
        entry_range = max(entry_range, min(lower_crossing, upper_crossing))
        exit_range = min(exit_range, max(lower_crossing, upper_crossing))
    return entry_range if entry_range <= exit_range else math.inf


@cached_njit
def cast_rays(
    pose: Array, beam_count: int, discs: Array, boxes: Array, max_range: float = math.inf
) -> Array:
    """Return `beam_count` ranges over a full revolution, starting directly behind `pose`.

    A beam that hits nothing is inf. `discs` and `boxes` have the columns of `Layout`. A disc that
    contains the sensor is ignored, and shapes beyond `max_range` may be.
    """
    ranges = np.full(beam_count, np.inf)
    first_angle, angle_increment = pose[2] - math.pi, math.tau / beam_count
    for disc in discs:
        dx, dy = disc[0] - pose[0], disc[1] - pose[1]
        tangent_length_squared = dx * dx + dy * dy - disc[4] ** 2
        if 0.0 < tangent_length_squared < (max_range + disc[4]) ** 2:
            start_beam, end_beam = _compute_beam_span(dx, dy, disc[4], first_angle, beam_count)
            for k in range(start_beam, end_beam):
                projection = dx * math.cos(first_angle + k * angle_increment) + dy * math.sin(
                    first_angle + k * angle_increment
                )
                hit_range = projection - math.sqrt(
                    max(projection * projection - tangent_length_squared, 0.0)
                )
                ranges[k % beam_count] = min(ranges[k % beam_count], hit_range)
    for box in boxes:
        dx, dy = box[0] - pose[0], box[1] - pose[1]
        if max(abs(dx), abs(dy)) > max_range + box[3] + box[4]:
            continue
        cos, sin = math.cos(box[2]), math.sin(box[2])
        x, y = -(cos * dx + sin * dy), sin * dx - cos * dy
        start_beam, end_beam = _compute_beam_span(
            dx, dy, math.hypot(box[3], box[4]) / 2, first_angle, beam_count
        )
        for k in range(start_beam, end_beam):
            hit_range = _intersect_box(
                x, y, first_angle + k * angle_increment - box[2], box[3] / 2, box[4] / 2
            )
            ranges[k % beam_count] = min(ranges[k % beam_count], hit_range)
    return ranges
