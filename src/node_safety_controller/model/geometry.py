"""Planar geometry. An outline is the vertices (k, 2) of a simple polygon, or a disc's center."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from ..array_types import Array, Triple
from ..config.parameters import Robot
from ..jit.decorators import inline_subroutine, kernel, subroutine
from .angles import norm

Segment = tuple[float, float, float, float]  # x, y of the start; dx, dy to the end


class Shape(NamedTuple):
    """The set of points within `padding` of an outline."""

    outline: Array
    padding: float
    extent: float  # m from the origin to the farthest vertex

    @classmethod
    def from_vertices(cls, vertices: object, padding: float = 0.0) -> Self:
        outline = np.array(vertices or [(0.0, 0.0)], dtype=np.float64)
        return cls(outline, padding, float(np.hypot(*outline.T).max()))

    @classmethod
    def from_robot(cls, robot: Robot) -> Self:
        return cls.from_vertices(robot.footprint, robot.radius or 0.0)

    def add_padding(self, extra_padding: float) -> "Shape":
        return self._replace(padding=self.padding + extra_padding)


@inline_subroutine
def find_nearest_point(outline: Array, x: float, y: float) -> tuple[float, float, float]:
    """Return the distance from (x, y) to `outline`, negative inside, and the nearest point."""
    min_squared, nearest_x, nearest_y, is_inside = math.inf, 0.0, 0.0, False
    ax, ay = outline[-1, 0], outline[-1, 1]
    if len(outline) == 1:
        return norm(x - ax, y - ay), ax, ay
    for i in range(len(outline)):
        ex, ey = outline[i, 0] - ax, outline[i, 1] - ay
        projection, edge_squared = (x - ax) * ex + (y - ay) * ey, ex * ex + ey * ey
        fraction = min(max(projection, 0.0), edge_squared) / max(edge_squared, 1e-300)
        squared = (ax + fraction * ex - x) ** 2 + (ay + fraction * ey - y) ** 2
        if squared < min_squared:
            min_squared, nearest_x, nearest_y = squared, ax + fraction * ex, ay + fraction * ey
        straddles = (ay > y) != (outline[i, 1] > y)  # then the +x ray may cross this edge
        is_inside ^= straddles & (((x - ax) * ey < (y - ay) * ex) == (ey > 0.0))
        ax, ay = outline[i, 0], outline[i, 1]
    return -math.sqrt(min_squared) if is_inside else math.sqrt(min_squared), nearest_x, nearest_y


@inline_subroutine
def _compute_offset_to_segment(x: float, y: float, segment: Segment) -> tuple[float, float]:
    x, y, dx, dy = segment[0] - x, segment[1] - y, segment[2], segment[3]
    fraction = min(max(-(x * dx + y * dy) / (dx * dx + dy * dy + 1e-18), 0.0), 1.0)
    return x + fraction * dx, y + fraction * dy


@subroutine
def compute_separating_direction(a: Segment, b: Segment) -> tuple[float, float]:
    """Return the unit vector from `a` to `b` at their closest points (starts, if they cross)."""
    x, y = b[0] - a[0], b[1] - a[1]
    cross = a[2] * b[3] - a[3] * b[2]
    crossing_a, crossing_b = (x * b[3] - y * b[2]) * cross, (x * a[3] - y * a[2]) * cross
    if not (0.0 < crossing_a < cross**2 and 0.0 < crossing_b < cross**2):
        for end in (0.0, 1.0):
            px, py = _compute_offset_to_segment(a[0] + end * a[2], a[1] + end * a[3], b)
            qx, qy = _compute_offset_to_segment(b[0] + end * b[2], b[1] + end * b[3], a)
            for dx, dy in ((px, py), (-qx, -qy)):
                if 0.0 < dx * dx + dy * dy < x * x + y * y:
                    x, y = dx, dy
    length = math.sqrt(x * x + y * y)
    return (x / length, y / length) if length > 0.0 else (1.0, 0.0)


@inline_subroutine
def contains_point(shape: Shape, x: float, y: float) -> bool:
    is_near = x * x + y * y < (shape.extent + shape.padding) ** 2
    return is_near and find_nearest_point(shape.outline, x, y)[0] < shape.padding


@kernel
def contains_points(points: Array, shape: Shape) -> Any:
    """Return a mask of the rows (x, y, ...) of `points` that lie inside `shape`."""
    is_inside = np.empty(len(points), np.bool_)
    for i in range(len(points)):
        is_inside[i] = contains_point(shape, points[i, 0], points[i, 1])
    return is_inside


@kernel
def transform_points(outline: Array, pose: Triple) -> Array:
    cos, sin = math.cos(pose[2]), math.sin(pose[2])
    transformed = np.empty((len(outline), 2))
    for i in range(len(outline)):
        transformed[i, 0] = pose[0] + cos * outline[i, 0] - sin * outline[i, 1]
        transformed[i, 1] = pose[1] + sin * outline[i, 0] + cos * outline[i, 1]
    return transformed


@kernel
def compute_polygon_distance(body: Array, other: Array, side: float = 1.0) -> float:
    """Return the least vertex-to-outline distance; negative if a vertex has crossed an edge.

    With `side` -1, `body` must lie inside `other`.
    """
    distance = math.inf
    for vertex in body:
        distance = min(distance, side * find_nearest_point(other, vertex[0], vertex[1])[0])
    for vertex in other:
        distance = min(distance, find_nearest_point(body, vertex[0], vertex[1])[0])
    return distance
