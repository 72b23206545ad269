"""Unions of intervals, held as sorted arrays."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..arrow import Array
from ..trace import Window


class Intervals(NamedTuple):
    """Disjoint intervals in rising order, both ends included."""

    starts: Array
    ends: Array

    @classmethod
    def empty(cls) -> "Intervals":
        """No interval."""
        return cls(np.empty(0, np.int64), np.empty(0, np.int64))

    @classmethod
    def of_sorted(cls, starts: Array, ends: Array, gap: int = 0) -> "Intervals":
        """The union of intervals that come by start, with gaps of up to `gap` closed."""
        if not len(starts):
            return cls.empty()
        reach = np.maximum.accumulate(ends)
        firsts = np.flatnonzero(np.concatenate(([True], starts[1:] - reach[:-1] > gap)))
        return cls(starts[firsts], reach[np.append(firsts[1:] - 1, -1)])

    @classmethod
    def union(cls, parts: Iterable[tuple[Array, Array]], gap: int = 0) -> "Intervals":
        """The union of several pairs of starts and ends, in any order."""
        starts, ends = (np.concatenate(side) for side in zip(cls.empty(), *parts, strict=True))
        order = np.argsort(starts, kind="stable")
        return cls.of_sorted(starts[order], ends[order], gap)

    @property
    def window(self) -> Window | None:
        """From the first start to the last end."""
        return Window(int(self.starts[0]), int(self.ends[-1])) if len(self.starts) else None

    @property
    def length(self) -> int:
        """The time covered."""
        return int((self.ends - self.starts).sum())

    def touch(self, starts: Array, ends: Array) -> Array:
        """Which of these intervals share a point with one of ours."""
        begun = np.searchsorted(self.starts, ends, "right")
        return np.asarray(begun > np.searchsorted(self.ends, starts, "left"))


def groups(keys: Array) -> Iterator[tuple[int, Array | slice]]:
    """Each distinct key, with its rows in their order."""
    if not len(keys):
        return
    low, high = int(keys[keys.argmin()]), int(keys[keys.argmax()])
    if low == high:
        yield low, slice(None)
        return
    small = high - low < 1 << 16  # NumPy sorts 16-bit keys in linear time
    order = ((keys - low).astype(np.uint16) if small else keys).argsort(kind="stable")
    ordered = keys[order]
    cuts = ((ordered[1:] != ordered[:-1]).nonzero()[0] + 1).tolist()
    for first, after in itertools.pairwise([0, *cuts, len(keys)]):
        yield int(ordered[first]), order[first:after]
