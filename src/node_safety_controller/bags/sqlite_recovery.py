"""Recovery of rows from a truncated sqlite3 file. See sqlite.org/fileformat2.html.

SQLite itself finds rows through interior pages, which may lie beyond the truncation.
"""

import mmap
import struct
from collections.abc import Iterator
from pathlib import Path

TABLE_LEAF_PAGE = 0x0D  # first byte of a table b-tree leaf page
# bytes by serial type; types 8 and 9 are the constants 0 and 1
INTEGER_SIZES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8, 8: 0, 9: 0}


def _read_varints(data: bytes, offset: int, count: int) -> tuple[list[int], int]:
    values = []
    for _ in range(count):
        value = 0
        while data[offset] & 0x80:
            value, offset = value << 7 | data[offset] & 0x7F, offset + 1
        values.append(value << 7 | data[offset])
        offset += 1
    return values, offset


def _read_row(file: mmap.mmap, page: bytes, offset: int) -> bytes:
    """Return the payload of the cell at `offset` in `page`, following any overflow pages."""
    page_size, ((payload_size, _), offset) = len(page), _read_varints(page, offset, 2)
    local_size = payload_size
    if payload_size > page_size - 35:
        min_local_size = (page_size - 12) * 32 // 255 - 23
        local_size = min_local_size + (payload_size - min_local_size) % (page_size - 4)
        local_size = local_size if local_size <= page_size - 35 else min_local_size
    row = bytearray(page[offset : offset + local_size])
    next_page = page[offset + local_size : offset + local_size + 4]
    while len(row) < payload_size:
        page_offset = (int.from_bytes(next_page, "big") - 1) * page_size
        if not 0 <= page_offset <= len(file) - page_size or payload_size > len(file):
            raise EOFError
        next_page = file[page_offset : page_offset + 4]
        row += file[page_offset + 4 : page_offset + page_size]
    return bytes(row[:payload_size])


def _parse_message_row(row: bytes) -> tuple[int, int, bytes] | None:
    """Return (topic id, time, data), or None unless the columns are null, two integers, a blob."""
    if row[1] or not {row[2], row[3]} <= INTEGER_SIZES.keys():
        return None
    (header_size, _, *serial_types, blob_type), offset = _read_varints(row, 0, 5)
    if offset != header_size or blob_type % 2:
        return None
    integers = []
    for serial_type in serial_types:
        integers.append(
            int.from_bytes(row[offset : offset + INTEGER_SIZES[serial_type]], "big")
            + (serial_type == 9)
        )
        offset += INTEGER_SIZES[serial_type]
    return integers[0], integers[1], row[offset:]


def parse_page_size(header: bytes) -> int:
    page_size = int.from_bytes(header[16:18], "big")
    return 65536 if page_size == 1 else page_size


def recover_messages(path: Path) -> Iterator[tuple[int, int, bytes]]:
    """Yield (topic id, time, data) for each complete message, in file order."""
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as file:
        page_size = parse_page_size(file[:100])
        for page_offset in range(page_size, len(file) - page_size + 1, page_size):
            if file[page_offset] == TABLE_LEAF_PAGE:
                page = file[page_offset : page_offset + page_size]
                for offset in struct.unpack_from(f">{int.from_bytes(page[3:5], 'big')}H", page, 8):
                    try:
                        message = _parse_message_row(_read_row(file, page, offset))
                    except (EOFError, IndexError):
                        continue
                    if message:
                        yield message
