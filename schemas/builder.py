"""Builds a process's trace from records that come in any order."""

import dataclasses
from collections import defaultdict
from collections.abc import Hashable
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from .arrow import batch_of, column, distinct, ends_of, make_batch, schema_of, take
from .catalogue import Catalogue
from .fields import Record
from .losses import IMPOSSIBLE_TIME, IMPOSSIBLE_VALUE
from .records.identity import Agent, Kernel, Location, Name, Process, Queue, Stream, Thread
from .streams.ordering import BATCH_ROWS, Chunk, events_of, spilled
from .streams.spill import Spill
from .times import check_times
from .trace import ProcessTrace

_Entry = TypeVar("_Entry", Agent, Queue, Stream, Kernel, Name, Location)

_APPENDED_ROWS = 1 << 13  # record objects take about 1 KB each


def plausible(kind: type[Record], batch: pa.RecordBatch) -> pa.RecordBatch:
    """The rows whose times can be true."""
    possible = np.empty(batch.num_rows, np.bool_)
    times = check_times(kind, column(batch, "start"), ends_of(batch), possible)
    return take(batch, possible) if times.impossible else batch


class ProcessBuilder:
    """Gives out dense ids, drops and counts impossible records, and spills the rest to disk."""

    def __init__(self, process: Process, spill: Spill | None = None) -> None:
        self.catalogue = Catalogue(process)
        self._spill = spill or Spill()
        self._ids: dict[type[Record], dict[Hashable, int]] = defaultdict(dict)
        self._appended: dict[type[Record], list[Record]] = defaultdict(list)
        self._batches: dict[type[Record], list[pa.RecordBatch]] = defaultdict(list)
        self._chunks: dict[type[Record], list[Chunk]] = defaultdict(list)

    def intern(self, key: Hashable, entry: _Entry) -> int:
        """The id of what the input knows as `key`. The first time, `entry` is entered under it."""
        ids = self._ids[type(entry)]
        if key not in ids:
            ids[key] = len(ids) + 1
            self.catalogue.add(dataclasses.replace(entry, id=ids[key]))
        return ids[key]

    def id_of(self, kind: type[Record], key: Hashable) -> int:
        """The id that `intern` gave for `key`, or 0."""
        return self._ids[kind].get(key, 0)

    def name(self, text: str) -> int:
        """The id of a function's or counter's name."""
        return self.id_of(Name, text) or self.intern(text, Name(text=text))

    def append(self, record: Record) -> None:
        """Add one event."""
        records = self._appended[type(record)]
        records.append(record)
        if len(records) >= _APPENDED_ROWS:
            self._add_appended(type(record))

    def add(self, kind: type[Record], rows: int, **columns: Any) -> None:
        """Add many events, as `make_batch` takes them. Values must fit their fields."""
        self.add_batch(kind, make_batch(kind, rows, columns))

    def add_batch(self, kind: type[Record], batch: pa.RecordBatch) -> None:
        """Add a batch that has all the kind's columns."""
        kept = plausible(kind, batch)
        self.catalogue.count_loss(IMPOSSIBLE_TIME, batch.num_rows - kept.num_rows)
        if not kept.num_rows:
            return
        if "thread" in kept.schema.names:
            for thread in distinct(column(kept, "thread")):
                if thread:
                    self.catalogue.threads.setdefault(thread, Thread(thread))
        self._batches[kind].append(kept)
        if sum(waiting.num_rows for waiting in self._batches[kind]) >= BATCH_ROWS:
            self._spill_batches(kind)

    def flush(self) -> None:
        """Move all rows to disk, so that memory does not grow with a file's processes."""
        for kind in list(self._appended):
            self._add_appended(kind)
        for kind in list(self._batches):
            self._spill_batches(kind)

    def finish(self) -> ProcessTrace:
        """The trace of all that was added."""
        self.flush()
        events = {
            kind: events_of(chunks, schema_of(kind).names) for kind, chunks in self._chunks.items()
        }
        return ProcessTrace(self.catalogue, events)

    def _add_appended(self, kind: type[Record]) -> None:
        self._add_fitting(kind, self._appended.pop(kind))

    def _add_fitting(self, kind: type[Record], records: list[Record]) -> None:
        """Add the records, halving the list to find those with a value too big for its field."""
        try:
            batch = batch_of(kind, records)
        except OverflowError:
            if len(records) == 1:
                self.catalogue.count_loss(IMPOSSIBLE_VALUE)
            else:
                self._add_fitting(kind, records[: len(records) // 2])
                self._add_fitting(kind, records[len(records) // 2 :])
        else:
            self.add_batch(kind, batch)

    def _spill_batches(self, kind: type[Record]) -> None:
        self._chunks[kind] += spilled(pa.concat_batches(self._batches.pop(kind)), self._spill)
