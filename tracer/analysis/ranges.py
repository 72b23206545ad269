"""Host and GPU time by marker text."""

import numpy as np
import pyarrow as pa

from wavespan.analysis.base import Grouping
from wavespan.analysis.columns import CALLS, Column, Row
from wavespan.schemas.arrow import Array, column, lengths_of, take
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.host import Marker, MarkerStyle
from wavespan.schemas.trace import ProcessTrace
from wavespan.stages.derive.gpu_ranges import project

MOST_TEXTS = 10_000  # a text per request or step would make the summary grow with the run
OTHER_TEXTS = "(other ranges)"


class Ranges(Grouping):
    """The most kernel time first. A range's figures include those of the ranges inside it."""

    name, title, by = "ranges", "Ranges", ("name",)
    sums = ("kernels", "kernel_ns", "gpu_span_ns")
    columns = (
        Column("Range", "name", "text"),
        CALLS,
        Column("Host time", "total_ns", "duration"),
        Column("Kernels", "kernels", "count"),
        Column("Kernel time", "kernel_ns", "duration"),
        Column("GPU span", "gpu_span_ns", "duration", spare=1),
    )
    _unplaced = 0

    def add(self, process: ProcessTrace) -> None:
        for batch in process.batches(Marker, ["start", "end", "text", "style"]):
            ranges = take(batch, column(batch, "style") != MarkerStyle.INSTANT)
            self._add_by_text(ranges, lengths_of(ranges))
        for batch in project(process):
            sums = {name: column(batch, name) for name in ("kernels", "kernel_ns")}
            self._add_by_text(batch, None, gpu_span_ns=lengths_of(batch), **sums)
        for batch in process.batches(Dispatch, ["launch"]) if Marker in process.events else ():
            self._unplaced += int(np.count_nonzero(column(batch, "launch") == 0))

    def _add_by_text(self, batch: pa.RecordBatch, lengths: Array | None, **sums: Array) -> None:
        encoded, known = batch.column("text").dictionary_encode(), self.durations.slots
        codes = column(pa.RecordBatch.from_arrays([encoded.indices], names=["code"]), "code")
        texts: list[str] = encoded.dictionary.to_pylist()

        def key(code: int) -> str:
            return texts[code] if texts[code] in known or len(known) < MOST_TEXTS else OTHER_TEXTS

        self.durations.add(codes, key, lengths, **sums)

    def rows(self) -> list[Row]:
        return sorted(super().rows(), key=lambda row: -row["kernel_ns"])

    def notes(self) -> list[str]:
        notes = []
        if len(self.result) > MOST_TEXTS:
            notes.append(f"Range texts after the first {MOST_TEXTS:,} are pooled as {OTHER_TEXTS}.")
        if self.result and self._unplaced:
            notes.append(
                f"Kernels whose launch is not in the input ({self._unplaced:,}) count in no range. "
                "To place a kernel, the HIP call that launched it has to be traced too."
            )
        return notes
