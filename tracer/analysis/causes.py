"""Why a GPU was idle.

Each moment of a gap goes to the first of these that was under way in the process whose work ended
it: the driver moving pages, a copy, a host thread waiting, that work not yet launched. What is
left, the work spent in its queue.
"""

import functools
import re
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from wavespan.analysis.spans import Cover
from wavespan.schemas.arrow import Array, column
from wavespan.schemas.fields import Record
from wavespan.schemas.records.driver import KfdEvent, KfdEventType
from wavespan.schemas.records.gpu import Copy
from wavespan.schemas.records.host import Api, Call
from wavespan.schemas.streams.backlog import Backlog
from wavespan.schemas.streams.keyed_table import Columns, KeyedTable
from wavespan.schemas.streams.lookup import by_id
from wavespan.schemas.streams.masks import is_all, is_any
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import ProcessTrace, Window
from wavespan.stages.owners.steps import GRAPH_LAUNCH

CAUSES = ("page_migration", "copy", "sync", "host_late", "queued", "unknown")
EVIDENCE = (KfdEvent, Copy, Call)  # without these, causes follow from the launch times alone

_WAITING_CALL = re.compile(r"(hip|cuda)\w*Synchronize")
_PAGING = [KfdEventType.PAGE_MIGRATION, KfdEventType.PAGE_FAULT, KfdEventType.QUEUE_EVICTION]
_IS_RUNTIME = np.isin(np.arange(256), [Api.HIP, Api.HSA, Api.RCCL, Api.ROCDECODE, Api.ROCJPEG])


def runtime_calls(process: ProcessTrace, window: Window | None, *more: str) -> Iterator[Columns]:
    """The `start`, `end` and `name` of the calls into AMD's libraries."""
    names = ["start", "end", "name", *more]
    for batch in process.columns(Call, [*names, "api"], window):
        if is_any(wanted := _IS_RUNTIME.take(batch["api"])):
            rows = slice(None) if is_all(wanted) else wanted
            yield {name: batch[name][rows] for name in names}


class HostCalls:
    """What a process's calls say about its gaps, or only about those in a window."""

    def __init__(self, process: ProcessTrace, window: Window | None = None) -> None:
        self.process, self.window = process, window
        self.waits = Backlog(Spill())
        self._returns = KeyedTable(self._read())

    def _named(self, pattern: re.Pattern[str]) -> Array:
        return by_id(self.process.catalogue.names, lambda n: bool(pattern.match(n.text)), bool)

    def _read(self) -> Iterator[tuple[Array, Columns]]:
        waiting, replaying = self._named(_WAITING_CALL), self._named(GRAPH_LAUNCH)
        for calls in runtime_calls(self.process, self.window, "correlation"):
            waits, known = waiting.take(calls["name"]), calls["correlation"] != 0
            if is_any(waits):
                self.waits.add({side: calls[side][waits] for side in ("start", "end")})
            rows = slice(None) if is_all(known) else known
            facts = {"returned": calls["end"][rows], "graph": replaying.take(calls["name"][rows])}
            yield calls["correlation"][rows], facts

    @functools.cached_property
    def _first_call(self) -> tuple[int, int]:
        """The lowest correlation id that was recorded, and when its call began."""
        for calls in runtime_calls(self.process, None, "correlation"):
            if len(rows := np.flatnonzero(calls["correlation"])):
                row = rows[calls["correlation"][rows].argmin()]
                return int(calls["correlation"][row]), int(calls["start"][row])
        return 0, 0

    def launched(self, gaps: Columns) -> Array:
        """From when, within each gap, the work that ended it is known to have been launched."""
        launches, ids, ends = gaps["launch"], gaps["correlation"], gaps["end"]
        times = np.where(launches > 0, launches, ends)
        if self._returns:
            _, call = self._returns.lookup(ids)
            # Once a graph has begun to run, its gaps are its own, even if its call is not over.
            times = np.maximum(times, call["returned"] * ~(call["graph"] & gaps["same_call"]))
        if Call in self.process.events and not is_all(launches != 0):
            # Ids count up, so a lower one was launched before the recording began.
            lowest, began = self._first_call
            times[(launches == 0) & (ids > 0) & (ids < lowest)] = began
        return np.asarray(np.minimum(np.maximum(times, gaps["start"]), ends))


class Causes:
    """Explains the gaps of one GPU that one process's work ended.

    A gap has a `start` and an `end`, the `launch` and `correlation` of the work that ended it, and
    `same_call`, which says whether the work before it came from that call too.
    """

    def __init__(self, calls: HostCalls, on_device: Array) -> None:
        """`on_device` says which of the process's agent ids stand for the GPU."""

        def pages(batch: pa.RecordBatch) -> Array:
            return np.isin(column(batch, "event"), _PAGING)

        def copies(batch: pa.RecordBatch) -> Array:
            agents, destinations = column(batch, "agent"), column(batch, "destination")
            return np.asarray(on_device[agents] | on_device[destinations] | (agents == 0))

        self._calls = calls
        paging = self._spans(KfdEvent, pages, "event")
        copying = self._spans(Copy, copies, "agent", "destination")
        self._paging, self._moving = Cover(paging), Cover(paging, copying)
        self._any = Cover(paging, copying, calls.waits)

    def _spans(
        self, kind: type[Record], counts: Callable[[pa.RecordBatch], Array], *names: str
    ) -> Backlog:
        spans, calls = Backlog(Spill()), self._calls
        for batch in calls.process.batches(kind, ["start", "end", *names], calls.window):
            rows = counts(batch)
            spans.add({side: column(batch, side)[rows] for side in ("start", "end")})
        return spans

    def split(self, gaps: Columns) -> tuple[Columns, Array]:
        """Each gap's time by cause, and when the host had done its part. Causes may be missing."""
        starts, ends, launched = gaps["start"], gaps["end"], self._calls.launched(gaps)
        unlaunched, parts = launched - starts, {"queued": ends - launched}
        if self._any and len(rows := np.flatnonzero(self._any.within(starts, ends))):
            first, middle, last = starts[rows], launched[rows], ends[rows]
            before, after = self._moving.within(first, middle), self._moving.within(middle, last)
            paging = self._paging.within(first, last)
            # Once the work is launched, a waiting host no longer holds it up.
            explained = self._any.within(first, middle)
            for cause, ns in zip(
                CAUSES, (paging, before + after - paging, explained - before), strict=False
            ):
                parts[cause] = np.zeros(len(starts), np.int64)
                parts[cause][rows] = ns
            unlaunched[rows] -= explained
            parts["queued"][rows] -= after
        late = unlaunched * (gaps["launch"] > 0)
        return parts | {"host_late": late, "unknown": unlaunched - late}, launched
