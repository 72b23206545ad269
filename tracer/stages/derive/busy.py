"""Adds the stretches in which each agent ran at least one kernel."""

import dataclasses
from collections import defaultdict, deque
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import Array, column, make_batch
from wavespan.schemas.records.derived import Busy
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.pauses import Unrecorded
from wavespan.schemas.streams.intervals import Intervals, groups
from wavespan.schemas.streams.lookup import agent_of_queue
from wavespan.schemas.streams.ordering import sort_batch
from wavespan.schemas.times import LATEST_TIME_NS
from wavespan.schemas.trace import Events, ProcessTrace, Request, Window

_COLUMNS = ("start", "end", "queue")
MOST_STRETCHES = 100_000  # per agent; more would double a big trace and show nothing new


def _union(starts: Array, ends: Array, gap_ns: int) -> Intervals:
    """A stretch can begin only well after the kernel before has ended, which few kernels do."""
    firsts = np.append(0, np.flatnonzero(starts[1:] - ends[:-1] > gap_ns) + 1)
    return Intervals.of_sorted(starts[firsts], np.maximum.reduceat(ends, firsts), gap_ns)


class _Stretches:
    """Found while an output reads the dispatches, which saves unpacking them a second time."""

    def __init__(self, process: ProcessTrace, gap_ns: int) -> None:
        self._process, self._gap_ns = process, gap_ns
        self._parts: dict[int, list[Intervals]] | None = None  # by agent, of the last whole read
        # Each of the output's parts is moved a `_stride` further, so that no stretch joins two.
        self._cuts = np.array(process.catalogue.cuts, np.int64)
        self._first, last = process.events[Dispatch].window or (0, 0)
        self._stride = 2 * (last - self._first + 1) + gap_ns

    def read_dispatches(self, request: Request) -> Iterator[pa.RecordBatch]:
        batches = self._process.events[Dispatch].read(request)
        return self._noted(batches) if request == Request() else batches

    def _noted(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        agent_of = agent_of_queue(self._process.catalogue)
        parts: dict[int, list[Intervals]] = defaultdict(list)
        for batch in batches:
            starts, ends, queues = (column(batch, name) for name in _COLUMNS)
            if len(self._cuts):
                moves = self._cuts.searchsorted(starts, "right") * self._stride
                starts, ends = starts + moves, ends + moves
            agents = agent_of[queues.min() : int(queues.max()) + 1]
            is_one = agents.min() == agents.max()
            for agent, rows in groups(agents if is_one else agent_of.take(queues)):
                parts[agent].append(_union(starts[rows], ends[rows], self._gap_ns))
            yield batch
        self._parts = parts

    def read(self, _request: Request) -> Iterator[pa.RecordBatch]:
        if self._parts is None:
            deque(self._noted(self._process.batches(Dispatch, _COLUMNS)), maxlen=0)
        parts, self._parts = self._parts or {}, None  # so that only one process's are held
        batches = []
        for agent in sorted(parts.keys() - {0}):
            starts, ends = Intervals.union(parts[agent], self._gap_ns)
            if len(self._cuts):
                moves = (starts - self._first) // self._stride * self._stride
                starts, ends = starts - moves, ends - moves
            columns = {"start": starts, "end": ends, "agent": agent}
            batches.append(make_batch(Busy, len(starts), columns))
        if batches:
            yield sort_batch(pa.concat_batches(batches))


def _recorded_ns(process: ProcessTrace, window: Window) -> int:
    """How much of the window lies outside the pauses."""
    pauses = Intervals.union(
        (column(batch, "start").clip(*window), column(batch, "end").clip(*window))
        for batch in process.batches(Unrecorded, ["start", "end"])
    )
    return window.last - window.first - pauses.length


def takes_cuts(process: ProcessTrace) -> bool:
    """Whether its busy track is the same in parts that are made together as in those made apart."""
    if not ((dispatches := process.events.get(Dispatch)) and dispatches.window):
        return True
    first, last = dispatches.window
    strides = 2 * (last - first + 1) * len(process.catalogue.cuts)
    return dispatches.rows <= MOST_STRETCHES and strides < LATEST_TIME_NS


def with_busy(process: ProcessTrace) -> ProcessTrace:
    """The union is exact for a small trace. In a big one, short gaps are closed, with a note."""
    dispatches = process.events.get(Dispatch)
    if not dispatches or not dispatches.window:
        return process
    catalogue, gap_ns = process.catalogue.copy(), 0
    if dispatches.rows > MOST_STRETCHES:
        # A power of ten, so that the processes of one run share the note.
        gap_ns = 10 ** len(str(_recorded_ns(process, dispatches.window) // MOST_STRETCHES))
        catalogue.note(
            f"A GPU's busy track leaves out gaps of up to {gap_ns / 1000:,.15g} µs. "
            "Its queues and `summary` have them all."
        )

    agents = len(set(agent_of_queue(catalogue)[1:].tolist()))
    stretches = _Stretches(process, gap_ns)
    busy = Events(
        stretches.read, min(dispatches.rows, agents * (MOST_STRETCHES + 1)), dispatches.window
    )
    noted = dataclasses.replace(dispatches, read=stretches.read_dispatches)
    process = dataclasses.replace(process, catalogue=catalogue)
    return process.with_events(Dispatch, noted).with_events(Busy, busy)
