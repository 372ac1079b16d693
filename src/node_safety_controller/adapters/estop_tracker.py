"""The combined state of several e-stop publishers.

A Bool does not name its publisher, and neither does Jazzy's message info. Messages are therefore
grouped into streams by their sequence numbers, which each publisher counts up from 1, and streams
are matched with the publishers in the ROS graph. Where that is ambiguous, the stop holds.
"""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

DISCOVERY_DURATION = 2.0  # s for a publisher to appear in the graph and deliver its first message
EXIT_DURATION = 1.0  # s for a publisher that has exited to leave the graph
MAX_REPEAT_PERIOD = 5.0  # s; a value that is repeated more often is a heartbeat, not a request
MIN_SILENCE = 1.0  # s without a repeated true, after which its publisher has stopped repeating it
MAX_STREAMS = 64
MAX_RECENT_SAMPLES = 256  # per stream; more than a subscription's queue depth


class EstopSample(NamedTuple):
    engaged: bool
    send_time: int  # ns, on the publisher's clock
    sequence_number: int  # 0 if the middleware has none


@dataclass(eq=False)
class _Stream:
    """The messages of one publisher."""

    latest: EstopSample
    candidates: set[str]  # the ids of the publishers that it may belong to
    engaged: bool
    receive_time: float = -math.inf
    period: float = math.inf  # s between its last two messages, if they had the same value
    release_deadline: float = -math.inf  # it is released if its publisher exits before this time
    is_ambiguous: bool = False  # a false in another stream may have come from its publisher
    recent_samples: deque[EstopSample] = field(
        default_factory=lambda: deque(maxlen=MAX_RECENT_SAMPLES)
    )


