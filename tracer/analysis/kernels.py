"""Time by kernel, by launch shape and by process. Other analyses draw on this one pass."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from wavespan.analysis.base import Grouping, Survey
from wavespan.analysis.columns import CALLS, TOTAL, Column, Row
from wavespan.analysis.durations import Durations, Sums
from wavespan.analysis.launches import MOST_SHAPES, Launch, LaunchShapes, Sizes
from wavespan.analysis.registers import KernelBuild, reading_of
from wavespan.analysis.wording import counted
from wavespan.schemas.arrow import Array, column
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.records.gpu import CounterSample, CounterValue, Dispatch, Untimed
from wavespan.schemas.records.identity import Kernel
from wavespan.schemas.streams.keyed_table import Columns, KeyedTable
from wavespan.schemas.streams.lookup import by_id, per_kernel_list
from wavespan.schemas.trace import ProcessTrace, Trace
from wavespan.stages.class_rules import COMMUNICATION_CLASS, COPY_CLASS
from wavespan.stages.classes import KernelClasses

COMPUTE, COPYING, COMMUNICATION = range(3)
_PURPOSES = {COPY_CLASS: COPYING, COMMUNICATION_CLASS: COMMUNICATION}
_UNKNOWN = Kernel()
_BUILD = attrgetter("name", "symbol", "vgprs", "agprs", "sgprs")
_WORK_KEYS = ("compute_ns", "copying_ns", "communication_ns")
Work = Counter[str]  # how many timed dispatches a process ran, and their summed durations
KernelShape = tuple[str, Sizes | None, Sizes | None]  # a name, a grid and a workgroup

GRID, WORKGROUP = Column("Grid", "grid", "sizes"), Column("Workgroup", "workgroup", "sizes", 1)


def kernel_name(catalogue: Catalogue, kernel: int) -> str:
    """The full name."""
    return catalogue.kernels.get(kernel, _UNKNOWN).name or "unknown kernel"


@per_kernel_list
def _kernel_names(catalogue: Catalogue) -> dict[int, str]:
    names = {kernel: kernel_name(catalogue, kernel) for kernel in catalogue.kernels}
    return defaultdict(functools.partial(kernel_name, Catalogue(), 0), names)


@functools.lru_cache(maxsize=4)
def _purposes(*classes: str) -> Array:
    return np.array([_PURPOSES.get(name, COMPUTE) for name in classes], np.uint8)


def purposes_of(classes: KernelClasses, kernels: Array, collectives: Array) -> Array:
    """Whether each of some dispatches is `COMPUTE`, `COPYING` or `COMMUNICATION`."""
    return np.asarray(_purposes(*classes.names).take(classes.of_kernels(kernels, collectives)))


def with_purpose(process: ProcessTrace, *names: str) -> Iterator[tuple[pa.RecordBatch, Array]]:
    """Batches of dispatches, and the purpose of each."""
    classes = KernelClasses(process.catalogue)
    for batch in process.batches(Dispatch, ["start", "end", *names, *classes.COLUMNS]):
        yield batch, purposes_of(classes, column(batch, "kernel"), column(batch, "collective"))


class LaunchTotal(NamedTuple):
    """The dispatches of all processes that were launched alike."""

    name: str
    kernel_class: str
    launch: Launch
    build: KernelBuild
    calls: int = 0
    total_ns: int = 0

    @property
    def shape(self) -> KernelShape:
        """Which row they are in with `--by grid`."""
        return self.name, self.launch.grid, self.launch.workgroup


class _JobLaunches:
    """Sums the slots of all processes. Only a launch that none has had is looked at by itself."""

    def __init__(self) -> None:
        self.keys: list[LaunchTotal] = []  # by place, and without their sums
        self.calls, self.ns = Sums(), Sums()
        self._places: dict[LaunchTotal, int] = {}
        self._by_hash: dict[int, int] = {}
        self._latest: tuple[bytes, Array] = b"", np.zeros(0, np.intp)  # hashes, and their places
        self._codes: dict[Hashable, int] = {}
        self._kernel_codes = per_kernel_list(
            lambda catalogue: by_id(catalogue.kernels, lambda kernel: self._code(_BUILD(kernel)))
        )

    def _code(self, key: Hashable) -> int:
        return self._codes.setdefault(key, len(self._codes) + 1)

    def add(self, catalogue: Catalogue, launches: LaunchShapes) -> Array:
        """Return the place of each slot."""
        source, definitions = catalogue.process.source, catalogue.definitions
        settings = [
            (each, reading_of(catalogue, each.gfx), source, definitions) for each in launches.models
        ]
        model_codes = np.array(list(map(self._code, settings)))
        hashes = launches.hashes(self._kernel_codes(catalogue), model_codes)
        if hashes.tobytes() != self._latest[0]:
            found = self._places_of(hashes.tolist(), catalogue, launches)
            self._latest = hashes.tobytes(), found
        places = self._latest[1]
        self.calls.gather(launches.calls, places)
        self.ns.gather(launches.ns, places)
        return places

    def _places_of(self, hashes: list[int], catalogue: Catalogue, launches: LaunchShapes) -> Array:
        source, classes = catalogue.process.source, KernelClasses(catalogue)
        readings = {model: reading_of(catalogue, model.gfx) for model in launches.models}
        places = np.array(list(map(self._by_hash.get, hashes, itertools.repeat(-1))), np.intp)
        for slot in np.flatnonzero(places < 0).tolist():
            launch = launches.launch(slot)
            key = LaunchTotal(
                kernel_name(catalogue, launch.kernel),
                classes.of_kernel(launch.kernel, launch.in_collective),
                launch._replace(kernel=0),  # ids differ between processes
                readings[launch.model].build(
                    catalogue.kernels.get(launch.kernel, _UNKNOWN), source
                ),
            )
            if key not in self._places:
                self._places[key] = len(self.keys)
                self.keys.append(key)
            places[slot] = self._by_hash[hashes[slot]] = self._places[key]
        return places


class DispatchSlots(NamedTuple):
    """How each dispatch of a process was launched, which counters' readings do not say."""

    process: ProcessTrace
    table: KeyedTable  # `slot`, by the dispatch's id
    launches: list[LaunchTotal]  # by slot, and without their sums

    def from_1(self, ids: Array) -> Array:
        """Each dispatch's slot plus 1, or 0 if a filter has left it out."""
        found, values = self.table.lookup(ids)
        slots: Array = found + values.get("slot", 0)
        return slots

    def of_readings(self, batch: pa.RecordBatch) -> Array:
        """`from_1` of counter values."""
        return self.from_1(column(batch, "dispatch"))


