"""A spool's `rows`: raw blocks, which the collector may fill and overwrite as they are read."""

import os
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from wavespan.capture.checksum import block_seed, checksum, weighted_sum
from wavespan.capture.pending_file import Status
from wavespan.schemas.wspan.blocks import DamageError
from wavespan.schemas.wspan.layout import KindLayout, Layout
from wavespan.schemas.wspan.raw import RawGathering, RawRows, heap_extent
from wavespan.schemas.wspan.table import Table

_PAGE_BYTES = 4096
_BLOCKS_PER_SEGMENT = 64
_STATE = struct.Struct("<QQQQQqH2xIQ")
_NUMBER = struct.Struct("<Q")
_PACKED_NUMBER_OFFSET = 32
_PACKED_AGAIN_OFFSET = 52
_NO_ROWS = 1  # as a state's `check`
_CHECKSUM_BITS = 48
_MOST_ROWS_EVER = 1 << 44


class RawBlock(NamedTuple):
    """A block that held rows when the spool was listed."""

    number: int
    place: int
    kind: int
    rows: int
    sealed: bool
    rows_before: int
    checksum: int
    sealed_at: int  # ns, on the process's clock; valid only if it is sealed


class Listing(NamedTuple):
    """The blocks that are not marked as packed, by number."""

    blocks: list[RawBlock]
    rows_ever: int  # in these, in packed blocks, and in overwritten and damaged ones
    damaged_rows: int = 0  # whose states are damaged; 1 where their number is unknown


class Reading(NamedTuple):
    """What some blocks gave. One that was overwritten meanwhile gives nothing."""

    table: Table
    sources: dict[int, int]  # each block's rows, by its number
    damaged: list[RawBlock]


class _State(NamedTuple):
    number: int
    rows_ever: int
    rows_before: int
    sealed_number: int
    packed_number: int
    sealed_at: int
    kind: int
    packed_again: int
    check: int

    @property
    def counted(self) -> int:
        return (self.rows_ever - self.rows_before) % (1 << 64)

    def block(self, place: int, rows: int, sealed: bool) -> RawBlock:
        own = self.check % (1 << _CHECKSUM_BITS)
        return RawBlock(
            self.number, place, self.kind, rows, sealed, self.rows_before, own, self.sealed_at
        )


class _Place(NamedTuple):
    """What the reads of one state come to."""

    listed: RawBlock | None
    rows_ever: int
    damaged_rows: int = 0


