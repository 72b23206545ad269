"""Projects marker ranges onto the GPUs, by the kernels that they own.

Dispatches are put in launch order on disk, and swept together with the ranges that are open.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import (
    Array,
    column,
    has_column,
    make_batch,
    numbers_to_batch,
    schema_of,
    take,
)
from wavespan.schemas.records.derived import GpuRange
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.host import Marker
from wavespan.schemas.streams.intervals import groups
from wavespan.schemas.streams.lookup import agent_of_queue
from wavespan.schemas.streams.masks import is_all
from wavespan.schemas.streams.ordering import Chunk, events_of, in_start_order, spilled, with_last
from wavespan.schemas.streams.spill import Columns, Spill
from wavespan.schemas.trace import Events, ProcessTrace, Window
from wavespan.stages.owners.lanes import Claim
from wavespan.stages.owners.rule import BY_RUN_TIME, Launches, Ownership, has_ranges, owned

_NEVER = np.iinfo(np.int64).max
_AGENT_BITS = 32


def _launches(process: ProcessTrace, ownership: Ownership) -> Iterator[Columns]:
    """Dispatches with their launch as `start`, in that order.

    A `place` is an agent in one of the output's parts, whose number is in the high bits.
    """
    cuts = np.array(process.catalogue.cuts, np.int64)
    agent_of, spill = agent_of_queue(process.catalogue), Spill()
    chunks: list[Chunk] = []
    batches = process.columns(Dispatch, ["start", "end", "launch", "thread", "queue"])
    for batch, is_last in with_last(batches):
        times, starts = batch[ownership.placed_by(Dispatch)], batch["start"]
        places = agent_of.take(batch["queue"])
        if len(cuts):
            places |= cuts.searchsorted(starts, "right") << _AGENT_BITS
        launches = {
            "start": times,
            "gpu_start": starts,
            "gpu_end": batch["end"],
            "thread": batch["thread"],
            "place": places,
        }
        if is_last and not chunks and times[0] > 0 and is_all(times[1:] >= times[:-1]):
            yield launches
            return
        chunks += spilled(take(numbers_to_batch(launches), times > 0), spill)
    for ordered in in_start_order(chunks):
        yield {name: column(ordered, name) for name in ordered.schema.names}


def _over_runs(reduction: np.ufunc, values: Array, lows: Array, highs: Array) -> Array:
    """The reduction of each `values[low:high]`, none of which is empty."""
    bounds = np.empty(2 * len(lows), np.intp)
    bounds[::2], bounds[1::2] = lows, highs
    return np.asarray(reduction.reduceat(np.concatenate((values, values[:1])), bounds)[::2])


class Projection(NamedTuple):
    """Some ranges, and the `start`, `end`, `kernels` and `kernel_ns` of each on one GPU."""

    agent: int
    markers: pa.RecordBatch
    figures: Columns

    def batch(self) -> pa.RecordBatch:
        """As `GpuRange` rows."""
        values = {name: self.markers.column(name) for name in ("text", "depth")}
        values |= {"marker": self.markers.column("id"), "agent": self.agent}
        return make_batch(GpuRange, self.markers.num_rows, values | self.figures)


class _OpenRanges:
    """Markers, and for each place the first start, last end, count and time of their kernels."""

    def __init__(self, markers: pa.RecordBatch, figures: dict[int, Array] | None = None) -> None:
        self.markers = markers
        self._figures = figures or {}

    def add(self, launches: Columns, launched: Launches) -> None:
        """Credit each launch to the ranges that own it."""
        places, starts, ends = launches["place"], launches["gpu_start"], launches["gpu_end"]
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

    def projected(self) -> Iterator[Projection]:
        """The ranges that have kernels."""
        by_agent: dict[int, list[Array]] = {}
        for place, own in self._figures.items():
            by_agent.setdefault(place & (1 << _AGENT_BITS) - 1, []).append(own)
        for agent, parts in by_agent.items():
            figures = np.array(parts)
            layers, rows = figures[:, 2].nonzero()
            is_each_once = len(figures) == 1 and len(rows) == self.markers.num_rows
            markers = self.markers if is_each_once else take(self.markers, rows)
            names = ("start", "end", "kernels", "kernel_ns")
            values = dict(zip(names, figures[layers, :, rows].T, strict=True))
            yield Projection(agent, markers, values)


def project(process: ProcessTrace) -> Iterator[Projection]:
    """The process's ranges that have kernels, in no order. Some projections may be empty."""
    if not (has_ranges(process) and Dispatch in process.events):
        return
    ownership, markers = owned(process).ownership, None
    active: list[_OpenRanges] = []
    read_until = 0  # every marker that starts before this has been read
    for launches, is_last in with_last(_launches(process, ownership)):
        if markers is None:
            onwards = Window(int(launches["start"][0]), _NEVER)
            markers = ownership.ranges(window=onwards)
        latest = int(launches["start"][-1])
        launched = Launches(ownership, launches["thread"], launches["start"])
        waiting, active = active, []
        while waiting or read_until <= latest:
            if waiting:
                ranges = waiting.pop()
            elif (batch := next(markers, None)) is not None:
                ranges, read_until = _OpenRanges(batch), int(column(batch, "start")[-1])
            else:
                break
            if not has_column(ranges.markers, "reach") and launched.need_reach(ranges.markers):
                ranges.markers = ownership.with_reach(ranges.markers)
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
        chunks = [chunk for each in project(process) for chunk in spilled(each.batch(), spill)]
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
