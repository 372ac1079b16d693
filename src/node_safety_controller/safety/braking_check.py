"""The braking check, on which the guarantee rests. It does not depend on the QP.

Discs are rows (x, y, vx, vy, radius) in the frame of the predicted pose. The poses are those of
`stopping_paths`, over all the bases of `base_set`.
"""

import math
from typing import NamedTuple

import numpy as np

from ..array_types import Array
from ..jit.decorators import inline_subroutine
from ..jit.stages import stage
from ..model.angles import norm
from ..model.disc_columns import RADIUS, VX, VY, X, Y
from ..model.geometry import Shape, find_nearest_point
from .stopping_paths import COS, POSE_X, POSE_Y, SIN, TIME, PoseSamples

DISTANCE_TOLERANCE = 1e-8  # m
FLOAT32_ERROR = 1e-6  # relative
NO_VIOLATION = -1

Disc = tuple[float, float, float, float, float]


class Margins(NamedTuple):
    margin: float  # m from the body to every disc
    passing_margin: float  # m, at most `margin`, at which it may pass a static point
    min_margin: float  # m that it keeps from such a point even between poses


class Box(NamedTuple):
    center_x: float
    center_y: float
    half_length: float
    half_width: float


@inline_subroutine
def _create_box(min_x: float, max_x: float, min_y: float, max_y: float) -> Box:
    return Box(
        0.5 * (min_x + max_x), 0.5 * (min_y + max_y), 0.5 * (max_x - min_x), 0.5 * (max_y - min_y)
    )


@inline_subroutine
def _compute_squared_box_distance(box: Box, x: float, y: float) -> float:
    x, y = abs(x - box.center_x) - box.half_length, abs(y - box.center_y) - box.half_width
    return 0.25 * ((x + abs(x)) ** 2 + (y + abs(y)) ** 2)  # max(x, 0), without a branch


@inline_subroutine
def _bound_outline(outline: Array) -> Box:
    min_x, max_x, min_y, max_y = math.inf, -math.inf, math.inf, -math.inf
    for i in range(len(outline)):
        x, y = outline[i, 0], outline[i, 1]
        min_x, max_x, min_y, max_y = min(min_x, x), max(max_x, x), min(min_y, y), max(max_y, y)
    return _create_box(min_x, max_x, min_y, max_y)


@inline_subroutine
def _bound_swept_box(poses: Array, box: Box) -> tuple[Box, float]:
    """Return a box that contains `box` at all `poses`, and the largest magnitude of their times."""
    min_x, max_x, min_y, max_y, max_time = math.inf, -math.inf, math.inf, -math.inf, 0.0
    for k in range(poses.shape[1]):
        cos, sin = poses[COS, k], poses[SIN, k]
        x = poses[POSE_X, k] + cos * box.center_x - sin * box.center_y
        y = poses[POSE_Y, k] + sin * box.center_x + cos * box.center_y
        dx = abs(cos) * box.half_length + abs(sin) * box.half_width
        dy = abs(sin) * box.half_length + abs(cos) * box.half_width
        min_x, max_x = min(min_x, x - dx), max(max_x, x + dx)
        min_y, max_y = min(min_y, y - dy), max(max_y, y + dy)
        max_time = max(max_time, abs(poses[TIME, k]))
    return _create_box(min_x, max_x, min_y, max_y), max_time


@inline_subroutine
def _locate_disc(poses: Array, k: int, disc: Disc) -> tuple[float, float]:
    """Return the center of the constant-velocity `disc` in the frame of pose `k`, at its time."""
    x = disc[X] + disc[VX] * poses[TIME, k] - poses[POSE_X, k]
    y = disc[Y] + disc[VY] * poses[TIME, k] - poses[POSE_Y, k]
    return poses[COS, k] * x + poses[SIN, k] * y, poses[COS, k] * y - poses[SIN, k] * x


@inline_subroutine
def _bound_closest_approach(poses: Array, box: Box, disc: Disc) -> float:
    """Return a lower bound on the distance from `box` to the edge of `disc`, over `poses`."""
    min_squared = np.float32(math.inf).view(np.int32)
    for k in range(poses.shape[1]):
        x, y = _locate_disc(poses, k, disc)
        # Positive floats are ordered as their bits are, and only an integer minimum is vectorized.
        squared = np.float32(_compute_squared_box_distance(box, x, y)).view(np.int32)
        min_squared = min(min_squared, squared)
    distance = math.sqrt(np.int32(min_squared).view(np.float32))
    return distance * (1.0 - FLOAT32_ERROR) - disc[RADIUS]