class RowsFile:
    """The open file. Give it a status that was read before any of its blocks."""

    def __init__(self, descriptor: int, status: Status, layout: Layout) -> None:
        self._descriptor = descriptor
        self._block_bytes = status.block_bytes
        self._tally = status.tally
        self._layout = layout

    def _offsets(self, place: int) -> tuple[int, int]:
        """Of a block's state and of its bytes."""
        segment, index = divmod(place, _BLOCKS_PER_SEGMENT)
        start = segment * (_PAGE_BYTES + _BLOCKS_PER_SEGMENT * self._block_bytes)
        return start + index * _STATE.size, start + _PAGE_BYTES + index * self._block_bytes

    def _states(self, starts: range) -> bytes:
        pages = (os.pread(self._descriptor, _PAGE_BYTES, start) for start in starts)
        return b"".join(page.ljust(_PAGE_BYTES, b"\0") for page in pages)

    def listing(self) -> Listing:
        """The blocks as they are now."""
        segment_bytes = self._offsets(_BLOCKS_PER_SEGMENT)[0]
        starts = range(0, os.fstat(self._descriptor).st_size, segment_bytes)
        # A read is not atomic. So the seal is taken from one read, the rows from the next, and
        # they count only if the block has the same number in the read after that.
        reads = [self._states(starts) for _ in range(3)]
        parsed = {read: list(map(_State._make, _STATE.iter_unpack(read))) for read in set(reads)}
        early, states, late = (parsed[read] for read in reads)
        places = list(map(self._place, range(len(states)), early, states, late))
        blocks = sorted(place.listed for place in places if place.listed)
        total = sum(place.rows_ever for place in places if place.rows_ever < _MOST_ROWS_EVER)
        damaged = sum(place.damaged_rows for place in places)
        if self._tally and sum(state.check != 0 for state in states) < self._tally.places:
            # States were cut off or wiped.
            unsealed = sum(block.rows for block in blocks if not block.sealed)
            gone = max(min(self._tally.sealed_rows, _MOST_ROWS_EVER) + unsealed - total, 1)
            total, damaged = total + gone, damaged + gone
        return Listing(blocks, total, damaged)

    def _place(self, place: int, early: _State, state: _State, late: _State) -> _Place:
        if not (number := early.number) == state.number == late.number:
            return _Place(None, late.rows_before)  # it began meanwhile, and is left for next time
        sealed, packed = early.sealed_number == number, late.packed_number == number
        if self._tally:
            packed = number != 0 and (packed or late.packed_again == number % (1 << 32))
            return self._checked(place, state, sealed, packed)
        if state.counted > self._block_bytes // 8 or state.rows_ever >= _MOST_ROWS_EVER:
            return _Place(None, 0)
        is_listed = state.counted and number and not packed
        block = state.block(place, state.counted, sealed) if is_listed else None
        return _Place(block, state.rows_ever)

    def _checked(self, place: int, state: _State, sealed: bool, packed: bool) -> _Place:
        """A state counts its rows twice. They differ in the middle of a write, and after damage."""
        most_rows, counted = self._block_bytes // 8, state.counted
        rows = state.check >> _CHECKSUM_BITS
        listed = state.block(place, rows, sealed) if rows and not packed else None
        was_offered = state.check == _NO_ROWS and state.number != 0 and sealed
        if counted == rows or (was_offered and counted <= most_rows):
            return _Place(listed, state.rows_ever)
        if rows and self._is_intact(state.block(place, rows, sealed)):
            return _Place(listed, state.rows_before + rows)
        lost, ever = counted, state.rows_ever
        if lost > most_rows:  # one of the two totals is wrong
            lost = min(rows, most_rows)
            ever = min(ever, state.rows_before + lost)
        return _Place(None, ever, 1 if packed else max(lost, 1))

    def _is_intact(self, block: RawBlock) -> bool:
        try:
            if layout := self._layout.kinds.get(block.kind):
                self._load(layout, block)
        except DamageError:
            return False
        return True

    def _load(self, layout: KindLayout, block: RawBlock) -> RawRows | None:
        state_offset, offset = self._offsets(block.place)
        size = min(block.rows * layout.row_bytes, self._block_bytes)
        data = os.pread(self._descriptor, self._block_bytes if layout.texts else size, offset)
        if os.pread(self._descriptor, 8, state_offset) != _NUMBER.pack(block.number):
            return None
        rows = min(size, len(data)) // layout.row_bytes
        piece = RawRows(memoryview(data)[: rows * layout.row_bytes], data)
        if self._tally:
            first_text, end = heap_extent(layout, piece.rows)
            if rows < block.rows or end > len(data):
                raise DamageError("a block is cut")
            total = block_seed(block.number, block.rows_before, block.kind)
            total += weighted_sum(data, 0, size) + (end and weighted_sum(data, first_text, end))
            if checksum(total + block.rows) != block.checksum:
                raise DamageError("a block's checksum is wrong")
        return piece if rows else None

    def read(self, layout: KindLayout, blocks: Sequence[RawBlock]) -> Reading:
        """The rows of these blocks of one kind."""
        most_rows = self._block_bytes // layout.row_bytes
        gathering = RawGathering(layout, sum(min(block.rows, most_rows) for block in blocks))
        sources, damaged = {}, []
        for block in blocks:
            try:
                piece = self._load(layout, block)
            except DamageError:
                damaged.append(block)
                continue
            if piece and block.number not in sources:
                gathering.add(piece)
                sources[block.number] = len(piece.rows) // layout.row_bytes
        return Reading(gathering.table(), sources, damaged)

    def mark_packed(self, blocks: Iterable[RawBlock]) -> None:
        """Let the collector use these blocks again."""
        for block in blocks:
            state, number = self._offsets(block.place)[0], _NUMBER.pack(block.number)
            os.pwrite(self._descriptor, number, state + _PACKED_NUMBER_OFFSET)
            os.pwrite(self._descriptor, number[:4], state + _PACKED_AGAIN_OFFSET)
