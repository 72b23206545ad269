"""Reads one process's capture: its `.wspan`, and its spool if it still has one."""

import contextlib
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from wavespan.capture.archive import FIRST_PENDING_SOURCE, Archive, EventBlock, Section
from wavespan.capture.assembly import Assembly
from wavespan.capture.leftovers import Leftovers, Shortfall
from wavespan.capture.pending_file import Status
from wavespan.capture.rows_file import RawBlock
from wavespan.capture.spool import SUFFIX, Spool
from wavespan.schemas.arrow import batch_of, take
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.losses import DAMAGED_BLOCK, RING_OVERWRITTEN, UNKNOWN_RECORD_KIND
from wavespan.schemas.pulse import Pulse
from wavespan.schemas.records import EVENT_NUMBERS
from wavespan.schemas.records.gpu import Unfinished
from wavespan.schemas.records.host import Marker, UnfinishedCall, UnfinishedCollective
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import ProcessTrace
from wavespan.schemas.wspan.batches import batch_in
from wavespan.schemas.wspan.blocks import Header
from wavespan.schemas.wspan.table import Table

_PACKER_PATIENCE_S = 10.0  # a packer that holds the lock for longer is stopped, and changes nothing


@dataclass
class Position:
    """Which rows have been given."""

    next_block: int = 0  # in the `.wspan`
    raw: dict[int, int] = field(default_factory=dict)  # rows of each raw block not yet seen there
    rows: int = 0  # in all, without unfinished ones
    unfinished_rows: int = 0
    ended: bool = False
    # For a forked worker, whose file may go, and for the ledger that then counts its records:
    ledger: str = ""
    settled: dict[str, int] = field(default_factory=dict)  # given or counted, by reason of loss


def _not_yet_given(table: Table, sources: dict[int, int], given: dict[int, int]) -> pa.RecordBatch:
    batch = batch_in(table)
    if not given.keys() & sources.keys():
        return batch
    fresh = [np.arange(rows) >= given.get(number, 0) for number, rows in sources.items()]
    return take(batch, np.concatenate(fresh))


def _pulse(leftovers: Leftovers, catalogue: Catalogue, status: Status, is_behind: bool) -> Pulse:
    """What a running process was in the middle of."""
    pending = {kind: batch_in(slots.table()) for kind, slots in leftovers.pending.items()}
    in_flight = pending.get(Unfinished) or batch_of(Unfinished, [])
    return Pulse(
        leftovers.time,
        in_flight if catalogue.knows_in_flight else None,
        is_behind,
        is_paused=bool(status.tally and status.tally.paused),
        open_ranges=pending.get(Marker),
        calls=pending.get(UnfinishedCall),
        collectives=pending.get(UnfinishedCollective),
        heartbeat=status.heartbeat,
    )