class EstopTracker:
    """A true holds until its publisher sends false or, after it has exited, another one does.

    Each `t` is in s on a steady clock.
    """

    def __init__(self, t: float) -> None:
        self._streams: list[_Stream] = []
        self._discovery_times: dict[str, float] = {}  # by the id of each current publisher
        self._restored_publishers: set[str] = set()
        self._discovery_deadline = t  # until then, a restored publisher may be undiscovered

    @property
    def engaged(self) -> bool:
        return any(stream.engaged for stream in self._streams)

    @property
    def is_ambiguous(self) -> bool:
        return any(stream.engaged and stream.is_ambiguous for stream in self._streams)

    def count_heartbeats(self, min_time: float) -> int:
        """Return the number of publishers with a message since `min_time`."""
        return sum(stream.receive_time >= min_time for stream in self._streams)

    def get_engaged_publishers(self) -> set[str]:
        """Return the ids of the current publishers that may hold the stop."""
        owners = (self._get_owners(stream) for stream in self._streams if stream.engaged)
        return set().union(*owners)

    def update_publishers(self, t: float, publisher_ids: Iterable[str]) -> None:
        """Set the current publishers. Call it before each message, and periodically."""
        self._discovery_times = {
            key: self._discovery_times.get(
                key, -math.inf if key in self._restored_publishers else t
            )
            for key in publisher_ids
        }
        self._release_streams(t)

    def handle_sample(
        self, t: float, sample: EstopSample, age: float = 0.0, is_retained: bool = False
    ) -> None:
        """Record a message, which may be a duplicate. `is_retained`: it may predate discovery."""
        for known_stream in self._streams:
            if sample in known_stream.recent_samples:
                if sample == known_stream.latest and not is_retained:
                    known_stream.receive_time = t - age
                return
        publishers = set(self._discovery_times)
        if stream := self._find_stream(t, sample, is_retained):
            if 0 < sample.sequence_number < stream.latest.sequence_number:
                return  # delivered out of order
            message_count = max(sample.sequence_number - stream.latest.sequence_number, 1)
            period = abs(sample.send_time - stream.latest.send_time) * 1e-9 / message_count
            stream.period = period if sample.engaged == stream.latest.engaged else math.inf
            stream.candidates = stream.candidates & publishers or publishers
            is_request = stream.period > MAX_REPEAT_PERIOD and not stream.latest.engaged
        else:
            if sample.sequence_number <= 1 and not is_retained:  # a publisher's first message
                publishers -= self._get_identified_publishers()
                publishers = publishers & self._get_new_publishers(t) or publishers
            stream, is_request = _Stream(sample, publishers, sample.engaged), True
            self._streams.append(stream)
        stream.latest, stream.engaged = sample, sample.engaged
        stream.release_deadline, stream.is_ambiguous = -math.inf, False
        stream.recent_samples.append(sample)
        if not is_retained:
            stream.receive_time = t - age
        for other in self._streams:
            if other.engaged and not sample.engaged:
                other.is_ambiguous |= sample.sequence_number in (
                    0,
                    other.latest.sequence_number + 1,
                )
                if is_request and not (is_retained and sample.send_time < other.latest.send_time):
                    other.release_deadline = max(t, self._discovery_deadline) + EXIT_DURATION
        self._release_streams(t)

    def handle_retained_samples(self, samples: set[EstopSample], publisher_ids: set[str]) -> None:
        """Release each ambiguous true that its publisher no longer retains.

        `samples` are all those that the transient-local `publisher_ids` gave a new subscription.
        """
        for stream in self._streams:
            if stream.engaged and stream.is_ambiguous:
                stream.is_ambiguous = False
                if stream.candidates and stream.candidates <= publisher_ids:
                    stream.engaged = stream.latest in samples

    def reset(self) -> None:
        """Release every stop. A publisher that repeats true engages it again."""
        for stream in self._streams:
            stream.engaged = False

    def export_state(self) -> dict[str, Any]:
        """Return the state as JSON values, for `restore_state`."""
        return {
            "publishers": sorted(self._discovery_times),
            "streams": [
                [list(stream.latest), sorted(stream.candidates), stream.engaged]
                for stream in self._streams
            ],
        }

    def restore_state(self, t: float, state: Any) -> None:
        """Restore the state of an earlier process. A malformed `state` engages the stop."""
        self._discovery_deadline = t + DISCOVERY_DURATION
        try:
            self._restored_publishers = set(state["publishers"])
            self._streams = [
                _Stream(EstopSample(bool(value), int(time), int(number)), set(ids), bool(engaged))
                for (value, time, number), ids, engaged in state["streams"]
            ]
        except (KeyError, TypeError, ValueError, OverflowError):
            self._streams = [_Stream(EstopSample(True, 0, 0), set(), True)]
        for stream in self._streams:
            stream.recent_samples.append(stream.latest)

    def _get_new_publishers(self, t: float) -> set[str]:
        return {key for key, time in self._discovery_times.items() if t - time < DISCOVERY_DURATION}

    def _get_owners(self, stream: _Stream) -> set[str]:
        """Return the current publishers that `stream` may belong to."""
        owners = stream.candidates & self._discovery_times.keys()
        return owners - self._get_identified_publishers() if len(stream.candidates) > 1 else owners

    def _get_identified_publishers(self) -> set[str]:
        """Return each publisher that is the only candidate of a stream."""
        return {key for s in self._streams if len(s.candidates) == 1 for key in s.candidates}

    def _find_stream(self, t: float, sample: EstopSample, is_retained: bool) -> _Stream | None:
        """Return the stream that `sample` continues, or None if it starts one."""
        publishers = self._discovery_times.keys()
        streams = [stream for stream in self._streams if self._get_owners(stream)]
        if len(publishers) == 1 and t >= self._discovery_deadline:
            for known in streams:
                # With one publisher, an older or unnumbered message is also that publisher's.
                if len(known.candidates) == 1 and (
                    not sample.sequence_number or sample.send_time <= known.latest.send_time
                ):
                    return known if sample.sequence_number != 1 or is_retained else None
        if not sample.sequence_number:
            return next((stream for stream in streams if stream.engaged == sample.engaged), None)

        def get_gap(stream: _Stream) -> int:
            return sample.sequence_number - stream.latest.sequence_number

        stream = min(
            (stream for stream in streams if get_gap(stream) > 0),
            key=lambda s: (get_gap(s) > 1, s.latest.engaged != sample.engaged, get_gap(s)),
            default=None,
        )
        if stream and stream.engaged and len(publishers) > len(streams):
            # The sample may be the first to arrive from a publisher that has no stream yet.
            is_consecutive = get_gap(stream) == 1 and not is_retained
            if not is_consecutive or self._get_new_publishers(t) - stream.candidates:
                return None
        return stream

    def _release_streams(self, t: float) -> None:
        """Apply the releases that are due, and discard the streams that have ended."""
        if t < self._discovery_deadline:
            return
        publishers = self._discovery_times.keys()
        for stream in self._streams:
            if stream.engaged and t <= stream.release_deadline and not self._get_owners(stream):
                stream.engaged = False
            # Without sequence numbers, a publisher's change to false shows only as silence.
            if not stream.latest.sequence_number and stream.is_ambiguous:
                is_silent = t - stream.receive_time > MIN_SILENCE + 3 * stream.period
                if is_silent and stream.candidates and stream.candidates <= publishers:
                    stream.engaged = False
        # More streams than publishers: a lost or reordered message has split one stream in two.
        current = [s for s in self._streams if s.candidates and s.candidates <= publishers]
        if (surplus := len(current) - len(publishers)) > 0:
            superseded = [s for s in current if any(_may_supersede(other, s) for other in current)]
            superseded.sort(key=lambda stream: (stream.engaged, stream.latest.send_time))
            for stream in superseded[:surplus]:
                self._streams.remove(stream)
        # An exited publisher's last sample may still be in another subscription's queue.
        self._streams = [
            stream
            for stream in self._streams
            if stream.engaged
            or stream.candidates & publishers
            or t - stream.receive_time < EXIT_DURATION
        ]
        if len(self._streams) > MAX_STREAMS:
            self._streams.remove(min(self._streams, key=lambda s: (s.engaged, s.receive_time)))


def _may_supersede(later: _Stream, earlier: _Stream) -> bool:
    if earlier.engaged and earlier.latest.sequence_number == 1 and not earlier.is_ambiguous:
        return False  # its publisher may have exited before the graph was read
    return (
        later.latest.sequence_number > earlier.latest.sequence_number
        and later.latest.send_time > earlier.latest.send_time
        and not later.candidates.isdisjoint(earlier.candidates)
    )
