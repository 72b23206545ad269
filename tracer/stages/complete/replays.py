"""Counts a kernel once that its profiler ran several times, to read other counters each time.

All passes of such a kernel have one dispatch id, and each has its own times.
"""

import dataclasses

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import Array, column, take, with_column
from wavespan.schemas.records.gpu import CounterValue, Dispatch
from wavespan.schemas.streams.keyed_table import Columns, KeyedTable
from wavespan.schemas.streams.rewrite import rewritten
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import ProcessTrace

_NAME_BITS = 24  # of a catalogue's ids


def _times(batch: pa.RecordBatch) -> Columns:
    return {"began": column(batch, "start"), "ended": column(batch, "end")}


def _readings(batch: pa.RecordBatch) -> Array:
    """One counter of one dispatch. Its hardware instances may have a row each."""
    return np.asarray(column(batch, "dispatch") << np.uint64(_NAME_BITS) | column(batch, "name"))


def without_replays(process: ProcessTrace, spill: Spill) -> ProcessTrace:
    """Keep the first pass of each dispatch and counter, and give values their dispatch's times."""
    if not {Dispatch, CounterValue} <= process.events.keys():
        return process
    dispatches = KeyedTable(
        (column(batch, "id"), {**_times(batch), "kernel": column(batch, "kernel")})
        for batch in process.batches(Dispatch, ["start", "end", "id", "kernel"])
    )

    def first_pass(batch: pa.RecordBatch, field: str) -> tuple[Array, Columns]:
        """Which rows have other times than their dispatch's first pass, and that pass's."""
        ids = column(batch, field)
        found, first = dispatches.lookup(ids)
        same = found & (ids != 0) & (first["kernel"] == column(batch, "kernel"))
        return same & (first["began"] != column(batch, "start")), first

    values = process.batches(CounterValue, ["start", "dispatch", "kernel"])
    if not any(first_pass(batch, "dispatch")[0].any() for batch in values):
        return process
    readings = KeyedTable((_readings(b), _times(b)) for b in process.batches(CounterValue))

    def read_once(batch: pa.RecordBatch) -> pa.RecordBatch:
        _, earliest = readings.lookup(_readings(batch))
        unplaced = column(batch, "dispatch") == 0
        batch = take(batch, unplaced | (earliest["began"] == column(batch, "start")))
        later, first = first_pass(batch, "dispatch")
        for name, stored in (("start", "began"), ("end", "ended")):
            batch = with_column(batch, name, np.where(later, first[stored], column(batch, name)))
        return batch

    once = rewritten(process, CounterValue, read_once, spill)
    once = rewritten(once, Dispatch, lambda batch: take(batch, ~first_pass(batch, "id")[0]), spill)
    repeats = sum(events.rows - once.events[kind].rows for kind, events in process.events.items())
    catalogue = process.catalogue.copy()
    if repeats:
        catalogue.note(
            "Kernels were run again to read more counters. Each kernel and each counter counts "
            f"once, with its first pass. The {repeats:,} record(s) that repeat them are left out."
        )
    return dataclasses.replace(once, catalogue=catalogue)
