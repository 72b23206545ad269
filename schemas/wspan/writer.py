"""Makes the blocks of one process's section."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import zstandard

from ..fields import Record, fields_of
from .blocks import SECTION_END_KIND, SECTION_KIND, Encoding, Header, frame
from .columns import pack_table
from .description import describe_kinds
from .table import TYPE_CODES, Table

SUSPECT = -1
"""The `first` of a block in which some times are impossible, so that readers count those rows."""

_CATALOGUE_ROWS = 1 << 12
_CATALOGUE_TEXT_BYTES = 16 << 20


def _in_groups(records: list[Record]) -> Iterator[list[Record]]:
    texts = [f.name for f in fields_of(type(records[0])) if f.scalar.name not in TYPE_CODES]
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
            content = pack_table(Table.of(kind, group), self._compressor)
            sources = {spool_offset: 0} if spool_offset and group is groups[-1] else None
            yield self._block(Header(kind.KIND, Encoding.PACKED, len(group)), content, sources)

    def events(self, table: Table, sources: Mapping[int, int] | None = None) -> bytes:
        """A block of at least one event, in the order given."""
        times = table.times()
        first = SUSPECT if times.impossible else times.first
        header = Header(table.kind.KIND, Encoding.PACKED, table.rows, first=first, last=times.last)
        block = self._block(header, pack_table(table, self._compressor), sources)
        self._rows += table.rows
        return block

    def closing(self) -> bytes:
        """The last block, without which a section is cut or still growing."""
        return self._block(Header(SECTION_END_KIND))