def is_sampled(trace: Trace) -> bool:
    """Whether any process sampled counters. Those are of all processes on its GPU."""
    return any(CounterSample in process.events for process in trace.processes)


class ClassPart(NamedTuple):
    """A kernel's dispatches of one class. It has two if RCCL launched only some of them."""

    name: str
    kernel_class: str
    calls: int
    total_ns: int


def class_parts(totals: list[LaunchTotal]) -> list[ClassPart]:
    """The largest first."""
    calls, ns = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for each in totals:
        calls[each.name, each.kernel_class] += each.calls
        ns[each.name, each.kernel_class] += each.total_ns
    parts = [ClassPart(*key, count, ns[key]) for key, count in calls.items()]
    return sorted(parts, key=lambda part: (-part.total_ns, -part.calls, part))


def shape_keys(grid: Sizes | None, workgroup: Sizes | None) -> Row:
    """As a row has them."""
    return {"grid": grid and list(grid), "workgroup": workgroup and list(workgroup)}


def _figures(row: Row, totals: list[LaunchTotal]) -> Row:
    chief = class_parts(totals)[0].kernel_class
    calls = row["calls"] + row["untimed"]
    return row | {"calls": calls, "copying": chief == COPY_CLASS, "class": chief}


def _ranked(rows: Iterator[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (-row["total_ns"], -row["calls"]))


class Kernels(Grouping):
    name, title, by, sums = "kernels", "Kernels", ("name",), ("untimed",)
    in_step = True
    timed = ("total_ns", "share")

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self.columns = (
            Column("Kernel", "name", "kernel"),
            *([GRID, WORKGROUP] if survey.by_grid else []),
            Column("Class", "class", "text", spare=3),
            CALLS,
            TOTAL,
            Column("Share", "share", "share"),
            Column("Mean", "mean_ns", "duration"),
            Column("Min", "min_ns", "duration", spare=2),
            Column("p50", "p50_ns", "duration", spare=6),
            Column("p90", "p90_ns", "duration", spare=7),
            Column("p99", "p99_ns", "duration", spare=5),
            Column("Max", "max_ns", "duration", spare=1),
            Column("Std dev", "stddev_ns", "duration", spare=4),
        )
        self.works: list[tuple[ProcessTrace, Work]] = []
        self.slots: list[DispatchSlots] = []  # of the processes for which there are counters
        self._is_sampled = is_sampled(survey.trace)
        self._launches = _JobLaunches()
        self._latest: LaunchShapes | None = None
        self._by_shape = Durations[KernelShape](*self.sums)

    def add(self, process: ProcessTrace) -> None:
        catalogue, work = process.catalogue, Work()
        classes = KernelClasses(catalogue)
        launches = self._latest = LaunchShapes(catalogue, self._latest)
        joins = self._is_sampled or CounterValue in process.events
        slots = KeyedTable(self._read(process, launches, joins))
        places = self._launches.add(catalogue, launches)
        purposes = purposes_of(classes, launches.kernels, launches.in_collective)
        calls, untimed, ns = Sums(), Sums(), Sums()
        for total, parts in (
            (calls, launches.calls),
            (untimed, launches.untimed),
            (ns, launches.ns),
        ):
            total.gather(parts, purposes)
        for purpose, key in enumerate(_WORK_KEYS):
            work["dispatches"] += calls[purpose] - untimed[purpose]
            work[key] = ns[purpose]
        work["collectives"] = calls[COMMUNICATION] - untimed[COMMUNICATION]
        self.works.append((process, work))
        if joins:
            keys = [self._launches.keys[place] for place in places.tolist()]
            self.slots.append(DispatchSlots(process, slots, keys))

    def _read(
        self, process: ProcessTrace, launches: LaunchShapes, joins: bool
    ) -> Iterator[tuple[Array, Columns]]:
        """Count all dispatches. With `joins`, give their ids and slots too."""
        name = _kernel_names(process.catalogue).__getitem__

        @functools.cache
        def shape(slot: int) -> KernelShape:
            launch = launches.launch(slot)
            return name(launch.kernel), launch.grid, launch.workgroup

        for kind in (Dispatch, Untimed):
            for batch in process.columns(
                kind, ["start", "end", *launches.columns, *["id"] * joins]
            ):
                lengths = batch["end"] - batch["start"] if kind is Dispatch else None
                slots, sums = (
                    launches.add(batch, lengths),
                    {"untimed": 1} if kind is Untimed else {},
                )
                self.durations.add(batch["kernel"], name, lengths, **sums)
                if self.survey.by_grid:
                    self._by_shape.add(slots, shape, lengths, **sums)
                if joins:
                    yield batch["id"], {"slot": slots}

    @functools.cached_property
    def totals(self) -> dict[str | KernelShape, list[LaunchTotal]]:
        """By name, and with `by_grid` also by shape."""
        totals: dict[str | KernelShape, list[LaunchTotal]] = {}
        for place, key in enumerate(self._launches.keys):
            total = key._replace(
                calls=self._launches.calls[place], total_ns=self._launches.ns[place]
            )
            totals.setdefault(key.name, []).append(total)
            if self.survey.by_grid:
                totals.setdefault(key.shape, []).append(total)
        return totals

    @functools.cached_property
    def by_class(self) -> list[ClassPart]:
        """The largest first."""
        return class_parts([each for name in self.durations.slots for each in self.totals[name]])

    @functools.cached_property
    def by_name(self) -> list[Row]:
        """A row for each kernel, even where `result` has one for each launch shape."""
        return _ranked(_figures(row, self.totals[row["name"]]) for row in super().rows())

    def rows(self) -> list[Row]:
        if not self.survey.by_grid:
            return self.by_name
        return _ranked(
            _figures({"name": key[0], **shape_keys(*key[1:]), **row}, self.totals[key])
            for key, row in self._by_shape.rows().items()
        )

    def notes(self) -> list[str]:
        crowded = {each.name for each in self._launches.keys if each.launch.is_rest}
        if crowded and self.survey.by_grid:
            return [
                f"Not all launch shapes of {counted(len(crowded), 'kernel')} have a row, as a "
                f"process keeps at most {MOST_SHAPES} of each. The rest are in a row with no grid."
            ]
        return []
