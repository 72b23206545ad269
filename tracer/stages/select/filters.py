"""Keeps the records that a selection asks for. Spans are kept whole, never cut."""

import dataclasses
import re

import numpy as np

from wavespan.schemas.arrow import Array, column, defaults_of, ends_of
from wavespan.schemas.errors import InputError
from wavespan.schemas.records import EVENT_KINDS
from wavespan.schemas.records.gpu import Untimed
from wavespan.schemas.records.identity import Kernel
from wavespan.schemas.streams.intervals import Intervals
from wavespan.schemas.streams.lookup import by_id
from wavespan.schemas.trace import Events, ProcessTrace, Trace, Window, enclosing
from wavespan.stages.owners.rule import OwnedProcess
from wavespan.stages.select.marked import by_marker
from wavespan.stages.select.narrowing import Kinds, measured, pushed_down, where
from wavespan.stages.select.request import find_request, with_request_marked
from wavespan.stages.select.sampled import interval_notes, with_shared_gpus
from wavespan.stages.select.selection import Selection

_OF_A_KERNEL = [kind for kind in EVENT_KINDS if "kernel" in defaults_of(kind)]


def _flagged(events: Events, name: str, flags: Array) -> Events:
    return where(events, lambda batch: flags[column(batch, name)], name)


def _touching(events: Events, intervals: Intervals) -> Events:
    if not intervals.window:
        return Events(lambda _request: iter(()), 0, None)
    return where(
        pushed_down(events, intervals.window),
        lambda batch: intervals.touch(column(batch, "start"), ends_of(batch)),
        "start",
        "end",
    )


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
    kinds: Kinds = {}
    for kind in EVENT_KINDS:
        words, field, _ = kind.CATEGORY
        wanted = np.isin(words, categories)
        if kind in process.events and wanted.any():
            events = process.events[kind]
            kinds[kind] = _flagged(events, field, wanted) if field else events
    if isinstance(process, OwnedProcess) and "marker" not in categories:
        process = dataclasses.replace(process, shows_ranges=False)
    return measured(process, kinds)


def of_ranks(trace: Trace, ranks: tuple[int, ...]) -> Trace:
    """The processes of these ranks. It is an error if there are none."""
    present = sorted({process.catalogue.process.rank for process in trace.processes} - {-1})
    if set(ranks).isdisjoint(present):
        found = "Its processes have no ranks: leave out --rank."
        if present:
            found = f"Its ranks run from {present[0]} to {present[-1]}."
        raise InputError(f"the input has no rank {ranks[0]}. {found}")
    kept = [process for process in trace.processes if process.catalogue.process.rank in ranks]
    return dataclasses.replace(trace, processes=with_shared_gpus(kept, trace.processes))


def select(trace: Trace, selection: Selection) -> Trace:
    """Apply the filters. Times count from the whole input's ends, whatever else is left out."""
    whole = trace
    window = _chosen_window(trace, selection)
    request = find_request(trace, selection.trace_id) if selection.trace_id else None
    if selection.ranks:
        trace = of_ranks(trace, selection.ranks)
    if selection.by_marker:
        trace = by_marker(trace, selection)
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
    if trace is not whole:
        chosen = request.window if request else window
        trace.input_notes = trace.input_notes + interval_notes(trace, chosen, selection.by_marker)
    if selection.by_kernel:
        trace = trace.mapped(lambda process: _by_kernel(process, selection))
        if not any(kind in process.events for process in trace.processes for kind in _OF_A_KERNEL):
            trace.input_notes.append("No kernel passes the filters.")
    elif trace is not whole and not any(process.events for process in trace.processes):
        trace.input_notes.append("No record passes the filters.")
    return trace
