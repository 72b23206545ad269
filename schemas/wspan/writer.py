"""Makes the blocks of one process's section."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import zstandard

from ..arrow import NUMPY_TYPES, batch_of, column
from ..builder import plausible
from ..fields import Record, fields_of
from ..streams.ordering import window_of
from .blocks import SECTION_END_KIND, SECTION_KIND, Encoding, Header, frame
from .columns import pack_numbers, pack_texts
from .description import describe_kinds

SUSPECT = -1
"""The `first` of a block in which some times are impossible, so that readers count those rows."""

_CATALOGUE_ROWS = 1 << 12
_CATALOGUE_TEXT_BYTES = 16 << 20


def pack_batch(
    kind: type[Record], batch: pa.RecordBatch, compressor: zstandard.ZstdCompressor
) -> bytes:
    """The kind's columns, packed."""
    numbers = {
        field.name: column(batch, field.name)
        for field in fields_of(kind)
        if field.scalar.name in NUMPY_TYPES
    }
    if "start" in numbers and "end" in numbers:
        # With the earlier durations taken out, the differences of `start` are the idle gaps.
        numbers["end"] = numbers["end"] - numbers["start"]
        numbers["start"] = numbers["start"].copy()
        numbers["start"][1:] -= np.cumsum(numbers["end"][:-1])
    parts = []
    for field in fields_of(kind):
        if field.name not in numbers:
            parts.append(pack_texts(batch.column(field.name), compressor))
            continue
        counts_up = field.scalar.name in ("time", "u64") or field.name == "ordinal"
        parts.append(
            pack_numbers(numbers[field.name], counts_up and field.name != "end", compressor)
        )
    return b"".join(parts)


def _in_groups(records: list[Record]) -> Iterator[list[Record]]:
    texts = [f.name for f in fields_of(type(records[0])) if f.scalar.name not in NUMPY_TYPES]
    group: list[Record] = []
    size = 0
    for record in records:
        own_size = sum(len(getattr(record, name)) for name in texts)
        if group and (len(group) == _CATALOGUE_ROWS or size + own_size > _CATALOGUE_TEXT_BYTES):
            yield group
            group, size = [], 0
        group.append(record)
        size += own_size
    yield group


class SectionWriter:
    """Numbers the blocks and counts the events, from where an earlier writer may have stopped."""

    def __init__(self, level: int, next_number: int = 0, rows: int = 0) -> None:
        self._compressor = zstandard.ZstdCompressor(level=level)
        self._next_number = next_number
        self._rows = rows

    def _block(
        self, header: Header, content: bytes = b"", sources: Mapping[int, int] | None = None
    ) -> bytes:
        placed = header._replace(number=self._next_number, rows_before=self._rows)
        self._next_number += 1
        return frame(placed, content, sources)

    def opening(self, **facts: Any) -> bytes:
        """The first block, which describes the kinds."""
        description = json.dumps({**describe_kinds(), **facts}, separators=(",", ":")).encode()
        header = Header(SECTION_KIND, Encoding.PACKED)
        return self._block(header, self._compressor.compress(description))

    def catalogue(self, records: Iterable[Record], spool_offset: int = 0) -> Iterator[bytes]:
        """Blocks for the records. The last notes how much of the spool's catalogue they cover."""
        by_kind: dict[type[Record], list[Record]] = defaultdict(list)
        for record in records:
            by_kind[type(record)].append(record)
        groups = [group for same in by_kind.values() for group in _in_groups(same)]
        for group in groups:
            kind = type(group[0])
            content = pack_batch(kind, batch_of(kind, group), self._compressor)
            sources = {spool_offset: 0} if spool_offset and group is groups[-1] else None
            yield self._block(Header(kind.KIND, Encoding.PACKED, len(group)), content, sources)

    def events(
        self, kind: type[Record], batch: pa.RecordBatch, sources: Mapping[int, int] | None = None
    ) -> bytes:
        """A block of at least one event, in the order given."""
        first, last = window_of(batch)
        if plausible(kind, batch).num_rows < batch.num_rows:
            first = SUSPECT
        header = Header(kind.KIND, Encoding.PACKED, batch.num_rows, first=first, last=last)
        block = self._block(header, pack_batch(kind, batch, self._compressor), sources)
        self._rows += batch.num_rows
        return block

    def closing(self) -> bytes:
        """The last block, without which a section is cut or still growing."""
        return self._block(Header(SECTION_END_KIND))
