"""Rows as the collector wrote them, gathered into columns."""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..native import ffi, library
from .blocks import DamageError
from .layout import KindLayout, StoredField
from .table import TYPE_CODES, Numbers, Table, Texts, as_numbers


class RawRows(NamedTuple):
    """Rows, and the bytes that their texts are in."""

    rows: bytes | memoryview
    heap: bytes | memoryview


def field_in(
    rows: bytes | memoryview, row_bytes: int, offset: int, codes: str
) -> Iterator[tuple[int, ...]]:
    """What the `struct` module's codes read at that offset of each row."""
    rest = row_bytes - offset - struct.calcsize(f"<{codes}")
    return struct.iter_unpack(f"<{offset}x{codes}{rest}x", rows)


def _places(
    layout: KindLayout, field: StoredField, rows: bytes | memoryview
) -> list[tuple[int, ...]]:
    """Each text's offset and length."""
    return list(field_in(rows, layout.row_bytes, field.offset, "II"))


def heap_extent(layout: KindLayout, rows: bytes | memoryview) -> tuple[int, int]:
    """Where the first of these rows' texts begins and the last ends; zeros without any."""
    if not layout.texts:
        return 0, 0
    used = [p for field in layout.texts.values() for p in _places(layout, field, rows) if p[1]]
    return (min(used)[0], max(map(sum, used))) if used else (0, 0)


class RawGathering:
    """Takes one piece at a time, while that is in the CPU's cache."""

    def __init__(self, layout: KindLayout, most_rows: int) -> None:
        self._layout, self._most_rows, self._rows = layout, most_rows, 0
        self._numbers = {n: f for n, f in layout.fields.items() if n not in layout.texts}
        self._columns: dict[str, bytearray] = {}  # with one value, until a row has another
        self._texts: dict[str, list[bytes]] = {name: [] for name in layout.texts}
        places = [(ffi.NULL, f.offset, f.width) for f in self._numbers.values()]
        self._fields = ffi.new("WsField[]", places)
        self._first_row = ffi.new("char[]", layout.row_bytes)
        shape = (self._first_row, layout.row_bytes, self._fields, len(places))
        self._shape = ffi.new("WsRowShape*", shape)

    def add(self, piece: RawRows) -> None:
        """Append its rows."""
        count, cut = divmod(len(piece.rows), self._layout.row_bytes)
        if cut or self._rows + count > self._most_rows:
            raise DamageError("a row is cut")
        if count and not self._rows:
            ffi.memmove(self._first_row, piece.rows, self._layout.row_bytes)
            for name, field in self._numbers.items():
                self._columns[name] = bytearray(piece.rows[field.offset :][: field.width])
        while not library().ws_take_rows(
            self._shape, ffi.from_buffer(piece.rows), count, self._rows
        ):
            for name, native in zip(self._numbers, self._fields, strict=True):
                if native.needs_column:
                    self._columns[name] *= self._most_rows
                    native.column = ffi.from_buffer(self._columns[name])
        self._rows += count
        for name, field in self._layout.texts.items():
            places, heap = _places(self._layout, field, piece.rows), bytes(piece.heap)
            if sum(length for _, length in places) > len(heap):
                heap = b""  # damaged, in a spool without checksums
            self._texts[name] += [heap[offset : offset + length] for offset, length in places]

    def table(self) -> Table:
        """All the rows, in order."""
        columns: dict[str, Numbers | Texts] = {n: Texts.of(t) for n, t in self._texts.items()}
        for name, data in self._columns.items():
            code = TYPE_CODES[self._numbers[name].scalar]
            columns[name] = as_numbers(data, code)[: self._rows]
        return Table(self._layout.kind, self._rows, columns)


def from_raw(layout: KindLayout, pieces: Sequence[RawRows]) -> Table:
    """The rows of all the pieces, in order."""
    gathering = RawGathering(layout, sum(len(piece.rows) for piece in pieces) // layout.row_bytes)
    for piece in pieces:
        gathering.add(piece)
    return gathering.table()
