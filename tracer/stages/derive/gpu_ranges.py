"""Projects marker ranges onto the GPUs, by the kernels that they own.

Dispatches are put in launch order on disk, and swept together with the ranges that are open.
"""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import Array, column, make_batch, schema_of, take, to_arrow
from wavespan.schemas.records.derived import GpuRange
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.host import Marker
from wavespan.schemas.streams.intervals import groups
from wavespan.schemas.streams.lookup import agent_of_queue
from wavespan.schemas.streams.ordering import Chunk, events_of, in_start_order, spilled, with_last
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Events, ProcessTrace, Window
from wavespan.stages.owners.lanes import Claim
from wavespan.stages.owners.rule import BY_RUN_TIME, Launches, Ownership, has_ranges, owned

_NEVER = np.iinfo(np.int64).max
_AGENT_BITS = 32


def _launches(process: ProcessTrace, ownership: Ownership) -> Iterator[pa.RecordBatch]:
    """Dispatches with their launch as `start`, in that order.

    A `place` is an agent in one of the output's parts, whose number is in the high bits.
    """
    cuts = np.array(process.catalogue.cuts, np.int64)
    agent_of, spill = agent_of_queue(process.catalogue), Spill()
    chunks: list[Chunk] = []
    for batch in process.batches(Dispatch, ["start", "end", "launch", "thread", "queue"]):
        times = ownership.launch_times(Dispatch, batch)
        places = agent_of.take(column(batch, "queue"))
        if len(cuts):
            places |= cuts.searchsorted(column(batch, "start"), "right") << _AGENT_BITS
        columns = {
            "start": to_arrow(times),
            "gpu_start": batch.column("start"),
            "gpu_end": batch.column("end"),
            "thread": batch.column("thread"),
            "place": to_arrow(places),
        }
        launches = pa.RecordBatch.from_arrays(list(columns.values()), names=list(columns))
        chunks += spilled(take(launches, times > 0), spill)
    return in_start_order(chunks)


def _over_runs(reduction: np.ufunc, values: Array, lows: Array, highs: Array) -> Array:
    """The reduction of each `values[low:high]`, none of which is empty."""
    bounds = np.empty(2 * len(lows), np.intp)
    bounds[::2], bounds[1::2] = lows, highs
    return np.asarray(reduction.reduceat(np.concatenate((values, values[:1])), bounds)[::2])


class _OpenRanges:
    """Markers, and for each place the first start, last end, count and time of their kernels."""

    def __init__(self, markers: pa.RecordBatch, figures: dict[int, Array] | None = None) -> None:
        self.markers = markers
        self._figures = figures or {}

    def add(self, launches: pa.RecordBatch, launched: Launches) -> None:
        """Credit each launch to the ranges that own it."""
        places, starts, ends = (column(launches, n) for n in ("place", "gpu_start", "gpu_end"))
        for claim in launched.claims(self.markers):
            for place, rows in groups(places[claim.launches]):
                own = claim.launches[rows]
                self._credit(claim, place, claim.times[rows], starts[own], ends[own])

    def _credit(self, claim: Claim, place: int, times: Array, starts: Array, ends: Array) -> None:
        # A launch at the moment where one range ends and the next begins belongs to the next.
        lows, highs = times.searchsorted(claim.starts), times.searchsorted(claim.ends)
        if not len(used := (highs > lows).nonzero()[0]):
            return
        ranges, lows, highs = claim.ranges[used], lows[used], highs[used]
        if place not in self._figures:
            self._figures[place] = np.zeros((4, self.markers.num_rows), np.int64)
            self._figures[place][0] = _NEVER
        first, last, count, total = self._figures[place]
        first[ranges] = np.minimum(first[ranges], _over_runs(np.minimum, starts, lows, highs))
        last[ranges] = np.maximum(last[ranges], _over_runs(np.maximum, ends, lows, highs))
        count[ranges] += highs - lows
        elapsed = np.concatenate(([0], (ends - starts).cumsum()))
        total[ranges] += elapsed[highs] - elapsed[lows]

    def part(self, rows: Array) -> "_OpenRanges":
        """The ranges that a mask picks."""
        figures = {place: values[:, rows] for place, values in self._figures.items()}
        return _OpenRanges(take(self.markers, rows), figures)

    def projected(self) -> Iterator[pa.RecordBatch]:
        """The ranges that have kernels, as `GpuRange` rows. An agent's come together."""
        places = np.array(list(self._figures), np.int64)
        agents = places & (1 << _AGENT_BITS) - 1
        for agent in dict.fromkeys(agents.tolist()):
            figures = np.array([self._figures[each] for each in places[agents == agent].tolist()])
            layers, rows = figures[:, 2].nonzero()
            is_each_once = len(figures) == 1 and len(rows) == self.markers.num_rows
            markers = self.markers if is_each_once else take(self.markers, rows)
            names = ("start", "end", "kernels", "kernel_ns")
            values = dict(zip(names, figures[layers, :, rows].T, strict=True))
            values |= {"marker": markers.column("id"), "agent": agent}
            values |= {name: markers.column(name) for name in ("text", "depth")}
            yield make_batch(GpuRange, markers.num_rows, values)


def project(process: ProcessTrace) -> Iterator[pa.RecordBatch]:
    """The process's `GpuRange` rows, in no order. Some batches may be empty."""
    if not (has_ranges(process) and Dispatch in process.events):
        return
    ownership, markers = owned(process).ownership, None
    active: list[_OpenRanges] = []
    read_until = 0  # every marker that starts before this has been read
    for launches, is_last in with_last(_launches(process, ownership)):
        if markers is None:
            onwards = Window(int(column(launches, "start")[0]), _NEVER)
            markers = map(ownership.with_reach, ownership.ranges(window=onwards))
        latest = int(column(launches, "start")[-1])
        launched = Launches(ownership, column(launches, "thread"), column(launches, "start"))
        waiting, active = active, []
        while waiting or read_until <= latest:
            if waiting:
                ranges = waiting.pop()
            elif (batch := next(markers, None)) is not None:
                ranges, read_until = _OpenRanges(batch), int(column(batch, "start")[-1])
            else:
                break
            ranges.add(launches, launched)
            if is_last:
                yield from ranges.projected()
                continue
            ended = column(ranges.markers, "end") <= latest
            yield from ranges.part(ended).projected()
            if not ended.all():
                active.append(ranges.part(~ended))


def with_gpu_ranges(process: ProcessTrace) -> ProcessTrace:
    """The projection is made when it is first read."""
    if not (has_ranges(process) and Dispatch in process.events):
        return process
    ownership = owned(process).ownership
    markers, dispatches = ownership.whole.events[Marker], process.events[Dispatch]

    @functools.cache
    def ordered() -> Events:
        spill = Spill()
        chunks = [chunk for batch in project(process) for chunk in spilled(batch, spill)]
        return events_of(chunks, schema_of(GpuRange).names)

    places = len(np.unique(agent_of_queue(process.catalogue)[1:])) * (
        len(process.catalogue.cuts) + 1
    )
    ranges = Events(
        lambda request: ordered().read(request), markers.rows * places, dispatches.window
    )
    catalogue = process.catalogue.copy()
    if ownership.by_run_time():
        catalogue.note(BY_RUN_TIME)
    return dataclasses.replace(process.with_events(GpuRange, ranges), catalogue=catalogue)
