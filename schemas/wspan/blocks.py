"""The framing of a `.wspan` file: blocks with checksums, which can be found again after damage."""

import enum
import os
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

MAGIC = b"\x89WSPAN\r\n"
SECTION_KIND = 0
SECTION_END_KIND = 0xFFFF

MOST_ROWS = 1 << 20
MOST_PAYLOAD_BYTES = 1 << 30  # also once decompressed; a block may hold a large code object

_FIELDS = struct.Struct("<8sHHIIIQQqqI")
_CHECKSUM = struct.Struct("<I")
_SOURCE = struct.Struct("<QI")
HEADER_BYTES = _FIELDS.size + _CHECKSUM.size
_FIRST_READ_BYTES = 1 << 12  # which spares most blocks of a catalogue a second read
_SEARCH_BYTES = 1 << 20


class DamageError(Exception):
    """Bytes that cannot be what the format says they are."""


class Encoding(enum.IntEnum):
    """What a block's payload is."""

    RAW = 0
    PACKED = 1
    PRUNED = 2  # nothing: it stands for `rows` events that were deleted to save space


class Header(NamedTuple):
    """The fields between a block's magic and its header's checksum."""

    kind: int
    encoding: int = Encoding.RAW
    rows: int = 0
    payload_bytes: int = 0
    sources: int = 0
    number: int = 0
    rows_before: int = 0  # events in the section's earlier blocks
    first: int = 0
    last: int = 0
    payload_checksum: int = 0


class Block(NamedTuple):
    """A block whose header is intact."""

    offset: int
    header: Header
    payload: bytes | None  # None if it is cut or damaged

    @property
    def end(self) -> int:
        """Where the next block should begin."""
        return self.offset + HEADER_BYTES + self.header.payload_bytes

    @property
    def sources(self) -> dict[int, int]:
        """The raw blocks that it was packed from, in order: their numbers and rows."""
        listed = (self.payload or b"")[: self.header.sources * _SOURCE.size]
        return dict(_SOURCE.iter_unpack(listed)) if listed else {}

    @property
    def content(self) -> memoryview:
        """The payload after the list of sources."""
        return memoryview(self.payload or b"")[self.header.sources * _SOURCE.size :]


def frame(header: Header, content: bytes = b"", sources: Mapping[int, int] | None = None) -> bytes:
    """A whole block. The header's sizes and checksum are filled in."""
    sources = sources or {}
    payload = b"".join([*(_SOURCE.pack(*source) for source in sources.items()), content])
    header = header._replace(
        payload_bytes=len(payload), sources=len(sources), payload_checksum=zlib.crc32(payload)
    )
    fields = _FIELDS.pack(MAGIC, *header)
    return fields + _CHECKSUM.pack(zlib.crc32(fields)) + payload


def block_at(
    descriptor: int, offset: int, skips: Callable[[Header], bool] | None = None
) -> Block | None:
    """The block that begins there, if one does. One that it `skips` has only its sources."""
    stored = os.pread(descriptor, _FIRST_READ_BYTES, offset)
    fields, checksum = stored[: _FIELDS.size], stored[_FIELDS.size : HEADER_BYTES]
    if not fields.startswith(MAGIC) or checksum != _CHECKSUM.pack(zlib.crc32(fields)):
        return None
    header = Header._make(_FIELDS.unpack(fields)[1:])
    size, listed = header.payload_bytes, header.sources * _SOURCE.size
    end = HEADER_BYTES + size
    fits = listed <= size <= MOST_PAYLOAD_BYTES
    if not fits or (end > len(stored) and offset + end > os.fstat(descriptor).st_size):
        return Block(offset, header, None)
    is_skipped = skips is not None and skips(header)
    wanted = listed if is_skipped else size
    payload = stored[HEADER_BYTES : HEADER_BYTES + wanted]
    if len(payload) < wanted:
        payload = os.pread(descriptor, wanted, offset + HEADER_BYTES)
    intact = is_skipped or zlib.crc32(payload) == header.payload_checksum
    return Block(offset, header, payload if intact else None)


def _next_magic(descriptor: int, offset: int) -> int | None:
    size = 1 << 12  # grows, so that neither near nor far ones are slow to find
    while len(stretch := os.pread(descriptor, size, offset)) >= HEADER_BYTES:
        if (found := stretch.find(MAGIC)) >= 0:
            return offset + found
        offset += len(stretch) - len(MAGIC)
        size = min(size * 2, _SEARCH_BYTES)
    return None


def scan(
    descriptor: int, start: int = 0, skips: Callable[[Header], bool] | None = None
) -> Iterator[Block]:
    """Every block from `start` on. Bytes that belong to none are skipped."""
    offset: int | None = start
    while offset is not None:
        block = block_at(descriptor, offset, skips)
        if block:
            yield block
        if block and block.payload is not None:
            offset = block.end
        else:
            offset = _next_magic(descriptor, offset + 1)
