"""Who owns a kernel: the one rule behind ranges, steps and `--marker`.

A range owns what is launched inside it by its own thread, and by the process's *helpers*: threads
that have no outermost range of their own anywhere in the input. A free range may move from
thread to thread, so it also owns what any thread launches while it is in no range of its own.

The collector lends trace contexts to the same helpers, in `context/lent_trace.h`.
"""

import dataclasses
import enum
import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import Array, column, has_column, take, to_arrow
from wavespan.schemas.fields import Record
from wavespan.schemas.records.gpu import Copy, Dispatch, Unfinished
from wavespan.schemas.records.host import Marker, MarkerStyle
from wavespan.schemas.streams.intervals import groups
from wavespan.schemas.streams.lookup import among
from wavespan.schemas.streams.masks import is_all
from wavespan.schemas.trace import ProcessTrace, Window
from wavespan.stages.owners.lanes import Claim, Lanes
from wavespan.stages.owners.styles import only_ranges
from wavespan.stages.owners.texts import framework_rows
from wavespan.stages.owners.threads import leading_threads

BY_RUN_TIME = (
    "No kernel of a process has its launch in the input, so its kernels count for the ranges in "
    "which they began to run. That is right only if each range waits for its kernels. To place "
    "them by launch, trace the HIP calls too."
)
RANGE_COLUMNS = ("start", "end", "id", "text", "thread", "depth", "style")
_PLACE = ("thread", "start", "end")


class Reach(enum.IntEnum):
    """Whose launches a range owns, besides its own thread's."""

    NOBODY = 0  # an operator, or a range of a helper
    HELPERS = 1
    UNOCCUPIED = 2  # the helpers, and each other thread between its own ranges
    EVERYBODY = 3  # the input does not say which thread the range is of


_REACH_OF_STYLE = np.full(256, Reach.HELPERS, np.uint8)  # for a range of a leading thread
_REACH_OF_STYLE[MarkerStyle.FREE] = Reach.UNOCCUPIED


class Ownership:
    """The rule for one process. It keeps the unfiltered records, so no filter changes an owner."""

    def __init__(self, whole: ProcessTrace) -> None:
        self.whole = whole
        self._launch_counts: dict[type[Record], tuple[int, int]] = {}

    @functools.cached_property
    def leaders(self) -> Array:
        """The threads that have outermost ranges of their own."""
        return leading_threads(self.whole)

    def helpers(self, threads: Array) -> Array:
        """Which of these threads work for the others."""
        return ~among(threads, self.leaders)

    def _count_launches(self, kind: type[Record]) -> tuple[int, int]:
        """How many records have a launch, and how many have none."""
        if kind not in self._launch_counts:
            placed = total = 0
            for rows in self.whole.columns(kind, ["launch"]):
                placed += int(np.count_nonzero(rows["launch"]))
                total += len(rows["launch"])
            self._launch_counts[kind] = placed, total - placed
        return self._launch_counts[kind]

    def by_run_time(self, kind: type[Record] = Dispatch) -> bool:
        """Whether the process's kernels, or its copies, all lack their launch."""
        if self.whole.catalogue.is_recorded:  # our collector sees the submission at least
            return False
        placed, unplaced = self._count_launches(Copy if kind is Copy else Dispatch)
        return not placed and unplaced > 0

    @property
    def unplaced(self) -> int:
        """The kernels that can be in no range, for want of their launch."""
        return 0 if self.by_run_time() else self._count_launches(Dispatch)[1]

    def placed_by(self, kind: type[Record]) -> str:
        """The field with the moment that places a kernel or copy. With 0, it is in no range."""
        return "start" if self.by_run_time(kind) else "launch"

    def ranges(
        self, more: Sequence[str] = (), window: Window | None = None, marks: bool = False
    ) -> Iterator[pa.RecordBatch]:
        """The process's ranges, with the columns `RANGE_COLUMNS` and `more`."""
        names = [*RANGE_COLUMNS, *more]
        for batch in self.whole.batches(Marker, names, window):
            ranges = batch.select(names) if marks else only_ranges(batch.select(names))
            if ranges.num_rows:
                yield ranges

    def with_reach(self, ranges: pa.RecordBatch) -> pa.RecordBatch:
        """The ranges with the column `reach`, which `Launches.claims` needs."""
        threads = column(ranges, "thread")
        leads = among(threads, self.leaders)
        leads &= ~framework_rows(self.whole.catalogue, ranges.column("text"))
        reach = leads * _REACH_OF_STYLE.take(column(ranges, "style"))
        reach[threads == 0] = Reach.EVERYBODY.value
        return ranges.append_column("reach", to_arrow(reach))

    def unoccupied(self, threads: Array, times: Array) -> Array:
        """Which launches are a helper's, or are made outside all of their thread's own ranges."""
        outside, window = np.ones(len(times), np.bool_), Window(int(times.min()), int(times.max()))
        lanes = Lanes(threads, times, window.last)
        for batch in self.ranges(window=window):
            own = take(batch, column(self.with_reach(batch), "reach") != Reach.NOBODY)
            for claim in lanes.claims(*(column(own, name) for name in _PLACE)):
                outside[claim.first_owners()[0]] = False
        return outside


