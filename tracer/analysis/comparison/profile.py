"""What one run spent on each launch shape of each kernel, and on waiting before it."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from wavespan.analysis.base import Survey
from wavespan.analysis.comparison.samples import Cluster, TimeSamples, calls_of
from wavespan.analysis.comparison.terms import Terms
from wavespan.analysis.comparison.timeline import timed_batches
from wavespan.analysis.kernels import COMMUNICATION, Kernels, kernel_name
from wavespan.schemas.arrow import Array, column, dictionary_codes, lengths_of
from wavespan.schemas.trace import ProcessTrace

_SHAPE = ("grid_x", "grid_y", "grid_z", "workgroup_x", "workgroup_y", "workgroup_z")
UNKNOWN_SHAPE = 0  # shapes are hashes, and this is that of a launch without sizes
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that no bit of a hash is lost
_MOST_SHAPES_OF_KERNEL, _MOST_CELLS = 256, 20_000
_START_UP_SHARE, _LONGEST_START_UP_SHARE = 0.1, 0.5
_LONGEST_WAITS_KEPT = 3


class Doer(NamedTuple):
    """A kernel, and its operator if the comparison is by operator."""

    kernel: str
    operator: str | None = None


@dataclass
class Cell:
    """The dispatches of one launch shape, or of several together.

    Each moment of a GPU is in one cell: in `alone_ns` of the computing kernel that began first, or
    else in `waits`. A dispatch's wait is the idle time before it, and a collective's own time too.
    """

    times: list[Cluster] = field(default_factory=list)
    waits: list[Cluster] = field(default_factory=list)  # after the start-up
    alone_ns: float = 0
    idle_ns: float = 0  # the part of `waits` in which no kernel ran
    nearness: float = 0  # the sum of 1 / n, where a call came n dispatches after the previous one

    @classmethod
    def of_all(cls, cells: Iterable["Cell"]) -> "Cell":
        every = list(cells)
        times, waits = [c for e in every for c in e.times], [c for e in every for c in e.waits]
        alone, idle = sum(e.alone_ns for e in every), sum(e.idle_ns for e in every)
        return cls(times, waits, alone, idle, sum(e.nearness for e in every))

    @property
    def calls(self) -> int:
        return calls_of(self.times)

    @property
    def density(self) -> float:
        """How closely its calls follow each other. The phases in which it rests count little."""
        return self.nearness / max(self.calls - 1, 1)


def _nearness(slots: Array, first: int, latest: Array) -> Array:
    """See `Cell`. `first` is the number of the first dispatch, and `latest` that of each slot's."""
    order = np.argsort(slots, kind="stable")
    ordered, numbers, nearness = slots[order], first + order, np.zeros(len(slots))
    previous = np.where(np.diff(ordered, prepend=-1), latest[ordered], np.roll(numbers, 1))
    nearness[order] = 1 / (numbers - previous)
    ends = np.diff(ordered, append=-1) != 0
    latest[ordered[ends]] = numbers[ends]
    return nearness


def _operators(batch: pa.RecordBatch, wanted: bool) -> tuple[Array, list[str | None]]:
    if not wanted:
        return np.zeros(batch.num_rows, np.uint64), [None]
    coded = batch.column("operator").cast(pa.string()).dictionary_encode("encode")
    return dictionary_codes(coded).astype(np.uint64), coded.dictionary.to_pylist()


