"""Makes a process's trace from a capture's blocks, whatever state they are in."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

import numpy as np
import pyarrow as pa

from wavespan.capture.archive import EventBlock, Section
from wavespan.schemas.arrow import Array, column, make_batch, names_of, take, with_column
from wavespan.schemas.builder import plausible
from wavespan.schemas.catalogue import TABLE_OF_FIELD, Catalogue
from wavespan.schemas.fields import Record, fields_of, per_kind
from wavespan.schemas.losses import (
    IMPOSSIBLE_TIME,
    THREAD_NAME_DROPPED,
)
from wavespan.schemas.records.identity import Thread
from wavespan.schemas.streams.few_rows import FEW_ROWS, FewRows
from wavespan.schemas.streams.masks import is_all
from wavespan.schemas.streams.ordering import Chunk, events_of, spilled, start_order
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.times import LATEST_TIME_NS
from wavespan.schemas.trace import Events, ProcessTrace, Window
from wavespan.schemas.wspan.batches import batch_in, table_of
from wavespan.schemas.wspan.blocks import Header
from wavespan.schemas.wspan.table import Numbers, Table, Texts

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
            ids = self._listed[table]
            is_dense = ids == list(range(1, len(ids) + 1))
            self._sorted[table] = np.arange(len(ids) + 1) if is_dense else np.unique([0, *ids])
        return self._sorted[table]

    def _cleared(self, name: str, ids: Array) -> Array | None:
        """None if all are known."""
        known = self._of(TABLE_OF_FIELD[name])
        highest = int(ids[ids.argmax()])  # quicker than `max` for a few rows
        if highest < len(known) and known[highest] == highest:
            return None
        lowest = int(ids[ids.argmin()])
        first, after = known.searchsorted(lowest), known.searchsorted(highest + 1)
        if after - first > highest - lowest or is_all(is_known := np.isin(ids, known[first:after])):
            return None
        return np.asarray(ids * is_known)

    def clear_table(self, table: Table) -> None:
        for name in _id_fields(table.kind).intersection(table.columns) if self._listed else ():
            ids: Numbers = table.columns[name]
            if len(ids) == 1 and (not ids[0] or ids[0] in self._listed[TABLE_OF_FIELD[name]]):
                continue
            if (cleared := self._cleared(name, np.asarray(ids))) is not None:
                table.columns[name] = cleared.data

    def cleared_batch(self, kind: type[Record], batch: pa.RecordBatch) -> pa.RecordBatch:
        for name in _id_fields(kind).intersection(batch.schema.names) if self._listed else ():
            if (cleared := self._cleared(name, column(batch, name))) is not None:
                batch = with_column(batch, name, cleared)
        return batch


def _table_of(block: EventBlock, known: _KnownIds, names: Sequence[str] | None = None) -> Table:
    table = block.load(names)
    if table.times() != (block.header.first, block.header.last, 0):
        raise block.refusal("its times are not those of its header")
    known.clear_table(table)
    return table


def _few_rows_of(block: EventBlock, known: _KnownIds) -> FewRows:
    kind, rows, columns = table = _table_of(block, known)
    starts, end = table.numbers("start"), "end" if "end" in columns else "start"
    order = start_order(np.asarray(starts), lambda: np.asarray(table.numbers(end)))
    if order is None:
        return FewRows(table)
    if any(isinstance(each, Texts) for each in columns.values()):
        return FewRows(table_of(kind, take(batch_in(table), order)))
    varying = (name for name, values in columns.items() if len(values) == rows)
    ordered = {name: np.asarray(columns[name]).take(order).data for name in varying}
    return FewRows(Table(kind, rows, columns | ordered))


def _chunk_of(block: EventBlock, was_skipped: bool, known: _KnownIds) -> Chunk:
    def load(names: Sequence[str] | None) -> pa.RecordBatch:
        if was_skipped and block.is_damaged():
            return make_batch(block.layout.kind, 0, {}, names)
        return batch_in(_table_of(block, known, names), names)

    return Chunk(Window(block.header.first, block.header.last), block.header.rows, load)


def _with_known_ids(chunk: Chunk, kind: type[Record], known: _KnownIds) -> Chunk:
    return chunk._replace(load=lambda names: known.cleared_batch(kind, chunk.load(names)))


def may_wait(header: Header, section: Section) -> bool:
    """Whether a block of events need not be read until its rows are."""
    may_vanish = section.catalogue.is_forked_worker and not section.is_converted  # in a ring
    return 0 < header.first <= header.last < LATEST_TIME_NS and not may_vanish


class Assembly:
    """Gathers one process's events. Packed blocks stay where they are until they are needed."""

    def __init__(self, spill: Spill) -> None:
        self._spill = spill
        self._chunks: dict[type[Record], list[Chunk]] = defaultdict(list)
        self._small: dict[type[Record], EventBlock] = {}  # the last block of a few rows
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
            if block.header.rows <= FEW_ROWS and not was_skipped:
                self._small[block.layout.kind] = block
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

    def _events(self, kind: type[Record]) -> Events:
        events = events_of(chunks := self._chunks[kind], names_of(kind))
        if len(chunks) > 1 or kind not in self._small:
            return events
        return events.with_at_once(functools.partial(_few_rows_of, self._small[kind], self._known))

    def finish(self, catalogue: Catalogue) -> ProcessTrace:
        """The trace, which takes over the catalogue."""
        catalogue.count_loss(IMPOSSIBLE_TIME, self._impossible)
        _mend(catalogue)
        if (name := catalogue.properties.pop(_COMMON_THREAD_NAME, None)) is not None:
            self._enter_common_threads(catalogue, name)
        self._known.settle(catalogue)
        return ProcessTrace(catalogue, {kind: self._events(kind) for kind in self._chunks})
