"""Measures the offset between two hosts' clocks from the collectives in which both took part.

No rank's kernel of an all-reduce can end before every other rank's has begun. Each such pair of
kernels therefore bounds the offset from both sides, and since they end nearly together, the
difference of their ends estimates it.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from wavespan.schemas.arrow import Array, distinct
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.host import Collective
from wavespan.schemas.streams.intervals import groups
from wavespan.schemas.trace import ProcessTrace
from wavespan.stages.collective_calls import CollectiveCalls
from wavespan.stages.communication import Communication

_MOST_KEPT = 2048  # of one series; a longer one is thinned evenly
_FEW_IDS = 1 << 10  # for which Python is quicker than a call of Arrow
FEWEST_BY_ORDER = 3
AGREEING_SHARE = 0.75  # kernels' names do not tell broadcasts, whose root need not wait
_JITTER_NS = 20_000  # of turning a GPU's ticks into its host's time
_DRIFT = 1e-4  # between two quartz clocks, at the most
_STRETCH_NS = 10**9  # in which the offset is taken to be constant


class Series(NamedTuple):
    """One process's side of some collectives. Equal `numbers` mean the same collective."""

    rank: int
    by_order: bool  # numbered by their place among its communication kernels, for want of ids
    numbers: Array
    starts: Array
    ends: Array


class Offset(NamedTuple):
    """What to add to one host's times to get the other's."""

    ns: int
    error_ns: int


class _Sample:
    """Rows whose first value is a multiple of a power of two, so that two samples share many."""

    def __init__(self, width: int) -> None:
        self.rows: Array = np.empty((width, 0), np.int64)
        self._stride = 1

    def add(self, *columns: Array) -> None:
        new = np.array([values.astype(np.int64) for values in columns])
        self.rows = np.hstack((self.rows, new[:, new[0] % self._stride == 0]))
        while self.rows.shape[1] > _MOST_KEPT and self._stride < 1 << 62:
            self._stride *= 2
            self.rows = self.rows[:, self.rows[0] % self._stride == 0]


def _by_sequence(rank: int, numbers: Array, starts: Array, ends: Array) -> Series:
    """A collective may run as several kernels."""
    known, firsts, places = np.unique(numbers, return_index=True, return_inverse=True)
    lasts = np.zeros(len(known), np.int64)
    np.maximum.at(lasts, places, ends)
    return Series(rank, False, known, starts[firsts], lasts)


def series_of(process: ProcessTrace) -> dict[Hashable, Series]:
    """A series for each communicator, and one of all its communication kernels, by their count."""
    communication = Communication(process.catalogue, in_step=True)
    if not (communication.has_named_kernels or Collective in process.events):
        return {}
    calls, in_order, count = CollectiveCalls(process), _Sample(3), 0
    numbered: dict[int, _Sample] = defaultdict(lambda: _Sample(3))
    for batch in process.columns(Dispatch, ["start", "end", *Communication.COLUMNS]):
        rows = communication.rows(batch["kernel"], batch["collective"])
        starts, ends = batch["start"][rows], batch["end"][rows]
        in_order.add(np.arange(count, count + len(starts)), starts, ends)
        count += len(starts)
        facts = calls.behind(batch["collective"][rows])
        usable = np.flatnonzero(facts["waits"] & (facts["sequence"] > 0))
        for communicator, own in groups(facts["communicator"][usable]):
            numbered[communicator].add(*(v[usable[own]] for v in (facts["sequence"], starts, ends)))
    rank = process.catalogue.process.rank
    series: dict[Hashable, Series] = {
        key: _by_sequence(rank, *sample.rows) for key, sample in numbered.items() if key
    }
    if count >= FEWEST_BY_ORDER:
        series["order", count] = Series(rank, True, *in_order.rows)
    return series


def communicators_of(process: ProcessTrace) -> set[int]:
    """All for which `series_of` could give a series. No kernel is read."""
    batches = process.columns(Collective, ["communicator"])
    ids = (batch["communicator"].view(np.int64) for batch in batches)
    return set().union(*(e.tolist() if len(e) <= _FEW_IDS else distinct(e) for e in ids)) - {0}


def _error_ns(estimate: int, times: Array, lows: Array, highs: Array) -> int:
    """How far the offset can be from the estimate, in the stretch where that is furthest."""
    bounds = [
        bound
        for _, rows in groups((times - times.min()) // _STRETCH_NS)
        for bound in (lows[rows].max(), highs[rows].min())
    ]
    return max(abs(int(bound) - estimate) for bound in bounds)


def slack_ns(duration_ns: int) -> int:
    """How far two hosts' clocks may stray in this time from the offset that fits its middle."""
    return _JITTER_NS + int(_DRIFT * duration_ns / 2)


def offset_between(known: Series, other: Series) -> Offset | None:
    """From `other`'s clock to `known`'s. None if they cannot be the same collectives."""
    _, ours, theirs = np.intersect1d(known.numbers, other.numbers, return_indices=True)
    if not len(ours) or known.rank == other.rank >= 0:
        return None
    times = known.ends[ours]
    lows, highs = known.starts[ours] - other.ends[theirs], times - other.starts[theirs]
    estimate = int(np.sort(times - other.ends[theirs])[len(ours) // 2])
    slack = slack_ns(int(times.max() - times.min()))
    agree = (lows - slack <= estimate) & (estimate <= highs + slack)
    if agree.mean() < AGREEING_SHARE:
        return None
    times, lows, highs = times[agree], lows[agree], highs[agree]
    if lows.max() <= highs.min():  # else the clocks drift, and no one offset fits throughout
        estimate = min(max(estimate, int(lows.max())), int(highs.min()))
    return Offset(estimate, _error_ns(estimate, times, lows, highs))