class Launches:
    """Some launches, by their threads and times. If they are spans, `last` is their last end."""

    def __init__(self, ownership: Ownership, threads: Array, times: Array, last: int = 0) -> None:
        self._times, self._lanes = times, Lanes(threads, times, max(int(times.max()), last))
        self._ownership, self._threads = ownership, threads
        self._reached: dict[int, Array] = {}

    def _within(self, reach: int) -> Array:
        if reach not in self._reached:
            if reach == Reach.HELPERS:
                owned = self._ownership.helpers(self._threads)
            elif reach == Reach.UNOCCUPIED:
                owned = self._ownership.unoccupied(self._threads, self._times)
            else:
                owned = np.ones(len(self._threads), np.bool_)
            self._reached[reach] = owned.nonzero()[0]
        return self._reached[reach]

    def need_reach(self, ranges: pa.RecordBatch) -> bool:
        """Whether `claims` needs that column. Not if all ranges and launches are one thread's."""
        only = self._lanes.only_thread
        return not (only and is_all(column(ranges, "thread") == only))

    def claims(self, ranges: pa.RecordBatch) -> Iterator[Claim]:
        """Pair ranges with the launches that they can own. No pair inside a range comes twice."""
        threads, starts, ends = (column(ranges, name) for name in _PLACE)
        yield from self._lanes.claims(threads, starts, ends)
        for reach, rows in groups(column(ranges, "reach")) if has_column(ranges, "reach") else ():
            if reach != Reach.NOBODY and len(others := self._within(reach)):
                own = np.arange(len(starts))[rows]
                yield Claim(own, starts[own], ends[own], others, self._times[others], False)


class Unplaced:
    """The kernels of some processes that have no launch."""

    def __init__(self, ownerships: Sequence[Ownership] = ()) -> None:
        self._count, self._by_run_time = 0, False
        for each in ownerships:
            self.add(each)

    def add(self, ownership: Ownership) -> None:
        """Count those of a further process."""
        self._count += ownership.unplaced
        self._by_run_time |= ownership.by_run_time()

    def notes(self) -> list[str]:
        """What to say of them."""
        notes = [BY_RUN_TIME] * self._by_run_time
        if self._count:
            notes.append(
                f"Kernels whose launch is not in the input ({self._count:,}) count in no range. "
                "To place a kernel, the HIP call that launched it has to be traced too."
            )
        return notes


@dataclasses.dataclass(frozen=True)
class OwnedProcess(ProcessTrace):
    """A process that takes its ownership along through the filters and into the parts."""

    ownership: Ownership = dataclasses.field(kw_only=True)
    shows_ranges: bool = dataclasses.field(default=True, kw_only=True)  # see `--category`


def owned(process: ProcessTrace) -> OwnedProcess:
    """The process with its ownership, which is made here unless an earlier stage has made it."""
    if isinstance(process, OwnedProcess):
        return process
    return OwnedProcess(process.catalogue, process.events, ownership=Ownership(process))


def has_ranges(process: ProcessTrace) -> bool:
    """Whether to show ranges with the process's kernels, be they outside its time window."""
    process = owned(process)
    return process.shows_ranges and Marker in process.ownership.whole.events


def knows_kernels(process: ProcessTrace) -> bool:
    """Whether a range without kernels is known to have launched none."""
    whole = owned(process).ownership.whole
    if Dispatch in whole.events:
        return True
    catalogue = whole.catalogue
    may_be_missing = catalogue.losses or catalogue.is_filtered or Unfinished in whole.events
    recorded = catalogue.categories
    return catalogue.is_recorded and "kernel" in recorded and not may_be_missing
