"""Statistics of durations by key, in memory that does not grow with their number."""

import itertools
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import numpy as np

from wavespan.analysis.columns import Row
from wavespan.schemas.arrow import Array

Key = TypeVar("Key", bound=Hashable)

PERCENTILES = (50, 90, 99)
# A duration's bucket is its exponent and 6 leading bits as a double: 64 buckets to an octave,
# whose middles are within 1/128 of all that they hold.
_DROPPED_BITS = 52 - 6
_BUCKET_BITS = 64 - _DROPPED_BITS
_NEVER = np.iinfo(np.int64).max
_JOINED_ROWS = 1 << 14  # smaller batches wait for each other, as a batch has a cost of its own
_MOST_WAITING = 256


def _padded(values: Array, size: int, fill: int = 0) -> Array:
    missing = size - len(values)
    return np.concatenate((values, np.full(missing, fill, values.dtype))) if missing > 0 else values


class Sums:
    """Exact sums of whole numbers by slot, however large they get."""

    def __init__(self) -> None:
        self._halves: list[Array] = [np.zeros(0, np.int64), np.zeros(0, np.int64)]

    def add(self, slots: Array, values: Array) -> None:
        """A batch's sums of 32-bit halves are exact in the doubles that `bincount` uses."""
        is_small = not int(np.bitwise_or.reduce(values)) >> 32
        for half, part in enumerate([values] if is_small else [values & 0xFFFFFFFF, values >> 32]):
            self._add(half, np.bincount(slots, part.astype(np.float64)).astype(np.int64))

    def count(self, slots: Array) -> None:
        """Add 1 for each."""
        self._add(0, np.bincount(slots))

    def _add(self, half: int, sums: Array) -> None:
        self._halves[half] = _padded(self._halves[half], len(sums))
        self._halves[half][: len(sums)] += sums

    def gather(self, other: "Sums", slots: Array) -> None:
        """Add each of the other's sums to the slot that `slots` has in its place."""
        size = int(slots[slots.argmax()]) + 1 if len(slots) else 1
        for half, sums in enumerate(other._halves):
            if len(sums):
                self._halves[half] = _padded(self._halves[half], size)
                np.add.at(self._halves[half], slots[: len(sums)], sums)

    def __getitem__(self, slot: int) -> int:
        low, high = (int(half[slot]) if slot < len(half) else 0 for half in self._halves)
        return (high << 32) + low


