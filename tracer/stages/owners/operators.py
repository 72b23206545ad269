"""Gives kernels, on request, the innermost operator that was open on their thread at launch.

operator          its name, or null
operator_inputs   its `detail`, or null
operator_call     a number for that call of it, or 0
operator_ns       the time of all that call's kernels, whatever the filters leave of them. It is 0
                  if the operator has held another product, which may be what does its work
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import (
    CODED_TEXT,
    Array,
    appended,
    column,
    lengths_of,
    null_texts,
    nullable,
    take,
    to_arrow,
    zero_bytes,
)
from wavespan.schemas.fields import Record
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.streams.keyed_table import KeyedTable
from wavespan.schemas.streams.ordering import BATCH_ROWS, in_start_order, spilled
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Events, ProcessTrace, Request
from wavespan.stages.owners.innermost import OpenOperators, OperatorIndex
from wavespan.stages.owners.on_request import with_kernel_columns
from wavespan.stages.owners.signatures import Signatures, operator_calls

OPERATOR_COLUMNS = ("operator", "operator_inputs", "operator_call", "operator_ns")
_LAUNCH = ("launch", "thread")
_REMEMBERED = 1 << 17  # calls of a live process; its GPU is seldom more than a few thousand behind


class _ProcessOperators:
    """Those of one process, and the columns that come from them."""

    def __init__(self, calls: Iterable[pa.RecordBatch], signatures: Signatures) -> None:
        spill = Spill()
        chunks = [chunk for batch in calls for chunk in spilled(batch, spill)]
        self.index = OperatorIndex(in_start_order(chunks), np.array(signatures.is_product))
        self._count = sum(chunk.rows for chunk in chunks)
        self._name_places = np.array(signatures.name_places, np.int32)
        self._names, self._inputs = signatures.texts()
        self.known_from = 1  # ns; a launch of 0 is unknown

    def open_at(self, batch: pa.RecordBatch) -> OpenOperators:
        if not self.index:
            zeros = zero_bytes(8 * len(batch))
            return OpenOperators(*(np.frombuffer(zeros, each, len(batch)) for each in ("i4", "i8")))
        launches = column(batch, "launch")
        return self.index.open_at(column(batch, "thread") * (launches >= self.known_from), launches)

    def kernel_times(self, process: ProcessTrace) -> KeyedTable:
        firsts = range(1, self._count + 1, BATCH_ROWS)
        calls = (np.arange(first, min(first + BATCH_ROWS, self._count + 1)) for first in firsts)
        table = KeyedTable((some, {"ns": np.zeros_like(some)}) for some in calls)
        for batch in process.batches(Dispatch, ["start", "end", *_LAUNCH]) if table else ():
            found = self.open_at(batch)
            table.add(found.calls, "ns", lengths_of(batch) * ~self.index.delegates[found.codes])
        return table

    def column(self, name: str, found: OpenOperators, times: Callable[[], KeyedTable]) -> pa.Array:
        def coded(places: Array, texts: pa.Array) -> pa.Array:
            if not self.index:
                return pa.nulls(len(places), CODED_TEXT)
            indices = nullable(places, found.codes > 0)
            return pa.DictionaryArray.from_arrays(indices, texts, safe=False)

        if name == "operator" and not self.index:
            return null_texts(len(found.codes), self._names)
        if name == "operator":
            return coded(self._name_places.take(found.codes), self._names)
        if name == "operator_inputs":
            return coded(found.codes, self._inputs)
        if name == "operator_call":
            return to_arrow(found.calls)
        return to_arrow(times().lookup(found.calls)[1].get("ns", found.calls))


def _with_columns(process: ProcessTrace, find: Callable[[], _ProcessOperators]) -> ProcessTrace:
    times = functools.cache(lambda: find().kernel_times(process))

    def read(_kind: type[Record], events: Events, request: Request) -> Iterator[pa.RecordBatch]:
        asked = [name for name in OPERATOR_COLUMNS if name in (request.columns or ())]
        if not asked:
            yield from events.read(request)
            return
        operators = find()
        others = tuple(name for name in request.columns or () if name not in asked)
        needs = _LAUNCH if operators.index else ("start",)
        for batch in events.read(request._replace(columns=others).plus(*needs)):
            found = operators.open_at(batch)
            yield appended(batch, {name: operators.column(name, found, times) for name in asked})

    return dataclasses.replace(process, events=with_kernel_columns(process, read))


@functools.cache
def _no_operators() -> _ProcessOperators:
    return _ProcessOperators((), Signatures())


def with_operators(process: ProcessTrace) -> ProcessTrace:
    """Nothing is read until one of the columns is."""

    @functools.cache
    def find() -> _ProcessOperators:
        signatures = Signatures()
        calls = operator_calls(process, signatures)
        if (first := next(calls, None)) is None:
            return _no_operators()
        return _ProcessOperators(itertools.chain([first], calls), signatures)

    return _with_columns(process, find)


class _RecentOperators:
    """Those of one live process."""

    def __init__(self) -> None:
        self._signatures = Signatures()
        self._calls: list[pa.RecordBatch] = []
        self._forgotten_until = 1  # ns; an older launch would get an outer operator by mistake
        self._find = self._finder()

    def _finder(self) -> Callable[[], _ProcessOperators]:
        calls, known_from = self._calls, self._forgotten_until

        @functools.cache
        def find() -> _ProcessOperators:
            operators = _ProcessOperators(calls, self._signatures)
            operators.known_from = known_from
            return operators

        return find

    def __call__(self, piece: ProcessTrace) -> ProcessTrace:
        if new := list(operator_calls(piece, self._signatures)):
            self._calls = [*self._recent(), *new]
            self._find = self._finder()
        return _with_columns(piece, self._find)

    def _recent(self) -> list[pa.RecordBatch]:
        if not self._calls:
            return []
        calls = pa.concat_batches(self._calls)
        if (excess := calls.num_rows - _REMEMBERED) > 0:
            until = int(np.partition(column(calls, "end"), excess - 1)[excess - 1])
            self._forgotten_until = max(self._forgotten_until, until)
        return [take(calls, column(calls, "end") > self._forgotten_until)]


class LiveOperators:
    """`with_operators` for the pieces of live processes. A kernel may come after its operator."""

    def __init__(self) -> None:
        self._recent: dict[str, _RecentOperators] = {}

    def __call__(self, piece: ProcessTrace) -> ProcessTrace:
        recent = self._recent.pop(piece.catalogue.key, None) or _RecentOperators()
        if not piece.catalogue.ending:
            self._recent[piece.catalogue.key] = recent
        return recent(piece)
