"""Puts records in start order with bounded memory.

Input comes as chunks that know their earliest start. They are loaded in that order, and a row is
released once no unloaded chunk can start at or before it.
"""

import functools
import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from ..arrow import Array, column, ends_of, take
from ..trace import Events, Request, Window, enclosing
from .masks import is_all, is_any
from .spill import Spill

_Item = TypeVar("_Item")

BATCH_ROWS = 1 << 16
_HELD_ROWS = 1 << 18  # more than this waiting for an earlier chunk go to disk
_PIECE_ROWS = 1 << 12  # a merge holds one such piece of each overlapping sorted run
_MOST_AT_ONE_TIME = 4 * BATCH_ROWS  # only damaged times put more rows at one start


class Chunk(NamedTuple):
    """Rows of one kind, in any order, that can be loaded when they are needed."""

    window: Window
    rows: int
    load: Callable[[Sequence[str] | None], pa.RecordBatch]  # takes the columns wanted


def with_last(items: Iterable[_Item]) -> Iterator[tuple[_Item, bool]]:
    """Each item, and whether it is the last."""
    held: list[_Item] = []
    for item in items:
        if held:
            yield held.pop(), False
        held.append(item)
    if held:
        yield held.pop(), True


def window_of(batch: pa.RecordBatch) -> Window:
    """From the batch's first start to its last end."""
    starts, ends = column(batch, "start"), ends_of(batch)
    return Window(int(starts[starts.argmin()]), int(ends[ends.argmax()]))  # quicker than `min`


def start_order(starts: Array, ends_of_rows: Callable[[], Array]) -> Array | None:
    """The rows by start, and the longest first among equals. None if they are in that order."""
    if is_all(rising := starts[1:] > starts[:-1]):
        return None
    ends = ends_of_rows()
    if is_all(rising | ((starts[1:] == starts[:-1]) & (ends[1:] <= ends[:-1]))):
        return None
    order = np.argsort(starts, kind="stable")  # fast on nearly sorted rows, unlike lexsort
    ordered = starts[order]
    return np.lexsort((-ends, starts)) if is_any(ordered[1:] == ordered[:-1]) else order


def sort_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Order by start, and the longest first among equals."""
    order = start_order(column(batch, "start"), lambda: ends_of(batch))
    return batch if order is None else take(batch, order)


def _merged(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else sort_batch(pa.concat_batches(batches))


def _slices(batch: pa.RecordBatch, rows: int) -> Iterator[pa.RecordBatch]:
    if 0 < batch.num_rows <= rows:
        return iter((batch,))
    return (batch.slice(first, rows) for first in range(0, batch.num_rows, rows))


def spilled(batch: pa.RecordBatch, spill: Spill, piece_rows: int = BATCH_ROWS) -> list[Chunk]:
    """Move a batch to disk, as sorted chunks."""
    pieces = _slices(sort_batch(batch), piece_rows)
    return [Chunk(window_of(piece), piece.num_rows, spill.put(piece).load) for piece in pieces]


def _cut(
    held: list[pa.RecordBatch], watermark: int, inclusive: bool
) -> tuple[list[pa.RecordBatch], list[pa.RecordBatch]]:
    before, after = [], []
    for batch in held:
        starts = column(batch, "start")
        count = int(np.searchsorted(starts, watermark, "right" if inclusive else "left"))
        if count:
            before.append(batch.slice(0, count))
        if count < batch.num_rows:
            after.append(batch.slice(count))
    return before, after


def _loaded(chunk: Chunk, columns: Sequence[str] | None) -> pa.RecordBatch:
    batch = chunk.load(columns)
    return sort_batch(batch if columns is None else batch.select(columns))


def in_start_order(
    chunks: Iterable[Chunk], columns: Sequence[str] | None = None
) -> Iterator[pa.RecordBatch]:
    """Merge the chunks' rows. `columns` must include `start`, and `end` if the kind has one."""
    arrival = itertools.count()
    waiting = [(chunk.window.first, next(arrival), chunk) for chunk in chunks]
    if len(waiting) == 1:
        yield from _slices(_loaded(waiting[0][2], columns), BATCH_ROWS)
        return
    heapq.heapify(waiting)
    held: list[pa.RecordBatch] = []
    spill = Spill()
    while waiting:
        loaded = 0
        while waiting and loaded < BATCH_ROWS // 2:
            batch = _loaded(heapq.heappop(waiting)[2], columns)
            loaded += batch.num_rows
            if batch.num_rows:
                held.append(batch)
        crowded = sum(batch.num_rows for batch in held) > _HELD_ROWS
        # When crowded, rows that start at the watermark go too, or a flood of equal starts would
        # never leave. Only their order by length can suffer.
        ready, held = _cut(held, waiting[0][0], crowded) if waiting else (held, [])
        if ready:
            yield from _slices(_merged(ready), BATCH_ROWS)
        if sum(batch.num_rows for batch in held) > _HELD_ROWS:
            for piece in spilled(_merged(held), spill, _PIECE_ROWS):
                heapq.heappush(waiting, (piece.window.first, next(arrival), piece))
            held = []
        elif len(held) > 8:
            held = [_merged(held)]


def whole_starts(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, bool]]:
    """Ordered rows in batches that part no start's rows, bar a flood, which comes with False."""
    held: list[pa.RecordBatch] = []
    flooded = -1
    for batch in batches:
        if count := int(np.searchsorted(column(batch, "start"), flooded, "right")):
            yield batch.slice(0, count), False
        if count == batch.num_rows:
            continue
        joined = pa.concat_batches([*held, batch.slice(count)])
        starts = column(joined, "start")
        if count := int(np.searchsorted(starts, starts[-1])):
            yield joined.slice(0, count), True
        held = [joined.slice(count)]
        if held[0].num_rows > _MOST_AT_ONE_TIME:
            flooded = int(starts[-1])
            yield held.pop(), False
    yield from ((batch, True) for batch in held)


def _read(
    chunks: Sequence[Chunk], fields: Sequence[str], request: Request
) -> Iterator[pa.RecordBatch]:
    asked, window = request.plus("start", "end").columns, request.window
    columns = None if asked is None else [name for name in fields if name in asked]
    wanted = (chunk for chunk in chunks if not window or chunk.window.overlaps(window))
    return in_start_order(wanted, columns)


def events_of(chunks: Sequence[Chunk], fields: Sequence[str]) -> Events:
    """The chunks of a kind with these fields, as a trace's events."""
    timed = [chunk.window for chunk in chunks if chunk.window.first]
    read = functools.partial(_read, chunks, fields)  # unlike a closure, it can be pickled
    return Events(read, sum(chunk.rows for chunk in chunks), enclosing(timed))
