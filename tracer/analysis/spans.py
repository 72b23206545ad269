"""Streams of spans that come in start order: merged, united, and measured against other spans."""

import heapq
from collections.abc import Iterable, Iterator

import numpy as np

from wavespan.schemas.arrow import Array
from wavespan.schemas.streams.backlog import concatenated, rows_of
from wavespan.schemas.streams.keyed_table import Columns, KeyedTable

_NEVER = np.iinfo(np.int64).max
Stream = tuple[int, Iterator[Columns]]  # a time no later than its first `start`, and its batches


def interleaved(streams: list[Stream]) -> Iterator[Columns]:
    """Merge streams by `start`, holding at most a batch of each. No batch may be empty."""
    if len(streams) == 1:
        yield from streams[0][1]
        return
    waiting = [(first, index, stream) for index, (first, stream) in enumerate(streams)]
    heapq.heapify(waiting)
    held: list[Columns] = []
    earliest = _NEVER  # of the rows that are held
    while waiting:
        _, index, stream = heapq.heappop(waiting)
        if (batch := next(stream, None)) is not None:
            held.append(batch)
            earliest = min(earliest, int(batch["start"][0]))
            heapq.heappush(waiting, (int(batch["start"][-1]), index, stream))
        watermark = waiting[0][0] if waiting else _NEVER
        if watermark < earliest:
            continue
        cuts = [(part, int(part["start"].searchsorted(watermark, "right"))) for part in held]
        ready = [rows_of(part, slice(cut)) for part, cut in cuts if cut]
        held = [rows_of(part, slice(cut, None)) for part, cut in cuts if cut < len(part["start"])]
        earliest = min((int(part["start"][0]) for part in held), default=_NEVER)
        if len(ready) > 1:
            joined = concatenated(ready)
            yield rows_of(joined, np.argsort(joined["start"], kind="stable"))
        else:
            yield from ready


def _pieces(batches: Iterable[Columns]) -> Iterator[tuple[Array, Columns]]:
    """What each span adds to the union: its start, its end, and the union's length up to there."""
    reach = total = 0
    for spans in batches:
        reaches = np.maximum.accumulate(np.concatenate(([reach], spans["end"])))
        starts, ends = np.maximum(spans["start"], reaches[:-1]), reaches[1:]
        reach, adding = int(reaches[-1]), ends > starts
        if count := np.count_nonzero(adding):
            if count < len(adding):
                starts, ends = starts[adding], ends[adding]
            totals = total + (ends - starts).cumsum()
            total = int(totals[-1])
            yield starts, {"until": ends, "total": totals}


_NOTHING = KeyedTable(())


class Cover:
    """The union of some streams of spans, on disk."""

    def __init__(self, *streams: Iterable[Columns]) -> None:
        merged = [(0, iter(each)) for each in streams if each]
        self._table = KeyedTable(_pieces(interleaved(merged))) if merged else _NOTHING

    def __bool__(self) -> bool:
        return bool(self._table)

    def _up_to(self, times: Array) -> tuple[Array, Array]:
        """Its length up to each time, and the end of the last piece that has begun by then."""
        _, piece = self._table.lookup(times, exact=False)
        return piece["total"] - np.maximum(piece["until"] - times, 0), piece["until"]

    def within(self, starts: Array, ends: Array) -> Array:
        """How much of each of these spans it covers."""
        covered = np.zeros(len(starts), np.int64)
        if self and len(starts):
            totals, reaches = self._up_to(ends)
            if len(touched := (reaches > starts).nonzero()[0]):
                covered[touched] = totals[touched] - self._up_to(starts[touched])[0]
        return covered
