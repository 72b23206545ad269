"""Some of a process's ranges, kept on disk, and which of them owns a kernel."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import Array, column, ends_of, take, to_arrow
from wavespan.schemas.fields import Record
from wavespan.schemas.streams.intervals import Intervals
from wavespan.schemas.streams.masks import is_any
from wavespan.schemas.streams.ordering import events_of, spilled
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Request, Window
from wavespan.stages.owners.rule import Launches, Ownership
from wavespan.stages.owners.texts import passing, range_names

_PIECE_ROWS = 1 << 13  # a look-up loads whole pieces


def matching(
    ownership: Ownership, test: Callable[[str], object], marks: bool = False, by_text: bool = True
) -> Iterator[pa.RecordBatch]:
    """The ranges whose text or name passes a test, with their `reach`, and their name as `text`.

    Without `by_text` only names are tried, which is far faster among operators' numbered texts.
    """
    for batch in ownership.ranges(["unfinished"], marks=marks):
        texts = batch.column("text")
        names = range_names(ownership.whole.catalogue, texts)
        wanted = passing(names, test)
        if by_text and names is not texts:
            wanted |= passing(texts, test)
        if is_any(wanted):
            named = ownership.with_reach(take(batch, wanted)).drop_columns("text")
            yield named.append_column("text", names.filter(to_arrow(wanted)))


class Holders(NamedTuple):
    """The range that owns each of some kernels."""

    ranges: list[pa.RecordBatch]
    rows: Array  # counted through `ranges`; -1 where there is none

    def numbers(self, name: str) -> Array:
        """A column of the ranges for each kernel, and 0 where there is no range."""
        return np.concatenate([*(column(each, name) for each in self.ranges), [0]])[self.rows]


class ChosenRanges:
    """Takes batches in start order, with at least `start`, `end`, `thread` and `reach`."""

    def __init__(self, ownership: Ownership, batches: Iterable[pa.RecordBatch]) -> None:
        self._ownership, spill = ownership, Spill()
        chunks, names = [], []
        for batch in batches:
            chunks += spilled(batch, spill, _PIECE_ROWS)
            names = batch.schema.names
        self.events = events_of(chunks, names)

    def __bool__(self) -> bool:
        return bool(self.events.rows)

    def _between(self, first: int, last: int) -> Iterator[pa.RecordBatch]:
        for batch in self.events.read(Request(None, Window(first, last))):
            near = take(batch, (column(batch, "end") >= first) & (column(batch, "start") <= last))
            if near.num_rows:
                yield near

    def holders(self, kind: type[Record], batch: pa.RecordBatch) -> Holders:
        """Of several owners: one of the launching thread, and then the one that began first."""
        times = column(batch, self._ownership.placed_by(kind))
        found, placed = Holders([], np.full(len(times), -1)), times[times > 0]
        if not (self and len(placed)):
            return found
        # Those without a time must not widen the stretch that is read.
        launched = Launches(
            self._ownership, column(batch, "thread"), np.maximum(times, placed.min())
        )
        is_settled, before = times <= 0, 0
        for ranges in self._between(int(placed.min()), int(placed.max())):
            rows = np.full(len(times), -1)
            for claim in launched.claims(ranges):
                launches, owners = claim.first_owners()
                wins = ~is_settled[launches]
                if not claim.is_own_thread:
                    wins &= found.rows[launches] < 0
                    wins &= (rows[launches] < 0) | (owners < rows[launches])
                rows[launches[wins]] = owners[wins]
                is_settled[launches] |= claim.is_own_thread
            used = np.bincount(rows + 1, minlength=ranges.num_rows + 1)[1:] > 0
            found.ranges.append(take(ranges, used))
            np.copyto(found.rows, (np.cumsum(used) + before - 1)[rows], where=rows >= 0)
            before += int(used.sum())
        return found

    def touched_by(self, batch: pa.RecordBatch, by_thread: bool) -> Array:
        """Which spans share a moment with a range; `by_thread`, with one that they work for."""
        starts, ends = column(batch, "start"), ends_of(batch)
        touched = np.zeros(batch.num_rows, np.bool_)
        first, last = int(starts.min()), int(ends.max())
        spans = by_thread and Launches(self._ownership, column(batch, "thread"), starts, last)
        for ranges in self._between(first, last):
            if spans:
                for claim in spans.claims(ranges):
                    touched[claim.touching(ends - starts)] = True
            else:
                times = Intervals.of_sorted(column(ranges, "start"), column(ranges, "end"))
                touched |= times.touch(starts, ends)
        return touched
