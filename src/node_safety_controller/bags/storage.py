"""The interface of every storage format: channels, and their serialized messages."""

import bz2
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import lz4.frame
import zstandard

# Each returns partial output for a truncated stream.
DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "bz2": bz2.BZ2Decompressor,
    "lz4": lz4.frame.LZ4FrameDecompressor,
    "zstd": lambda: zstandard.ZstdDecompressor().decompressobj(),
}


class Channel(NamedTuple):
    topic: str
    type: str  # in ROS 2 notation: nav_msgs/msg/Odometry
    encoding: str  # cdr or ros1

    @classmethod
    def from_metadata(cls, topic: str, message_type: str, encoding: str) -> Self:
        package, _, name = message_type.partition("/")
        message_type = message_type if "/" in name else f"{package}/msg/{name}"
        return cls("/" + topic.lstrip("/"), message_type, encoding)


Record = tuple[Channel, int, bytes]  # channel, receive time in ns, serialized message


class Storage:
    """One storage file, read through its index if it has one, otherwise sequentially."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.counts: Counter[Channel] = Counter()  # message counts of the non-empty channels
        self.damaged = False
        self._has_index = True

    def read_records(self, topics: Collection[str]) -> Iterator[Record]:
        """Yield the records of `topics` that precede the first damage."""
        try:
            if self._has_index:
                yield from self._read_indexed_records(topics)
            else:
                yield from (record for record in self._scan_records() if record[0].topic in topics)
        except Exception:  # each library raises its own exception types for corrupt data
            self.damaged = True

    def _read_indexed_records(self, topics: Collection[str]) -> Iterator[Record]:
        """Yield the records of `topics` through the index."""
        raise NotImplementedError

    def _scan_records(self) -> Iterator[Record]:
        """Yield all records, sequentially from the start of the file."""
        raise NotImplementedError

    def _discard_index(self) -> None:
        self._has_index = False
        try:
            for channel, _, _ in self._scan_records():
                self.counts[channel] += 1
        except Exception:  # see `read_records`
            self.damaged = True
