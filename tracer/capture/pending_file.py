"""A spool's `pending`: the collector's status, and the slots of what has not ended."""

import os
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from wavespan.capture.checksum import checksum, weighted_sum
from wavespan.schemas.fields import Record
from wavespan.schemas.wspan.layout import KindLayout, Layout
from wavespan.schemas.wspan.raw import RawRows, field_in, from_raw
from wavespan.schemas.wspan.table import Table

_MAGIC = b"\x89WSPOOL\n"
_HEADER = struct.Struct("<8sIIQqqqQQ")
_CHECKED_HEADER_BYTES = 16
_TABLE = struct.Struct("<IIII48x")
_TALLY = struct.Struct("<QQQQqqHHIQ")
_TALLY_KIND = 0xFFFF
_TALLY_OFFSET = _HEADER.size + _TABLE.size
_TALLY_END = _TALLY_OFFSET + _TALLY.size


class SpoolTally(NamedTuple):
    """What the spool's files must hold."""

    places: int
    sealed_rows: int
    catalogue_bytes: int
    pending_bytes: int
    next_heartbeat: int
    last_heartbeat: int
    closing: int
    paused: int
    unwritten_records: int
    pending_checksum: int


class Status(NamedTuple):
    """The header of `pending`."""

    block_bytes: int
    is_ring: int
    limit_bytes: int
    heartbeat: int
    heartbeat_unix: int
    overwritten_until: int
    closed: int
    tally: SpoolTally | None = None  # None if the collector that wrote it made no checksums


class Slots(NamedTuple):
    """Those of one kind."""

    layout: KindLayout
    in_use: list[tuple[int, RawRows]]  # each with its id

    def without(self, ids: Iterable[int]) -> "Slots":
        """The others."""
        gone = {own for own, _ in self.in_use}.intersection(ids)
        return self._replace(in_use=[slot for slot in self.in_use if slot[0] not in gone])

    def table(self) -> Table:
        """Their rows."""
        return from_raw(self.layout, [piece for _, piece in self.in_use])


class _SlotTable(NamedTuple):
    kind: int
    slot_bytes: int
    slots: int
    check: int
    offset: int  # of its first slot

    @property
    def end(self) -> int:
        return self.offset + -(-self.slot_bytes * self.slots // _TABLE.size) * _TABLE.size


def read_status(descriptor: int) -> Status | None:
    """None if the header is damaged."""
    stored = os.pread(descriptor, _TALLY_END, 0)
    if len(stored) < _HEADER.size or not stored.startswith(_MAGIC):
        return None
    _, *fields, check = _HEADER.unpack_from(stored)
    status = Status(*fields)
    if status.block_bytes not in (1 << shift for shift in range(12, 21)):
        return None
    if not check and int.from_bytes(stored[_HEADER.size :][:4], "little") != _TALLY_KIND:
        return status
    if len(stored) < _TALLY_END or check != checksum(
        weighted_sum(stored, 0, _CHECKED_HEADER_BYTES)
    ):
        return None
    tally = SpoolTally(*_TALLY.unpack_from(stored, _TALLY_OFFSET))
    # Each is stored more than once, and so withstands one damaged copy.
    heartbeat = sorted((tally.next_heartbeat, status.heartbeat, tally.last_heartbeat))[1]
    closed = bool(status.closed) + bool(tally.closing) + bool(tally.pending_checksum) >= 2
    return status._replace(heartbeat=heartbeat, closed=int(closed), tally=tally)


def _tables(descriptor: int) -> Iterator[_SlotTable]:
    offset, size = _HEADER.size, os.fstat(descriptor).st_size
    while offset + _TABLE.size <= size:
        fields = _TABLE.unpack(os.pread(descriptor, _TABLE.size, offset))
        table = _SlotTable._make((*fields, offset + _TABLE.size))
        if table.kind == 0 or table.offset + table.slot_bytes * table.slots > size:
            return
        yield table
        offset = table.end


def is_intact(descriptor: int, tally: SpoolTally) -> bool:
    """For an ended process. Only one that closed its capture has a checksum of the slots."""
    end = 0
    for table in _tables(descriptor):
        if table.check != (table.kind + table.slot_bytes + table.slots) % (1 << 32):
            return False
        end = table.end
    if not tally.pending_checksum:
        return _TALLY_END <= tally.pending_bytes <= end
    stored = os.pread(descriptor, end, 0).ljust(_TALLY_END, b"\0")
    total = weighted_sum(stored, 0, _TALLY_END - 8) + weighted_sum(stored, _TALLY_END, len(stored))
    return checksum(total) == tally.pending_checksum


def _in_use(
    descriptor: int, table: _SlotTable, layout: KindLayout, id_field: str
) -> Iterator[tuple[int, RawRows]]:
    """A slot whose id is the same before and after it is read was not changing."""
    size, offset = table.slot_bytes, layout.fields[id_field].offset
    before, data, after = (os.pread(descriptor, size * table.slots, table.offset) for _ in range(3))
    ids = zip(*(field_in(each, size, offset, "Q") for each in (before, after)), strict=False)
    for index, ((early,), (late,)) in enumerate(ids):
        if early and early == late:
            slot = data[index * size : (index + 1) * size]
            yield early, RawRows(slot[: layout.row_bytes], slot)


def read_slots(descriptor: int, layouts: Layout) -> dict[type[Record], Slots]:
    """The kinds that have slots in use."""
    found: dict[int, list[tuple[int, RawRows]]] = defaultdict(list)
    for table in _tables(descriptor):
        layout = layouts.kinds.get(table.kind)
        if layout and layout.pending_id and table.slot_bytes >= layout.row_bytes:
            found[table.kind] += _in_use(descriptor, table, layout, layout.pending_id)
    known = layouts.kinds
    return {known[k].kind: Slots(known[k], same) for k, same in found.items() if same}
