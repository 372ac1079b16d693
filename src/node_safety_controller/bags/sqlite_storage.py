"""rosbag2 sqlite3 storage."""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from .sqlite_recovery import parse_page_size, recover_messages
from .storage import Channel, Record, Storage

MAGIC = b"SQLite format 3\0"


def get_wal_path(path: Path) -> Path:
    """Return the path of the write-ahead log, which has a killed recorder's last messages."""
    return path.with_name(f"{path.name}-wal")


class SqliteStorage(Storage):
    """A sqlite3 file. With a write-ahead log, `path` must be a copy: reading merges the log."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._channels: dict[int, Channel] = {}
        try:
            for topic_id, *metadata in self._execute_query(
                "SELECT id, name, type, serialization_format FROM topics"
            ):
                if all(isinstance(value, str) for value in metadata):
                    self._channels[topic_id] = Channel.from_metadata(*metadata)
                else:  # SQLite reads a truncated page as NULLs
                    self.damaged = True
            counts = Counter(
                topic_id for (topic_id,) in self._execute_query("SELECT topic_id FROM messages")
            )
        except sqlite3.Error:
            self.damaged = True
        with path.open("rb") as stream:
            header = stream.read(100)
        page_count = int.from_bytes(header[28:32], "big")
        if not self.damaged and path.stat().st_size >= page_count * parse_page_size(header):
            for topic_id in counts.keys() & self._channels.keys():
                self.counts[self._channels[topic_id]] += counts[topic_id]
        else:
            self.damaged = True
            self._discard_index()

    def _execute_query(self, query: str) -> Iterator[Any]:
        # immutable=1 prevents any write.
        options = "" if get_wal_path(self.path).exists() else "?immutable=1"
        with closing(
            sqlite3.connect(self.path.absolute().as_uri() + options, uri=True)
        ) as connection:
            # else SQLite rejects a truncated file
            connection.execute("PRAGMA writable_schema = ON")
            for row in connection.execute(query):  # noqa: UP028 (closes the cursor too late)
                yield row

    def _scan_records(self) -> Iterator[Record]:
        for topic_id, receive_time, data in recover_messages(self.path):
            if topic_id in self._channels:
                yield self._channels[topic_id], receive_time, data

    def _read_indexed_records(self, topics: Collection[str]) -> Iterator[Record]:
        topic_ids = ", ".join(
            str(int(topic_id))
            for topic_id, channel in self._channels.items()
            if channel.topic in topics
        )
        for topic_id, receive_time, data in self._execute_query(
            f"SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN ({topic_ids}) "
            "ORDER BY timestamp, id"
        ):
            yield self._channels[topic_id], receive_time, data
