"""Walks a `.wspan` file, which may be damaged or still growing."""

import contextlib
import functools
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.errors import InputError
from wavespan.schemas.fields import Record
from wavespan.schemas.losses import DAMAGED_BLOCK, PRUNED, UNKNOWN_RECORD_KIND
from wavespan.schemas.records import CATALOGUE_KINDS
from wavespan.schemas.records.identity import Kernel, Name, Thread
from wavespan.schemas.records.run import Loss
from wavespan.schemas.wspan.blocks import (
    MOST_ROWS,
    SECTION_END_KIND,
    SECTION_KIND,
    Block,
    DamageError,
    Encoding,
    Header,
    block_at,
    scan,
)
from wavespan.schemas.wspan.columns import text_bytes, unpack_table
from wavespan.schemas.wspan.layout import KindLayout, Layout
from wavespan.schemas.wspan.raw import RawRows, from_raw
from wavespan.schemas.wspan.table import Table

FIRST_PENDING_SOURCE = 1 << 63
"""Plus the kind: the source number of rows that were still pending when the process ended."""

_HIGHEST_ID = 1 << 24  # ids index arrays
_MOST_MISSING_ROWS = 1 << 48
# Catalogues stay in memory, and zstd can expand by any factor. Real ones reach about 50.
_MOST_EXPANSION = 500
_FREE_CATALOGUE_BYTES = 128 << 20
_MOST_SHARED_BYTES = 1 << 20  # of a block whose entries are kept for the next process
_MOST_SMALL_BYTES = 1 << 12  # of a block of which many are kept
_ENTRY_BYTES = 256  # of a Python object, without its texts


def records_in(table: Table) -> list[Record]:
    """Rows of a catalogue kind, as objects."""
    has_dense_ids = table.kind not in (Thread, Loss) and "id" in table.columns
    if has_dense_ids and max(table.numbers("id"), default=0) > _HIGHEST_ID:
        raise DamageError(f"an id is above the limit of {_HIGHEST_ID}")
    return table.records()


def raw_piece(layout: KindLayout, block: Block) -> RawRows:
    """A raw block's payload is its rows, then their heap."""
    size = block.header.rows * layout.row_bytes
    if size > len(block.content):
        raise DamageError("a row is cut")
    return RawRows(block.content[:size], block.content[size:])


def _table_in(layout: KindLayout, block: Block, names: Sequence[str] | None) -> Table:
    if block.header.encoding == Encoding.PACKED:
        return unpack_table(layout, block.content, block.header.rows, names)
    return from_raw(layout, [raw_piece(layout, block)])


@functools.lru_cache(maxsize=16)
def _shared_entries(layout: KindLayout, content: bytes, rows: int) -> dict[int, Record]:
    """By id. A job's ranks mostly have equal blocks of these."""
    records = records_in(unpack_table(layout, memoryview(content), rows))
    return {getattr(record, "id"): record for record in records}  # noqa: B009


@functools.lru_cache(maxsize=256)
def _shared_records(layout: KindLayout, content: bytes, rows: int) -> list[Record]:
    """Of a small block. Ranks have equal ones if they share a host, or their place on it."""
    return records_in(unpack_table(layout, memoryview(content), rows))


@functools.lru_cache(maxsize=256)
def _shared_text_bytes(content: bytes) -> int:
    return text_bytes(memoryview(content))


