"""The last announcement of every peer, retained so that a silent peer is still avoided."""

import math
from typing import Any

import numpy as np

from ..array_types import Array, Vector
from ..jit.decorators import inline_subroutine, kernel, subroutine
from ..model.disc_columns import VX, VY, X, Y
from .latency import bound_return_age, estimate_latency, update_baseline_age
from .separation import (
    ACCEL,
    ANNOUNCEMENT_COLUMNS,
    COMMAND_X,
    COMMAND_Y,
    COMMAND_YAW,
    MAX_APPARENT_AGE,
    MAX_ROUND_TRIP,
    StoppingLimits,
)

# Columns after those of an announcement: its stamp and its arrival, both on this robot's clock; its
# apparent age, and the recent minimum of that.
STAMP, RECEIVE_TIME, APPARENT_AGE, BASELINE_AGE = range(
    ANNOUNCEMENT_COLUMNS, ANNOUNCEMENT_COLUMNS + 4
)
# The peer's estimated acceleration; and whether the peer appears to have left the list, rather than
# to have stopped announcing.
ESTIMATED_AX, ESTIMATED_AY, DEPARTED, PEER_COLUMNS = range(BASELINE_AGE + 1, BASELINE_AGE + 5)
APPARENT_AGE_WINDOW = 2.0  # s after its arrival, for which an apparent age is announced
DEPARTURE_TIMEOUT = 0.25  # s for which a departed peer is retained, in case its row was only lost
ACCEL_SMOOTHING_TIME = 0.08  # s; the time constant of the acceleration estimate
MATCH_DISTANCE = 0.15  # m between two announcements of one peer, in addition to its possible travel
MAX_MATCH_TIME = 2.0  # s; the maximum travel time allowed for when matching a peer without an id
MIN_NEIGHBOR_RADIUS = 2.0  # m; callers must list every peer within this distance

Motion = tuple[float, float, float, float]  # x, y, vx, vy
# The receive time; the apparent age of all rows, or of each; and the recent minimum of this robot's
# MAX_APPARENT_AGE.
Arrival = tuple[float, Vector, float]
Timing = tuple[float, float, float, float]  # the columns STAMP to BASELINE_AGE


@kernel
def create_peer_table(count: int) -> Array:
    table = np.zeros((count, PEER_COLUMNS))
    table[:, STAMP] = table[:, RECEIVE_TIME] = -math.inf
    return table


@kernel
def compute_age_bounds(table: Array, t: float) -> tuple[float, float]:
    """Return MAX_APPARENT_AGE and MAX_ROUND_TRIP over the recent peers; zeros if there are none."""
    max_age, max_round_trip = -math.inf, 0.0
    for index in range(len(table)):
        if t - table[index, RECEIVE_TIME] <= APPARENT_AGE_WINDOW:
            age = table[index, APPARENT_AGE]
            max_age = max(max_age, age)
            max_round_trip = max(max_round_trip, age + table[index, MAX_APPARENT_AGE])
    return max_age if max_age > -math.inf else 0.0, max_round_trip


@inline_subroutine
def _estimate_timing(table: Array, index: int, rows: Array, i: int, arrival: Arrival) -> Timing:
    """Return the timing of `rows[i]`, which is the peer `table[index]`."""
    t, ages, own_max_age = arrival
    age, return_age = ages[min(i, len(ages) - 1)], 0.0
    dt = abs(t - table[index, RECEIVE_TIME])
    baseline_age = update_baseline_age(table[index, BASELINE_AGE], age, dt)
    if rows.shape[1] == ANNOUNCEMENT_COLUMNS:
        return_age = bound_return_age(
            rows[i, MAX_APPARENT_AGE], rows[i, MAX_ROUND_TRIP], own_max_age
        )
    return t - estimate_latency(age, baseline_age, return_age), t, age, baseline_age


