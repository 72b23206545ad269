"""Makes a process's trace from a capture's blocks, whatever state they are in."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter

import numpy as np
import pyarrow as pa

from wavespan.capture.archive import EventBlock, Section
from wavespan.schemas.arrow import Array, column, make_batch, names_of, with_column
from wavespan.schemas.builder import plausible
from wavespan.schemas.catalogue import TABLE_OF_FIELD, Catalogue
from wavespan.schemas.fields import Record, fields_of, per_kind
from wavespan.schemas.losses import (
    IMPOSSIBLE_TIME,
    THREAD_NAME_DROPPED,
)
from wavespan.schemas.records.identity import Thread
from wavespan.schemas.streams.ordering import Chunk, events_of, spilled
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.times import LATEST_TIME_NS
from wavespan.schemas.trace import ProcessTrace, Window
from wavespan.schemas.wspan.batches import batch_in
from wavespan.schemas.wspan.blocks import Header
from wavespan.schemas.wspan.table import Table

_COMMON_THREAD_NAME = "common_thread_name"  # a property: the name of the threads without an entry
_MOST_COMMON_THREADS = 65536
_TABLES_OF_IDS = frozenset(TABLE_OF_FIELD.values())


def _mend(catalogue: Catalogue) -> None:
    """Order the clocks, and clear impossible times and references to entries that were lost."""
    usable = (c for c in catalogue.clocks if max(abs(c.boot), abs(c.unix)) < LATEST_TIME_NS)
    by_time = {clock.boot: clock for clock in usable}
    catalogue.clocks = [by_time[time] for time in sorted(by_time)]
    for key, loss in catalogue.losses.items():
        if not all(0 <= time < LATEST_TIME_NS for time in (loss.start, loss.end)):
            catalogue.losses[key] = dataclasses.replace(loss, start=0, end=0)
    if catalogue.ending and not 0 <= catalogue.ending.time < LATEST_TIME_NS:
        catalogue.ending = dataclasses.replace(catalogue.ending, time=0)
    for table, name in (("queues", "agent"), ("kernels", "code_object"), ("locations", "kernel")):
        entries = list(getattr(catalogue, table).values())
        lost = set(map(attrgetter(name), entries)).difference(
            getattr(catalogue, TABLE_OF_FIELD[name]), [0]
        )
        for entry in entries if lost else ():
            if getattr(entry, name) in lost:
                catalogue.add(dataclasses.replace(entry, **{name: 0}))


@per_kind
def _id_fields(kind: type[Record]) -> frozenset[str]:
    fields = (field for field in fields_of(kind) if field.scalar.name == "u32")
    return frozenset(field.name for field in fields if field.name in TABLE_OF_FIELD)


class _KnownIds:
    """The ids of entries that were lost become 0, or unknown."""

    def __init__(self) -> None:
        self._listed: dict[str, list[int]] = {}
        self._sorted: dict[str, Array] = {}

    def settle(self, catalogue: Catalogue) -> None:
        """Take those of a catalogue as it is now. Until then, none is cleared."""
        self._listed = {table: list(getattr(catalogue, table)) for table in _TABLES_OF_IDS}

    def _of(self, table: str) -> Array:
        if table not in self._sorted:
            self._sorted[table] = np.array(sorted({0, *self._listed[table]}), np.int64)
        return self._sorted[table]

    def doubtful(self, table: Table) -> list[str]:
        """The fields that may have unknown ids. Most have one id in all rows, which is known."""
        return [
            name
            for name in _id_fields(table.kind).intersection(table.columns)
            if len(ids := table.column(name)) > 1
            or (ids[0] and ids[0] not in self._listed.get(TABLE_OF_FIELD[name], ()))
        ]

    def cleared(self, fields: Iterable[str], batch: pa.RecordBatch) -> pa.RecordBatch:
        for name in fields if self._listed else ():
            ids, known = column(batch, name), self._of(TABLE_OF_FIELD[name])
            highest = int(ids[ids.argmax()])  # quicker than `max` for a few rows
            if highest < len(known) and known[highest] == highest:
                continue
            lowest = int(ids[ids.argmin()])
            first, after = known.searchsorted(lowest), known.searchsorted(highest + 1)
            if after - first <= highest - lowest:
                is_known = np.isin(ids, known[first:after])
                batch = batch if is_known.all() else with_column(batch, name, ids * is_known)
        return batch


def _chunk_of(block: EventBlock, was_skipped: bool, known: _KnownIds) -> Chunk:
    window = Window(block.header.first, block.header.last)

    def load(names: Sequence[str] | None) -> pa.RecordBatch:
        if was_skipped and block.is_damaged():
            return make_batch(block.layout.kind, 0, {}, names)
        table = block.load(names)
        if table.times() != (*window, 0):
            raise block.refusal("its times are not those of its header")
        fields = [name for name in known.doubtful(table) if names is None or name in names]
        return known.cleared(fields, batch_in(table, names))

    return Chunk(window, block.header.rows, load)


def _with_known_ids(chunk: Chunk, kind: type[Record], known: _KnownIds) -> Chunk:
    def load(names: Sequence[str] | None) -> pa.RecordBatch:
        fields = _id_fields(kind)
        return known.cleared(fields if names is None else fields & set(names), chunk.load(names))

    return chunk._replace(load=load)


def may_wait(header: Header, section: Section) -> bool:
    """Whether a block of events need not be read until its rows are."""
    may_vanish = section.catalogue.is_forked_worker and not section.is_converted  # in a ring
    return 0 < header.first <= header.last < LATEST_TIME_NS and not may_vanish


class Assembly:
    """Gathers one process's events. Packed blocks stay where they are until they are needed."""

    def __init__(self, spill: Spill) -> None:
        self._spill = spill
        self._chunks: dict[type[Record], list[Chunk]] = defaultdict(list)
        self._known = _KnownIds()
        self._impossible = 0
        self.last_time = 0

    def _add(self, kind: type[Record], chunk: Chunk) -> None:
        self._chunks[kind].append(chunk)
        self.last_time = max(self.last_time, chunk.window.last)

    def add_block(self, block: EventBlock, section: Section, was_skipped: bool = False) -> None:
        """Add a stored block of this section. One that was skipped has no rows if it is damaged."""
        if may_wait(block.header, section):
            self._add(block.layout.kind, _chunk_of(block, was_skipped, self._known))
        else:
            self.add_batch(block.layout.kind, batch_in(block.load()))

    def add_batch(self, kind: type[Record], batch: pa.RecordBatch) -> None:
        """Add rows that will not stay where they were read."""
        kept = plausible(kind, batch)
        self._impossible += batch.num_rows - kept.num_rows
        for chunk in spilled(kept, self._spill):
            self._add(kind, _with_known_ids(chunk, kind, self._known))

    def _enter_common_threads(self, catalogue: Catalogue, name: str) -> None:
        ids: Array = np.empty(0, np.uint32)
        for kind, chunks in self._chunks.items():
            fields = names_of(kind)
            wanted = [field for field in fields if field in ("start", "end", "thread")]
            for chunk in chunks if "thread" in fields else ():
                ids = np.union1d(ids, column(chunk.load(wanted), "thread"))
        unlisted = np.setdiff1d(ids, [0, *catalogue.threads], assume_unique=True)
        for thread in unlisted[:_MOST_COMMON_THREADS].tolist():
            catalogue.add(Thread(thread, name))
        catalogue.count_loss(THREAD_NAME_DROPPED, len(unlisted) - _MOST_COMMON_THREADS)

    def finish(self, catalogue: Catalogue) -> ProcessTrace:
        """The trace, which takes over the catalogue."""
        catalogue.count_loss(IMPOSSIBLE_TIME, self._impossible)
        _mend(catalogue)
        if (name := catalogue.properties.pop(_COMMON_THREAD_NAME, None)) is not None:
            self._enter_common_threads(catalogue, name)
        self._known.settle(catalogue)
        events = {kind: events_of(chunks, names_of(kind)) for kind, chunks in self._chunks.items()}
        return ProcessTrace(catalogue, events)
