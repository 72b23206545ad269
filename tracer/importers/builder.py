"""What the JSON and SQLite importers add to `ProcessBuilder`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from wavespan.importers.amd.kernel_names import kernel_named
from wavespan.importers.readers.input_file import InputFile
from wavespan.importers.readers.values import MALFORMED, small
from wavespan.schemas.arrow import NUMPY_TYPES, Array, with_column
from wavespan.schemas.builder import ProcessBuilder
from wavespan.schemas.errors import InputError
from wavespan.schemas.fields import Record, fields_of
from wavespan.schemas.records.gpu import Copy
from wavespan.schemas.records.identity import Agent, Kernel, Queue, Stream
from wavespan.schemas.trace import Trace

UNNAMED_KERNEL = "(unnamed kernel)"


class ImportedProcess(ProcessBuilder):
    """One process of another profiler's file."""

    _copies = 0

    def add_batch(self, kind: type[Record], batch: pa.RecordBatch) -> None:
        """Copies have no ids in any input, so they are numbered in its order."""
        if kind is Copy:
            batch = with_column(batch, "id", np.arange(batch.num_rows) + self._copies + 1)
            self._copies += batch.num_rows
        super().add_batch(kind, batch)

    def gpu(self, number: int) -> int:
        """The id of the agent that the input knows by this number. If it is new, it is a GPU."""
        return self.id_of(Agent, number) or self.intern(number, Agent(index=small(number)))

    def queue(self, gpu: int, number: int) -> int:
        """The id of a queue, by the input's numbers."""
        return self.id_of(Queue, (gpu, number)) or self.intern(
            (gpu, number), Queue(agent=self.gpu(gpu), number=number % (1 << 64))
        )

    def stream(self, number: int) -> int:
        """The id of a stream, by the input's number."""
        return self.id_of(Stream, number) or self.intern(number, Stream(number=number % (1 << 64)))

    def kernel(self, name: str) -> int:
        """The id of a kernel of which only the name is known."""
        return self.id_of(Kernel, name) or self.intern(name, kernel_named(name or UNNAMED_KERNEL))

    def add_each(self, records: Iterable[Any], add: Callable[[Any], None]) -> None:
        """Call `add` for each record, and count those that it cannot make sense of."""
        for record in records:
            try:
                add(record)
            except MALFORMED:
                self.catalogue.count_loss("malformed_record")

    def count_unsupported(self, what: str, count: int = 1) -> None:
        """Count records of a sort that wavespan has no place for."""
        if count:
            self.catalogue.count_loss("unsupported_record", count)
            if len(self.catalogue.notes) < 20:
                self.catalogue.note(f"Records of the sort {what[:60]!r} are not imported.")

    def add_columns(
        self, kind: type[Record], columns: Mapping[str, Array], rows: Array | None = None
    ) -> None:
        """Add int64 columns, or the `rows` of a mask. Values that fit no field are counted."""
        given = [field for field in fields_of(kind) if field.name in columns]
        kept = np.ones(len(columns["start"]), bool) if rows is None else rows.copy()
        wanted = int(kept.sum())
        for field in given:
            values, dtype = columns[field.name], NUMPY_TYPES[field.scalar.name]
            # SQLite stores large 64-bit ids and addresses as negative numbers.
            if dtype.kind == "u" and (dtype.itemsize < 8 or field.name == "bytes"):
                kept &= (values >= 0) & (values <= np.iinfo(dtype).max >> (dtype.itemsize == 8))
        count = int(kept.sum())
        self.catalogue.count_loss("impossible_value", wanted - count)
        chosen = slice(None) if count == len(kept) else kept
        if count:
            self.add(kind, count, **{field.name: columns[field.name][chosen] for field in given})


def trace_of(
    file: InputFile, processes: Iterable[ImportedProcess], broken: InputError | None = None
) -> Trace:
    """A file's trace. If the file `broken` off, what came before is kept, if there is any."""
    trace = Trace([process.finish() for process in processes])
    if not any(process.events for process in trace.processes):
        if broken:
            raise broken
        if count := trace.losses.get("malformed_record"):
            raise InputError(
                f"{file.path}: none of its {count} records has sound times and ids. "
                "Use the file as the profiler wrote it."
            )
    if broken:
        trace.input_notes.append(f"Read in part: {broken}")
        trace.input_losses["damaged_file"] += 1
    return trace
