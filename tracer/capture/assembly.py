"""Makes a process's trace from a capture's blocks, whatever state they are in."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from wavespan.capture.archive import EventBlock, Section
from wavespan.schemas.arrow import Array, column, schema_of, with_column
from wavespan.schemas.builder import plausible
from wavespan.schemas.catalogue import TABLE_OF_FIELD, Catalogue
from wavespan.schemas.fields import Record
from wavespan.schemas.losses import (
    IMPOSSIBLE_TIME,
    THREAD_NAME_DROPPED,
)
from wavespan.schemas.records.identity import Thread
from wavespan.schemas.streams.ordering import Chunk, events_of, spilled
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.times import LATEST_TIME_NS
from wavespan.schemas.trace import Events, ProcessTrace, Window
from wavespan.schemas.wspan.batches import batch_in

_COMMON_THREAD_NAME = "common_thread_name"  # a property: the name of the threads without an entry
_MOST_COMMON_THREADS = 65536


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
        known = getattr(catalogue, TABLE_OF_FIELD[name])
        for entry in list(getattr(catalogue, table).values()):
            if getattr(entry, name) and getattr(entry, name) not in known:
                catalogue.add(dataclasses.replace(entry, **{name: 0}))


def _with_known_ids(events: Events, known: dict[str, Array]) -> Events:
    """Ids whose entries were lost become 0, which means unknown."""

    def clear_unknown(batch: pa.RecordBatch) -> pa.RecordBatch:
        for name in known.keys() & batch.schema.names:
            if batch.schema.field(name).type != pa.uint32():
                continue
            ids = column(batch, name)
            lowest, highest = int(ids.min()), int(ids.max())
            first, after = np.searchsorted(known[name], [lowest, highest + 1])
            if after - first <= highest - lowest:
                is_known = np.isin(ids, known[name][first:after])
                batch = batch if is_known.all() else with_column(batch, name, ids * is_known)
        return batch

    return events.mapped(clear_unknown)


def _chunk_of(block: EventBlock) -> Chunk:
    window = Window(block.header.first, block.header.last)

    def load(names: Sequence[str] | None) -> pa.RecordBatch:
        table = block.load(names)
        if table.times() != (*window, 0):
            raise block.refusal("its times are not those of its header")
        return batch_in(table, names)

    return Chunk(window, block.header.rows, load)


class Assembly:
    """Gathers one process's events. Packed blocks stay where they are until they are needed."""

    def __init__(self, spill: Spill) -> None:
        self._spill = spill
        self._chunks: dict[type[Record], list[Chunk]] = defaultdict(list)
        self._impossible = 0
        self.last_time = 0

    def _add(self, kind: type[Record], chunk: Chunk) -> None:
        self._chunks[kind].append(chunk)
        self.last_time = max(self.last_time, chunk.window.last)

    def add_block(self, block: EventBlock, section: Section) -> None:
        """Add a stored block of this section."""
        may_vanish = section.catalogue.is_forked_worker and not section.is_converted  # in a ring
        if 0 < block.header.first <= block.header.last < LATEST_TIME_NS and not may_vanish:
            self._add(block.layout.kind, _chunk_of(block))
        else:
            self.add_batch(block.layout.kind, batch_in(block.load()))

    def add_batch(self, kind: type[Record], batch: pa.RecordBatch) -> None:
        """Add rows that will not stay where they were read."""
        kept = plausible(kind, batch)
        self._impossible += batch.num_rows - kept.num_rows
        for chunk in spilled(kept, self._spill):
            self._add(kind, chunk)

    def _enter_common_threads(self, catalogue: Catalogue, name: str) -> None:
        ids: Array = np.empty(0, np.uint32)
        for kind, chunks in self._chunks.items():
            fields = schema_of(kind).names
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
        known = {
            name: np.array(sorted({0, *getattr(catalogue, table)}), np.int64)
            for name, table in TABLE_OF_FIELD.items()
        }
        events = {
            kind: _with_known_ids(events_of(chunks, schema_of(kind).names), known)
            for kind, chunks in self._chunks.items()
        }
        return ProcessTrace(catalogue, events)
