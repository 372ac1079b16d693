"""Loops that apply the stages of a single filter to N robots, without returning to Python."""

import math
from functools import partial

import numpy as np

from ..array_types import Array, Indices, Triple, Vector
from ..jit.arrays import set_row
from ..jit.decorators import inline_subroutine
from ..jit.stages import stage
from ..jit.struct import Struct
from ..perception.beams import ScanGeometry
from ..perception.odometry import update_odometry
from ..perception.scan import read_scan
from .peer_exchange import PeerExchange
from .state import FilterState
from .tick import run_tick


class FilterBatch(Struct):
    states: list[FilterState]
    exchange: PeerExchange
    exchanges_state: bool  # whether the robots are each other's peers through `exchange`

    def __init__(self, announcements: Array, exchanges_state: bool) -> None:
        self.exchange, self.exchanges_state = PeerExchange(announcements), exchanges_state

    def set_robot(self, robot_index: int, state: FilterState) -> None:
        """Replace the state of `robot_index`, or append it if `robot_index` is the next index."""
        if robot_index == len(self.states):
            self.states.append(state)
        self.states[robot_index] = state
        if self.exchanges_state:
            self.exchange.connect_robot(robot_index, state)


@inline_subroutine
def _get_triple(table: Array, i: int) -> Triple:
    return table[i, 0], table[i, 1], table[i, 2]


@stage
def update_batch_odometry(batch: FilterBatch, t: float, poses: Array, twists: Array) -> Indices:
    """Update each robot's odometry and announcement. Return the robots whose pose jumped."""
    jumped_robots, jump_count = np.empty(len(poses), np.int64), 0
    for i in range(len(poses)):
        odometry, jumped_robots[jump_count] = batch.states[i].odometry, i
        jump_count += update_odometry(
            odometry, t, 0.0, _get_triple(poses, i), _get_triple(twists, i)
        )
    if batch.exchanges_state:
        batch.exchange.collect_announcements(t, batch.states)
    return jumped_robots[:jump_count]


@stage
def read_batch_scans(
    batch: FilterBatch,
    robots: Indices,
    scan_indices: Indices,
    t: float,
    age: float,
    ranges: Array,
    geometry: ScanGeometry,
) -> None:
    """Give row k of `ranges` to robot i = `robots[k]`, as its scan source `scan_indices[i]`."""
    for k in range(len(robots)):
        state = batch.states[robots[k]]
        processor = state.scans[scan_indices[robots[k]]]
        read_scan(processor, state.odometry, t, age, ranges[k].copy(), geometry, processor.mount)


@partial(stage, nogil=True)
def run_batch_ticks(
    batch: FilterBatch,
    t: float,
    nominal_commands: Array,
    steering_angles: Vector,
    commands: Array,
    statuses: Indices,
    start: int,
    end: int,
) -> None:
    """Run the ticks of robots `start` to `end` - 1, and fill their `commands` and `statuses`."""
    index_buffer = np.empty(len(commands) + 1, np.int64)
    for i in range(start, end):
        vx, vy, wz = nominal_command = _get_triple(nominal_commands, i)
        has_command = not (math.isnan(vx) and math.isnan(vy) and math.isnan(wz))
        if batch.exchanges_state:
            batch.exchange.load_neighbors(i, index_buffer)
        output = run_tick(batch.states[i], t, has_command, nominal_command, steering_angles[i])
        set_row(commands, i, output.command)
        statuses[i] = output.status
        if batch.exchanges_state:
            batch.exchange.release_neighbors(i)
