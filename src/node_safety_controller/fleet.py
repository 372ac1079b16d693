"""Many robots' filters in one call, for a simulator or a fleet's central computer."""

import math
import operator
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .array_types import Array, Indices
from .config.parameters import Config
from .core.batch import FilterBatch, read_batch_scans, run_batch_ticks, update_batch_odometry
from .errors import InputError
from .filter import STATUSES, SafetyFilter
from .jit.compile_events import install_compile_listener, log_compilation
from .jit.stages import load_stage
from .peers.peer_source import PeerSource
from .peers.registry import STAMP, create_peer_table
from .perception.obstacle_sources import MAX_ROWS
from .perception.scan import ScanSource
from .result import Result

MAX_ROBOTS = 100_000
MIN_ROBOTS_PER_THREAD = 64  # below this, waking another thread costs more than it saves
_STATUSES = np.array(STATUSES, object)


class Fleet:
    """One filter per config, on one clock. Each method handles all robots in one compiled call.

    `fleet[i]` is robot i's `SafetyFilter`, for its other readings, its barriers and its e-stop.
    """

    def __init__(
        self, configs: Sequence[Config], threads: int | None = None, *, exchange_state: bool = True
    ) -> None:
        """Create the filters. By default, a large fleet uses one thread per CPU core.

        With `exchange_state`, the robots share a frame and are each other's peers, without latency.
        Without it, they are independent.
        """
        if not 0 < len(configs) <= MAX_ROBOTS:
            raise InputError(
                f"configs must have from 1 to {MAX_ROBOTS:,} entries; got {len(configs):,}"
            )
        self._filters = [SafetyFilter(config) for config in configs]
        self._accessed_filters: dict[int, SafetyFilter] = {}  # these may have pending clouds
        self._scan_indices_by_source: dict[str, Indices] = {}
        self._time = -math.inf
        with install_compile_listener(log_compilation):
            self._announcements = create_peer_table(len(configs))
            self._batch = FilterBatch(self._announcements, bool(exchange_state))
            for robot, safety_filter in enumerate(self._filters):
                has_peers = any(block.type == "peers" for block in configs[robot].blocks.values())
                if exchange_state and not has_peers:
                    safety_filter._get_or_create_source("peers", PeerSource)
                self._batch.set_robot(robot, safety_filter._state)
            self._update_odometry = load_stage(update_batch_odometry)
            self._read_scans = load_stage(read_batch_scans)
            self._run_ticks = load_stage(run_batch_ticks)
            self.result(0)
        threads = max(threads or min(os.cpu_count() or 1, len(self) // MIN_ROBOTS_PER_THREAD), 1)
        self._index_ranges = list(pairwise(len(self) * k // threads for k in range(threads + 1)))
        self._pool = ThreadPoolExecutor(threads)

    def __len__(self) -> int:
        return len(self._filters)

    def __getitem__(self, robot: int) -> SafetyFilter:
        safety_filter = self._filters[operator.index(robot)]
        return self._accessed_filters.setdefault(robot, safety_filter)

    def update_scans(
        self,
        t: float,
        ranges: ArrayLike,
        angle_min: float,
        angle_increment: float,
        range_min: float,
        range_max: float,
        source: str = "scan",
        *,
        robots: ArrayLike | None = None,
        age: float = 0.0,
    ) -> None:
        """Record one scan for each index in `robots`, or for every robot, as `update_scan` does.

        `ranges` has shape (robots, beams). Each config must give `source` a `mount`.
        """
        indices = self._select_robots(robots)
        range_table = np.require(ranges, np.float64, ("C", "A", "W"))
        if range_table.ndim != 2 or len(range_table) != len(indices):
            raise InputError(
                f"ranges must have shape ({len(indices)}, beams); got {range_table.shape}"
            )
        if range_table.shape[1] > MAX_ROWS:
            raise InputError(f"beam count {range_table.shape[1]:,} exceeds {MAX_ROWS:,}")
        geometry = (float(angle_min), float(angle_increment), float(range_min), float(range_max))
        scan_indices = self._get_scan_indices(source)
        self._read_scans(
            self._batch, indices, scan_indices, float(t), float(age), range_table, geometry
        )

    def step(
        self,
        t: float,
        poses: ArrayLike,
        twists: ArrayLike,
        wishes: ArrayLike,
        *,
        steer: ArrayLike | None = None,
    ) -> tuple[Array, Any]:
        """Return each robot's command and `Status`. `poses`, `twists` and `wishes` are (robots, 3).

        An all-NaN row of `wishes` means that the robot has no nominal command. `steer` has each
        Ackermann base's nominal steering angle in rad, or NaN for the one that its wz implies.
        """
        row_shape = (len(self), 3)
        poses = _to_array("poses", poses, row_shape)
        twists = _to_array("twists", twists, row_shape)
        nominal_commands = _to_array("wishes", wishes, row_shape)
        steering_angles = np.full(len(self), math.nan)
        if steer is not None:
            steering_angles = _to_array("steer", steer, (len(self),))
            nominal_commands[np.isinf(steering_angles)] = math.inf
        if not math.isfinite(t := float(t)):
            raise InputError(f"t must be a finite time in seconds; got {t}")
        if t < self._time:
            for safety_filter in self._filters:
                safety_filter._time = self._time
            t = min(safety_filter._prepare_tick(t) for safety_filter in self._filters)
        self._time = t
        for robot in self._update_odometry(self._batch, t, poses, twists):
            self._filters[robot]._handle_odometry_jump()
        for safety_filter in self._accessed_filters.values():
            safety_filter._prepare_tick(t)
        commands, statuses = np.empty(row_shape), np.empty(len(self), np.int64)
        run_ticks = partial(
            self._run_ticks, self._batch, t, nominal_commands, steering_angles, commands, statuses
        )
        futures = [self._pool.submit(run_ticks, *bounds) for bounds in self._index_ranges[1:]]
        run_ticks(*self._index_ranges[0])
        for future in futures:
            future.result()
        return commands, _STATUSES[statuses]

    def result(self, robot: int) -> Result:
        """Return the full `Result` of the last tick for the index `robot`."""
        safety_filter = self._filters[robot]
        return safety_filter._create_result(self._time, safety_filter._state.output)

    def forget(self, robot: int) -> None:
        """Make the peers ignore the removed `robot` until its odometry is valid again."""
        self._announcements[robot, STAMP] = -math.inf

    def reset(self, mask: ArrayLike | None = None) -> None:
        """Return the robots in the boolean `mask`, or all, to the state of a new filter.

        Their readings, memory, tracks and commands are discarded. Barriers and e-stops remain.
        """
        selected = np.ones(len(self), bool) if mask is None else np.asarray(mask)
        if selected.dtype != bool or selected.shape != (len(self),):
            raise InputError(
                f"mask must be {len(self)} booleans; got {selected.dtype} of shape {selected.shape}"
            )
        for robot in np.flatnonzero(selected).tolist():
            self._filters[robot]._reset()
            self._batch.set_robot(robot, self._filters[robot]._state)

    def _select_robots(self, robots: ArrayLike | None) -> Indices:
        """Return `robots` as checked indices, since compiled code checks none."""
        if robots is None:
            return np.arange(len(self))
        indices = np.asarray(robots)
        is_valid = indices.ndim == 1 and (
            not indices.size
            or (indices.dtype.kind in "iu" and 0 <= indices.min() <= indices.max() < len(self))
        )
        if not is_valid:
            raise InputError(
                f"robots must be a list of indices from 0 to {len(self) - 1}; got {indices}"
            )
        return indices.astype(np.int64)

    def _get_scan_indices(self, source: str) -> Indices:
        """Return the position of `source` among the scan sources of each robot."""
        if source not in self._scan_indices_by_source:
            scans = [robot._get_or_create_source(source, ScanSource) for robot in self._filters]
            if any(scan.mount is None for scan in scans):
                raise InputError(f"{source}.mount is undefined; set it to [x, y, yaw]")
            self._scan_indices_by_source[source] = np.array([scan.scan_index for scan in scans])
        return self._scan_indices_by_source[source]


def _to_array(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Array:
    array = np.array(values, np.float64, order="C")
    if array.shape != shape:
        raise InputError(f"{name} must have shape {shape}; got {array.shape}")
    return array