class _File:
    """Opens the file for each read, since a job can have more captures than descriptors."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._held: int | None = None

    def hold_open(self) -> None:
        """Keep reading this very file, even once pruning has replaced it."""
        if self._held is None:
            self._held = os.open(self.path, os.O_RDONLY)
            weakref.finalize(self, os.close, self._held)

    @contextlib.contextmanager
    def descriptor(self) -> Iterator[int]:
        if self._held is not None:
            yield self._held
        else:
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                yield descriptor
            finally:
                os.close(descriptor)

    def block_at(self, offset: int) -> Block | None:
        if self._held is not None:
            return block_at(self._held, offset)
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            return block_at(descriptor, offset)
        finally:
            os.close(descriptor)


class EventBlock(NamedTuple):
    """Where a block of events is."""

    file: _File
    offset: int
    header: Header
    layout: KindLayout

    def load(self, names: Sequence[str] | None = None) -> Table:
        """Its rows, in the order stored."""
        try:
            block = self.file.block_at(self.offset)
            if not block or block.header != self.header or block.payload is None:
                raise InputError(f"{self.file.path} changed while it was being read. Try again.")
            return _table_in(self.layout, block, names)
        except OSError as error:
            raise InputError(f"cannot read {self.file.path}: {error.strerror}.") from error
        except DamageError as error:
            raise self.refusal(str(error)) from error

    def is_damaged(self) -> bool:
        """For one that was skipped. If the file cannot be read, `load` says so."""
        with contextlib.suppress(OSError):
            block = self.file.block_at(self.offset)
            return block is not None and block.header == self.header and block.payload is None
        return False

    def refusal(self, fault: str) -> InputError:
        """For a block whose checksums hold, but which no release of ours can have written."""
        return InputError(
            f"{self.file.path}: block {self.header.number} is invalid: {fault}. "
            "Record or convert it again."
        )


@dataclass
class Section:
    """What has been seen of one process's blocks."""

    layout: Layout
    catalogue: Catalogue = field(default_factory=Catalogue)
    next_number: int = 0
    rows: int = 0  # events in all blocks so far, whether or not they can be read
    ended: bool = False
    # Found by reading, not stored. Damage is listed first.
    losses: dict[str, int] = field(default_factory=lambda: {DAMAGED_BLOCK: 0})
    damaged_blocks: int = 0
    pruned_until: int = 0
    # For a packer that takes over:
    spool_offset: int = 0  # how much of the spool's catalogue is here
    recent_sources: deque[dict[int, int]] = field(default_factory=lambda: deque(maxlen=8))
    pending_rows: int = 0  # of `rows`, those that were never in a raw block
    newest: dict[type[Record], EventBlock] = field(default_factory=dict)

    @property
    def is_converted(self) -> bool:
        """Whether it was written by `convert`, and not by a packer."""
        return bool(self.layout.description.get("converted"))

    def lose(self, reason: str, rows: int) -> None:
        """Count events that were stored and cannot be read."""
        self.losses[reason] = self.losses.get(reason, 0) + min(rows, _MOST_MISSING_ROWS)

    def enter_damage(self, catalogue: Catalogue, file_name: str) -> None:
        """Count and name what reading the section showed to be missing."""
        began = min((clock.boot for clock in catalogue.clocks), default=0)
        for reason, rows in self.losses.items():
            window = (began, self.pruned_until) if reason == PRUNED else (0, 0)
            catalogue.count_loss(reason, rows, *window)
        if self.damaged_blocks:
            catalogue.note(
                f"{file_name} has {self.damaged_blocks} damaged block(s). The others were read; "
                "names that were in the damaged ones show as unknown."
            )
        if self.losses.get(UNKNOWN_RECORD_KIND):
            catalogue.note(f"{file_name} has records that only a newer wavespan can read.")

    def held_sources(self) -> set[int]:
        """Raw blocks that are here, although a packer may have died before it marked them so."""
        return set().union(*self.recent_sources)


