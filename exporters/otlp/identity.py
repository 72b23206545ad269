"""Span ids and traces, worked out from each row alone.

Nothing is random, and nothing depends on which rows come together, so a capture gets the same ids
whether it is sent live, sent again or converted, and a kernel can name its call without a join.

Spans that have no context of their own are cut into *parts*: traces small enough for any back end.
"""

import enum
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from opentelemetry.trace import SpanContext, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from wavespan.schemas.arrow import Array, column, ends_of
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.fields import Record
from wavespan.schemas.native import ffi, library
from wavespan.schemas.records.gpu import Copy, Dispatch, Unfinished
from wavespan.schemas.records.host import UNFINISHED_CALL_KINDS, Call, Collective, Marker
from wavespan.schemas.trace import ProcessTrace

PART_SPANS = 2000
_PART_TIME_BITS = 28  # rows without a number are cut every 2**28 ns, about a quarter of a second
_LOW = (1 << 64) - 1
_TELLING_FIELDS = ("id", "address", "queue", "agent", "thread", "name", "event")


class Family(enum.IntEnum):
    """Spans that are numbered together, and so share parts."""

    KERNELS = 1
    COPIES = 2
    CALLS = 3
    MARKERS = 4
    EVENTS = 5


_FAMILIES: dict[type[Record], Family] = {
    Dispatch: Family.KERNELS,
    Unfinished: Family.KERNELS,
    Copy: Family.COPIES,
    Call: Family.CALLS,
    Collective: Family.CALLS,
    **dict.fromkeys(UNFINISHED_CALL_KINDS, Family.CALLS),
    Marker: Family.MARKERS,
}


class Context(NamedTuple):
    """A span's place."""

    trace: int
    span: int


class Contexts(NamedTuple):
    """A span's place, for each row."""

    trace_high: Array
    trace_low: Array
    span: Array


class Placement(NamedTuple):
    """Where a batch's rows belong."""

    own: Contexts
    parent: Array
    parented: Array  # true where the parent is the application's span
    sampled: Array  # true where that span, or else the run's parent, was sampled
    unsampled: Array  # true where it was not; without either span, both are false
    part: Array  # for the rows that are not parented; 0 is the run's own trace
    call: Contexts | None  # that caused each row; its span is 0 where there is none


def _mix(state: Array | int, *columns: Array | int) -> Array:
    """SplitMix64's finaliser over each column in turn. It is one-to-one in each."""
    mixed = np.atleast_1d(np.asarray(state, np.uint64))
    for values in columns:
        mixed = np.add(mixed, np.asarray(values), dtype=np.uint64, casting="unsafe")
        library().ws_otlp_mix(ffi.from_buffer("uint64_t[]", mixed), len(mixed))
    return np.maximum(mixed, np.uint64(1))  # OTLP has no id 0


def _with_repeats_told_apart(ids: Array) -> Array:
    """An import can hold the very same row twice. Such rows are neighbours."""
    repeated = np.concatenate(([False], ids[1:] == ids[:-1]))
    if not repeated.any():
        return ids
    rows = np.arange(len(ids))
    repeats = rows - np.maximum.accumulate(np.where(repeated, 0, rows))
    return np.where(repeated, _mix(ids, repeats), ids)


def _unsampled(batch: pa.RecordBatch) -> Array:
    if "parent_span" not in batch.schema.names:
        return np.zeros(batch.num_rows, np.bool_)
    has_trace = (column(batch, "trace_high") != 0) | (column(batch, "trace_low") != 0)
    return np.asarray(has_trace & (column(batch, "parent_span") == 0))


def parent_of_run(catalogue: Catalogue) -> SpanContext | None:
    """The span that the recorded `TRACEPARENT` names, or else the sender's."""
    recorded = {key.removeprefix("env."): value for key, value in catalogue.properties.items()}
    for variables in (recorded, os.environ):
        carrier = {key: variables.get(key.upper(), "") for key in ("traceparent", "tracestate")}
        context = get_current_span(TraceContextTextMapPropagator().extract(carrier, None))
        if carrier["traceparent"] and context.get_span_context().is_valid:
            return context.get_span_context()
    return None