@subroutine
def _write_row(
    table: Array, index: int, rows: Array, i: int, timing: Timing, default_limits: StoppingLimits
) -> None:
    """Write `rows[i]` to `table[index]`. Estimate a missing command from the velocity change."""
    dt, vx, vy = timing[0] - table[index, STAMP], rows[i, VX], rows[i, VY]
    ax, ay = table[index, ESTIMATED_AX], table[index, ESTIMATED_AY]
    if 0.0 < dt < math.inf:
        ax += (vx - table[index, VX] - ax * dt) / (dt + ACCEL_SMOOTHING_TIME)
        ay += (vy - table[index, VY] - ay * dt) / (dt + ACCEL_SMOOTHING_TIME)
    for column in range(ANNOUNCEMENT_COLUMNS):
        table[index, column] = rows[i, column] if column < rows.shape[1] else 0.0
    if not table[index, ACCEL]:
        prediction_time = default_limits.reaction_time * min(
            default_limits.accel / (math.sqrt(ax * ax + ay * ay) + 1e-9), 1.0
        )
        table[index, COMMAND_X] = vx + ax * prediction_time
        table[index, COMMAND_Y] = vy + ay * prediction_time
        table[index, COMMAND_YAW] = (vx * ay - vy * ax) / (
            vx * vx + vy * vy + 0.1 * default_limits.max_speed**2
        )
    for k in range(len(timing)):
        table[index, STAMP + k] = timing[k]
    table[index, ESTIMATED_AX], table[index, ESTIMATED_AY], table[index, DEPARTED] = ax, ay, 0.0


@kernel
def merge_rows_by_id(
    table: Array,
    known_ids: Any,
    rows: Array,
    ids: Any,
    arrival: Arrival,
    default_limits: StoppingLimits,
) -> bool:
    """Overwrite each row of `table` unless it is the newer one. Return False at an unknown id.

    `known_ids` is sorted, and holds the id of each row of `table`.
    """
    index = -1
    for i in range(len(rows)):
        index += 1
        if index >= len(known_ids) or known_ids[index] != ids[i]:
            index = np.searchsorted(known_ids, ids[i])
            if index == len(known_ids) or known_ids[index] != ids[i]:
                return False
        timing = stamp, t, age, _ = _estimate_timing(table, index, rows, i, arrival)
        # Either the sender's clock or the estimate may step back. In a reordered row, both do.
        previous_sender_stamp = table[index, RECEIVE_TIME] - table[index, APPARENT_AGE]
        if stamp >= table[index, STAMP] or t - age >= previous_sender_stamp:
            _write_row(table, index, rows, i, timing, default_limits)
    return True


@inline_subroutine
def _compute_match_radius(table: Array, index: int, t: float, speed: float) -> float:
    speed = max(speed, abs(table[index, VX]) + abs(table[index, VY]))
    return MATCH_DISTANCE + speed * min(abs(t - table[index, RECEIVE_TIME]), MAX_MATCH_TIME)


@inline_subroutine
def _compute_row_distance(table: Array, index: int, x: float, y: float) -> float:
    return math.sqrt((table[index, X] - x) ** 2 + (table[index, Y] - y) ** 2)


