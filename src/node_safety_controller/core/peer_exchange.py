"""The exchange of announcements between the robots of one `Fleet`, without latency."""

import math

import numpy as np

from ..array_types import ZERO, Array, Indices
from ..jit.arrays import set_row
from ..jit.struct import Struct
from ..model.angles import norm
from ..model.disc_columns import VX, VY, X, Y
from ..peers.peer_source import compute_own_extent, compute_peer_extents, get_stopping_limits
from ..peers.registry import STAMP
from ..peers.spatial_hash import SpatialHash, build_spatial_hash, find_neighbors
from ..perception.input_monitor import InputMonitor
from ..perception.obstacle_sources import SourceKind, SourceSnapshot
from .command_history import HISTORY_TIMEOUT
from .state import FilterState

MIN_NEIGHBOR_RADIUS = 0.2  # m, as the spatial hash requires


class PeerExchange(Struct):
    snapshots: list[SourceSnapshot]  # each robot's view of the others
    announcements: Array  # each robot's latest, in the layout of `PeerRegistry`
    spatial_hash: SpatialHash  # of the announcements

    def __init__(self, announcements: Array) -> None:
        self.announcements = announcements

    def connect_robot(self, robot_index: int, state: FilterState) -> None:
        """Give `state` a snapshot that substitutes for its first peer source.

        That source becomes optional, and may still list robots outside the fleet.
        """
        source = state.snapshots[0]
        source.monitor.required = source.monitor.required_at_start = False
        source.monitor.optional = True
        monitor = InputMonitor(source.monitor.topic, source.monitor.timeout, False, True)
        snapshot = SourceSnapshot(SourceKind.PEERS, monitor, source.index)
        state.add_snapshot(snapshot)
        if robot_index == len(self.snapshots):
            self.snapshots.append(snapshot)
        self.snapshots[robot_index] = snapshot
        self.announcements[robot_index, STAMP] = -math.inf

    def collect_announcements(self, t: float, states: list[FilterState]) -> None:
        """Store the announcement of each robot that has valid odometry, and index them all."""
        announcements = self.announcements
        active_indices, active_count = np.empty(len(states), np.int64), 0
        for i in range(len(states)):
            is_valid, row = states[i].get_announcement(t, ZERO)
            if is_valid:
                set_row(announcements, i, (*row, t, t))  # its stamp and its receive time
            elif announcements[i, STAMP] > t:  # the clock jumped backward
                announcements[i, STAMP] = -math.inf
            active_indices[active_count] = i
            active_count += announcements[i, STAMP] > -math.inf
        radius = self._compute_neighbor_radius(t, states)
        self.spatial_hash = build_spatial_hash(announcements, active_indices[:active_count], radius)

    def load_neighbors(self, robot_index: int, index_buffer: Indices) -> None:
        """Fill the snapshot of `robot_index`. `index_buffer` is scratch space for all robots."""
        x, y = self.announcements[robot_index, X], self.announcements[robot_index, Y]
        neighbors = find_neighbors(self.spatial_hash, x, y, robot_index, index_buffer)
        self.snapshots[robot_index].set_discs(neighbors, ZERO)

    def release_neighbors(self, robot_index: int) -> None:
        """Empty the snapshot of `robot_index`, so that the next robot reuses cached memory."""
        self.snapshots[robot_index].set_discs(self.announcements[:0], ZERO)

    def _compute_neighbor_radius(self, t: float, states: list[FilterState]) -> float:
        """Return the distance in m beyond which a peer cannot constrain any robot at time `t`.

        It bounds the cutoff in `build_peer_boundaries`.
        """
        announcements = self.announcements
        sensing_radius = own_extent = max_coast = max_peer_extent = 0.0
        delay_travel = radius = tolerance = timeout = 0.0
        for snapshot in self.snapshots:
            timeout = max(timeout, snapshot.monitor.timeout)
        for i in range(len(announcements)):
            if announcements[i, STAMP] == -math.inf:
                continue
            state, age = states[i], t - announcements[i, STAMP]
            settings, series, dt = state.settings, state.history.series, 0.0
            if series.count:
                dt = min(t - series.get_time(max(series.count - 2, 0)), HISTORY_TIMEOUT)
            reaction_time = settings.delay + max(dt, settings.period) + settings.period
            own_limits = state.get_stopping_limits(reaction_time)
            yaw_rate = max(state.limits.yaw_rate, abs(state.odometry.get_latest_sample()[2][2]))
            margin = state.verifier.margin
            own_extent = max(own_extent, compute_own_extent(own_limits, yaw_rate, margin))
            peer_limits = get_stopping_limits(announcements, i, own_limits)
            coast, peer_extent = compute_peer_extents(announcements, i, age, timeout, peer_limits)
            max_coast, max_peer_extent = max(max_coast, coast), max(max_peer_extent, peer_extent)
            sensing_radius = max(sensing_radius, settings.sensing_radius)
            speed = max(own_limits.max_speed, norm(announcements[i, VX], announcements[i, VY]))
            delay_travel = max(delay_travel, speed * settings.delay)
            radius = max(radius, own_limits.radius)
            tolerance = max(tolerance, own_limits.position_tolerance)
        cutoff = max(sensing_radius + max_coast, own_extent + max_peer_extent, MIN_NEIGHBOR_RADIUS)
        return cutoff + delay_travel + radius + 2.0 * tolerance
