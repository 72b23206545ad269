"""Finds the records of one request, by its OpenTelemetry trace id."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import (
    Array,
    column,
    defaults_of,
    ends_of,
    nullable,
    take,
    texts_to_arrow,
)
from wavespan.schemas.errors import InputError
from wavespan.schemas.fields import Record
from wavespan.schemas.records import EVENT_KINDS
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.trace import ProcessTrace, Trace, Window, enclosing
from wavespan.stages.derive.attributes import with_attributes

_KINDS = tuple(kind for kind in EVENT_KINDS if kind.TRACK and "trace_high" in defaults_of(kind))
_COLUMNS = ("start", "end", "launch", "trace_high", "trace_low")


class FoundRequest(NamedTuple):
    """When a request was served, and what to tell the user of it."""

    trace_id: int
    window: Window
    note: str


def _with_ids(trace: Trace) -> Iterator[tuple[type[Record], pa.RecordBatch]]:
    for process in trace.processes:
        for kind in _KINDS:
            yield from ((kind, batch) for batch in process.batches(kind, _COLUMNS))


def _is_of(batch: pa.RecordBatch, trace_id: int) -> Array:
    high, low = (np.uint64(half) for half in divmod(trace_id, 1 << 64))
    return np.asarray((column(batch, "trace_high") == high) & (column(batch, "trace_low") == low))


def _not_found(trace: Trace, trace_id: int) -> InputError:
    cure = (
        "No record has one: the program must pass its spans on, with "
        "`wavespan.link_opentelemetry()` or `wavespan_set_trace_context`."
    )
    for _, batch in _with_ids(trace):
        high, low = column(batch, "trace_high"), column(batch, "trace_low")
        if len(rows := np.flatnonzero(high | low)):
            cure = (
                "Give the id of one of the program's own traces, such as "
                f"{int(high[rows[0]]):016x}{int(low[rows[0]]):016x}."
            )
            break
    return InputError(f"no record has the trace id {trace_id:032x}. {cure}")


def find_request(trace: Trace, trace_id: int) -> FoundRequest:
    """From the request's first launch or start to its last end, in any process."""
    window, kernels, kernel_ns = None, 0, 0
    for kind, batch in _with_ids(trace):
        own = take(batch, _is_of(batch, trace_id))
        if not own.num_rows:
            continue
        starts, ends = column(own, "start"), ends_of(own)
        launches = column(own, "launch") if "launch" in own.schema.names else starts
        first = np.minimum(starts, np.where(launches > 0, launches, starts)).min()
        window = enclosing([window, Window(int(first), int(ends.max()))])
        if kind is Dispatch:
            kernels, kernel_ns = kernels + own.num_rows, kernel_ns + int((ends - starts).sum())
    if not window:
        raise _not_found(trace, trace_id)
    return FoundRequest(
        trace_id,
        window,
        f"The request {trace_id:032x} took {(window.last - window.first) / 1e6:,.3f} ms, and its "
        f"own kernels ({kernels:,}) ran for {kernel_ns / 1e6:,.3f} ms. "
        "What else ran meanwhile is kept too.",
    )


def with_request_marked(process: ProcessTrace, trace_id: int) -> ProcessTrace:
    """The request's own spans get its id as an attribute, which tells them from the others."""
    text = texts_to_arrow([f"{trace_id:032x}"])

    def attributes_of(batch: pa.RecordBatch) -> dict[str, pa.Array]:
        return {
            "request": text.take(
                nullable(np.zeros(batch.num_rows, np.int8), _is_of(batch, trace_id))
            )
        }

    return with_attributes(process, _KINDS, attributes_of)