class Archive:
    """The sections of a file so far. It keeps no list of blocks, so a packer's memory is flat."""

    def __init__(self, path: Path, name: Path | None = None) -> None:
        self.path = path
        self.name = name or path  # for messages
        self._restart(None)

    def _restart(self, inode: int | None) -> None:
        self._inode = inode
        self._file = _File(self.path)
        self._catalogue_bytes = 0
        self.sections: list[Section] = []
        self.end = 0  # of the last intact block
        self.rows_after_end = 0  # in damaged blocks with intact headers

    def advance(
        self, hold_open: bool = False, skips: Callable[[Header], bool] | None = None
    ) -> Iterator[tuple[EventBlock, dict[int, int]]]:
        """Take in the new blocks, and give those with events, each with its sources.

        The events of a block that it `skips` are neither read nor checked.
        """
        try:
            status = self.path.stat()
        except FileNotFoundError:
            self._restart(None)
            return
        if status.st_ino != self._inode or status.st_size < self.end:
            self._restart(status.st_ino)
        if hold_open:
            self._file.hold_open()
        self.rows_after_end = 0
        with self._file.descriptor() as descriptor:
            for block in scan(descriptor, self.end, skips):
                if block.payload is None:
                    is_catalogue = any(block.header.kind == kind.KIND for kind in CATALOGUE_KINDS)
                    self.rows_after_end += 0 if is_catalogue else block.header.rows
                    continue
                self.end, self.rows_after_end = block.end, 0
                if events := self._take(block):
                    yield events, block.sources

    def first_section(self) -> Section | None:
        """From the first intact block alone, without the catalogue. For an archive not read yet."""
        with contextlib.suppress(FileNotFoundError), self._file.descriptor() as descriptor:
            for block in scan(descriptor, 0):
                if block.payload is not None:
                    return self._section_of(block)
        return None

    def _section_of(self, block: Block) -> Section:
        header = block.header
        if header.kind == SECTION_KIND:
            packed = header.encoding == Encoding.PACKED
            with contextlib.suppress(DamageError):
                self.sections.append(Section(Layout.parse(block.content, packed, str(self.name))))
                return self.sections[-1]
            self.sections.append(Section(Layout.assumed(), damaged_blocks=1))
        elif (
            not self.sections
            or self.sections[-1].ended
            or 0 < header.number < self.sections[-1].next_number
        ):
            self.sections.append(Section(Layout.assumed()))
        return self.sections[-1]

    def _take(self, block: Block) -> EventBlock | None:
        header, section = block.header, self._section_of(block)
        if header.number > section.next_number:
            section.damaged_blocks += header.number - section.next_number
        section.next_number = header.number + 1
        if header.rows_before > section.rows:
            section.lose(DAMAGED_BLOCK, header.rows_before - section.rows)
            section.rows = header.rows_before
        if header.kind in (SECTION_KIND, SECTION_END_KIND):
            section.ended = header.kind == SECTION_END_KIND
            return None
        layout = section.layout.kinds.get(header.kind)
        if layout and layout.kind in CATALOGUE_KINDS:
            self._take_catalogue(section, layout, block)
            return None
        section.rows += header.rows
        if header.encoding == Encoding.PRUNED:
            section.lose(PRUNED, header.rows)
            section.pruned_until = max(section.pruned_until, header.last)
            section.next_number += max(header.first, 0)  # the further blocks that it stands for
            return None
        if layout is None or header.encoding not in (Encoding.RAW, Encoding.PACKED):
            section.lose(UNKNOWN_RECORD_KIND, header.rows)
            return None
        section.recent_sources.append(sources := block.sources)
        if min(sources, default=0) >= FIRST_PENDING_SOURCE:
            section.pending_rows += header.rows
        section.newest[layout.kind] = EventBlock(self._file, block.offset, header, layout)
        return section.newest[layout.kind]

    def _limit_expansion(self, block: Block) -> int:
        """The bytes that a packed block's entries will take, and 0 for any other."""
        if block.header.encoding != Encoding.PACKED or block.header.rows > MOST_ROWS:
            return 0
        content = block.content
        is_small = len(content) <= _MOST_SMALL_BYTES
        texts = _shared_text_bytes(bytes(content)) if is_small else text_bytes(content)
        size = block.header.rows * _ENTRY_BYTES + texts
        self._catalogue_bytes += size
        if self._catalogue_bytes > max(_FREE_CATALOGUE_BYTES, _MOST_EXPANSION * block.end):
            raise InputError(
                f"{self.name}: block {block.header.number} takes its names to over "
                f"{_MOST_EXPANSION} times its size, which is the limit. Record or convert it again."
            )
        return size

    def _take_catalogue(self, section: Section, layout: KindLayout, block: Block) -> None:
        try:
            size, rows = self._limit_expansion(block), block.header.rows
            if size and max(size, block.header.payload_bytes) <= _MOST_SMALL_BYTES:
                for record in _shared_records(layout, bytes(block.content), rows):
                    section.catalogue.add(record)
            elif layout.kind in (Kernel, Name) and 0 < size <= _MOST_SHARED_BYTES:
                entries = _shared_entries(layout, bytes(block.content), rows)
                section.catalogue.table_of(layout.kind).update(entries)
            else:
                for record in records_in(_table_in(layout, block, None)):
                    section.catalogue.add(record)
        except DamageError:
            section.damaged_blocks += 1
        if block.header.sources:
            section.spool_offset = max([section.spool_offset, *block.sources])
