"""The channel for peer announcements, with latency, loss, position errors and clock offsets."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np

from node_safety_controller.array_types import ZERO, Array
from node_safety_controller.filter import SafetyFilter
from node_safety_controller.model.disc_columns import RADIUS, VX
from node_safety_controller.peers.separation import (
    COMMAND_X,
    COMMAND_YAW,
    MAX_APPARENT_AGE,
    NOMINAL_SPEED,
    StoppingLimits,
    create_announcement,
)

from ..scenario.loader import Scenario


class AnnouncementBatch(NamedTuple):
    stamp: float
    ids: Any  # sender indices
    rows: Array


def is_due(t: float, period: float, rate: float, phase: Any = 0.0) -> Any:
    """Return whether a sender at `rate` Hz fires in the tick of length `period` at `t`.

    `phase`, in cycles, staggers the senders.
    """
    cycles = t * rate + phase + 1e-9
    return np.floor(cycles) > np.floor(cycles - period * rate)


class PeerChannel:
    def __init__(self, scenario: Scenario, seed: int) -> None:
        self._fleet, self._period = scenario.spec.fleet, 1.0 / scenario.rate
        self._rng = np.random.default_rng([seed, 2])
        robot_count = self._fleet.count
        limits = (StoppingLimits.from_config(scenario.get_config(i)) for i in range(robot_count))
        self._announcements = np.array(
            [create_announcement(item, ZERO, ZERO, 0.0, ZERO, (0.0, 0.0)) for item in limits]
        )
        radio, error_rng = self._fleet.radio, np.random.default_rng([seed, 2, 1])
        angles = error_rng.uniform(-np.pi, np.pi, robot_count)
        self._position_errors = radio.position_error * np.c_[np.cos(angles), np.sin(angles)]
        self._clock_offsets = radio.clock_offset * error_rng.uniform(-1.0, 1.0, robot_count)
        # Each robot's latest nominal command, if the simulator has it.
        self.nominal_commands = np.zeros((robot_count, 3))
        self._phases = np.arange(robot_count) / robot_count
        self._pending_batches: deque[AnnouncementBatch] = deque()

    def exchange(self, t: float, states: Array, commands: Array) -> AnnouncementBatch | None:
        """Send the due robots' `states` (x, y, vx, vy) and `commands`.

        Return the batch that is delivered at `t`, if any.
        """
        radio, freeze = self._fleet.radio, self._fleet.freeze
        sender_mask = is_due(t, self._period, radio.rate or 1.0 / self._period, self._phases)
        if freeze and t >= freeze.at:
            sender_mask[freeze.robot] = False
        rows, ids = self._announcements, np.flatnonzero(sender_mask)
        rows[:, :RADIUS], rows[:, COMMAND_X : COMMAND_YAW + 1] = states, commands
        rows[:, :VX] += self._position_errors
        rows[:, NOMINAL_SPEED] = np.hypot(self.nominal_commands[:, 0], self.nominal_commands[:, 1])
        self._pending_batches.append(AnnouncementBatch(t, ids, rows[ids]))
        return (
            self._pending_batches.popleft()
            if self._pending_batches[0].stamp + radio.delay <= t + 1e-9
            else None
        )

    def receive(self, batch: AnnouncementBatch, receiver_index: int = -1) -> AnnouncementBatch:
        """Return `batch` as one robot receives it, with independent losses per receiver."""
        received_mask, loss = batch.ids != receiver_index, self._fleet.radio.loss
        if loss:
            received_mask &= self._rng.random(len(received_mask)) >= loss
        return AnnouncementBatch(
            batch.stamp, batch.ids[received_mask], batch.rows.compress(received_mask, axis=0)
        )

    def deliver(
        self, t: float, batch: AnnouncementBatch, index: int, safety_filter: SafetyFilter
    ) -> None:
        """Pass `batch` to the filter of robot `index`, on that robot's clock and in its frame."""
        (stamp, ids, rows), radio = self.receive(batch, index), self._fleet.radio
        if not len(ids) and self._fleet.count > 1:  # a single robot has no peers to wait for
            return
        age: float | Array = t - stamp
        if radio.clock_offset:
            age += self._clock_offsets[index] - self._clock_offsets[ids]
        frame = (*-self._position_errors[index], 0.0) if radio.position_error else None
        safety_filter.update_peers(t, rows, age=age, ids=ids, frame=frame)
        if radio.clock_offset and (announcement := safety_filter.announcement()):
            self._announcements[index, MAX_APPARENT_AGE:] = announcement[MAX_APPARENT_AGE:]
