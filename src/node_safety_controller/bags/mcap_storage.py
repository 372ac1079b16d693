"""MCAP storage, with the ROS 1 or the ROS 2 profile."""

import os
import struct
from collections.abc import Collection, Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.reader import SeekingReader

from .storage import DECOMPRESSORS, Channel, Record, Storage

MAGIC = b"\x89MCAP0\r\n"
_RECORD_HEADER = struct.Struct("<BQ")  # opcode, length
_MESSAGE_HEADER = struct.Struct("<HIQQ")  # channel, sequence, log time, publish time


def _create_channel(channel: Any, schema: Any) -> Channel:
    return Channel.from_metadata(
        channel.topic, schema.name if schema else "", channel.message_encoding
    )


def _iterate_records(stream: BinaryIO, size: int) -> Iterator[tuple[int, bytes]]:
    """Yield (opcode, body) in file order. The mcap library would drop a whole truncated chunk."""
    while stream.tell() < size:
        opcode, length = _RECORD_HEADER.unpack(stream.read(_RECORD_HEADER.size))
        body = stream.read(min(length, size))
        if opcode == Opcode.CHUNK:
            chunk = records.Chunk.read(ReadDataStream(BytesIO(body)))
            data = chunk.data
            if chunk.compression:
                data = DECOMPRESSORS[chunk.compression]().decompress(data)
            yield from _iterate_records(BytesIO(data), len(data))
        if len(body) < length:
            raise EOFError
        yield opcode, body


class McapStorage(Storage):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        summary = None
        with path.open("rb") as stream, suppress(Exception):  # on failure, the scan detects damage
            stream.seek(-len(MAGIC), os.SEEK_END)
            if stream.read() == MAGIC:
                stream.seek(0)
                summary = SeekingReader(stream).get_summary()
        if summary and summary.chunk_indexes and summary.statistics and summary.channels:
            for channel_id, message_count in summary.statistics.channel_message_counts.items():
                if message_count and (mcap_channel := summary.channels.get(channel_id)):
                    self.counts[
                        _create_channel(mcap_channel, summary.schemas.get(mcap_channel.schema_id))
                    ] += message_count
        self._summary: Any = summary
        if not self.counts:
            self._discard_index()

    def _read_indexed_records(self, topics: Collection[str]) -> Iterator[Record]:
        summary = self._summary
        channels = {
            channel_id: _create_channel(mcap_channel, summary.schemas.get(mcap_channel.schema_id))
            for channel_id, mcap_channel in summary.channels.items()
        }
        selected_topics = {
            summary.channels[channel_id].topic
            for channel_id in channels
            if channels[channel_id].topic in topics
        }
        if selected_topics:
            with self.path.open("rb") as stream:
                for _, _, message in SeekingReader(stream, validate_crcs=True).iter_messages(
                    selected_topics
                ):
                    yield channels[message.channel_id], message.log_time, message.data

    def _scan_records(self) -> Iterator[Record]:
        schemas: dict[int, Any] = {}
        channels: dict[int, Channel] = {}
        with self.path.open("rb") as stream:
            stream.seek(len(MAGIC))
            for opcode, body in _iterate_records(stream, self.path.stat().st_size):
                if opcode == Opcode.MESSAGE:
                    channel_id, _, log_time, _ = _MESSAGE_HEADER.unpack_from(body)
                    yield channels[channel_id], log_time, body[_MESSAGE_HEADER.size :]
                elif opcode == Opcode.SCHEMA:
                    schema = records.Schema.read(ReadDataStream(BytesIO(body)))
                    schemas[schema.id] = schema
                elif opcode == Opcode.CHANNEL:
                    mcap_channel = records.Channel.read(ReadDataStream(BytesIO(body)))
                    channels[mcap_channel.id] = _create_channel(
                        mcap_channel, schemas.get(mcap_channel.schema_id)
                    )
                elif opcode == Opcode.FOOTER:
                    return
        raise EOFError