class CaptureReader:
    """Each read gives the rows that no earlier one gave, with the whole catalogue."""

    def __init__(self, archive_path: Path, position: Position | None = None) -> None:
        self.position = position or Position()
        self.spool = Spool(archive_path.with_suffix(SUFFIX))
        self.rows_ever: int | None = None  # stored undamaged, if the last read reached the end
        self.pulse: Pulse | None = None  # at the last read, if the process was running
        self._archive = Archive(archive_path)
        self._spool_catalogue = Catalogue()
        self._spool_offset = 0
        self._horizon = 0  # ns, on the process's clock: what ended sooner is passed over
        self._horizon_unix = 0  # the same, for a capture without a running process

    def read(
        self, spill: Spill, most_rows: int | None = None, recent_ns: int | None = None
    ) -> ProcessTrace | None:
        """Read what is new, or None if there is no capture.

        With `most_rows`, it stops after about so many, and gives unfinished work and the ending
        only once the process has ended. With `recent_ns`, blocks whose rows are all older than
        that count as given, and are not read.
        """
        with contextlib.ExitStack() as lock:
            with contextlib.suppress(FileNotFoundError):
                lock.enter_context(self.spool.locked(False, _PACKER_PATIENCE_S))
            has_spool = self.spool.exists()
            live = has_spool and self.spool.is_live()
            self._horizon = self._horizon_unix = 0
            if recent_ns is not None and live:
                self._horizon = self.spool.now() - recent_ns
            elif recent_ns is not None:
                self._horizon_unix = time.time_ns() - recent_ns
                if has_spool:
                    status = self.spool.status()
                    self._horizon = self._horizon_unix - status.heartbeat_unix + status.heartbeat
            assembly = Assembly(spill)
            caught_up = self._read_archive(assembly, live, most_rows)
            section = self._archive.sections[-1] if self._archive.sections else None
            self.rows_ever = self.pulse = None
            if has_spool and not (section and section.ended):
                whole = caught_up and not (live and most_rows)
                catalogue = self._read_spool(assembly, section, caught_up, whole, live)
                self.position.ended = caught_up and not live
            elif section:
                catalogue = section.catalogue.copy()
                self.position.ended = caught_up and section.ended
                if self.position.ended:
                    losses = catalogue.losses.values()
                    gone = (loss.count for loss in losses if loss.reason == RING_OVERWRITTEN)
                    self.rows_ever = section.rows - section.pending_rows + sum(gone)
                else:
                    catalogue.ending = None
            else:
                return None
        if section:
            section.enter_damage(catalogue, self._archive.path.name)
        return assembly.finish(catalogue)

    def _is_old(self, header: Header) -> bool:
        if header.kind not in EVENT_NUMBERS or not self._archive.sections:
            return False
        clocks = self._archive.sections[-1].catalogue.clocks
        if self._horizon_unix and clocks:
            return header.last < self._horizon_unix - clocks[-1].unix + clocks[-1].boot
        return 0 < header.last < self._horizon

    def _read_archive(self, assembly: Assembly, live: bool, most_rows: int | None) -> bool:
        rows_at_start = self.position.rows
        for block, sources in self._archive.advance(hold_open=live, skips=self._is_old):
            if block.header.number >= self.position.next_block:
                self._take_block(assembly, block, sources)
                self.position.next_block = block.header.number + 1
            if most_rows and self.position.rows - rows_at_start >= most_rows:
                return False
        return True

    def _take_block(self, assembly: Assembly, block: EventBlock, sources: dict[int, int]) -> None:
        given = {n: self.position.raw.pop(n) for n in sources if n in self.position.raw}
        if self._is_old(block.header):
            pass
        elif not given:
            assembly.add_block(block, self._archive.sections[-1])
        elif given != sources:
            assembly.add_batch(block.layout.kind, _not_yet_given(block.load(), sources, given))
        if min(sources, default=0) < FIRST_PENDING_SOURCE:
            self.position.rows += block.header.rows - sum(given.values())
        else:
            self.position.unfinished_rows += block.header.rows

    def _read_raw(
        self, assembly: Assembly, section: Section | None, leftovers: Leftovers, whole: bool
    ) -> tuple[Shortfall, int]:
        """Gives the rows that are missing, and those of kinds that we do not know."""
        listing, given = self.spool.listing(), self.position.raw
        held = section.held_sources() if section else ()
        blocks = [block for block in listing.blocks if block.number not in held]
        # Rows given before are read again only to tell what has finished.
        wanted = [b for b in blocks if whole or b.rows > given.get(b.number, 0)]
        found = {b.number: given[b.number] for b in blocks if b.number in given}
        old = {b.number: b.rows for b in wanted if b.sealed and 0 < b.sealed_at < self._horizon}
        self.position.rows += sum(rows - given.get(number, 0) for number, rows in old.items())
        found |= old
        wanted = [b for b in wanted if b.number not in old]
        unknown, damaged = 0, list[RawBlock]()
        for group, _ in self.spool.groups(wanted):
            if layout := self.spool.event_layout(group[0].kind):
                table, sources, spoiled = self.spool.read(layout, group)
                damaged += spoiled
                leftovers.finished(table)
                fresh = _not_yet_given(table, sources, given)
                assembly.add_batch(layout.kind, fresh)
                self.position.rows += fresh.num_rows
                found |= sources
            elif self.spool.is_newer_kind(group[0].kind):
                unknown += sum(block.rows for block in group)
            else:
                damaged += group
        self.position.raw = found
        lost = listing.damaged_rows + sum(b.rows - given.get(b.number, 0) for b in damaged)
        self.rows_ever = listing.rows_ever - unknown - lost
        packed = section.rows - section.pending_rows if section else 0
        return Shortfall(listing.rows_ever - unknown - packed - sum(found.values()), lost), unknown

    def _read_spool(
        self, assembly: Assembly, section: Section | None, caught_up: bool, whole: bool, live: bool
    ) -> Catalogue:
        leftovers = Leftovers(self.spool, section, with_unfinished=whole)
        missing, unknown = (
            self._read_raw(assembly, section, leftovers, whole) if caught_up else (Shortfall(), 0)
        )
        # Read last, since an entry is written before the first row that refers to it.
        records, self._spool_offset, damaged = self.spool.catalogue(self._spool_offset)
        for record in records:
            self._spool_catalogue.add(record)
        self._spool_catalogue.count_loss(DAMAGED_BLOCK, damaged)
        catalogue, status = self._spool_catalogue.copy(), self.spool.status()
        catalogue.count_loss(UNKNOWN_RECORD_KIND, unknown)
        if not live and self.spool.catalogue_is_cut(self._spool_offset):
            catalogue.count_loss(DAMAGED_BLOCK)
        leftovers.count_losses(catalogue, status, missing, live)
        if live:
            self.pulse = _pulse(leftovers, catalogue, status, is_behind=not caught_up)
        if whole:
            last_time = max(status.heartbeat, assembly.last_time)
            for table in leftovers.unfinished(last_time):
                assembly.add_batch(table.kind, batch_in(table))
                self.position.unfinished_rows += table.rows
            leftovers.enter_ending(catalogue, status, last_time, live)
        return catalogue
