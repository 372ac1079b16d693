"""A bag of any format as one stream of decoded messages."""

import heapq
import shutil
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import zstandard
from rosbags.serde import SerdeError

from ..errors import InputError
from . import mcap_storage, ros1_storage, sqlite_storage
from .discovery import SUPPORTED_FORMATS, list_storage_files
from .storage import Channel, Record, Storage
from .typestore import get_message_typestore

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
STORAGE_BY_MAGIC: dict[bytes, type[Storage]] = {
    mcap_storage.MAGIC: mcap_storage.McapStorage,
    sqlite_storage.MAGIC: sqlite_storage.SqliteStorage,
    ros1_storage.MAGIC: ros1_storage.Ros1Storage,
}
REORDER_WINDOW = 500_000_000  # ns by which the messages of an unindexed file may be out of order
MAX_BUFFERED_RECORDS = 10_000  # capacity of the reorder buffer


class Bag:
    """An open bag, created by `open_bag`. Topics with no messages are omitted."""

    def __init__(self, path: Path, storages: dict[str, Storage], notes: list[str]) -> None:
        self.path, self._storages = path, storages
        self.notes = notes  # warnings about the bag; reading may append more
        self.topics = {
            channel.topic: channel.type
            for storage in storages.values()
            for channel in storage.counts
        }
        self.counts: Counter[str] = Counter()  # message count by topic
        for channel, count in chain(*(storage.counts.items() for storage in storages.values())):
            self.counts[channel.topic] += count
        self.encodings = {
            channel.encoding for storage in storages.values() for channel in storage.counts
        }
        self._add_damage_notes()

    def find_topics_by_type(self, types: Collection[str]) -> list[str]:
        return sorted(topic for topic, message_type in self.topics.items() if message_type in types)

    def select_topic(
        self,
        name: str,
        types: Collection[str],
        fix: str = "specify one",
        excluded_topics: Collection[str] = (),
    ) -> str | None:
        """Return the topic `name`, else the only topic of `types`, else None.

        Raises InputError, with `fix` as the advice, if there are several candidates.
        """
        candidates = [
            topic for topic in self.find_topics_by_type(types) if topic not in excluded_topics
        ]
        topic = "/" + name.lstrip("/")
        if topic in candidates:
            return topic
        if len(candidates) > 1:
            raise InputError(
                f"{self.path}: has no {topic}, and several topics have the same type: "
                f"{', '.join(candidates)}; {fix}"
            )
        return candidates[0] if candidates else None

    def read_messages(self, topics: Iterable[str]) -> Iterator[tuple[str, float, Any]]:
        """Yield (topic, receive time in s, message) for `topics`, in time order."""
        selected_topics, skipped_counts = set(topics), Counter[str]()
        decoders = {
            channel: self._create_decoder(channel)
            for storage in self._storages.values()
            for channel in storage.counts
            if channel.topic in selected_topics and channel.type == self.topics[channel.topic]
        }
        records = chain.from_iterable(
            storage.read_records(selected_topics) for storage in self._storages.values()
        )
        for channel, time, data in _sort_records(records):
            try:
                if channel.encoding == "cdr" and data[:4] == ZSTD_MAGIC:  # per-message compression
                    data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
                message = decoders[channel](data)
            except (SerdeError, zstandard.ZstdError, KeyError, IndexError, TypeError):
                skipped_counts[channel.topic] += 1
            else:
                yield channel.topic, time * 1e-9, message
        self._add_damage_notes()
        for topic, count in skipped_counts.items():
            self._add_note(f"{topic}: skipped {count} message(s) that could not be decoded")

    def _create_decoder(self, channel: Channel) -> Callable[[bytes], Any]:
        if channel.encoding not in ("cdr", "ros1"):
            problem = f"is encoded as '{channel.encoding}'"
        elif channel.type not in (typestore := get_message_typestore(channel.encoding)).types:
            problem = f"has the type {channel.type}"
        else:
            return partial(
                getattr(typestore, f"deserialize_{channel.encoding}"), typename=channel.type
            )
        raise InputError(
            f"{self.path}: {channel.topic} {problem}; only standard ROS messages are supported"
        )

    def _add_damage_notes(self) -> None:
        for name, storage in self._storages.items():
            if storage.damaged:
                self._add_note(f"{name} is truncated or damaged; read only up to the damage")

    def _add_note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


def _sort_records(records: Iterable[Record]) -> Iterator[Record]:
    """Sort `records` by time within REORDER_WINDOW. The sort is stable."""
    heap: list[tuple[int, int, Record]] = []
    latest_time = 0
    for sequence_number, record in enumerate(records):
        time = record[1]
        # the recorder's clock jumped back: flush the buffer
        if time < latest_time - REORDER_WINDOW:
            yield from (buffered for _, _, buffered in sorted(heap))
            heap, latest_time = [], time
        latest_time = max(latest_time, time)
        heapq.heappush(heap, (time, sequence_number, record))
        while heap[0][0] < latest_time - REORDER_WINDOW or len(heap) > MAX_BUFFERED_RECORDS:
            yield heapq.heappop(heap)[2]
    yield from (buffered for _, _, buffered in sorted(heap))


def _open_storage(path: Path, temporary_path: Path) -> Storage | None:
    """Open `path` by its magic bytes, or return None if the format is unknown.

    `temporary_path` is an unused path for a working copy.
    """
    with path.open("rb") as stream:
        header = stream.read(16)
        if header.startswith(ZSTD_MAGIC) and path != temporary_path:
            stream.seek(0)
            with temporary_path.open("wb") as decompressed:
                try:
                    zstandard.ZstdDecompressor().copy_stream(stream, decompressed)
                except zstandard.ZstdError:
                    decompressed.flush()  # the partial output is read as a truncated file
            return _open_storage(temporary_path, temporary_path)
    if (wal_path := sqlite_storage.get_wal_path(path)).is_file():
        shutil.copyfile(wal_path, sqlite_storage.get_wal_path(temporary_path))
        path = shutil.copyfile(path, temporary_path)
    return next(
        (
            storage_class(path)
            for magic, storage_class in STORAGE_BY_MAGIC.items()
            if header.startswith(magic)
        ),
        None,
    )


@contextmanager
def open_bag(path: str | Path) -> Iterator[Bag]:
    """Open a rosbag2 directory, or an MCAP, sqlite3 or ROS 1 file. Raises InputError."""
    path, notes, storages = Path(path), list[str](), {}
    with TemporaryDirectory(prefix="nsc-bag-") as temporary_directory:
        for index, file in enumerate(list_storage_files(path, notes)):
            if storage := _open_storage(file, Path(temporary_directory, str(index))):
                storages[file.name] = storage
            else:
                notes.append(f"{file.name} is empty or not a bag")
        if not storages:
            raise InputError(f"{path}: is empty or not a bag; specify {SUPPORTED_FORMATS}")
        bag = Bag(path, storages, notes)
        if not bag.topics:
            problem = "is truncated or damaged before any message" if notes else "has no messages"
            raise InputError(f"{path}: {problem}; record the bag again")
        yield bag
