"""ROS 1 bag storage."""

from collections.abc import Collection, Iterator
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from rosbags.rosbag1.reader import Header, Reader, RecordType, read_bytes, read_uint32

from .storage import DECOMPRESSORS, Channel, Record, Storage

MAGIC = b"#ROSBAG V2.0\n"


def _iterate_records(stream: BinaryIO, size: int) -> Iterator[tuple[Header, bytes]]:
    """Yield (header, data) in file order. rosbags needs the index, which is written last."""
    while stream.tell() < size:
        header, length = Header.read(stream), read_uint32(stream)
        if header.get_uint8("op") != RecordType.CHUNK:
            yield header, read_bytes(stream, length)
        # The records of an uncompressed chunk follow inline.
        elif (compression := header.get_string("compression")) != "none":
            compressed = stream.read(length or -1)  # an unfinished chunk has length 0
            data = DECOMPRESSORS[compression]().decompress(compressed)
            yield from _iterate_records(BytesIO(data), len(data))


class Ros1Storage(Storage):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        try:
            with Reader(path) as reader:
                for connection in filter(
                    lambda connection: connection.msgcount, reader.connections
                ):
                    self.counts[
                        Channel.from_metadata(connection.topic, connection.msgtype, "ros1")
                    ] += connection.msgcount
        except Exception:  # the index is missing or damaged
            self.damaged = True
            self._discard_index()

    def _read_indexed_records(self, topics: Collection[str]) -> Iterator[Record]:
        with Reader(self.path) as reader:
            channels = {
                connection.id: Channel.from_metadata(connection.topic, connection.msgtype, "ros1")
                for connection in reader.connections
            }
            if selected_connections := [
                connection
                for connection in reader.connections
                if channels[connection.id].topic in topics
            ]:
                for connection, receive_time, data in reader.messages(selected_connections):
                    yield channels[connection.id], receive_time, data

    def _scan_records(self) -> Iterator[Record]:
        channels: dict[int, Channel] = {}
        with self.path.open("rb") as stream:
            stream.seek(len(MAGIC))
            for header, data in _iterate_records(stream, self.path.stat().st_size):
                if (record_type := header.get_uint8("op")) == RecordType.MSGDATA:
                    yield channels[header.get_uint32("conn")], header.get_time("time"), data
                elif record_type == RecordType.CONNECTION:
                    fields = Header.read(BytesIO(len(data).to_bytes(4, "little") + data))
                    channels[header.get_uint32("conn")] = Channel.from_metadata(
                        header.get_string("topic"), fields.get_string("type"), "ros1"
                    )
