"""Reduction of any number of sensed points to one point per angular sector."""

import math
from typing import NamedTuple, Self

import numpy as np

from node_safety_controller.array_types import Array
from node_safety_controller.config.parameters import Robot
from node_safety_controller.jit.decorators import cached_njit
from node_safety_controller.model.geometry import Shape

EMPTY_SECTOR_DISTANCE = 20.0  # m; coordinates of the placeholder point of an empty sector
PROXIMITY_SCALE = 0.5  # m; the clearance at which proximity is about 0.5


class BoundingBox(NamedTuple):
    """A rectangle, inflated by `padding`, that encloses the robot."""

    center: tuple[float, float]
    half_size: tuple[float, float]
    padding: float

    @classmethod
    def from_robot(cls, robot: Robot) -> Self:
        shape = Shape.from_robot(robot)
        min_corner, max_corner = shape.outline.min(axis=0), shape.outline.max(axis=0)
        return cls(
            tuple(((min_corner + max_corner) / 2).tolist()),
            tuple(((max_corner - min_corner) / 2).tolist()),
            shape.padding,
        )


@cached_njit
def find_nearest_by_sector(
    points: Array, box: BoundingBox, sector_count: int, max_range: float
) -> tuple[Array, Array]:
    """Return each sector's point nearest to `box`, and its proximity.

    Proximity is 1 at contact and 0 at `max_range`. Sectors run counterclockwise from the rear,
    about the center of `box`.
    """
    nearest_points = np.full((sector_count, 2), EMPTY_SECTOR_DISTANCE)
    clearances = np.full(sector_count, max_range)
    for i in range(len(points)):
        x, y = points[i, 0] - box.center[0], points[i, 1] - box.center[1]
        sector = int((math.atan2(y, x) / math.tau + 0.5) * sector_count) % sector_count
        distance = math.hypot(
            max(abs(x) - box.half_size[0], 0.0), max(abs(y) - box.half_size[1], 0.0)
        )
        if distance - box.padding < clearances[sector]:
            clearances[sector], nearest_points[sector] = distance - box.padding, points[i, :2]
    return nearest_points, (1.0 - clearances / max_range) * PROXIMITY_SCALE / (
        np.maximum(clearances, 0.0) + PROXIMITY_SCALE
    )
