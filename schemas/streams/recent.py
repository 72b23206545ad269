"""Keeps the few records of a small process decoded while one reader after another asks for them."""

import dataclasses
import threading
from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa

from ..trace import Events, ProcessTrace, Request

_FEW_ROWS = 1 << 13  # up to here, a read costs about the same whichever columns it asks for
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


class RecentReads:
    """The events that were read last, with all their columns. A trace's processes share one."""

    def __init__(self) -> None:
        self._batches: dict[int, tuple[Events, list[pa.RecordBatch], int]] = {}  # the oldest first
        self._bytes = 0
        self._lock = threading.Lock()

    def __call__(self, process: ProcessTrace) -> ProcessTrace:
        """A stage. It must precede those that add columns on request."""
        events = {
            kind: Events(partial(self._read, each), each.rows, each.window)
            for kind, each in process.events.items()
            if each.rows <= _FEW_ROWS
        }
        return dataclasses.replace(process, events={**process.events, **events})

    def _whole(self, events: Events) -> list[pa.RecordBatch]:
        batches = list(events.read(Request()))
        size = sum(batch.get_total_buffer_size() for batch in batches)
        with self._lock:
            self._batches[id(events)] = events, batches, size
            self._bytes += size
            while self._bytes > _MOST_BYTES and self._batches:
                self._bytes -= self._batches.pop(next(iter(self._batches)))[2]
        return batches

    def _read(self, events: Events, request: Request) -> Iterator[pa.RecordBatch]:
        if known := self._batches.get(id(events)):
            yield from known[1]
        elif request.window:
            yield from events.read(request)  # which may pass over most blocks
        else:
            yield from self._whole(events)
