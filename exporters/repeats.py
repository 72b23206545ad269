"""Most spans repeat an earlier one's kernel and shape, which then need no encoding of their own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from wavespan.exporters.native import PADDING_BYTES, NativeColumns
from wavespan.exporters.presentation.spans import Attribute, Lookup, Spans, Type
from wavespan.schemas.arrow import Array
from wavespan.schemas.native import library

_FEWEST_ROWS = 1 << 11  # fewer are encoded sooner than grouped
_FEWEST_REPEATS = 4  # rows of a group, on average
_MOST_GROUPS = 1 << 13
_MOST_BYTES = 32 << 20
_WIDEST = 4  # bytes; wider numbers are ids and times


class Repeats(NamedTuple):
    """A batch's spans, parted into what a group of rows shares and what each row has alone."""

    groups: Array  # of each row
    size: int  # how many groups there are
    shared: Spans  # with a row for each group
    own: list[Attribute]

    def column(
        self, memory: NativeColumns, most_bytes: int, encode: Callable[[Any, Any], object]
    ) -> dict[str, Any] | None:
        """Describe what `encode(out, pieces)` writes, unless `most_bytes` a group are too many."""
        if self.size * most_bytes > _MOST_BYTES:
            return None
        data = np.empty(self.size * most_bytes + PADDING_BYTES, np.uint8)
        pieces = np.empty((self.size, 2), np.uint32)
        encode(memory.pointer(data), memory.pointer(pieces, "WsPiece"))
        return memory.pieces(self.groups, data, pieces, int(pieces[:, 1].max()))


def _may_repeat(column: Attribute) -> bool:
    return column.type is not Type.TEXT and column.values.itemsize <= _WIDEST


def _at(column: Attribute, rows: Array) -> Attribute:
    present = None if column.present is None else column.present.take(rows)
    return Attribute(column.key, column.type, column.values.take(rows), present)


def repeats_in(spans: Spans, rows: int) -> Repeats | None:
    """None unless there are enough of them to save time."""
    if rows < _FEWEST_ROWS:
        return None
    memory, narrow = NativeColumns(), list(filter(_may_repeat, spans.columns))
    keys: list[tuple[Array, Array | None]] = [
        (ids.astype(np.uint32) if ids.itemsize > _WIDEST else ids, None) for ids, _ in spans.lookups
    ]
    keys += [(column.values, column.present) for column in narrow]
    described = [
        {
            "values": memory.pointer(values),
            "width": values.itemsize,
            "present": memory.pointer(present),
        }
        for values, present in keys
    ]
    most = min(rows // _FEWEST_REPEATS, _MOST_GROUPS)
    groups = np.empty(rows, np.uint16)
    firsts: Array = np.empty(most, np.uint32)
    results = memory.pointer(groups, "uint16_t"), memory.pointer(firsts, "uint32_t")
    count = library().ws_group_rows(memory.array(described), len(keys), rows, most, *results)
    if not count:
        return None
    firsts = firsts[:count].astype(np.intp)
    lookups = [Lookup(ids.take(firsts), table) for ids, table in spans.lookups]
    shared = Spans(lookups, [_at(column, firsts) for column in narrow])
    return Repeats(groups, count, shared, [each for each in spans.columns if not _may_repeat(each)])
