"""Keeps the few records of a small process decoded while one reader after another asks for them."""

import dataclasses
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from ..trace import Events, ProcessTrace, Request
from .few_rows import FEW_ROWS, FewRows

_MOST_BYTES = 16 << 20
_ROW_BYTES = 160  # more than any kind's, but for texts


def held_together(processes: Iterable[ProcessTrace]) -> Iterator[list[ProcessTrace]]:
    """Runs of processes whose records stay decoded while several readers go through the run.

    A reader is a fifth quicker in such a run than in one process, as the CPU's caches stay warm.
    """
    run: list[ProcessTrace] = []
    size = 0
    for process in processes:
        own = _ROW_BYTES * sum(events.rows for events in process.events.values())
        if run and size + own > _MOST_BYTES:
            yield run
            run, size = [], 0
        run.append(process)
        size += own
    yield run


def decode_ahead(run: list[ProcessTrace]) -> None:
    """For a run of which all will be read. It is quicker in one go than between other work."""
    for kind in dict.fromkeys(kind for process in run for kind in process.events):
        for process in run:
            if (events := process.events.get(kind)) and events.at_once:
                events.at_once()


class RecentReads:
    """The events that were read last, with all their columns. A trace's processes share one."""

    def __init__(self) -> None:
        # By the id of what gave them, which is held too. The oldest come first.
        self._held: dict[int, tuple[object, Any, int]] = {}
        self._bytes = 0
        self._lock = threading.Lock()

    def __call__(self, process: ProcessTrace) -> ProcessTrace:
        """A stage. It must precede those that add columns on request."""
        few = {k: self._holding(v) for k, v in process.events.items() if v.rows <= FEW_ROWS}
        return dataclasses.replace(process, events={**process.events, **few})

    def _holding(self, events: Events) -> Events:
        if events.at_once is None:
            return Events(partial(self._read, events), events.rows, events.window)
        at_once = partial(self._at_once, events.at_once)

        def read(request: Request) -> Iterator[pa.RecordBatch]:
            asked, own = request.window, events.window
            if not (asked and own) or own.overlaps(asked):
                yield at_once().batch(request.columns)

        return Events(read, events.rows, events.window).with_at_once(at_once)

    def _hold(self, source: object, rows: FewRows | list[pa.RecordBatch], size: int) -> None:
        with self._lock:
            self._held[id(source)] = source, rows, size
            self._bytes += size
            while self._bytes > _MOST_BYTES and self._held:
                self._bytes -= self._held.pop(next(iter(self._held)))[2]

    def _at_once(self, decode: Callable[[], FewRows]) -> FewRows:
        known = self._held.get(id(decode))
        rows: FewRows = known[1] if known else decode()
        if not known:
            self._hold(decode, rows, rows.size)
        return rows

    def _read(self, events: Events, request: Request) -> Iterator[pa.RecordBatch]:
        if known := self._held.get(id(events)):
            yield from known[1]
        elif request.window:
            yield from events.read(request)  # which may pass over most blocks
        else:
            batches = list(events.read(Request()))
            self._hold(events, batches, sum(batch.get_total_buffer_size() for batch in batches))
            yield from batches
