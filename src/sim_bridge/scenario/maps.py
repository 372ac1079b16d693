"""Conversion of ROS occupancy maps (a YAML file and an image) to wall boxes."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from PIL import Image
from pydantic import Field
from scipy import ndimage

from node_safety_controller.array_types import Array, Triple
from node_safety_controller.config.file_loader import read_yaml
from node_safety_controller.config.validation import AnyCase, Number, Settings, validate_settings
from node_safety_controller.errors import InputError

from ..physics.actuators import rotate_vectors
from .schema import Fraction

MAX_PIXELS = 64_000_000
MAX_WALLS = 50_000  # boxes


class MapFile(Settings):
    """A map's YAML file, in map_server's format."""

    image: str
    resolution: Annotated[Number, Field(ge=0.001, le=10)]  # m per pixel
    origin: tuple[Number, Number, Number]  # x, y, yaw of the lower left corner
    negate: bool = False
    occupied_thresh: Fraction = 0.65
    free_thresh: Fraction = 0.196
    mode: Annotated[Literal["trinary", "scale", "raw"], AnyCase] = "trinary"


class OccupancyMap(NamedTuple):
    walls: Array  # (x, y, yaw, length, width) of boxes covering the occupied boundary pixels
    free: Any  # boolean mask, indexed [x, y]
    resolution: float
    origin: Triple

    def is_free(self, points: Array) -> Any:
        map_points = rotate_vectors(points[:, :2] - self.origin[:2], np.array(-self.origin[2]))
        cells = np.floor(map_points / self.resolution).astype(int)
        in_bounds = ((cells >= 0) & (cells < self.free.shape)).all(axis=1)
        return in_bounds & self.free[tuple((cells * in_bounds[:, None]).T)]


def _read_occupancy(path: Path, spec: MapFile) -> Any:
    """Return the occupancy in [0, 1], indexed [x, y], with NaN for unknown pixels."""
    try:
        with Image.open(path) as image:
            if math.prod(image.size) > MAX_PIXELS:
                raise InputError(f"{path}: exceeds {MAX_PIXELS:,} pixels; downscale the image")
            if image.mode.startswith("I"):  # 16-bit image, which Pillow would clip to 8 bits
                pixels = np.asarray(image.point(lambda value: value / 257).convert("RGBA"))
            else:
                pixels = np.asarray(image.convert("RGBA"))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read as an image ({cause}); check `image`") from None
    intensity = pixels[..., :3].mean(axis=-1, dtype=np.float32)
    if spec.mode == "raw":
        occupancy = np.where(intensity <= 100, intensity / 100, np.nan)
    else:
        occupancy = intensity / 255 if spec.negate else 1 - intensity / 255
    occupancy[pixels[..., 3] < 255] = np.nan
    return occupancy[::-1].T


def _tile_with_rectangles(mask: Any) -> Array:
    """Tile `mask` with rectangles (x0, x1, y0, y1), merging identical y-runs along x."""
    edges = np.diff(mask.astype(np.int8), axis=1, prepend=np.int8(0), append=np.int8(0))
    (x, y0), y1 = np.nonzero(edges == 1), np.nonzero(edges == -1)[1]
    runs = np.column_stack((x, y0, y1))[np.lexsort((x, y1, y0))]
    first_runs = np.flatnonzero((np.diff(runs, axis=0, prepend=-9) != (1, 0, 0)).any(axis=1))
    last_runs = np.append(first_runs[1:], len(runs)) - 1
    return np.column_stack(
        (runs[first_runs, 0], runs[last_runs, 0] + 1, runs[first_runs, 1:])
    ).astype(float)


def read_map(path: Path) -> OccupancyMap:
    """Read the map whose YAML file is `path`. Raises InputError."""
    spec = validate_settings(MapFile, read_yaml(path), path)
    if spec.free_thresh > spec.occupied_thresh:
        raise InputError(
            f"{path}: free_thresh: {spec.free_thresh:g} exceeds occupied_thresh "
            f"({spec.occupied_thresh:g}); lower free_thresh"
        )
    occupancy = _read_occupancy(path.parent / spec.image, spec)
    occupied = occupancy > spec.occupied_thresh
    if not occupied.any():
        raise InputError(f"{path}: no pixel is occupied; check negate and occupied_thresh")
    x0, x1, y0, y1 = (
        _tile_with_rectangles(occupied & ~ndimage.binary_erosion(occupied)).T * spec.resolution
    )
    if len(x0) > MAX_WALLS:
        raise InputError(
            f"{path}: the walls need {len(x0):,} boxes (maximum {MAX_WALLS:,}); "
            "crop or despeckle the image"
        )
    centers = np.column_stack(((x0 + x1) / 2, (y0 + y1) / 2, np.zeros(len(x0))))
    poses = spec.origin + rotate_vectors(centers, np.array(spec.origin[2]))
    walls = np.column_stack((poses, x1 - x0, y1 - y0))
    return OccupancyMap(
        walls, (occupancy < spec.free_thresh) & ~occupied, spec.resolution, spec.origin
    )