class RunProfile:
    """Reads a run's dispatches once.

    A process's start-up lasts until it has run a tenth of its dispatches and of its compute time,
    and has begun its first step, but at most for half of its dispatches. Waits in that time are
    left out. So is the wait before a kernel's first call, in which it is compiled or loaded.
    """

    def __init__(self, survey: Survey, terms: Terms, first_step: int) -> None:
        self.pooled: set[str] = set()  # kernels with too many launch shapes to keep apart
        self._longest_waits: Array = np.zeros(_LONGEST_WAITS_KEPT, np.int64)
        self.start_up_idle_ns = 0
        self.span_ns = 0  # of all GPUs, each from its first kernel to its last
        self._slots: dict[tuple[Doer, int], int] = {}
        self._shapes = Counter[str]()
        self._times, self._waits = TimeSamples(), TimeSamples()
        self._sums: Array = np.zeros((0, 3))  # by slot: the last three fields of `Cell`
        self._columns = (
            *_SHAPE,
            *["operator"] * (terms.group == "operator"),
            *["id"] * terms.marked,
        )
        self._first_step = first_step
        kernels = survey.of(Kernels)
        calls = [(row["calls"] - row["untimed"], row["copying"]) for row in kernels.by_name]
        kept = sum(n for n, copying in calls if not copying) / max(sum(n for n, _ in calls), 1)
        for process, work in kernels.works:
            self._add(process, max(work["dispatches"] * kept, 1), work["compute_ns"])
        times, waits = dict(self._times.clusters()), dict(self._waits.clusters())
        self.cells: dict[Doer, dict[int, Cell]] = defaultdict(dict)
        for (doer, shape), slot in self._slots.items():
            cell = Cell(times[slot], waits.get(slot, []), *self._sums[slot].tolist())
            self.cells[doer][shape] = cell
        steady, every = (sum(map(calls_of, each.values())) for each in (waits, times))
        self.steady_share = max(steady / every, _LONGEST_START_UP_SHARE)  # of the dispatches

    @property
    def hiccup_ns(self) -> int:
        """By how much the two longest waits outlast the third. Three alike are a habit."""
        return int(np.sum(self._longest_waits - self._longest_waits.min()))

    def calls_of(self, doer: Doer) -> int:
        return sum(cell.calls for cell in self.cells[doer].values())

    def _slot(self, doer: Doer, shape: int) -> int:
        if (doer, shape) not in self._slots:
            self._shapes[doer.kernel] += 1
            if len(self._slots) >= _MOST_CELLS:
                doer = Doer(doer.kernel)
            if (
                len(self._slots) >= _MOST_CELLS
                or self._shapes[doer.kernel] > _MOST_SHAPES_OF_KERNEL
            ):
                self.pooled.add(doer.kernel)
                shape = UNKNOWN_SHAPE
        return self._slots.setdefault((doer, shape), len(self._slots))

    def _slots_of(self, process: ProcessTrace, batch: pa.RecordBatch, pooled: Array) -> Array:
        """`pooled` is by kernel id, and spares the loop the shapes that would be pooled anyway."""
        kernels, shapes = column(batch, "kernel"), np.zeros(batch.num_rows, np.uint64)
        for name in _SHAPE:
            shapes = (shapes + column(batch, name)) * _MIXER
        shapes[pooled[kernels]] = UNKNOWN_SHAPE
        codes, operators = _operators(batch, "operator" in self._columns)
        keys = (shapes + codes) * _MIXER + kernels
        _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        slots = []
        for kernel, code, shape in zip(
            *(a[firsts].tolist() for a in (kernels, codes, shapes)), strict=True
        ):
            name = kernel_name(process.catalogue, kernel)
            slots.append(self._slot(Doer(name, operators[code]), shape))
            pooled[kernel] = name in self.pooled
        return np.asarray(np.array(slots)[places])

    def _add(self, process: ProcessTrace, all_calls: float, compute_ns: int) -> None:
        called, pooled = np.zeros((2, max(process.catalogue.kernels, default=0) + 1), bool)
        calls, computed = 0, 0
        latest: Array = np.zeros(0)
        for batch, purposes, idle, alone, after_hole in timed_batches(process, self._columns):
            slots, lengths = self._slots_of(process, batch, pooled), lengths_of(batch)
            self._times.add(slots, lengths)
            computing, kernels = purposes != COMMUNICATION, column(batch, "kernel")
            done = (calls + np.arange(len(slots))) / all_calls
            before = computed + np.cumsum(lengths * computing) - lengths * computing
            early = (done < _START_UP_SHARE) | (before < compute_ns * _START_UP_SHARE)
            early |= column(batch, "start") <= self._first_step
            steady = (~early | (done >= _LONGEST_START_UP_SHARE)) & ~after_hole
            fresh = np.flatnonzero(~called[kernels])
            steady[fresh[np.unique(kernels[fresh], return_index=True)[1]]] = False
            called[kernels] = True
            count = len(self._slots)
            latest = np.append(latest, np.full(count - len(latest), -np.inf))
            figures = alone * computing, idle * steady, _nearness(slots, calls, latest)
            self._sums = np.pad(self._sums, ((0, count - len(self._sums)), (0, 0)))
            self._sums += np.column_stack([np.bincount(slots, each, count) for each in figures])
            calls, computed = calls + len(slots), computed + int(lengths[computing].sum())

            waits = (idle + alone * ~computing)[steady]
            self._waits.add(slots[steady], waits)
            self.span_ns += int(idle.sum() + alone.sum())
            self.start_up_idle_ns += int(idle[~steady].sum())
            longest = np.partition(np.append(self._longest_waits, waits), -_LONGEST_WAITS_KEPT)
            self._longest_waits = longest[-_LONGEST_WAITS_KEPT:]
