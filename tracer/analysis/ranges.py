"""Host and GPU time by marker text."""

import pyarrow as pa

from wavespan.analysis.base import Grouping, Survey
from wavespan.analysis.columns import CALLS, Column, Row
from wavespan.schemas.arrow import Array, lengths_of
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.host import Marker
from wavespan.schemas.trace import ProcessTrace
from wavespan.stages.derive.gpu_ranges import project
from wavespan.stages.owners.rule import Unplaced, has_ranges, knows_kernels, owned
from wavespan.stages.owners.styles import only_ranges
from wavespan.stages.owners.texts import distinct, range_names

MOST_TEXTS = 10_000  # a text per request or step would make the summary grow with the run
OTHER_TEXTS = "(other ranges)"
_OF_KERNELS = ("kernels", "kernel_ns", "gpu_span_ns")


class Ranges(Grouping):
    """The most kernel time first. A range's figures include those of the ranges inside it."""

    name, title, by = "ranges", "Ranges", ("name",)
    in_step = True
    sums = (*_OF_KERNELS, "known")  # the last counts the rows of processes whose kernels are known
    columns = (
        Column("Range", "name", "text"),
        CALLS,
        Column("Host time", "total_ns", "duration"),
        Column("Kernels", "kernels", "count"),
        Column("Kernel time", "kernel_ns", "duration"),
        Column("GPU span", "gpu_span_ns", "duration", spare=1),
    )

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self._unplaced = Unplaced()
        self._hides_kernels = not any(Dispatch in each.events for each in survey.trace.processes)

    def add(self, process: ProcessTrace) -> None:
        if not has_ranges(process):
            return
        process = owned(process)
        filtered_away = self._hides_kernels and Dispatch in process.ownership.whole.events
        known = int(knows_kernels(process) and not filtered_away)
        for batch in process.batches(Marker, ["start", "end", "text", "style"]):
            ranges = only_ranges(batch)
            self._add_by_name(process, ranges, lengths_of(ranges), known=known)
        for _, ranges, figures in project(process):
            sums = {name: figures[name] for name in ("kernels", "kernel_ns")}
            spans = figures["end"] - figures["start"]
            self._add_by_name(process, ranges, None, gpu_span_ns=spans, known=1, **sums)
        self._unplaced.add(process.ownership)

    def _add_by_name(
        self, process: ProcessTrace, batch: pa.RecordBatch, ns: Array | None, **sums: Array | int
    ) -> None:
        codes, names = distinct(range_names(process.catalogue, batch.column("text")))
        known = self.durations.slots

        def key(code: int) -> str:
            return names[code] if names[code] in known or len(known) < MOST_TEXTS else OTHER_TEXTS

        self.durations.add(codes, key, ns, **sums)

    def rows(self) -> list[Row]:
        rows = sorted(super().rows(), key=lambda row: -row["kernel_ns"])
        return [row if row.pop("known") else row | dict.fromkeys(_OF_KERNELS) for row in rows]

    def notes(self) -> list[str]:
        notes = []
        if len(self.result) > MOST_TEXTS:
            notes.append(f"Range texts after the first {MOST_TEXTS:,} are pooled as {OTHER_TEXTS}.")
        return notes + (self._unplaced.notes() if self.result else [])

    def lacking(self) -> str | None:
        if any(
            Marker in owned(each).ownership.whole.events for each in self.survey.trace.processes
        ):
            return None
        return (
            "The input has no ranges. Put `wavespan.range` or ROCTx ranges into the program, "
            "and record the markers."
        )
