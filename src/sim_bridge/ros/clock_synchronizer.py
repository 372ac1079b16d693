"""Synchronization of the live simulator's clock with the other nodes.

CPU load should lower the real-time factor, not add latency that a real robot would not have.
"""

from collections import Counter
from collections.abc import Iterable

MAX_LEAD_TICKS = 2  # by which the clock may lead a filter or the policy
MAX_TICK_INTERVAL = 0.3  # s of wall time; a filter stops if the clock stalls for 0.35 s
STARTUP_TIMEOUT = 10.0  # s of wall time for a node's first message


class ClockSynchronizer:
    def __init__(self, required_nodes: Iterable[int], period: float, wall_time: float) -> None:
        """Start the clock at `wall_time`. It waits only for the ids in `required_nodes`."""
        self._required_nodes, self._period = set(required_nodes), period
        self._last_message_ticks: dict[int, int] = {}  # by id, for live nodes only
        self.response_counts: Counter[int] = Counter()  # by id: ticks with at least one message
        self._start_time = self._last_tick_time = wall_time
        self._startup_deadline, self._tick_count = wall_time + STARTUP_TIMEOUT, 0

    def record_message(self, node_id: int) -> None:
        self.response_counts[node_id] += self._last_message_ticks.get(node_id) != self._tick_count
        self._last_message_ticks[node_id] = self._tick_count

    def is_awaiting_nodes(self, wall_time: float) -> bool:
        """Return whether a required node has yet to send its first message.

        DDS discovery of a fleet's topics takes time.
        """
        if (
            self._tick_count != MAX_LEAD_TICKS
            or wall_time > self._startup_deadline
            or self._required_nodes <= self.response_counts.keys()
        ):
            return False
        self._start_time = wall_time - self._tick_count * self._period
        self._last_tick_time = wall_time
        return True

    def try_advance(self, wall_time: float) -> bool:
        """Advance one tick unless a required node is late. Call once per period.

        A node that stays late is considered dead until its next message.
        """
        late_nodes = [
            node_id
            for node_id, tick in self._last_message_ticks.items()
            if self._tick_count - tick >= MAX_LEAD_TICKS
        ]
        if (
            self._required_nodes.intersection(late_nodes)
            and wall_time + self._period - self._last_tick_time < MAX_TICK_INTERVAL
        ):
            return False
        for node_id in late_nodes:
            del self._last_message_ticks[node_id]
        self._tick_count, self._last_tick_time = self._tick_count + 1, wall_time
        return True

    @property
    def real_time_factor(self) -> float:
        return self._tick_count * self._period / (self._last_tick_time - self._start_time)
