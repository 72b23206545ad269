"""Keeps what belongs to the ranges that `--marker` or `--marker-regex` choose."""

import dataclasses
import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import Array, column
from wavespan.schemas.errors import InputError
from wavespan.schemas.fields import Record
from wavespan.schemas.records.gpu import Copy, CounterValue, Dispatch, Unfinished, Untimed
from wavespan.schemas.records.host import UNFINISHED_CALL_KINDS, Call, Collective, Marker
from wavespan.schemas.records.sampling import PcSample
from wavespan.schemas.streams.intervals import Intervals
from wavespan.schemas.trace import Events, ProcessTrace, Request, Trace
from wavespan.stages.owners.chosen import ChosenRanges, matching
from wavespan.stages.owners.rule import OwnedProcess, Unplaced, owned
from wavespan.stages.owners.texts import distinct, range_names
from wavespan.stages.select.narrowing import measured, pushed_down, where
from wavespan.stages.select.selection import Selection

_TEXTS_OFFERED = 8
_LAUNCHED = (Dispatch, Unfinished, Untimed, Copy)
_OF_A_THREAD = (Call, Collective, *UNFINISHED_CALL_KINDS, Marker)


def _belonging(kind: type[Record], events: Events, ranges: ChosenRanges) -> Events:
    def launched(batch: pa.RecordBatch) -> Array:
        return ranges.holders(kind, batch).rows >= 0

    def during(batch: pa.RecordBatch) -> Array:
        return ranges.touched_by(batch, by_thread=kind in _OF_A_THREAD)

    assert ranges.events.window
    if kind in _LAUNCHED:
        return where(events, launched, "start", "launch", "thread")
    needs = ("start", "end", "thread") if kind in _OF_A_THREAD else ("start", "end")
    return where(pushed_down(events, ranges.events.window), during, *needs)


def _inside(process: OwnedProcess, ranges: ChosenRanges) -> ProcessTrace:
    """The GPU work that the ranges own, and what their threads and the GPUs did meanwhile."""
    if not ranges:
        return dataclasses.replace(process, events={})
    kinds = {kind: _belonging(kind, events, ranges) for kind, events in process.events.items()}
    if Dispatch in kinds and (measurements := kinds.keys() & {CounterValue, PcSample}):
        ids = (
            np.sort(column(batch, "id").astype(np.int64))
            for kind in (Dispatch, Untimed)
            for batch in (kinds[kind].read(Request(("id",))) if kind in kinds else ())
        )
        kept = Intervals.union(Intervals.of_sorted(some, some, gap=1) for some in ids)

        def of_kept_dispatch(batch: pa.RecordBatch) -> Array:
            owners = column(batch, "dispatch").astype(np.int64)
            during = ranges.touched_by(batch, by_thread=False)
            return np.where(owners > 0, kept.touch(owners, owners), during)

        for kind in measurements:
            kinds[kind] = where(process.events[kind], of_kept_dispatch, "start", "end", "dispatch")
    return measured(process, kinds)


class OfferedTexts:
    """The first few texts that some processes' ranges have."""

    def __init__(self, processes: Iterable[ProcessTrace] = ()) -> None:
        self._texts: dict[str, None] = {}
        for process in processes:
            self.add(process)

    def add(self, process: ProcessTrace) -> None:
        """Take those of a further process, if there are too few."""
        batches = owned(process).ownership.whole.batches(Marker, ["text"])
        while len(self._texts) < _TEXTS_OFFERED and (batch := next(batches, None)) is not None:
            _, names = distinct(range_names(process.catalogue, batch.column("text")))
            self._texts |= dict.fromkeys(names)

    def __str__(self) -> str:
        """For a message. Empty if there are none."""
        return ", ".join(repr(known[:60]) for known in list(self._texts)[:_TEXTS_OFFERED])


def _nothing_chosen(trace: Trace, selection: Selection) -> InputError:
    if selection.marker is None:
        problem = f"no marker's text has a match of {selection.marker_regex!r}."
        cure = "The input has texts such as {}."
    else:
        problem = f"no marker is called {selection.marker!r}."
        cure = "Give its whole text, such as {}, or search with --marker-regex."
    offered = str(OfferedTexts(trace.processes))
    return InputError(
        f"{problem} {cure.format(offered) if offered else 'The input has no markers.'}"
    )


def by_marker(trace: Trace, selection: Selection) -> Trace:
    """It is an error if no process has such a range."""
    whole_text = rf"\A{re.escape(selection.marker or '')}\Z"
    test = re.compile(
        whole_text if selection.marker_regex is None else selection.marker_regex
    ).search
    trace = trace.mapped(owned)
    chosen = {}
    for process in map(owned, trace.processes):
        matches = matching(process.ownership, test, marks=True)
        chosen[id(process)] = ChosenRanges(process.ownership, matches)
    if not any(chosen.values()):
        raise _nothing_chosen(trace, selection)
    marked = trace.mapped(lambda process: _inside(owned(process), chosen[id(process)]))
    ranged = [owned(process).ownership for process in trace.processes if chosen[id(process)]]
    marked.input_notes += Unplaced(ranged).notes()
    return marked
