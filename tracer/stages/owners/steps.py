"""Finds a process's steps, and gives kernels the columns `step` and `step_number` on request."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import (
    Array,
    appended,
    column,
    null_texts,
    nullable,
    nulls,
    take,
    texts_to_arrow,
    to_arrow,
)
from wavespan.schemas.fields import Record
from wavespan.schemas.records.host import Call
from wavespan.schemas.streams.intervals import groups
from wavespan.schemas.streams.lookup import by_id
from wavespan.schemas.trace import Events, ProcessTrace, Request
from wavespan.stages.owners.chosen import ChosenRanges, Holders, matching
from wavespan.stages.owners.on_request import with_kernel_columns
from wavespan.stages.owners.rule import OwnedProcess, Ownership, Reach

PROFILER_STEP = r"^ProfilerStep#\d+$"
STEP_COLUMNS = ("start", "end", "thread", "reach", "unfinished", "text")
_NO_TEXTS = texts_to_arrow([])
GRAPH_LAUNCH = re.compile(r"(hip|cuda|cu)GraphLaunch(_\w+)?")


def graph_launches(process: ProcessTrace) -> Iterator[pa.RecordBatch]:
    """The calls that replay a graph, as ranges."""
    names = process.catalogue.names
    replays = by_id(names, lambda name: bool(GRAPH_LAUNCH.fullmatch(name.text)), np.bool_)
    for batch in process.batches(Call, ["start", "end", "thread", "name"]) if replays.any() else ():
        calls = take(batch, replays[column(batch, "name")])
        if calls.num_rows:
            starts, nothing = column(calls, "start"), np.zeros(calls.num_rows, np.uint8)
            used, places = np.unique(column(calls, "name"), return_inverse=True)
            texts = texts_to_arrow([names[each].text for each in used.tolist()])
            ends = np.maximum(column(calls, "end"), starts + 1)  # its kernels' launch is its start
            numbers = (starts, ends, column(calls, "thread"), nothing + Reach.NOBODY, nothing)
            columns = [*map(to_arrow, numbers), texts.take(to_arrow(places))]
            yield pa.RecordBatch.from_arrays(columns, names=STEP_COLUMNS)


class StepOwnership(Ownership):
    """Also knows the process's steps. Nothing is read until they are asked for."""

    nested_matches = 0  # that are no steps; known once `steps` is

    def matches(self) -> Iterator[pa.RecordBatch]:
        """The ranges that the user calls steps, or else PyTorch does."""
        pattern = self.whole.catalogue.definitions.step
        test = re.compile(PROFILER_STEP if pattern is None else pattern).search
        return matching(self, test, by_text=pattern is not None)

    def outermost(self, matches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Leave out each match that lies inside another for which its thread works."""
        open_until: dict[int, int] = {}  # by thread, and under -1 for the helpers

        def until(key: int, ends: Array) -> Array:
            """For each row, the latest end among the rows before it."""
            latest = np.maximum.accumulate(np.append(open_until.get(key, 0), ends))
            open_until[key] = int(latest[-1])
            return latest[:-1]

        for batch in matches:
            ends, threads = column(batch, "end"), column(batch, "thread")
            leads = column(batch, "reach") != Reach.NOBODY
            inside = (until(-1, ends * leads) >= ends) & ~leads & self.helpers(threads)
            for thread, rows in groups(threads):
                inside[rows] |= until(thread, ends[rows]) >= ends[rows]
            self.nested_matches += int(inside.sum())
            if not inside.all():
                yield take(batch.select(STEP_COLUMNS), ~inside)

    def numbered(self, batches: Iterable[pa.RecordBatch]) -> ChosenRanges:
        """Steps, with a `number` that counts from 1."""

        def with_numbers() -> Iterator[pa.RecordBatch]:
            first = 1
            for batch in batches:
                yield batch.append_column("number", to_arrow(np.arange(batch.num_rows) + first))
                first += batch.num_rows

        return ChosenRanges(self, with_numbers())

    @functools.cached_property
    def replays(self) -> ChosenRanges:
        """The graph launches."""
        return self.numbered(graph_launches(self.whole))

    @functools.cached_property
    def ranges_as_steps(self) -> ChosenRanges:
        """The outermost matches."""
        return self.numbered(self.outermost(self.matches()))

    @property
    def steps_are_replays(self) -> bool:
        """Whether graph launches stand in for ranges."""
        return self.whole.catalogue.definitions.step is None and not self.ranges_as_steps

    @property
    def steps(self) -> ChosenRanges:
        """With `STEP_COLUMNS` and `number`."""
        return self.replays if self.steps_are_replays else self.ranges_as_steps

    def steps_of(self, kind: type[Record], batch: pa.RecordBatch) -> Holders:
        """The step of each kernel. When a kernel ran says nothing of the call that launched it."""
        if not self.steps or (self.steps_are_replays and self.by_run_time()):
            return Holders([], np.full(batch.num_rows, -1))
        return self.steps.holders(kind, batch)

    def step_numbers(self, holders: Holders) -> pa.Array:
        """The column `step_number`."""
        if not holders.ranges:
            return nulls(len(holders.rows), pa.int64())
        return nullable(holders.numbers("number"), holders.rows >= 0)


def _step_names(holders: Holders) -> pa.Array:
    if not holders.ranges:
        return null_texts(len(holders.rows), _NO_TEXTS)
    texts = pa.concat_arrays([each.column("text") for each in holders.ranges])
    rows = nullable(np.maximum(holders.rows, 0).astype(np.int32), holders.rows >= 0)
    encoded = texts.dictionary_encode()
    return pa.DictionaryArray.from_arrays(encoded.indices.take(rows), encoded.dictionary)


@dataclasses.dataclass(frozen=True)
class ProcessPiece(ProcessTrace):
    """Some records of a live process, whose ownership needs more than they say."""

    ownership_of: Callable[[ProcessTrace], StepOwnership] = dataclasses.field(kw_only=True)


def with_steps(process: ProcessTrace) -> ProcessTrace:
    """The columns come only with a read that names them."""
    ownership_of = process.ownership_of if isinstance(process, ProcessPiece) else StepOwnership
    ownership = ownership_of(process)

    def read(kind: type[Record], events: Events, request: Request) -> Iterator[pa.RecordBatch]:
        makers = {"step": _step_names, "step_number": ownership.step_numbers}
        asked = [name for name in makers if name in (request.columns or ())]
        if not asked:
            yield from events.read(request)
            return
        stored = tuple(name for name in request.columns or () if name not in makers)
        needs = ("start", "launch", "thread") if ownership.steps else ("start",)
        for batch in events.read(request._replace(columns=stored).plus(*needs)):
            holders = ownership.steps_of(kind, batch)
            yield appended(batch, {name: makers[name](holders) for name in asked})

    return OwnedProcess(process.catalogue, with_kernel_columns(process, read), ownership=ownership)


def step_ownership(process: ProcessTrace) -> StepOwnership:
    """That of `with_steps`, or a new one for a process that has not been through it."""
    if isinstance(process, OwnedProcess) and isinstance(process.ownership, StepOwnership):
        return process.ownership
    return StepOwnership(process)
