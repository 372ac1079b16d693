"""3D point clouds, projected onto the ground plane within a height band."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ..array_types import Array, Triple, Vector
from ..jit.arrays import copy_row
from ..jit.decorators import inline_subroutine, kernel, subroutine
from ..model.angles import compute_bearing, norm
from ..model.geometry import Shape, contains_point
from ..model.kinematics import is_finite
from .observed_floor import ObservedFloor
from .obstacle_memory import (
    MAX_STORED_POINTS,
    MAX_STRAY_FRACTION,
    MIN_WALL_ANGLE,
    RETURNS_VANISHED,
    SURFACE_TOLERANCE,
    create_cell_table,
    insert_into_cell,
    merge_points,
    transform_into_frame,
)
from .obstacle_sources import SourceKind
from .odometry import OdometryBuffer
from .range_source import RangeSource

MAX_POINTS = 4_000_000
MIN_CROP_RADIUS = 10.0  # m; the crop radius is larger if the stopping distance requires it
MAX_RAYS = 50_000  # evenly sampled points from which the field of view is estimated
BIN_ANGLE = math.radians(2)
IMAGE_COLUMNS, IMAGE_ROWS = round(math.tau / BIN_ANGLE), round(math.pi / BIN_ANGLE) + 1
ELEVATION_TOLERANCE = math.radians(0.1)  # margin beyond the highest and lowest rays


@inline_subroutine
def _rotate_to_base_axes(cloud: Any, i: int, mount: Array) -> tuple[float, float, float]:
    """Return point `i` rotated to the base's axes, with its origin still at the sensor."""
    x, y, z = cloud[i, 0], cloud[i, 1], cloud[i, 2]
    return (
        mount[0, 0] * x + mount[0, 1] * y + mount[0, 2] * z,
        mount[1, 0] * x + mount[1, 1] * y + mount[1, 2] * z,
        mount[2, 0] * x + mount[2, 1] * y + mount[2, 2] * z,
    )


@kernel
def downsample_cloud(
    cloud: Any,
    mount: Array,
    height_band: tuple[float, float],
    crop_radius: float,
    body: Shape,
    mask: Shape,
    cell_capacity: int,
) -> tuple[Array, int, int]:
    """Return one point per occupied ground cell, the valid point count and the cell count.

    A cell is occupied if it has a point within `height_band` and `crop_radius`. Points inside
    `body` or `mask` are dropped. The search stops once the cell count exceeds `cell_capacity`.
    """
    points = np.empty((cell_capacity + 1, 4))
    cell_table = create_cell_table(cell_capacity + 1)
    cell_count = 0
    valid_count = 0
    for i in range(len(cloud)):
        x, y, z = _rotate_to_base_axes(cloud, i, mount)
        # Drivers report a missing return as the origin or as NaN.
        if 0.0 < x * x + y * y + z * z < math.inf:
            valid_count += 1
            x, y, z = x + mount[0, 3], y + mount[1, 3], z + mount[2, 3]
            if not height_band[0] <= z <= height_band[1] or x * x + y * y > crop_radius**2:
                continue
            # Keep the point nearest to half the sensor's height: once the obstacle is gone, that
            # ray hits the floor behind it and clears the point.
            index = insert_into_cell(cell_table, x, y, cell_count)
            if index == cell_count or abs(z - 0.5 * mount[2, 3]) < abs(
                points[index, 2] - 0.5 * mount[2, 3]
            ):
                points[index, 0], points[index, 1], points[index, 2] = x, y, z
                cell_count += index == cell_count
                if cell_count > cell_capacity:
                    break
    retained_count = 0
    for i in range(cell_count):
        if not (
            contains_point(body, points[i, 0], points[i, 1])
            or contains_point(mask, points[i, 0], points[i, 1])
        ):
            copy_row(points, retained_count, points, i)
            retained_count += 1
    return points[:retained_count], valid_count, cell_count


@subroutine
def _convert_to_spherical(xs: Vector, ys: Vector, zs: Vector) -> None:
    """Overwrite `xs`, `ys` and `zs` with azimuths, elevations and ranges, in a vectorized loop."""
    for i in range(len(xs)):
        x, y, z = xs[i], ys[i], zs[i]
        horizontal_range = norm(x, y)
        xs[i] = compute_bearing(x, y)
        ys[i] = compute_bearing(horizontal_range, z)
        zs[i] = norm(horizontal_range, z)


@inline_subroutine
def _compute_bin_indices(azimuth: float, elevation: float) -> tuple[int, int]:
    """Return the column and row of the range image for a direction in rad."""
    column = int((azimuth + math.pi) * (1.0 / BIN_ANGLE))
    return column if column < IMAGE_COLUMNS else 0, int(
        (elevation + math.pi / 2) * (1.0 / BIN_ANGLE)
    )


