"""Adds the stretches in which each agent ran at least one kernel."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa

from wavespan.schemas.arrow import column, make_batch
from wavespan.schemas.records.derived import Busy
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.pauses import Unrecorded
from wavespan.schemas.streams.intervals import Intervals, groups
from wavespan.schemas.streams.lookup import agent_of_queue
from wavespan.schemas.streams.ordering import sort_batch
from wavespan.schemas.trace import Events, ProcessTrace, Request, Window

_MOST_STRETCHES = 100_000  # per agent; more would double a big trace and show nothing new


def _stretches(process: ProcessTrace, gap_ns: int) -> Iterator[pa.RecordBatch]:
    agent_of = agent_of_queue(process.catalogue)
    parts: dict[int, list[Intervals]] = defaultdict(list)
    for batch in process.batches(Dispatch, ["start", "end", "queue"]):
        starts, ends = column(batch, "start"), column(batch, "end")
        for agent, rows in groups(agent_of[column(batch, "queue")]):
            parts[agent].append(Intervals.of_sorted(starts[rows], ends[rows], gap_ns))
    for agent in sorted(parts.keys() - {0}):
        starts, ends = Intervals.union(parts[agent], gap_ns)
        yield make_batch(Busy, len(starts), {"start": starts, "end": ends, "agent": agent})


def _recorded_ns(process: ProcessTrace, window: Window) -> int:
    """How much of the window lies outside the pauses."""
    pauses = Intervals.union(
        (column(batch, "start").clip(*window), column(batch, "end").clip(*window))
        for batch in process.batches(Unrecorded, ["start", "end"])
    )
    return window.last - window.first - pauses.length


def with_busy(process: ProcessTrace) -> ProcessTrace:
    """The union is exact for a small trace. In a big one, short gaps are closed, with a note."""
    dispatches = process.events.get(Dispatch)
    if not dispatches or not dispatches.window:
        return process
    catalogue, gap_ns = process.catalogue.copy(), 0
    if dispatches.rows > _MOST_STRETCHES:
        # A power of ten, so that the processes of one run share the note.
        gap_ns = 10 ** len(str(_recorded_ns(process, dispatches.window) // _MOST_STRETCHES))
        catalogue.note(
            f"A GPU's busy track leaves out gaps of up to {gap_ns / 1000:,.15g} µs. "
            "Its queues and `summary` have them all."
        )

    def read(_request: Request) -> Iterator[pa.RecordBatch]:
        if batches := list(_stretches(process, gap_ns)):
            yield sort_batch(pa.concat_batches(batches))

    agents = len(set(agent_of_queue(catalogue)[1:].tolist()))
    busy = Events(read, min(dispatches.rows, agents * (_MOST_STRETCHES + 1)), dispatches.window)
    return dataclasses.replace(process, catalogue=catalogue).with_events(Busy, busy)
