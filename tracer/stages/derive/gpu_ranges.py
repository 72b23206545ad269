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


def _launches(process: ProcessTrace, ownership: Ownership) -> Iterator[pa.RecordBatch]:
    """Dispatches with their launch as `start`, in that order."""
    agent_of, spill = agent_of_queue(process.catalogue), Spill()
    chunks: list[Chunk] = []
    for batch in process.batches(Dispatch, ["start", "end", "launch", "thread", "queue"]):
        times = ownership.launch_times(Dispatch, batch)
        columns = {
            "start": to_arrow(times),
            "gpu_start": batch.column("start"),
            "gpu_end": batch.column("end"),
            "thread": batch.column("thread"),
            "agent": to_arrow(agent_of[column(batch, "queue")].astype(np.uint32)),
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
    """Markers, and for each agent the first start, last end, count and time of their kernels."""

    def __init__(self, markers: pa.RecordBatch, figures: dict[int, Array] | None = None) -> None:
        self.markers = markers
        self._figures = figures or {}

    def add(self, launches: pa.RecordBatch, launched: Launches) -> None:
        """Credit each launch to the ranges that own it."""
        for claim in launched.claims(self.markers):
            for agent, rows in groups(column(launches, "agent")[claim.launches]):
                part = claim._replace(launches=claim.launches[rows], times=claim.times[rows])
                self._credit(part, agent, launches)

    def _credit(self, claim: Claim, agent: int, launches: pa.RecordBatch) -> None:
        starts, ends = (column(launches, name)[claim.launches] for name in ("gpu_start", "gpu_end"))
        # A launch at the moment where one range ends and the next begins belongs to the next.
        lows, highs = (np.searchsorted(claim.times, edges) for edges in (claim.starts, claim.ends))
        ranges, lows, highs = (values[highs > lows] for values in (claim.ranges, lows, highs))
        if not len(ranges):
            return
        if agent not in self._figures:
            self._figures[agent] = np.zeros((4, self.markers.num_rows), np.int64)
            self._figures[agent][0] = _NEVER
        first, last, count, total = self._figures[agent]
        first[ranges] = np.minimum(first[ranges], _over_runs(np.minimum, starts, lows, highs))
        last[ranges] = np.maximum(last[ranges], _over_runs(np.maximum, ends, lows, highs))
        count[ranges] += highs - lows
        elapsed = np.concatenate(([0], np.cumsum(ends - starts)))
        total[ranges] += elapsed[highs] - elapsed[lows]

    def part(self, rows: Array) -> "_OpenRanges":
        """The ranges that a mask picks."""
        figures = {agent: values[:, rows] for agent, values in self._figures.items()}
        return _OpenRanges(take(self.markers, rows), figures)

    def projected(self) -> Iterator[pa.RecordBatch]:
        """The ranges that have kernels, as `GpuRange` rows."""
        for agent, figures in self._figures.items():
            used = figures[2] > 0
            markers = take(self.markers, used)
            values = dict(
                zip(("start", "end", "kernels", "kernel_ns"), figures[:, used], strict=True)
            )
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

    agents = len(np.unique(agent_of_queue(process.catalogue)[1:]))
    ranges = Events(
        lambda request: ordered().read(request), markers.rows * agents, dispatches.window
    )
    catalogue = process.catalogue.copy()
    if ownership.by_run_time():
        catalogue.note(BY_RUN_TIME)
    return dataclasses.replace(process.with_events(GpuRange, ranges), catalogue=catalogue)
