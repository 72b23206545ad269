"""Shows hardware counter values on their dispatches, as `attribute.NAME` columns."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import ATTRIBUTE_PREFIX, column, nullable
from wavespan.schemas.records.gpu import CounterValue, Dispatch, Untimed
from wavespan.schemas.trace import Events, ProcessTrace, Request, Window

_MOST_CELLS = 1 << 21  # dispatches times counters in one batch


def _counter_ids(process: ProcessTrace) -> list[int]:
    ids: set[int] = set()
    for batch in process.batches(CounterValue, ["name"]):
        ids.update(np.unique(column(batch, "name")).tolist())
    return sorted(ids - {0})


def _joined(process: ProcessTrace, counters: list[int], batch: pa.RecordBatch) -> pa.RecordBatch:
    """A counter value starts with its dispatch, so only those of this stretch need reading."""
    starts, ids = column(batch, "start"), column(batch, "id")
    by_id = np.argsort(ids)
    sums = np.zeros((len(counters), batch.num_rows))
    present = np.zeros(sums.shape, np.bool_)
    window = Window(int(starts[0]), int(starts[-1]))
    for values in process.batches(CounterValue, ["dispatch", "name", "value"], window):
        owners, names = column(values, "dispatch"), column(values, "name")
        rows = by_id[np.searchsorted(ids[by_id], owners).clip(max=len(ids) - 1)]
        ours = (ids[rows] == owners) & (names > 0)
        cells = np.searchsorted(counters, names[ours]), rows[ours]
        with np.errstate(all="ignore"):  # derived counters can be infinite
            np.add.at(sums, cells, column(values, "value")[ours])
        present[cells] = True
    keys = [ATTRIBUTE_PREFIX + process.catalogue.names[counter].text for counter in counters]
    columns = [*batch.columns, *(nullable(sums[row], present[row]) for row in range(len(keys)))]
    return pa.RecordBatch.from_arrays(columns, names=batch.schema.names + keys)


def with_counter_attributes(process: ProcessTrace) -> ProcessTrace:
    """They come with a read of all columns. A counter's hardware instances are summed."""
    if CounterValue not in process.events:
        return process
    counters = functools.cache(lambda: _counter_ids(process))

    def with_attributes(events: Events) -> Events:
        def read(request: Request) -> Iterator[pa.RecordBatch]:
            if request.columns is not None:
                yield from events.read(request)
                return
            rows = max(_MOST_CELLS // max(len(counters()), 1), 1)
            for batch in events.read(request):
                for first in range(0, batch.num_rows, rows):
                    yield _joined(process, counters(), batch.slice(first, rows))

        return dataclasses.replace(events, read=read)

    events = {
        kind: with_attributes(events) if kind in (Dispatch, Untimed) else events
        for kind, events in process.events.items()
    }
    return dataclasses.replace(process, events=events)
