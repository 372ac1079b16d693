"""The base class of all disc sources, and the simplest source: a list of obstacles."""

import math
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from ..array_types import ZERO, Array, Triple
from ..config.parameters import Config
from ..jit.struct import Struct
from ..model.disc_columns import DISC_COLUMNS
from .beams import FreeSpaceScan
from .discs import NO_DISCS, are_discs_valid
from .input_monitor import InputMonitor

MAX_ROWS = 100_000  # beams of a scan, or rows of obstacles or peers
SENSING_TIME = 4.0  # s of travel at max_speed, within which dynamic obstacles are monitored


class SourceKind(IntEnum):
    """How the tick treats a source's discs.

    Sources are collected in this order, because a list may hold an obstacle that a scan tracks.
    """

    PEERS = 0  # announcements, which become separating half-planes
    OBSTACLES = 1  # discs at constant velocity
    SCAN = 2  # static points, and tracks
    CLOUD = 3  # static points


def compute_sensing_radius(config: Config) -> float:
    return SENSING_TIME * config.robot.max_speed + 4.0 * config.robot.outer_radius


class SourceSnapshot(Struct):
    """A source's latest data, in the form that the compiled tick reads."""

    kind: SourceKind
    monitor: InputMonitor
    index: int  # among the filter's inputs
    discs: Array  # in odom; for peers, the registry's rows in the shared frame
    frame: Triple  # the shared frame's pose in odom
    tracks: Array  # a scan's moving discs, in odom
    track_time: float  # the time of `tracks`
    free_space: FreeSpaceScan  # the scan that produced `discs`
    sensor_pose: Triple  # the base's pose in odom at that scan
    disc_count: int  # the number of discs contributed to the last tick
    dynamic_count: int  # the number of dynamic obstacles contributed to the last tick

    def __init__(self, kind: SourceKind, monitor: InputMonitor, index: int) -> None:
        self.kind, self.monitor, self.index = kind, monitor, index
        self.discs = np.empty((0, DISC_COLUMNS))
        self.tracks = np.empty((0, DISC_COLUMNS))
        self.track_time = -math.inf

    def set_discs(self, discs: Array, frame: Triple) -> None:
        self.discs, self.frame = discs, frame


class DiscSource:
    """A validator for one type of reading, which keeps the result in `snapshot`."""

    kind: SourceKind

    def __init__(self, name: str, index: int, config: Config) -> None:
        self._source = source = config.get_source(name)
        self.monitor = InputMonitor(
            source.topic, source.timeout, name in config.sources, source.optional
        )
        self.snapshot = SourceSnapshot(self.kind, self.monitor, index)

    def clear(self) -> None:
        self.monitor.clear()
        self.snapshot.set_discs(NO_DISCS, ZERO)

    def rewind(self, t: float) -> None:
        """Handle a clock jump back to `t`: drop data received after `t`."""
        if self.monitor.receive_time > t:
            self.clear()

    def handle_odometry_jump(self, t: float, jumped_back: bool) -> None:
        """Handle a jump of the odom frame at `t`: drop data expressed in the old frame."""
        if self.monitor.stamp < t:
            self.clear()

    def get_discs_in_odom(self) -> Array:
        """Return the source's latest discs in odom."""
        return self.snapshot.discs

    def _validate_rows(
        self,
        t: float,
        age: float,
        rows: ArrayLike,
        column_counts: tuple[int, ...] = (DISC_COLUMNS,),
    ) -> Array | None:
        try:
            discs = np.array(rows, dtype=np.float64, order="C", ndmin=2)
        except (TypeError, ValueError, OverflowError):
            discs = np.zeros((1, 1))
        problem = ""
        if not discs.size:
            discs = NO_DISCS
        elif discs.ndim != 2 or discs.shape[1] not in column_counts:
            problem = "rows must be a numeric array of shape (n, 5): x, y, vx, vy, radius"
        elif len(discs) > MAX_ROWS:
            problem = f"row count {len(discs):,} exceeds the limit of {MAX_ROWS:,}"
        elif not are_discs_valid(discs):
            problem = "a row has a non-finite or out-of-range value, or a negative radius or limit"
        return discs if self.monitor.record_reading(t, age, problem) else None


class ObstacleSource(DiscSource):
    kind = SourceKind.OBSTACLES

    def update(self, t: float, age: float, rows: ArrayLike) -> None:
        if (discs := self._validate_rows(t, age, rows)) is not None:
            self.snapshot.set_discs(discs, ZERO)
