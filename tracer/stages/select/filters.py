"""Keeps the records that a selection asks for. Spans are kept whole, never cut."""

import dataclasses
import re
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import Array, column, defaults_of, ends_of, take
from wavespan.schemas.errors import InputError
from wavespan.schemas.fields import Record
from wavespan.schemas.records import EVENT_KINDS
from wavespan.schemas.records.gpu import Copy, CounterValue, Dispatch, Unfinished, Untimed
from wavespan.schemas.records.host import Marker
from wavespan.schemas.records.identity import Kernel
from wavespan.schemas.records.sampling import PcSample
from wavespan.schemas.streams.intervals import Intervals
from wavespan.schemas.streams.lookup import by_id
from wavespan.schemas.streams.ordering import window_of
from wavespan.schemas.trace import Events, ProcessTrace, Request, Trace, Window, enclosing
from wavespan.stages.select.request import find_request, with_request_marked
from wavespan.stages.select.selection import Selection

_Kinds = dict[type[Record], Events]
_OF_A_KERNEL = [kind for kind in EVENT_KINDS if "kernel" in defaults_of(kind)]
_TEXTS_OFFERED = 8


def _where(events: Events, keep: Callable[[pa.RecordBatch], Array], *needs: str) -> Events:
    return events.mapped(lambda batch: take(batch, keep(batch)), *needs)


def _flagged(events: Events, name: str, flags: Array) -> Events:
    return _where(events, lambda batch: flags[column(batch, name)], name)


def pushed_down(events: Events, window: Window) -> Events:
    """The same events, with the reader told that only this window is wanted."""

    def read(request: Request) -> Iterator[pa.RecordBatch]:
        asked = request.window or window
        # `first` may pass `last`: a span that touches both windows covers what is between them.
        both = Window(max(asked.first, window.first), min(asked.last, window.last))
        return events.read(request._replace(window=Window(min(both), max(both))))

    return dataclasses.replace(events, read=read)


def _touching(events: Events, intervals: Intervals) -> Events:
    if not intervals.window:
        return Events(lambda _request: iter(()), 0, None)
    return _where(
        pushed_down(events, intervals.window),
        lambda batch: intervals.touch(column(batch, "start"), ends_of(batch)),
        "start",
        "end",
    )


def measured(process: ProcessTrace, kinds: _Kinds) -> ProcessTrace:
    """The process with these events, whose counts and windows are made exact again."""
    exact = {}
    for kind, events in kinds.items():
        if events is process.events[kind]:
            exact[kind] = events
            continue
        rows, window = 0, None
        for batch in events.read(Request(("start", "end"))):
            rows += batch.num_rows
            timed = take(batch, column(batch, "start") > 0)
            window = enclosing([window, window_of(timed) if timed.num_rows else None])
        if rows:
            exact[kind] = Events(events.read, rows, window)
    return dataclasses.replace(process, events=exact)


def within(process: ProcessTrace, window: Window) -> ProcessTrace:
    """The records that touch a window. A loss outside it keeps its count, but not its times."""
    wanted = Intervals(np.array([window.first]), np.array([window.last]))
    catalogue = process.catalogue.copy()
    for loss in process.catalogue.losses.values():
        if loss.end < window.first or loss.start > window.last:
            catalogue.add(dataclasses.replace(loss, start=0, end=0))
    if Untimed in process.events:
        catalogue.note("Dispatches without times are in no time window, and are left out.")
    kinds = {kind: _touching(events, wanted) for kind, events in process.events.items()}
    return dataclasses.replace(measured(process, kinds), catalogue=catalogue)


def _chosen_window(trace: Trace, selection: Selection) -> Window | None:
    whole = enclosing([process.window for process in trace.processes])
    if (selection.from_ns, selection.to_ns, selection.last_ns) == (None, None, None):
        return None
    if not whole:
        raise InputError("the input has no times. Leave out --from, --to and --last.")
    if selection.last_ns is not None:
        return Window(max(whole.last - selection.last_ns, whole.first), whole.last)
    first = whole.first + (selection.from_ns or 0)
    if first > whole.last:
        seconds = (whole.last - whole.first) / 1e9
        raise InputError(f"--from is past the end: the input lasts {seconds:,.10g} s.")
    return Window(first, whole.last if selection.to_ns is None else whole.first + selection.to_ns)


def _ranges_named(process: ProcessTrace, text: str) -> Intervals:
    parts = []
    for batch in process.batches(Marker, ["start", "end", "text"]):
        named = np.array([found == text for found in batch.column("text").to_pylist()])
        parts.append(
            Intervals.of_sorted(column(batch, "start")[named], column(batch, "end")[named])
        )
    return Intervals.union(parts)


