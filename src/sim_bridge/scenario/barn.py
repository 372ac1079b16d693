"""Worlds of the BARN challenge: read from its archive, or generated in its manner.

Perille, Truong, Xiao and Stone, "Benchmarking Metric Ground Navigation", 2020.
"""

from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from node_safety_controller.array_types import Array
from node_safety_controller.errors import InputError

from ..planning.costmap import Costmap

START, GOAL = (-2.25, 3.0, 1.57), (-2.25, 13.0)
BOUNDS = (-4.45, 2.0), (0.0, 13.5)  # of the floor on which paths are planned
RADIUS, PITCH = 0.075, 0.15  # m, of the cylinders and of their grid
COLUMNS, ROWS, CLUTTERED = 30, 64, 30  # the clutter is in the last rows
NARROWEST = 0.3  # m, the radius of a disc that can cross any generated world
PAR_SPEED = 2.0  # m/s along the reference path, which gives the optimal time
MAX_BYTES, MAX_CYLINDERS = 100_000_000, 2000  # unpacked; and in one world


class BarnWorld(NamedTuple):
    positions: Array  # of the cylinders
    optimal_time: float  # s, the optimal time

    @property
    def posts(self) -> Array:
        return np.column_stack((self.positions, np.tile((0, 0, RADIUS), (len(self.positions), 1))))


def create_known_costmap(places: Array, half_width: float) -> Costmap:
    costmap, angles = Costmap(*BOUNDS, half_width), np.linspace(0, 2 * np.pi, 12)
    rim = RADIUS * np.column_stack((np.cos(angles), np.sin(angles)))
    costmap.mark_points((places[:, None] + rim).reshape(-1, 2))
    return costmap


def generate_barn_world(rng: np.random.Generator) -> BarnWorld:
    """Random cells, smoothed by a cellular automaton, until there is a way through."""
    while True:
        clutter = rng.random((COLUMNS, CLUTTERED)) < rng.uniform(0.15, 0.35)
        for _ in range(rng.integers(2, 5)):
            count = ndimage.convolve(clutter.astype(int), [[1, 1, 1], [1, 0, 1], [1, 1, 1]])
            clutter = (count >= 5) | (clutter & (count > 1))
        filled = np.pad(clutter, ((0, 0), (ROWS - CLUTTERED, 0)))
        filled[[0, -1]] = filled[:, 0] = True
        places = np.argwhere(filled) * (-PITCH, PITCH) + (-RADIUS, RADIUS)
        path = create_known_costmap(places, NARROWEST).plan_path(START[:2], GOAL)
        if KDTree(places).query(path)[0].min() - RADIUS >= NARROWEST:
            return BarnWorld(places, float(np.hypot(*np.diff(path, axis=0).T).sum()) / PAR_SPEED)


def read_barn_worlds(path: Path, which: str = "all") -> tuple[BarnWorld, ...]:
    """The archive's test worlds, the others, or all. Raises InputError."""
    try:
        with ZipFile(path) as packed:
            if sum(item.file_size for item in packed.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to over {MAX_BYTES:,} bytes")
        with np.load(path) as data:  # which refuses pickles
            keys = ("cylinder_xy", "cylinder_offsets", "optimal_time", "test_worlds")
            places, offsets, pars, tests = (data[key] for key in keys)
        if not (places.shape[1:] == (2,) and (abs(places) < 1e4).all() and (pars > 0).all()):
            raise ValueError("cylinder_xy must be n x 2 and finite, and optimal_time positive")
        fields = [
            BarnWorld(places[first:last].astype(float), float(par))
            for number, (first, last, par) in enumerate(
                zip(offsets[:-1], offsets[1:], pars, strict=True)
            )
            if which == "all" or (number in tests) == (which == "test")
        ]
        if not fields or not all(0 < len(field.positions) <= MAX_CYLINDERS for field in fields):
            raise ValueError(f"it needs worlds of 1 to {MAX_CYLINDERS:,} cylinders")
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); check the path") from None
    except (BadZipFile, KeyError, ValueError, TypeError, IndexError, MemoryError) as error:
        raise InputError(f"{path}: not a BARN archive ({error}); see docs/driving.md") from None
    return tuple(fields)
