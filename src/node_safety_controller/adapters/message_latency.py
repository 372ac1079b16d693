"""The age of a message on delivery, from the middleware's send timestamp."""

import math

OFFSET_TOLERANCE = 0.1  # s; latencies that differ by less are equal
OFFSET_DURATION = 0.5  # s for which a latency must be constant to count as a clock offset
OFFSET_MESSAGE_COUNT = 3


class LatencyEstimator:
    """Separates the time that a message was queued from the offset of its publisher's clock.

    A backlog is delivered in a burst, whereas a clock offset delays a stream of messages equally.
    """

    def __init__(self) -> None:
        self._clock_offset = 0.0  # s by which the publisher's clock is behind
        self._last_receive_time = -math.inf
        # The current run of messages with equal latency.
        self._run_latency, self._run_start_time, self._run_length = math.inf, 0.0, 0

    def estimate_age(self, send_time: float, receive_time: float) -> float:
        """Return the age in s. Each time is on its own host's clock; `send_time` 0 is unknown."""
        if not send_time:
            return 0.0
        latency, interval = receive_time - send_time, receive_time - self._last_receive_time
        self._last_receive_time = receive_time
        # A receiver that was paused for the whole latency sees an interval at least that long.
        is_streaming = 0.0 <= interval < latency - self._clock_offset
        if is_streaming and abs(latency - self._run_latency) < OFFSET_TOLERANCE:
            self._run_length += 1
        else:
            self._run_latency, self._run_start_time, self._run_length = latency, receive_time, 1
        if latency < self._clock_offset or (
            self._run_length >= OFFSET_MESSAGE_COUNT
            and receive_time - self._run_start_time >= OFFSET_DURATION
        ):
            self._clock_offset = latency
        return latency - self._clock_offset
