"""Moves one process's raw blocks into its `.wspan`, so that dying at any point loses nothing.

A block is appended first, and marked as packed in the spool afterwards. A packer that takes over
cuts off a torn block, and marks what it finds in the file.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import BinaryIO

from wavespan.capture.archive import FIRST_PENDING_SOURCE, Archive, Section
from wavespan.capture.leftovers import Leftovers, Shortfall
from wavespan.capture.pending_file import Status
from wavespan.capture.rows_file import Listing, RawBlock
from wavespan.capture.spool import Spool
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.errors import InputError, OutputError
from wavespan.schemas.losses import DAMAGED_BLOCK
from wavespan.schemas.records.identity import Property
from wavespan.schemas.records.run import Note
from wavespan.schemas.records.stacks import Frame
from wavespan.schemas.times import LATEST_TIME_NS
from wavespan.schemas.wspan.writer import SectionWriter

_ZSTD_LEVEL = 1  # real kernels pack 1% larger than at 3, in a fifth less time

NameFrames = Callable[[Catalogue], list[Frame]]
"""Gives frames of launch stacks with their names, while the program's files are still there."""


class Packing:
    """Call its methods only with the spool's lock held."""

    def __init__(self, spool: Spool, name_frames: NameFrames | None = None) -> None:
        self.spool = spool
        self._name_frames = name_frames
        self.path = spool.folder.with_suffix(".wspan")
        self.ring_bytes = 0  # as the packer last saw it, for when the spool is gone
        self._archive = Archive(self.path)
        self._last_time = 0
        self._watched_offset = 0  # in the spool's catalogue
        self._damaged: set[RawBlock] = set()  # these stay where they are
        self._packed_stage: tuple[int, int] | None = None  # nothing is due until it changes

    def _catch_up(self) -> Section | None:
        for block, _ in self._archive.advance():
            if block.header.first > 0 and block.header.last < LATEST_TIME_NS:
                self._last_time = max(self._last_time, block.header.last)
        return self._archive.sections[-1] if self._archive.sections else None

    def _open(self) -> BinaryIO:
        self._catch_up()  # the file may have been pruned or added to, and only a torn end may go
        # Root may pack in a folder where another user can put a link.
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW
        file = os.fdopen(os.open(self.path, flags, 0o666), "ab", buffering=0)
        file.truncate(self._archive.end)
        return file

    def _append(self, file: BinaryIO, blocks: Iterable[bytes]) -> Section:
        for block in blocks:
            unwritten = memoryview(block)
            while unwritten:
                unwritten = unwritten[file.write(unwritten) :]
        if (section := self._catch_up()) is None:
            raise OutputError(f"{self.path} was deleted while it was being packed.")
        return section

    def _begin(self, file: BinaryIO) -> tuple[Section, SectionWriter]:
        """Bring the file's catalogue up to date, so that it can be read without the spool."""
        section = self._catch_up() or self._append(file, [SectionWriter(_ZSTD_LEVEL).opening()])
        writer = SectionWriter(_ZSTD_LEVEL, section.next_number, section.rows)
        records, offset, damaged = self.spool.catalogue(section.spool_offset)
        if damaged:
            records.append(Note(f"{damaged} damaged catalogue block(s): some names are unknown."))
        section = self._append(file, writer.catalogue(records, offset))
        if self._name_frames and any(isinstance(record, Frame) for record in records):
            section = self._append(file, writer.catalogue(self._name_frames(section.catalogue)))
        return section, writer

    def _unpacked(self, listing: Listing) -> list[RawBlock]:
        section = self._catch_up()
        held = section.held_sources() if section else ()
        stored = [block for block in listing.blocks if block.number in held]
        if stored:
            self.spool.mark_packed(stored)
        left_out = self._damaged.union(stored)
        return [block for block in listing.blocks if block not in left_out]

    def _pack(
        self,
        file: BinaryIO,
        writer: SectionWriter,
        group: Sequence[RawBlock],
        leftovers: Leftovers | None = None,
    ) -> None:
        layout = self.spool.event_layout(group[0].kind)
        if layout is None:
            if self.spool.is_newer_kind(group[0].kind):
                raise InputError(
                    f"{self.spool.folder} has records that only a newer wavespan can pack. "
                    "Upgrade wavespan."
                )
            self._damaged.update(group)
            return
        table, sources, damaged = self.spool.read(layout, group)
        self._damaged.update(damaged)
        if sources:
            self._append(file, [writer.events(table, sources)])
            self.spool.mark_packed(
                block for block in set(group) - self._damaged if block.number in sources
            )
            if leftovers:
                leftovers.finished(table)

    def _has_new_frames(self) -> bool:
        """These do not wait for full blocks, since a container's files end with the container."""
        if not self._name_frames:
            return False
        records, self._watched_offset, _ = self.spool.catalogue(self._watched_offset)
        return any(isinstance(record, Frame) for record in records)

    def _due(self, status: Status) -> list[list[RawBlock]]:
        sealed = [block for block in self._unpacked(self.spool.listing()) if block.sealed]
        crowded = 0 < status.limit_bytes < len(sealed) * status.block_bytes * 4
        return [group for group, full in self.spool.groups(sealed) if full or crowded]

    def pack_sealed(self) -> None:
        """Pack a live process's full blocks, once there are enough to compress well."""
        status = self.spool.status()  # before the listing, so that a seal in between shows later
        stage = (status.tally.sealed_rows, status.limit_bytes) if status.tally else None
        groups = [] if stage and stage == self._packed_stage else self._due(status)
        if self._has_new_frames() or groups:
            with self._open() as file:
                _, writer = self._begin(file)
                for group in groups:
                    self._pack(file, writer, group)
        self._packed_stage = stage

    def finalise(self) -> None:
        """Pack all that an ended process left, and remove its spool."""
        section = self._catch_up()
        if not (section and section.ended):
            with self._open() as file:
                self._pack_the_rest(file)
                os.fsync(file.fileno())
        self.spool.remove()

    def _pack_the_rest(self, file: BinaryIO) -> None:
        section, writer = self._begin(file)
        listing, status = self.spool.listing(), self.spool.status()
        leftovers = Leftovers(self.spool, section, with_unfinished=True)
        for group, _ in self.spool.groups(self._unpacked(listing)):
            self._pack(file, writer, group, leftovers)
        last_time = max(status.heartbeat, self._last_time)
        for table in leftovers.unfinished(last_time):
            source = FIRST_PENDING_SOURCE + table.kind.KIND
            if source not in section.held_sources():
                self._append(file, [writer.events(table, {source: table.rows})])
        # Counted afresh, so that these replace what a packer that died here had written.
        catalogue = section.catalogue.copy()
        catalogue.losses.clear()
        missing = listing.rows_ever - (section.rows - section.pending_rows)
        damaged = listing.damaged_rows + sum(b.rows for b in listing.blocks if b in self._damaged)
        leftovers.count_losses(catalogue, status, Shortfall(missing, damaged), live=False)
        _, offset, damaged_entries = self.spool.catalogue(0)
        catalogue.count_loss(DAMAGED_BLOCK, damaged_entries + self.spool.catalogue_is_cut(offset))
        leftovers.enter_ending(catalogue, status, last_time, live=False)
        known = section.catalogue.properties
        learnt = [Property(*item) for item in catalogue.properties.items() if item[0] not in known]
        closing = [*catalogue.losses.values(), *map(Note, catalogue.notes), *learnt]
        endings = [catalogue.ending] if catalogue.ending else []
        self._append(file, [*writer.catalogue([*closing, *endings]), writer.closing()])
