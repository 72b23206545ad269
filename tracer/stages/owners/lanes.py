"""Lays threads' times end to end on one axis, so that one search serves any number of threads."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wavespan.schemas.arrow import Array
from wavespan.schemas.streams.intervals import Intervals, groups

_NEVER = np.iinfo(np.int64).max


class Claim(NamedTuple):
    """Each of these ranges owns those of these launches that fall inside it.

    The times are on an axis of the claim's own. What was in order of time is in order on that.
    """

    ranges: Array  # rows
    starts: Array
    ends: Array
    launches: Array  # rows
    times: Array
    is_own_thread: bool

    def first_owners(self) -> tuple[Array, Array]:
        """The launches that are inside a range, and the first such range of each."""
        # A launch at the moment where one range ends and the next begins belongs to the next.
        places = np.searchsorted(np.maximum.accumulate(self.ends), self.times, "right")
        inside = np.append(self.starts, _NEVER)[places] <= self.times
        return self.launches[inside], self.ranges[places[inside]]

    def touching(self, lengths: Array) -> Array:
        """The launches that share a moment with a range, if all launches are of these lengths."""
        ranges = Intervals.of_sorted(self.starts, self.ends)
        return np.asarray(
            self.launches[ranges.touch(self.times, self.times + lengths[self.launches])]
        )


class Lanes:
    """Launches, with a stretch of the axis for each thread. None lasts beyond `last`."""

    def __init__(self, threads: Array, times: Array, last: int) -> None:
        self._before, self._after = int(times.min()) - 1, min(last + 1, _NEVER)
        self._width = min(self._after - self._before + 1, _NEVER)
        self._most = _NEVER // self._width  # lanes on one axis
        self._rows = threads.argsort(kind="stable")
        ordered = threads.take(self._rows)
        self._bounds = np.concatenate(([True], ordered[1:] != ordered[:-1], [True])).nonzero()[0]
        self._threads = ordered[self._bounds[:-1]]
        self._offsets = np.arange(len(self._threads)) % self._most * self._width - self._before
        counts = self._bounds[1:] - self._bounds[:-1]
        self._times = times.take(self._rows) + self._offsets.repeat(counts)

    @property
    def only_thread(self) -> int:
        """The thread of all launches, or 0 if they have several."""
        return int(self._threads[0]) if len(self._threads) == 1 else 0

    def claims(self, threads: Array, starts: Array, ends: Array) -> Iterator[Claim]:
        """Pair ranges, which come in start order, with the launches of their own threads."""
        lanes = np.minimum(self._threads.searchsorted(threads), len(self._threads) - 1)
        known = ((self._threads[lanes] == threads) & (threads != 0)).nonzero()[0]
        known = known[lanes[known].argsort(kind="stable")]
        for _, part in groups(lanes[known] // self._most):
            rows = known[part]
            own = slice(self._bounds[lanes[rows[0]]], self._bounds[lanes[rows[-1]] + 1])
            firsts, lasts = (
                np.minimum(np.maximum(each[rows], self._before), self._after)
                + self._offsets[lanes[rows]]
                for each in (starts, ends)
            )
            yield Claim(rows, firsts, lasts, self._rows[own], self._times[own], True)
