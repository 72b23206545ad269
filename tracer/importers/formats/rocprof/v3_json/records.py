"""Turns the records of one process's entry into ours, a block at a time."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from wavespan.importers.amd.functions import SIZE_ARGUMENTS, marker_style_of
from wavespan.importers.amd.vocabulary import (
    api_of,
    direction_of,
    is_collective,
    memory_operation_of,
)
from wavespan.importers.formats.rocprof.sdk.builder import SdkBuilder
from wavespan.importers.formats.rocprof.sdk.kfd import kfd_event, unwrapped
from wavespan.importers.formats.rocprof.sdk.samples import SdkSamples
from wavespan.importers.formats.rocprof.v3_json import layout
from wavespan.importers.formats.rocprof.v3_json.tables import EntryTables
from wavespan.importers.readers.column_batch import ColumnBatch
from wavespan.importers.readers.json_records import records_of, take_each
from wavespan.importers.readers.json_stream import JsonStream
from wavespan.importers.readers.record_block import ANY_64_BITS, RecordBlock
from wavespan.importers.readers.values import Fields, integer, small
from wavespan.schemas.arrow import Array, highest_of
from wavespan.schemas.losses import COUNTER_WITHOUT_VALUE
from wavespan.schemas.records.gpu import Copy, CounterValue, Dispatch, Untimed
from wavespan.schemas.records.host import Call, Collective, Marker
from wavespan.schemas.records.memory import Allocation, Scratch
from wavespan.schemas.streams.backlog import Backlog
from wavespan.schemas.streams.keyed_table import KeyedTable
from wavespan.schemas.streams.lookup import agent_of_queue
from wavespan.schemas.streams.spill import Spill

_Record = TypeVar("_Record")

_TIMES = {"start": "start_timestamp", "end": "end_timestamp"}
_ORIGIN = {"thread": "thread_id", "correlation": "correlation_id.internal"}
_DISPATCH_INFO = {
    "id": "dispatch_id",
    "lds": "group_segment_size",
    "scratch": "private_segment_size",
    **{f"{name}_{axis}": f"{name}_size.{axis}" for name in ("grid", "workgroup") for axis in "xyz"},
}
_NONE = -1  # for an id that a record lacks


def _having(block: RecordBlock[_Record], **paths: str) -> tuple[RecordBlock[_Record], ColumnBatch]:
    sound, columns = block.having(*paths.values())
    return block.where(sound), ColumnBatch(dict(zip(paths, columns, strict=True)))


def _handles(block: RecordBlock[Any], path: str, missing: int = _NONE) -> Array:
    return block.numbers(f"{path}.handle", ANY_64_BITS, missing)


def _size_arguments(block: RecordBlock[layout.CallRecord]) -> Array:
    """Each call's first."""
    arguments, rows = block.flattened("args")
    named = np.array([name in SIZE_ARGUMENTS for name in arguments.values("name")], np.bool_)
    written = arguments.where(named).values("value")  # a pointer, if the call returns a size
    is_size = [str(value).isdecimal() for value in written]
    named[named] = is_size
    sizes = np.zeros(len(block), np.int64)
    sizes[rows[named][::-1]] = arguments.where(named).numbers("value")[::-1]
    return sizes