class _Histograms:
    """Counts of the buckets that occur, as cells: a slot in the high bits, a bucket in the low."""

    def __init__(self) -> None:
        self._parts: list[tuple[Array, Array]] = [(np.zeros(0, np.int64), np.zeros(0, np.int64))]

    def add(self, slots: Array, durations: Array) -> None:
        buckets = durations.view(np.int64) >> _DROPPED_BITS
        lowest = int(buckets.min())
        span = int(buckets.max()) - lowest + 1
        if span * (int(slots.max()) + 1) <= 4 * len(slots):  # counting is quicker than sorting
            buckets += slots * span - lowest
            counts = np.bincount(buckets)
            slots, buckets = np.divmod(used := np.flatnonzero(counts), span)
            self._parts.append((slots << _BUCKET_BITS | buckets + lowest, counts[used]))
        else:
            self._parts.append(np.unique(slots << _BUCKET_BITS | buckets, return_counts=True))
        merged, *waiting = (len(cells) for cells, _ in self._parts)
        if sum(waiting) > max(merged // 2, 1 << 16):
            self._merge()

    def _merge(self) -> None:
        cells, counts = map(np.concatenate, zip(*self._parts, strict=True))
        order = np.argsort(cells, kind="stable")
        firsts = np.flatnonzero(np.diff(cells[order], prepend=-1))
        self._parts = [(cells[order][firsts], np.add.reduceat(counts[order], firsts))]

    def percentile(self, counts: Array, percent: int) -> Array:
        """For each slot that has values, the middle of the bucket with the nearest rank."""
        if len(self._parts) > 1:
            self._merge()
        cells, in_cell = self._parts[0]
        if not len(cells):
            return np.zeros(len(counts))
        ranks = np.cumsum(counts) - counts + -(-counts * percent // 100)
        buckets = cells[np.searchsorted(np.cumsum(in_cell), ranks)] & (1 << _BUCKET_BITS) - 1
        middles = (buckets << _DROPPED_BITS | 1 << _DROPPED_BITS - 1).view(np.float64)
        return np.asarray(np.floor(middles))


class Durations(Generic[Key]):
    """Count, total, least and greatest are exact. Percentiles are within 0.8%."""

    def __init__(self, *sums: str) -> None:
        self.slots: dict[Key, int] = {}
        self._sums = {name: Sums() for name in sums}
        self._totals = Sums()
        self._histograms = _Histograms()
        self._counts: Array = np.zeros(0, np.int64)
        self._least: Array = np.zeros(0, np.int64)
        self._greatest: Array = np.zeros(0, np.int64)
        self._means: Array = np.zeros(0)
        self._squares: Array = np.zeros(0)  # of distances from the mean
        self._waiting: dict[str | None, list[tuple[Array, Array]]] = {}  # None for durations
        self._waiting_rows = self._waiting_batches = 0

    def add(
        self,
        codes: Array,
        key: Callable[[int], Key],
        ns: Array | None = None,
        /,
        **sums: Array | int,
    ) -> None:
        """Group a batch's durations, or other values to sum, or both.

        Each row has a small code, such as a kernel's id. `key` is asked once for each that occurs.
        """
        codes = codes.astype(np.intp, copy=False)
        table = np.bincount(codes)
        used = table.nonzero()[0]
        known = self.slots
        table[used] = [known.setdefault(key(code), len(known)) for code in used.tolist()]
        slots = table.take(codes)
        if not len(slots):
            return
        for name, values in (*sums.items(), *([] if ns is None else [(None, ns)])):
            column = values if isinstance(values, np.ndarray) else np.full(len(slots), values)
            self._waiting.setdefault(name, []).append((slots, column))
        self._waiting_rows += len(slots)
        self._waiting_batches += 1
        if self._waiting_rows >= _JOINED_ROWS or self._waiting_batches >= _MOST_WAITING:
            self._add_waiting()

    def _add_waiting(self) -> None:
        for name, parts in self._waiting.items():
            add = self._add_durations if name is None else self._sums[name].add
            for _, alike in itertools.groupby(parts, lambda part: part[1].dtype):
                slots, values = zip(*alike, strict=True)
                add(*(np.concatenate(each) if each[1:] else each[0] for each in (slots, values)))
        self._waiting, self._waiting_rows, self._waiting_batches = {}, 0, 0

    def _add_durations(self, slots: Array, durations: Array) -> None:
        self._make_room()
        size, values = len(self.slots), durations.astype(np.float64)
        self._totals.add(slots, durations)
        self._histograms.add(slots, values)
        np.minimum.at(self._least, slots, durations)
        np.maximum.at(self._greatest, slots, durations)
        # Chan's update, since a sum of squares loses the spread of long, steady kernels.
        counts = np.bincount(slots, minlength=size)
        means = np.bincount(slots, values, size) / np.maximum(counts, 1)
        weights = counts / np.maximum(self._counts + counts, 1)
        shifts = means - self._means
        values -= means.take(slots)
        self._squares += np.bincount(slots, np.square(values, out=values), size)
        self._squares += shifts**2 * self._counts * weights
        self._means += shifts * weights
        self._counts += counts

    def _make_room(self) -> None:
        size = len(self.slots)
        self._least = _padded(self._least, size, _NEVER)
        self._counts, self._greatest, self._means, self._squares = (
            _padded(values, size)
            for values in (self._counts, self._greatest, self._means, self._squares)
        )

    def rows(self) -> dict[Key, Row]:
        """Each key's figures, the largest total first. One without durations has None for most."""
        self._add_waiting()
        self._make_room()
        totals = [self._totals[slot] for slot in range(len(self.slots))]
        whole = sum(totals)
        percentiles = {p: self._histograms.percentile(self._counts, p) for p in PERCENTILES}

        def row(slot: int) -> Row:
            count, total = int(self._counts[slot]), totals[slot]
            least, greatest = int(self._least[slot]), int(self._greatest[slot])
            spread = {
                "mean_ns": total / max(count, 1),
                "min_ns": least,
                "max_ns": greatest,
                "stddev_ns": float(np.sqrt(self._squares[slot] / max(count - 1, 1))),
                **{
                    f"p{percent}_ns": min(max(int(values[slot]), least), greatest)
                    for percent, values in percentiles.items()
                },
            }
            figures = {"calls": count, "total_ns": total, "share": total / (whole or 1)}
            sums = {name: each[slot] for name, each in self._sums.items()}
            return figures | (spread if count else dict.fromkeys(spread)) | sums

        ordered = sorted(self.slots.items(), key=lambda item: (-totals[item[1]], str(item[0])))
        return {key: row(slot) for key, slot in ordered}