@inline_subroutine
def _compute_closest_approach(
    poses: Array, outline: Array, box: Box, disc: Disc, upper_bound: float
) -> float:
    """Return the least distance from `outline`, in `box`, to `disc`'s edge, up to `upper_bound`."""
    min_distance = upper_bound
    for k in range(poses.shape[1]):
        x, y = _locate_disc(poses, k, disc)
        if _compute_squared_box_distance(box, x, y) <= max(min_distance + disc[RADIUS], 0.0) ** 2:
            min_distance = min(min_distance, find_nearest_point(outline, x, y)[0] - disc[RADIUS])
    return min_distance


@inline_subroutine
def _approach_last_pose(
    braking_poses: Array, poses: Array, outline: Array, disc: Disc, upper_bound: float
) -> float:
    """Return how near `disc` comes to the stopped robot, up to `upper_bound`, while `poses` last.

    Otherwise a retreat would seem worse than braking only because it ends later.
    """
    min_distance, last = upper_bound, braking_poses.shape[1] - 1
    for k in range(poses.shape[1]):
        wait_time = max(poses[TIME, k] - braking_poses[TIME, last], 0.0)
        x, y = disc[X] + disc[VX] * wait_time, disc[Y] + disc[VY] * wait_time
        x, y = _locate_disc(braking_poses, last, (x, y, disc[VX], disc[VY], disc[RADIUS]))
        min_distance = min(min_distance, find_nearest_point(outline, x, y)[0] - disc[RADIUS])
    return min_distance


@inline_subroutine
def _compute_required_distance(clearance: float, radius: float, step: float) -> float:
    """Return the distance from a disc of two poses `step` apart whose chord keeps `clearance`."""
    return math.sqrt((clearance + radius) ** 2 + 0.25 * step * step) - radius


@stage
def find_violated_disc(
    samples: PoseSamples, braking_poses: Array, body: Shape, margins: Margins, discs: Array
) -> int:
    """Return the index of the first disc that `samples` bring within its margin, or NO_VIOLATION.

    `braking_poses` are the poses of the braking command, or none. A disc that they cannot keep
    outside the margin must only come no closer than it does there. So a robot inside its margin may
    retreat, but not approach.
    """
    poses, outline, box = samples.table, body.outline, _bound_outline(body.outline)
    swept_box, max_time = _bound_swept_box(poses, box)
    free_x = free_y = free_radius = (
        0.0  # a circle that no pose enters; the next point is often in it
    )
    for i in range(len(discs)):
        disc = discs[i, X], discs[i, Y], discs[i, VX], discs[i, VY], discs[i, RADIUS]
        disc_speed = abs(disc[VX]) + abs(disc[VY])
        if not math.isfinite(disc[X] + disc[Y] + disc_speed + disc[RADIUS]):
            return i
        step = samples.max_step + disc_speed * samples.max_time_step
        reach = body.padding + margins.margin + step + disc[RADIUS] + disc_speed * max_time
        if _compute_squared_box_distance(swept_box, disc[X], disc[Y]) > reach * reach:
            continue
        required = _compute_required_distance(body.padding + margins.margin, disc[RADIUS], step)
        if not (disc[RADIUS] or disc_speed):
            if norm(disc[X] - free_x, disc[Y] - free_y) <= free_radius - required:
                continue
            if margins.passing_margin < margins.margin:
                required = max(
                    body.padding + margins.passing_margin - DISTANCE_TOLERANCE,
                    _compute_required_distance(body.padding + margins.min_margin, 0.0, step),
                )
        lower_bound = _bound_closest_approach(poses, box, disc)
        if not disc_speed:
            free_x, free_y, free_radius = disc[X], disc[Y], lower_bound
        if lower_bound >= required:
            continue
        distance = _compute_closest_approach(poses, outline, box, disc, required)
        if distance >= required:
            continue
        if not braking_poses.shape[1]:
            return i
        if disc_speed or distance > body.padding:
            baseline = _compute_closest_approach(braking_poses, outline, box, disc, required)
            if disc_speed:
                baseline = _approach_last_pose(braking_poses, poses, outline, disc, baseline)
        else:  # Comparing with the braking poses would accept any path through a static disc.
            baseline = find_nearest_point(outline, disc[X], disc[Y])[0] - disc[RADIUS]
        if distance < baseline - DISTANCE_TOLERANCE:
            return i
    return NO_VIOLATION