class EntryRecords:
    """Takes each array of records by its key."""

    def __init__(self, process: SdkBuilder, tables: EntryTables, spill: Spill) -> None:
        self._process = process
        self._tables = tables
        self._traced = Backlog(spill)  # the dispatches' ids, kernels and queues
        self._counted = Backlog(spill)  # the dispatches of the counter records
        self._has_kernel_trace = False

    def read(self, key: str, stream: JsonStream) -> None:
        """Read the array at which the stream stands."""
        adders: dict[str, tuple[Any, Callable[[RecordBlock[Any]], None]]] = {
            "kernel_dispatch": (layout.DispatchRecord, self._add_dispatches),
            "memory_copy": (layout.CopyRecord, self._add_copies),
            "memory_allocation": (layout.MemoryRecord, self._add_allocations),
            "scratch_memory": (layout.MemoryRecord, self._add_scratch),
            "marker_api": (layout.TimedRecord, self._add_markers),
            "counter_collection": (layout.CounterRecord, self._add_counters),
            "pc_sample_host_trap": (layout.SampleRecord, self._add_samples),
            "pc_sample_stochastic": (layout.SampleRecord, self._add_samples),
        }
        if key.endswith("_api") or key == "ompt":
            adders.setdefault(key, (layout.CallRecord, functools.partial(self._add_calls, key)))
        if key in adders:
            kind, add = adders[key]
            for block in records_of(stream, kind, key):
                add(block)
        elif key == "kfd":
            take_each(stream, key, self._add_kfd_event)
        else:
            self._process.count_unsupported(key, stream.count())

    def flush(self) -> None:
        """Hold no rows in memory."""
        for holder in (self._process, self._traced, self._counted):
            holder.flush()

    def finish(self) -> None:
        """Without a kernel trace, the counter records stand for the dispatches."""
        for batch in () if self._has_kernel_trace else map(ColumnBatch, self._counted):
            self._process.add_columns(Dispatch, batch.where(batch["start"] != 0))
            self._process.add_columns(Untimed, batch.where(batch["start"] == 0))
        self.flush()

    def _stream(self, number: int) -> int:
        return 0 if number == _NONE else self._process.stream(number)

    def _spans(
        self, block: RecordBlock[_Record], **needed: str
    ) -> tuple[RecordBlock[_Record], ColumnBatch]:
        """The records that have times, and the columns that most kinds share."""
        block, batch = _having(block, **_TIMES, **needed)
        block.check_times(batch["start"], batch["end"])
        for name, path in _ORIGIN.items():
            batch[name] = block.numbers(path, highest_of(Call, name))
        return block, batch

    def _add_stream(self, block: RecordBlock[Any], batch: ColumnBatch) -> None:
        batch["stream"] = _handles(block, "stream_id")
        batch.translate("stream", self._stream)

    def _by_operation(self, block: RecordBlock[Any], fact: Callable[[str, int], int]) -> Array:
        """A fact of each record's operation, from its name and its number."""
        numbers = {name: block.numbers(name, missing=_NONE) for name in ("kind", "operation")}
        return ColumnBatch(numbers).map(
            lambda kind, number: fact(self._tables.operation(kind, number), number), *numbers
        )

    def _identify(self, block: RecordBlock[Any], batch: ColumnBatch, info: str) -> None:
        """Add a dispatch's own columns, of which the batch has the kernel's number."""
        for name, path in _DISPATCH_INFO.items():
            batch[name] = block.numbers(f"{info}.{path}", highest_of(Dispatch, name))
        batch["gpu"] = _handles(block, f"{info}.agent_id")
        batch["queue"] = _handles(block, f"{info}.queue_id", 0)
        batch["queue"] = batch.map(self._process.queue, "gpu", "queue")
        batch.translate("kernel", self._process.symbol)

    def _add_dispatches(self, block: RecordBlock[layout.DispatchRecord]) -> None:
        block, batch = self._spans(block, kernel="dispatch_info.kernel_id")
        self._identify(block, batch, "dispatch_info")
        self._add_stream(block, batch)
        self._has_kernel_trace |= bool(batch.count)
        self._traced.add({name: batch[name] for name in ("id", "kernel", "queue")})
        self._process.add_columns(Dispatch, batch)

    def _add_counters(self, block: RecordBlock[layout.CounterRecord]) -> None:
        block, batch = _having(block, kernel="dispatch_data.dispatch_info.kernel_id")
        self._identify(block, batch, "dispatch_data.dispatch_info")
        for name, path in (_TIMES | _ORIGIN).items():
            highest = highest_of(Dispatch, name)
            inner = block.numbers(f"dispatch_data.{path}", highest)
            batch[name] = np.where(inner != 0, inner, block.numbers(path, highest))
        inner = _handles(block, "dispatch_data.stream_id")
        batch["stream"] = np.where(inner != _NONE, inner, _handles(block, "stream_id"))
        batch.translate("stream", self._stream)
        self._counted.add(batch.arrays)

        readings, rows = block.flattened("records")
        values = ColumnBatch({name: batch[name][rows] for name in ("start", "end", "kernel")})
        values["dispatch"] = batch["id"][rows]
        values["agent"] = agent_of_queue(self._process.catalogue)[batch["queue"][rows]]
        values["value"] = np.array(readings.values("value"), np.float64)
        values["name"] = _handles(readings, "counter_id", 0)
        values.translate("name", self._counter_name)
        finite = np.isfinite(values["value"])
        self._process.catalogue.count_loss(COUNTER_WITHOUT_VALUE, int((~finite).sum()))
        self._process.add_columns(CounterValue, values.where(finite))

    def _counter_name(self, number: int) -> int:
        return self._process.name(self._tables.counters.get(number) or f"counter {number}")

    def _add_calls(self, domain: str, block: RecordBlock[layout.CallRecord]) -> None:
        process = self._process
        block, batch = self._spans(block)
        self._add_stream(block, batch)
        batch["name"] = self._by_operation(
            block, lambda name, number: process.name(name or f"{domain} {max(number, 0)}")
        )
        moves = batch.map(lambda name: is_collective(process.catalogue.names[name].text), "name")
        process.add_columns(Collective, batch.where(moves != 0))
        batch["bytes"] = _size_arguments(block)
        process.add_columns(Call, batch.where(moves == 0), api=api_of(domain))

    def _add_markers(self, block: RecordBlock[layout.TimedRecord]) -> None:
        block, batch = self._spans(block)
        functions: list[str] = []

        def entered(name: str, _number: int) -> int:
            functions.append(name)
            return len(functions) - 1

        batch["function"] = self._by_operation(block, entered)
        batch.texts["function"] = functions
        batch["id"], batch["style"] = batch["correlation"], batch.map(marker_style_of, "function")
        batch.set_texts(
            "text", self._tables.marker_texts.lookup(batch["id"], batch.strings("function"))
        )
        self._process.add_columns(Marker, batch)

    def _agents(self, block: RecordBlock[Any], path: str) -> Array:
        return ColumnBatch({"agent": _handles(block, path)}).map(self._process.agent, "agent")

    def _add_copies(self, block: RecordBlock[layout.CopyRecord]) -> None:
        block, batch = self._spans(block)
        self._add_stream(block, batch)
        batch["source"] = self._agents(block, "src_agent_id")
        batch["destination"] = self._agents(block, "dst_agent_id")
        batch["agent"] = batch.map(self._process.copy_agent, "source", "destination")
        batch["bytes"] = block.numbers("bytes")
        batch["direction"] = self._by_operation(block, lambda name, _: direction_of(name))
        self._process.add_columns(Copy, batch)

    def _memory_spans(
        self, block: RecordBlock[layout.MemoryRecord], **needed: str
    ) -> tuple[RecordBlock[layout.MemoryRecord], ColumnBatch]:
        block, batch = self._spans(block, **needed)
        batch["bytes"] = block.numbers("allocation_size")
        batch["operation"] = self._by_operation(block, lambda name, _: memory_operation_of(name))
        return block, batch

    def _add_allocations(self, block: RecordBlock[layout.MemoryRecord]) -> None:
        block, batch = self._memory_spans(block)
        addresses = (block.numbers(path, ANY_64_BITS) for path in ("address", "starting_address"))
        batch["address"] = np.bitwise_or(*addresses)  # a version has one or the other
        batch["agent"] = self._agents(block, "agent_id")
        self._process.add_columns(Allocation, batch)

    def _add_scratch(self, block: RecordBlock[layout.MemoryRecord]) -> None:
        block, batch = self._memory_spans(block, gpu="agent_id.handle")
        batch["queue"] = _handles(block, "queue_id", 0)
        batch["agent"] = batch.map(self._process.gpu, "gpu")
        batch["queue"] = batch.map(self._process.queue, "gpu", "queue")
        batch["flags"] = block.numbers("flags", highest_of(Scratch, "flags"))
        self._process.add_columns(Scratch, batch)

    def _add_kfd_event(self, wrapped: Fields) -> None:
        record = unwrapped(wrapped)
        start = integer(record.get("start_timestamp") or record["timestamp"])
        end = integer(record.get("end_timestamp"), start)
        name = self._tables.operation(
            *(small(record.get(key), -1) for key in ("kind", "operation"))
        )
        self._process.append(kfd_event(self._process, name, start, end, record))

    @functools.cached_property
    def _samples(self) -> SdkSamples:
        dispatches = KeyedTable((columns.pop("id"), columns) for columns in self._traced)
        return SdkSamples(self._process, dispatches)

    def _add_samples(self, block: RecordBlock[layout.SampleRecord]) -> None:
        code_of = self._tables.code_of
        self._samples.add(block, layout.SAMPLE_PATHS, lambda sample: code_of(sample.inst_index))
