"""Finds the stretch of time in which the kernels ran, to which the UI zooms."""

import numpy as np

from wavespan.schemas.arrow import Array
from wavespan.schemas.trace import Window

_BINS = 4096
_STRAY_SHARE = 0.05  # of the kernels, and of their time: at most this is left out at either end
_WIDE_GAP = 0.1  # of the rest's length: only a longer gap sets kernels apart
_MARGIN = 0.02


class Focus:
    """A histogram of the kernels by start, all of which start in `window`."""

    def __init__(self, window: Window) -> None:
        width = (window.last - window.first) // _BINS + 1
        self._edges = window.first + width * np.arange(_BINS, dtype=np.int64)
        self._counts = np.zeros(_BINS)
        self._kernel_ns = np.zeros(_BINS)
        self._firsts = np.full(_BINS, np.iinfo(np.int64).max)
        self._lasts = np.full(_BINS, np.iinfo(np.int64).min)
        self._waiting: list[Array] = []
        self._waiting_rows = 0

    def add(self, starts: Array, ends: Array) -> None:
        """Count kernels, which come by start."""
        if len(starts) >= _BINS:
            self._add(starts, ends)
            return
        self._waiting.append(np.array((starts, ends)))  # fewer would cost as much as that many
        self._waiting_rows += len(starts)
        if self._waiting_rows >= _BINS:
            self._add_waiting()

    def _add_waiting(self) -> None:
        if self._waiting:
            starts, ends = np.concatenate(self._waiting, axis=1)
            order = starts.argsort(kind="stable")
            self._add(starts[order], ends[order])
        self._waiting, self._waiting_rows = [], 0

    def _add(self, starts: Array, ends: Array) -> None:
        low, high = self._edges[1:].searchsorted(starts[[0, -1]], "right")
        cuts = np.concatenate(
            ([0], starts.searchsorted(self._edges[low + 1 : high + 1]), [len(starts)])
        )
        counts = np.diff(cuts)
        filled = np.flatnonzero(counts)
        bins, rows = low + filled, cuts[filled]
        self._counts[bins] += counts[filled]
        # The sums of times wrap, but their differences do not.
        kernel_ns = np.add.reduceat(ends, rows) - np.add.reduceat(starts, rows)
        self._kernel_ns[bins] += kernel_ns.view(np.uint64)
        self._firsts[bins] = np.minimum(self._firsts[bins], starts[rows])
        self._lasts[bins] = np.maximum(self._lasts[bins], np.maximum.reduceat(ends, rows))

    def window(self) -> Window | None:
        """Holds the kernels, but for a few that ran long before or after the others."""
        self._add_waiting()
        bins = np.flatnonzero(self._counts)
        if len(bins) == 0:
            return None
        firsts, lasts = self._firsts[bins], np.maximum.accumulate(self._lasts[bins])
        needed = [
            place
            for weights in (self._counts, self._kernel_ns)
            if weights.any()
            for place in _middle(weights[bins])
        ]
        low, high = min(needed), max(needed)
        is_wide = firsts[1:] - lasts[:-1] > _WIDE_GAP * (lasts[high] - firsts[low])
        gaps = np.flatnonzero(is_wide)  # each follows the bin of its number
        first = int(firsts[gaps[gaps < low].max(initial=-1) + 1])
        last = int(lasts[gaps[gaps >= high].min(initial=len(bins) - 1)])
        margin = int(_MARGIN * (last - first))
        return Window(first - margin, last + margin)


def _middle(weights: Array) -> tuple[int, int]:
    """The first and the last place that cannot be left out."""
    most = _STRAY_SHARE * weights.sum()
    before = int(np.searchsorted(np.cumsum(weights), most, "right"))
    after = int(np.searchsorted(np.cumsum(weights[::-1]), most, "right"))
    return before, len(weights) - 1 - after
