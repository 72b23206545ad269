"""Finds the threads that have outermost ranges of their own, and so work for no other."""

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import Array, column, distinct, take
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.records.host import Api, Call, Marker
from wavespan.schemas.streams.intervals import groups
from wavespan.schemas.streams.lookup import among
from wavespan.schemas.streams.masks import is_any
from wavespan.schemas.trace import ProcessTrace, Window
from wavespan.stages.owners.styles import range_rows
from wavespan.stages.owners.texts import framework_rows

_COLUMNS = ["start", "end", "text", "thread", "style"]


def autograd_threads(catalogue: Catalogue) -> list[int]:
    """PyTorch's, by the name that it gives them. All that they do is part of a backward pass."""
    return [thread.id for thread in catalogue.threads.values() if "pt_autograd" in thread.name]


def _inside_operator_calls(process: ProcessTrace, ranges: pa.RecordBatch) -> Array:
    """PyTorch's own profiler lists its operators as calls."""
    starts, ends = column(ranges, "start"), column(ranges, "end")
    inside, of_thread = np.zeros(len(starts), np.bool_), dict(groups(column(ranges, "thread")))
    window = Window(int(starts[0]), int(starts[-1]))
    for batch in process.batches(Call, ["start", "end", "thread", "api"], window):
        calls = take(batch, column(batch, "api") == Api.FRAMEWORK)
        for thread, rows in groups(column(calls, "thread")):
            if (own := of_thread.get(thread)) is not None:
                until = np.maximum.accumulate(np.append(0, column(calls, "end")[rows]))
                begun = np.searchsorted(column(calls, "start")[rows], starts[own], "right")
                inside[own] |= until[begun] >= ends[own]
    return inside


def _inside_operators(
    ranges: pa.RecordBatch, are_operators: Array, busy_until: dict[int, int]
) -> Array:
    """Operators included. `busy_until` is carried from batch to batch."""
    ends, threads = column(ranges, "end"), column(ranges, "thread")
    operator_ends, inside = ends * are_operators, np.zeros(ranges.num_rows, np.bool_)
    # A server may have a thread for each request, so the loop is over those with operators.
    with_operators = [*busy_until, *distinct(threads[operator_ends > 0])]
    asked = np.flatnonzero(np.isin(threads, with_operators))
    for thread, own in groups(threads[asked]):
        rows = asked[own]
        until = np.maximum(np.maximum.accumulate(operator_ends[rows]), busy_until.get(thread, 0))
        inside[rows], busy_until[thread] = until >= ends[rows], int(until[-1])
    return inside


def leading_threads(process: ProcessTrace) -> Array:
    """A range inside an operator is not outermost: a backward hook's, say."""
    catalogue = process.catalogue
    leaders: Array = np.zeros(0, np.uint32)
    has_calls = any(n.text.startswith(("aten::", "autograd::")) for n in catalogue.names.values())
    never = np.array(sorted([0, *autograd_threads(catalogue)]), np.uint32)
    busy_until: dict[int, int] = {}  # the end of each thread's latest operator
    for batch in process.batches(Marker, _COLUMNS):
        threads = column(batch, "thread")
        undecided = ~among(threads, never) & range_rows(batch)
        if len(leaders):
            undecided &= ~among(threads, leaders)
        if not is_any(undecided):
            continue
        outermost = take(batch, undecided)
        are_operators = framework_rows(catalogue, outermost.column("text"))
        if busy_until or is_any(are_operators):
            outermost = take(outermost, ~_inside_operators(outermost, are_operators, busy_until))
        if has_calls and outermost.num_rows:
            outermost = take(outermost, ~_inside_operator_calls(process, outermost))
        found = np.array(distinct(column(outermost, "thread")), np.uint32)
        leaders = np.sort(np.concatenate((leaders, found)))
    return leaders
