"""Builds a process from another profiler's records, in columns or one by one."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from wavespan.importers.amd.kernel_names import kernel_named
from wavespan.importers.readers.column_batch import ColumnBatch
from wavespan.importers.readers.faults import Faults
from wavespan.importers.readers.input_file import InputFile
from wavespan.importers.readers.values import MALFORMED, small
from wavespan.schemas.arrow import NUMPY_TYPES, Array, with_column
from wavespan.schemas.builder import ProcessBuilder
from wavespan.schemas.errors import InputError
from wavespan.schemas.fields import Field, Record, fields_of
from wavespan.schemas.losses import (
    DAMAGED_FILE,
    IMPOSSIBLE_TIME,
    IMPOSSIBLE_VALUE,
    MALFORMED_RECORD,
    UNSUPPORTED_RECORD,
)
from wavespan.schemas.records.gpu import Copy
from wavespan.schemas.records.identity import Agent, Kernel, Process, Queue, Stream
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Trace

UNNAMED_KERNEL = "(unnamed kernel)"


def _fields_in(batch: ColumnBatch, kind: type[Record]) -> list[Field]:
    return [field for field in fields_of(kind) if field.name in batch.arrays]


class ImportBuilder(ProcessBuilder):
    """One process of another profiler's file."""

    def __init__(self, process: Process, spill: Spill) -> None:
        super().__init__(process, spill)
        self.unsupported: set[str] = set()  # the sorts of records that notes name
        self._numbered: Counter[type[Record]] = Counter()

    def next_ids(self, kind: type[Record], count: int) -> Array:
        """Ids for records that have none: from 1, in the input's order."""
        self._numbered[kind] += count
        return np.arange(self._numbered[kind] - count, self._numbered[kind], dtype=np.uint64) + 1

    def add_batch(self, kind: type[Record], batch: pa.RecordBatch) -> None:
        """Copies have no ids in any input, so they are numbered here."""
        if kind is Copy:
            batch = with_column(batch, "id", self.next_ids(Copy, batch.num_rows))
        super().add_batch(kind, batch)

    def gpu(self, number: int) -> int:
        """The id of the agent that the input knows by this number. If it is new, it is a GPU.

        -1 stands for an unknown one.
        """
        if number == -1:
            return 0
        return self.id_of(Agent, number) or self.intern(number, Agent(index=small(number)))

    def queue(self, gpu: int, number: int) -> int:
        """The id of a queue, by the input's numbers."""
        return self.queue_of_agent(self.gpu(gpu), number)

    def queue_of_agent(self, agent: int, number: int) -> int:
        """The id of a queue, by our id for its agent and the input's number."""
        key = agent, number
        return self.id_of(Queue, key) or self.intern(key, Queue(0, agent, number % (1 << 64)))

    def stream(self, number: int) -> int:
        """The id of a stream, by the input's number."""
        return self.id_of(Stream, number) or self.intern(number, Stream(number=number % (1 << 64)))

    def kernel(self, name: str, *registers: int) -> int:
        """The id of a kernel. Like-named ones that use different registers are told apart."""
        key = name, registers
        known = self.id_of(Kernel, key)
        return known or self.intern(key, kernel_named(name or UNNAMED_KERNEL, *registers))

    def add_each(self, records: Iterable[Any], add: Callable[[Any], None]) -> None:
        """Call `add` for each record, and count those that it cannot make sense of."""
        for record in records:
            try:
                add(record)
            except MALFORMED:
                self.catalogue.count_loss(MALFORMED_RECORD)

    def count_unsupported(self, what: str, count: int = 1) -> None:
        """Count records of a sort that wavespan has no place for."""
        if count:
            self.catalogue.count_loss(UNSUPPORTED_RECORD, count)
            if len(self.catalogue.notes) < 20:
                self.unsupported.add(what[:60])
                self.catalogue.note(f"Records of the sort {what[:60]!r} are not imported.")

    def fitting(self, kind: type[Record], batch: ColumnBatch) -> ColumnBatch:
        """The rows whose signed numbers fit the kind's unsigned fields. The others are counted."""
        fits = np.ones(batch.count, np.bool_)
        for field in (each for each in _fields_in(batch, kind) if each.name not in batch.texts):
            values, dtype = batch[field.name], NUMPY_TYPES[field.scalar.name]
            # SQLite stores large 64-bit ids and addresses as negative numbers.
            bounded = dtype.kind == "u" and (dtype.itemsize < 8 or field.name == "bytes")
            if bounded and values.dtype.kind == "i":
                fits &= (values >= 0) & (values <= np.iinfo(dtype).max >> (dtype.itemsize == 8))
        self.catalogue.count_loss(IMPOSSIBLE_VALUE, batch.count - int(fits.sum()))
        return batch.where(fits)

    def add_columns(self, kind: type[Record], batch: ColumnBatch, **constants: int) -> None:
        """Add a record for each row that fits. Columns that name none of its fields are unused."""
        kept = self.fitting(kind, batch)
        if kept.count:
            names = (field.name for field in _fields_in(kept, kind))
            columns = {n: kept.strings(n) if n in kept.texts else kept[n] for n in names}
            self.add(kind, kept.count, **columns | constants)


def _why_empty(trace: Trace, unsupported: Sequence[str]) -> str:
    if count := sum(trace.losses.get(loss, 0) for loss in (MALFORMED_RECORD, IMPOSSIBLE_TIME)):
        advice = "Use the file as the profiler wrote it."
        return " ".join(
            [f"none of its {count} records has sound times and ids.", *trace.input_notes, advice]
        )
    if unsupported:
        return (
            f"it has only records that wavespan cannot read: {', '.join(map(repr, unsupported))}. "
            "Read it with the profiler's own tools."
        )
    return ""


def trace_of(
    file: InputFile, processes: Iterable[ImportBuilder], faults: Faults | None = None
) -> Trace:
    """A file's trace. If it broke off, what came before is kept.

    It is an error if the file has records, but none that could be read.
    """
    builders, faults = list(processes), faults or Faults(file.path)
    trace = Trace([each.finish() for each in builders])
    faults.enter(trace)
    if not any(process.events for process in trace.processes):
        if faults.broken:
            raise faults.broken
        unsupported = sorted({sort for each in builders for sort in each.unsupported})
        if cause := _why_empty(trace, unsupported):
            raise InputError(f"{file.path}: {cause}")
    if faults.broken:
        trace.input_notes.append(f"Read in part: {faults.broken}")
        trace.input_losses[DAMAGED_FILE] += 1
    return trace