class FieldOfView(NamedTuple):
    """A sensor's field of view, estimated from all of its returns so far."""

    mount: Array
    elevation_limits: Array  # the minimum and maximum elevation of each column, in rad
    min_ranges: Array  # the minimum range of each bin, in m; inf if the bin has no ray

    @classmethod
    def create_empty(cls, mount: Array) -> Self:
        return cls(
            mount,
            np.tile((np.inf, -np.inf), (IMAGE_COLUMNS, 1)),
            np.full((IMAGE_COLUMNS, IMAGE_ROWS), np.inf),
        )


@kernel
def build_range_image(
    cloud: Any, field_of_view: FieldOfView, height_band: tuple[float, float]
) -> Array:
    """Return each bin's minimum range within `height_band`, and its maximum range at any height.

    Also extend `field_of_view` in place with the rays of `cloud`.
    """
    mount, elevation_limits, min_ranges = field_of_view
    image = np.empty((IMAGE_COLUMNS, IMAGE_ROWS, 2))
    for column in range(IMAGE_COLUMNS):
        for row in range(IMAGE_ROWS):
            image[column, row, 0], image[column, row, 1] = math.inf, 0.0
    # The stride is odd, so that no lidar ring is skipped entirely.
    stride, ray_count = (len(cloud) // MAX_RAYS + 1) | 1, 0
    max_ray_count = len(cloud) // stride + 1
    xs = np.empty(max_ray_count)
    ys = np.empty(max_ray_count)
    zs = np.empty(max_ray_count)
    in_band = np.empty(max_ray_count, np.bool_)
    for i in range(0, len(cloud), stride):
        x, y, z = xs[ray_count], ys[ray_count], zs[ray_count] = _rotate_to_base_axes(
            cloud, i, mount
        )
        in_band[ray_count] = height_band[0] <= z + mount[2, 3] <= height_band[1]
        ray_count += 0.0 < x * x + y * y + z * z < math.inf
    _convert_to_spherical(xs[:ray_count], ys[:ray_count], zs[:ray_count])
    for i in range(ray_count):
        (column, row), elevation, distance = _compute_bin_indices(xs[i], ys[i]), ys[i], zs[i]
        if in_band[i]:
            image[column, row, 0] = min(image[column, row, 0], distance)
        image[column, row, 1] = max(image[column, row, 1], distance)
        min_ranges[column, row] = min(min_ranges[column, row], distance)
        elevation_limits[column, 0] = min(elevation_limits[column, 0], elevation)
        elevation_limits[column, 1] = max(elevation_limits[column, 1], elevation)
    return image


@kernel
def compute_visibility_mask(points: Array, image: Array, field_of_view: FieldOfView) -> Any:
    """Return which of `points`, in the base frame, the rays of the range `image` reach.

    A bin at the edge of the field of view is only partly observed, so a point needs rays on every
    side.
    """
    mount, elevation_limits, min_ranges = field_of_view
    visible_mask, blind_radius = np.zeros(len(points), np.bool_), min_ranges.min()
    xs, ys, zs = np.empty(len(points)), np.empty(len(points)), np.empty(len(points))
    for i in range(len(points)):
        xs[i], ys[i] = points[i, 0] - mount[0, 3], points[i, 1] - mount[1, 3]
        zs[i] = points[i, 2] - mount[2, 3]
    _convert_to_spherical(xs, ys, zs)
    for i in range(len(points)):
        (column, row), elevation, distance = _compute_bin_indices(xs[i], ys[i]), ys[i], zs[i]
        if image[column, row, 1]:
            is_reached = (
                min(image[column, row, 0], image[column, row, 1]) > distance - SURFACE_TOLERANCE
            )
        else:  # a missing return is free space, if the bin has a ray and the point is not too close
            is_reached = min_ranges[column, row] < math.inf and distance >= blind_radius
        visible_mask[i] = (
            is_reached
            and elevation_limits[column, 0] - ELEVATION_TOLERANCE
            <= elevation
            <= elevation_limits[column, 1] + ELEVATION_TOLERANCE
            and max(
                elevation_limits[column - 1, 0], elevation_limits[(column + 1) % IMAGE_COLUMNS, 0]
            )
            < math.inf
        )
    return visible_mask


@kernel
def _record_view(
    observed_floor: ObservedFloor, image: Array, field_of_view: FieldOfView, pose: Triple
) -> None:
    """Add the view of `image` from the base's `pose`. A ray with no return observes any range."""
    mount, _, min_ranges = field_of_view
    ranges = np.zeros(IMAGE_COLUMNS)
    for column in range(IMAGE_COLUMNS):
        for row in range(IMAGE_ROWS):
            if min_ranges[column, row] < math.inf:
                ranges[column] = max(ranges[column], image[column, row, 1] or math.inf)
    cos, sin = math.cos(pose[2]), math.sin(pose[2])
    x = pose[0] + cos * mount[0, 3] - sin * mount[1, 3]
    y = pose[1] + sin * mount[0, 3] + cos * mount[1, 3]
    observed_floor.add_view(x, y, pose[2] - math.pi, math.tau, ranges)


_merge_points_kernel = kernel(merge_points)


class CloudSource(RangeSource):
    kind = SourceKind.CLOUD
    pending = False
    _cell_capacity = 4000  # ground cells
    _field_of_view: FieldOfView | None = None
    # The last cloud's points in the base frame, its range image and the field of view.
    _last_reading: tuple[Array, Array, FieldOfView]
    # Valid point counts of the last cloud, and of the last accepted cloud.
    _valid_count = _accepted_valid_count = 0

    def clear(self) -> None:
        super().clear()
        self.pending = False

    def update(self, t: float, age: float, xyz: ArrayLike, mount: Array | None) -> None:
        if (mount := self._resolve_mount(t, age, mount)) is None:
            return
        try:
            cloud = np.require(xyz, np.float32, ("C", "A", "W"))
        except (TypeError, ValueError, OverflowError):
            cloud = np.zeros(1)
        if cloud.size and cloud.shape[-1:] != (3,):
            self.monitor.record_reading(t, age, "points must be a numeric array of shape (n, 3)")
        elif len(cloud := cloud.reshape(-1, 3)) > MAX_POINTS:
            self.monitor.record_reading(
                t, age, f"point count {len(cloud):,} exceeds the limit of {MAX_POINTS:,}"
            )
        else:
            height_band = self._source.min_height, self._source.max_height
            points, valid_count, cell_count = self._downsample(cloud, mount, height_band)
            problem = "" if valid_count or not len(cloud) else "no point is finite and nonzero"
            if cell_count > MAX_STORED_POINTS:
                problem = f"points cover over {MAX_STORED_POINTS:,} cm^2; check min_height"
            if self.monitor.record_reading(t, age, problem):
                self._valid_count, self.pending = valid_count, True
                if (
                    self._field_of_view is None
                    or abs(self._field_of_view.mount - mount).max() > 1e-3
                ):
                    self._field_of_view = FieldOfView.create_empty(mount)
                points[:, 3] = self.monitor.stamp
                self._last_reading = (
                    points,
                    build_range_image(cloud, self._field_of_view, height_band),
                    self._field_of_view,
                )

    def _downsample(
        self, cloud: Any, mount: Array, height_band: tuple[float, float]
    ) -> tuple[Array, int, int]:
        """Call `downsample_cloud`, and grow the cell capacity until the cloud fits.

        A hash table of the maximum capacity would take longer to clear than to fill.
        """
        arguments = (
            mount,
            height_band,
            max(self._avoidance_radius, MIN_CROP_RADIUS),
            self._body,
            self._mask,
        )
        while (
            (result := downsample_cloud(cloud, *arguments, self._cell_capacity))[2]
            > self._cell_capacity
            != MAX_STORED_POINTS
        ):
            self._cell_capacity = min(4 * self._cell_capacity, MAX_STORED_POINTS)
        return result

    def integrate_pending_cloud(self, odometry: OdometryBuffer) -> None:
        """Add the pending cloud to the memory, once odometry for its stamp is known."""
        if not self.pending or not is_finite(pose := self._memory.expire_and_locate(odometry)):
            return
        self.pending = False
        new_points, image, field_of_view = self._last_reading
        stored_points = transform_into_frame(self._memory.points, pose)
        visible_mask = compute_visibility_mask(stored_points, image, field_of_view)
        if self._valid_count < MAX_STRAY_FRACTION * self._accepted_valid_count and len(
            stored_points
        ):
            lost_points = stored_points[
                visible_mask & (stored_points[:, 3] == stored_points[:, 3].max())
            ]
            if (
                len(np.unique(np.arctan2(lost_points[:, 1], lost_points[:, 0]) // BIN_ANGLE))
                * BIN_ANGLE
                >= MIN_WALL_ANGLE
            ):
                self.monitor.set_fault(RETURNS_VANISHED)
                return
        self._accepted_valid_count = self._valid_count
        _merge_points_kernel(self._memory, new_points, visible_mask, pose)
        _record_view(self.observed_floor, image, field_of_view, pose)
