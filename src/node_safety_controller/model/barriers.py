"""Barrier functions of the pose: the keep-in and keep-out zones, and then the user's own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..array_types import Array, Triple, Vector
from ..jit.callbacks import invoke_callback
from ..jit.stages import internal_stage
from ..jit.struct import Struct
from .geometry import Shape, compute_polygon_distance, transform_points
from .kinematics import is_finite

Barrier = Callable[[Array, Array, Array], Any]  # h(x, y, yaw) in odom, in m; safe where h >= 0

KEEP_IN, KEEP_OUT = -1.0, 1.0  # a zone's side


class BarrierRegistry:
    """The barrier functions by name, callable from compiled code as one callback."""

    def __init__(self) -> None:
        self.barriers_by_name: dict[str, Barrier] = {}
        self.error = ""  # the most recent failure message

    def __call__(self, positions: Array, yaws: Vector, _: Vector) -> Vector:
        """Return every barrier's values, concatenated; or an empty array if any barrier fails."""
        values = np.empty((len(self.barriers_by_name), len(yaws)))
        for h, (name, function) in zip(values, self.barriers_by_name.items(), strict=True):
            try:
                x, y = positions.T.copy()
                h[:] = np.asarray(function(x, y, yaws.copy()), np.float64)
            except Exception as error:  # an exception in user code must not crash the filter
                self.error = f"barrier {name}: {type(error).__name__}: {error}"
                return h[:0]
            if not np.isfinite(h).all():
                self.error = f"barrier {name}: h(x, y, yaw) returned a non-finite value"
                return h[:0]
        return values.ravel()


class Zone(NamedTuple):
    vertices: Array  # in the zone frame
    side: float  # KEEP_IN or KEEP_OUT


class BarrierSet(Struct):
    """A filter's barriers, in the form that `evaluate_barriers` reads."""

    padded_body: Shape  # the body plus its margin, all of which keeps to each zone's side
    zones: list[Zone]
    zone_origin: Triple  # the zone frame's pose in odom; NaN while it is unknown
    callback_handle: int  # of the `BarrierRegistry`
    barrier_count: int  # of zones and user barriers
    failed: bool  # whether a barrier failed in this tick, which invalidates its command

    def __init__(self, padded_body: Shape) -> None:
        self.padded_body = padded_body

    def add_zone(self, zone: Zone) -> None:
        self.zones.append(zone)
        self.barrier_count += 1

    def set_zone_origin(self, origin: Triple) -> None:
        self.zone_origin = origin

    def set_callback(self, handle: int, user_barrier_count: int) -> None:
        self.callback_handle, self.barrier_count = handle, len(self.zones) + user_barrier_count


@internal_stage
def evaluate_barriers(barriers: BarrierSet, pose: Triple, path: Array) -> Array:
    """Return h in m, of shape (barriers, poses), for a `path` given in the frame of `pose`.

    If a barrier fails, set `barriers.failed`; the values are then meaningless.
    """
    h, zone_count = np.zeros((barriers.barrier_count, len(path))), len(barriers.zones)
    barriers.failed |= zone_count > 0 and not is_finite(barriers.zone_origin)
    if barriers.failed:
        return h
    positions, yaws = transform_points(path, pose), np.empty(len(path))
    for k in range(len(path)):
        yaws[k] = pose[2] + path[k, 2]
    body = barriers.padded_body
    for i in range(zone_count):
        zone = barriers.zones[i]
        vertices = transform_points(zone.vertices, barriers.zone_origin)
        for k in range(len(path)):
            outline = transform_points(body.outline, (positions[k, 0], positions[k, 1], yaws[k]))
            h[i, k] = compute_polygon_distance(outline, vertices, zone.side) - body.padding
    if barriers.barrier_count > zone_count:
        values = invoke_callback(barriers.callback_handle, positions, yaws, yaws)
        barriers.failed = not len(values)
        for j in range(len(values)):
            h[zone_count + j // len(path), j % len(path)] = values[j]
    return h