def _inside(process: ProcessTrace, ranges: Intervals) -> ProcessTrace:
    """What happened during the ranges, and the GPU work that was launched in them."""
    before_ends = Intervals(ranges.starts, ranges.ends - 1)  # as for the ranges on the GPU

    def launched(batch: pa.RecordBatch) -> Array:
        launches = column(batch, "launch")
        ran = ranges.touch(column(batch, "start"), column(batch, "end"))
        return np.where(launches > 0, before_ends.touch(launches, launches), ran)

    kinds = {kind: _touching(events, ranges) for kind, events in process.events.items()}
    for kind in process.events.keys() & {Dispatch, Unfinished, Copy}:
        kinds[kind] = _where(process.events[kind], launched, "start", "end", "launch")
    if Dispatch in kinds and (measurements := kinds.keys() & {CounterValue, PcSample}):
        ids = (
            np.sort(column(batch, "id").astype(np.int64))
            for batch in kinds[Dispatch].read(Request(("id",)))
        )
        kept = Intervals.union(Intervals.of_sorted(some, some, gap=1) for some in ids)

        def of_kept_dispatch(batch: pa.RecordBatch) -> Array:
            owners = column(batch, "dispatch").astype(np.int64)
            during = ranges.touch(column(batch, "start"), ends_of(batch))
            return np.where(owners > 0, kept.touch(owners, owners), during)

        for kind in measurements:
            kinds[kind] = _where(process.events[kind], of_kept_dispatch, "start", "end", "dispatch")
    return measured(process, kinds)


def _no_such_marker(trace: Trace, text: str) -> InputError:
    texts: dict[str, None] = {}
    for process in trace.processes:
        for batch in process.batches(Marker, ["text"]):
            if len(texts) >= _TEXTS_OFFERED:
                break
            texts.update(dict.fromkeys(batch.column("text").unique().to_pylist()))
    offered = ", ".join(repr(known[:60]) for known in list(texts)[:_TEXTS_OFFERED])
    cure = f"Give its whole text, such as {offered}." if texts else "The input has no markers."
    return InputError(f"no marker is called {text!r}. {cure}")


def _by_marker(trace: Trace, text: str) -> Trace:
    ranges = {id(process): _ranges_named(process, text) for process in trace.processes}
    if not any(found.window for found in ranges.values()):
        raise _no_such_marker(trace, text)
    return trace.mapped(lambda process: _inside(process, ranges[id(process)]))


def _by_kernel(process: ProcessTrace, selection: Selection) -> ProcessTrace:
    def wanted(kernel: Kernel) -> bool:
        texts = [text for text in (kernel.name, kernel.symbol) if text]

        def matches(patterns: tuple[str, ...]) -> bool:
            return any(re.search(pattern, text) for pattern in patterns for text in texts)

        included = not selection.kernel_include or matches(selection.kernel_include)
        return included and not matches(selection.kernel_exclude)

    flags = by_id(process.catalogue.kernels, wanted, np.bool_)
    flags[0] = wanted(Kernel())
    kinds = {
        kind: _flagged(events, "kernel", flags) if kind in _OF_A_KERNEL else events
        for kind, events in process.events.items()
    }
    return measured(process, kinds)


def of_categories(process: ProcessTrace, categories: tuple[str, ...]) -> ProcessTrace:
    """The records of these categories."""
    kinds: _Kinds = {}
    for kind in EVENT_KINDS:
        words, field, _ = kind.CATEGORY
        wanted = np.isin(words, categories)
        if kind in process.events and wanted.any():
            events = process.events[kind]
            kinds[kind] = _flagged(events, field, wanted) if field else events
    return measured(process, kinds)


def _by_rank(trace: Trace, ranks: tuple[int, ...]) -> Trace:
    present = sorted({process.catalogue.process.rank for process in trace.processes} - {-1})
    if set(ranks).isdisjoint(present):
        found = "Its processes have no ranks: leave out --rank."
        if present:
            found = f"Its ranks run from {present[0]} to {present[-1]}."
        raise InputError(f"the input has no rank {ranks[0]}. {found}")
    kept = [process for process in trace.processes if process.catalogue.process.rank in ranks]
    return dataclasses.replace(trace, processes=kept)


def select(trace: Trace, selection: Selection) -> Trace:
    """Apply the filters. Times count from the whole input's ends, whatever else is left out."""
    whole = trace
    window = _chosen_window(trace, selection)
    request = find_request(trace, selection.trace_id) if selection.trace_id else None
    if selection.ranks:
        trace = _by_rank(trace, selection.ranks)
    if selection.marker is not None:
        trace = _by_marker(trace, selection.marker)
    if window:
        trace = trace.mapped(lambda process: within(process, window))
    if request:
        trace = trace.mapped(
            lambda process: with_request_marked(within(process, request.window), request.trace_id)
        )
        trace.input_notes.append(request.note)
    if selection.categories:
        # Without its pauses, the time between a process's kernels would look idle.
        kept = (*selection.categories, *(["unrecorded"] * ("kernel" in selection.categories)))
        trace = trace.mapped(lambda process: of_categories(process, kept))
    if selection.kernel_include or selection.kernel_exclude:
        trace = trace.mapped(lambda process: _by_kernel(process, selection))
        if not any(kind in process.events for process in trace.processes for kind in _OF_A_KERNEL):
            trace.input_notes.append("No kernel passes the filters.")
    elif trace is not whole and not any(process.events for process in trace.processes):
        trace.input_notes.append("No record passes the filters.")
    return trace