@kernel
def merge_rows_by_position(
    table: Array,
    rows: Array,
    previous_time: float,
    arrival: Arrival,
    default_limits: StoppingLimits,
    own_motion: Motion,
) -> Array:
    """Return a table of the new `rows`, followed by each row of `table` that matches none.

    A caller may list only the peers nearest to `own_motion`. So an unmatched peer beyond the
    farthest listed one is dropped, if it was receding or a new peer has replaced it.
    """
    # old_indices[i] is the row of `table` that matches rows[i], or -1.
    old_indices, unmatched_mask = np.full(len(rows), -1), np.ones(len(table), np.bool_)
    t, max_distance = arrival[0], 0.0
    for i in range(len(rows)):
        max_distance = max(
            max_distance, _compute_row_distance(rows, i, own_motion[0], own_motion[1])
        )
        if (
            i < len(table)
            and _compute_row_distance(table, i, rows[i, X], rows[i, Y]) < MATCH_DISTANCE
        ):
            old_indices[i], unmatched_mask[i] = i, False
    order = np.argsort(rows[: len(rows) * unmatched_mask.any(), X])
    sorted_xs = rows[:, X][order]
    for index in range(len(table)):  # the most recently received rows are matched first
        if not unmatched_mask[index]:
            continue
        min_distance = _compute_match_radius(table, index, t, default_limits.max_speed)
        match = -1
        x = table[index, X]
        for rank in range(
            np.searchsorted(sorted_xs, x - min_distance),
            np.searchsorted(sorted_xs, x + min_distance),
        ):
            new_index = order[rank]
            match_distance = _compute_row_distance(
                table, index, rows[new_index, X], rows[new_index, Y]
            )
            if match_distance < min_distance and old_indices[new_index] < 0:
                min_distance, match = match_distance, new_index
        if match >= 0:
            old_indices[match], unmatched_mask[index] = index, False
    merged, count = create_peer_table(len(rows) + int(unmatched_mask.sum())), len(rows)
    for i in range(len(rows)):
        for column in range(PEER_COLUMNS if old_indices[i] >= 0 else 0):
            merged[i, column] = table[old_indices[i], column]
        timing = _estimate_timing(merged, i, rows, i, arrival)
        _write_row(merged, i, rows, i, timing, default_limits)
    has_new_peer = (old_indices < 0).any()
    for index in range(len(table)):
        if not unmatched_mask[index]:
            continue
        x, y = table[index, X] - own_motion[0], table[index, Y] - own_motion[1]
        distance = math.hypot(x, y)
        is_at_boundary = len(rows) > 0 and distance > max(
            MIN_NEIGHBOR_RADIUS, max_distance - MATCH_DISTANCE
        )
        range_rate_times_distance = x * (table[index, VX] - own_motion[2]) + y * (
            table[index, VY] - own_motion[3]
        )
        is_receding = range_rate_times_distance > 0.05 * default_limits.max_speed * distance
        has_departed = (
            is_at_boundary
            and (is_receding or has_new_peer)
            and table[index, RECEIVE_TIME] == previous_time
        )
        if not (
            (has_departed or table[index, DEPARTED])
            and t - table[index, RECEIVE_TIME] > DEPARTURE_TIMEOUT
        ):
            for column in range(PEER_COLUMNS):
                merged[count, column] = table[index, column]
            merged[count, DEPARTED] += has_departed
            count += 1
    return merged[:count]


class PeerRegistry:
    def __init__(self, default_limits: StoppingLimits) -> None:
        """Assume `default_limits` for a peer that does not announce its limits."""
        self._default_limits = default_limits
        self._ids = np.zeros(0, np.int64)
        self._identified = self._anonymous = create_peer_table(0)
        self._anonymous_time = -math.inf  # the receive time of the last rows without ids
        self._arrival_time, self._own_max_age = math.nan, 0.0

    @property
    def rows(self) -> Array:
        if not len(self._identified):
            return self._anonymous
        if not len(self._anonymous):
            return self._identified
        return np.concatenate((self._anonymous, self._identified))

    def update_by_id(self, rows: Array, ids: Any, t: float, ages: Vector) -> None:
        arrival = self._record_arrival(t, ages)
        if not merge_rows_by_id(
            self._identified, self._ids, rows, ids, arrival, self._default_limits
        ):
            known_ids = np.union1d(self._ids, ids)
            table = create_peer_table(len(known_ids))
            table[np.searchsorted(known_ids, self._ids)] = self._identified
            self._ids, self._identified = known_ids, table
            merge_rows_by_id(table, known_ids, rows, ids, arrival, self._default_limits)

    def update_by_position(self, rows: Array, t: float, ages: Vector, own_motion: Motion) -> None:
        arrival = self._record_arrival(t, ages)
        self._anonymous = merge_rows_by_position(
            self._anonymous, rows, self._anonymous_time, arrival, self._default_limits, own_motion
        )
        self._anonymous_time = t

    def _record_arrival(self, t: float, ages: Vector) -> Arrival:
        """Update the recent minimum of this robot's MAX_APPARENT_AGE, which peers receive late."""
        if t != self._arrival_time:
            dt = t - self._arrival_time if t > self._arrival_time else 0.0
            max_age = compute_age_bounds(self.rows, t)[0]
            self._own_max_age = update_baseline_age(self._own_max_age, max_age, dt)
            self._arrival_time = t
        return t, ages, self._own_max_age
