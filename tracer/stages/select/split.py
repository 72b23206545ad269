"""Cuts a trace into stretches of time. Each record is in the one in which it starts, whole."""

import copy
import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import Array, column, has_column, names_of, with_column
from wavespan.schemas.records import EVENT_KINDS
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.trace import ALL_TIME, Events, ProcessTrace, Trace, TracePart, Window
from wavespan.stages.derive.busy import MOST_STRETCHES, takes_cuts
from wavespan.stages.select.narrowing import measured, pushed_down, where

_MOST_AT_ONCE = 32  # parts, each of which is an open file
_MARGIN = 16  # a part may fall short of its size by one in this many
_READINGS = {kind for kind in EVENT_KINDS if not kind.TRACK or "in_use" in names_of(kind)}


def stretches(trace: Trace, most_records: int) -> list[Window]:
    """Windows that cover all time. Only records with one start can make any hold too many."""
    streams = [(process, kind) for process in trace.processes for kind in process.events]
    if sum(process.events[kind].rows for process, kind in streams) <= most_records:
        return [ALL_TIME]
    # Each sample stands for `step` records, so no stream is miscounted by as many as that.
    step = max(most_records // (_MARGIN * len(streams)), 1)
    samples = []
    for process, kind in streams:
        passed = 0
        for batch in process.batches(kind, ["start"], ALL_TIME):  # so that no more is decoded
            samples.append(column(batch, "start")[-passed % step :: step].copy())
            passed += batch.num_rows
    starts = np.sort(np.concatenate(samples))
    starts = starts[starts > 0]  # records without times are not drawn
    per_part = (most_records - len(streams) * (step - 1)) // step
    firsts, at = [0], 0
    while at + per_part < len(starts):
        equals = np.searchsorted(starts, starts[at], "right")
        at = int(max(np.searchsorted(starts, starts[at + per_part]), equals))
        firsts += starts[at : at + 1].tolist()
    lasts = [*(first - 1 for first in firsts[1:]), ALL_TIME.last]
    return list(map(Window, firsts, lasts))


def _starting_in(events: Events, window: Window) -> Events:
    def own(batch: pa.RecordBatch) -> Array:
        starts = column(batch, "start")
        return np.asarray((starts >= window.first) & (starts <= window.last))

    return events if window == ALL_TIME else where(pushed_down(events, window), own, "start")


def _with_near_arrows(events: Events, windows: Sequence[Window]) -> Events:
    """A call in another part can have no arrow."""
    edges = np.array([*(each.first - 1 for each in windows), windows[-1].last])

    def change(batch: pa.RecordBatch) -> pa.RecordBatch:
        if not (has_column(batch, "ordinal") and has_column(batch, "launch")):
            return batch
        launched, started = (edges.searchsorted(column(batch, n)) for n in ("launch", "start"))
        return with_column(batch, "ordinal", column(batch, "ordinal") * (launched == started))

    return events.mapped(change, "start")


def _process_in(process: ProcessTrace, windows: Sequence[Window]) -> ProcessTrace:
    whole, window = process.catalogue, Window(windows[0].first, windows[-1].last)
    losses = {
        key: loss for key, loss in whole.losses.items() if window.first <= loss.start <= window.last
    }
    ends_here = whole.ending and window.first <= whole.ending.time <= window.last
    cuts = tuple(each.first for each in windows[1:])
    catalogue = copy.copy(whole)
    catalogue.losses, catalogue.cuts = losses, cuts
    catalogue.ending = whole.ending if ends_here else None
    if not process.events:
        return ProcessTrace(catalogue)
    kinds = {kind: _starting_in(events, window) for kind, events in process.events.items()}
    kept = {
        kind: _with_near_arrows(events, windows) if "ordinal" in names_of(kind) else events
        for kind, events in measured(process, kinds).events.items()
    }
    return dataclasses.replace(process, catalogue=catalogue, events=kept)


def _trace_in(trace: Trace, windows: Sequence[Window]) -> Trace:
    """It has all the notes, and the losses that begin in it."""
    stretch = trace.mapped(lambda process: _process_in(process, windows))
    if windows[0].first:
        stretch.input_losses = Counter()
    return stretch


def _most_dispatches(trace: Trace) -> int:
    return max(
        (p.events[Dispatch].rows for p in trace.processes if Dispatch in p.events), default=0
    )


def runs(trace: Trace, windows: Sequence[Window]) -> Iterator[tuple[Trace, range]]:
    """Stretches of the trace, each with the places of the windows that are to be written at once.

    That spares each rank its fixed cost in every part. A process that is large in a stretch would
    gain nothing, and would lose the finer busy track that it has in a single part.
    """

    def fitting(places: range) -> Iterator[tuple[Trace, range]]:
        stretch = _trace_in(trace, windows[places.start : places.stop])
        if len(places) == 1 or all(map(takes_cuts, stretch.processes)):
            yield stretch, places
        else:
            yield from fitting(places[: len(places) // 2])
            yield from fitting(places[len(places) // 2 :])

    fit = MOST_STRETCHES * len(windows) // max(_most_dispatches(trace), 1)
    width = min(max(fit if fit >= len(windows) else fit * 3 // 4, 1), _MOST_AT_ONCE)
    for first in range(0, len(windows), width):
        yield from fitting(range(first, min(first + width, len(windows))))


def parts(stretch: Trace, windows: Sequence[Window], places: range) -> Iterator[TracePart]:
    """Those of a stretch that `runs` gave."""

    def without_plain_spans(process: ProcessTrace) -> ProcessTrace:
        return ProcessTrace(
            process.catalogue, {k: v for k, v in process.events.items() if k in _READINGS}
        )

    readings = stretch.mapped(without_plain_spans)
    for place in places:
        rest = _trace_in(readings, [windows[place]])
        rest.input_notes.append(
            f"Part {place + 1} of {len(windows)}. A span is in the part in which it starts."
        )
        yield TracePart(windows[place], rest)