class Identity:
    """The ids of one process. `twin` tells apart imported processes that look alike."""

    def __init__(self, process: ProcessTrace, twin: int = 0) -> None:
        catalogue = process.catalogue
        self._is_recorded = catalogue.is_recorded
        self._seed = int(_mix(int(catalogue.key, 16), twin)[0])
        # Imports say little about their run, so their times go into every id.
        self._origin = catalogue.clocks[0].boot if self._is_recorded else 0
        began = process.window.first if process.window and not self._is_recorded else 0
        self._run_seed = int(_mix(self._seed, began)[0])
        calls = sum(
            process.events[kind].rows for kind in (Call, Collective) if kind in process.events
        )
        self._has_few_calls = not self._is_recorded and calls <= PART_SPANS
        self._rows_seen = dict.fromkeys(Family, 0)
        self.parent = parent_of_run(catalogue)
        self.parent_is_unsampled = bool(self.parent and not self.parent.trace_flags.sampled)
        # With many ranks, the parent's trace would outgrow a back end's limit.
        self._first_part_is_run = self.parent is None or catalogue.process.rank <= 0
        high, low, span = (int(_mix(self._run_seed, salt)[0]) for salt in (1, 2, 3))
        self.run = Context(self.parent.trace_id if self.parent else high << 64 | low, span)

    def parts(self, parts: Sequence[int]) -> list[Context]:
        """The roots of these parts."""
        if not parts:
            return []
        roots = zip(
            *(each.tolist() for each in self._roots(np.array(parts, np.uint64))), strict=True
        )
        return [Context(high << 64 | low, span) for high, low, span in roots]

    def place(self, kind: type[Record], batch: pa.RecordBatch) -> Placement:
        """Place the next rows of a kind."""
        family = _FAMILIES.get(kind, Family.EVENTS)
        part = self._parts(family, batch)
        parents, parented = self._parents(part, batch)
        own = parents._replace(span=self.span_ids(kind, batch))
        call = None if family is Family.CALLS else self._calls(batch)
        sampled, unsampled = parented, _unsampled(batch)
        if self.parent_is_unsampled:
            unsampled = ~parented
        elif self.parent:
            sampled = ~unsampled
        return Placement(own, parents.span, parented, sampled, unsampled, part, call)

    def span_ids(self, kind: type[Record], batch: pa.RecordBatch) -> Array:
        """The rows' own ids."""
        family, start = _FAMILIES.get(kind, Family.EVENTS), column(batch, "start")
        fields = [name for name in _TELLING_FIELDS if name in batch.schema.names]
        if family is Family.KERNELS:
            fields = ["id", "queue"]
        if family is Family.CALLS and column(batch, "correlation").all():
            return _with_repeats_told_apart(self._call_ids(column(batch, "correlation"), start))
        seed = _mix(self._seed, kind.KIND)
        times = (start - self._origin, ends_of(batch) - start)
        ids = _mix(seed, *times, *(column(batch, name) for name in fields))
        if family is Family.CALLS:
            correlation = column(batch, "correlation")
            ids = np.where(correlation != 0, self._call_ids(correlation, start), ids)
        return _with_repeats_told_apart(ids)

    def _call_ids(self, correlation: Array, start: Array) -> Array:
        seed = _mix(self._seed, Call.KIND)
        return _mix(seed, correlation) if self._is_recorded else _mix(seed, correlation, start)

    def _numbered(self, family: Family, numbers: Array) -> Array:
        """Parts are numbered with their family in the low bits."""
        numbers = numbers.astype(np.uint64, copy=False)
        parts = numbers << np.uint64(3) | np.uint64(family)
        return parts * (numbers != 0) if self._first_part_is_run else parts

    def _call_parts(self, correlation: Array) -> Array:
        numbers = correlation // np.uint64(PART_SPANS)
        return self._numbered(Family.CALLS, numbers * np.uint64(not self._has_few_calls))

    def _parts(self, family: Family, batch: pa.RecordBatch) -> Array:
        def unnumbered(family: Family) -> Array:
            if self._is_recorded:
                since = np.maximum(column(batch, "start") - self._origin, 0)
                return self._numbered(Family.EVENTS, since >> _PART_TIME_BITS)
            # An import is always read whole, so its rows can be counted off.
            first = self._rows_seen[family]
            self._rows_seen[family] += batch.num_rows
            counted = np.arange(first, first + batch.num_rows, dtype=np.uint64)
            return self._numbered(family, counted // np.uint64(PART_SPANS))

        if family is Family.CALLS or (
            family is Family.EVENTS and "correlation" in batch.schema.names
        ):
            numbers = column(batch, "correlation")
            parts, family = self._call_parts(numbers), Family.EVENTS
        elif self._is_recorded and family is not Family.EVENTS:
            numbers = column(batch, "id")
            parts = self._numbered(family, numbers // np.uint64(PART_SPANS))
        else:
            return unnumbered(family)
        return parts if numbers.all() else np.where(numbers != 0, parts, unnumbered(family))

    def _roots(self, parts: Array) -> Contexts:
        # Neighbouring rows mostly share their part, so each run of them is hashed once.
        firsts = np.flatnonzero(np.concatenate(([True], parts[1:] != parts[:-1])))
        lengths, parts = np.diff(firsts, append=len(parts)), parts[firsts]
        mixed = _mix(self._run_seed, 4, parts)
        run = (self.run.trace >> 64, self.run.trace & _LOW, self.run.span)
        return Contexts(
            *(
                np.repeat(np.where(parts == 0, np.uint64(own), _mix(mixed, salt)), lengths)
                for salt, own in enumerate(run)
            )
        )

    def _parents(self, parts: Array, batch: pa.RecordBatch) -> tuple[Contexts, Array]:
        roots = self._roots(parts)
        if "parent_span" not in batch.schema.names or not column(batch, "parent_span").max():
            return roots, np.zeros(batch.num_rows, np.bool_)
        stored = Contexts(
            *(column(batch, name) for name in ("trace_high", "trace_low", "parent_span"))
        )
        parented = ((stored.trace_high | stored.trace_low) != 0) & (stored.span != 0)
        if parented.any():
            roots = Contexts(
                *(np.where(parented, *pair) for pair in zip(stored, roots, strict=True))
            )
        return roots, parented

    def _calls(self, batch: pa.RecordBatch) -> Contexts | None:
        if "ordinal" not in batch.schema.names:
            return None
        correlation = column(batch, "correlation")
        tied = (column(batch, "ordinal") != 0) & (correlation != 0)
        if not tied.any():
            return None
        parents, _ = self._parents(self._call_parts(correlation), batch)
        return parents._replace(span=self._call_ids(correlation, column(batch, "launch")) * tied)


def family_of_part(part: int) -> Family:
    """What a part holds."""
    return Family(part & 7)
