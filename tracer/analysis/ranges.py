"""Host and GPU time by marker text."""

import numpy as np
import pyarrow as pa

from wavespan.analysis.durations import Durations, Row, Sums
from wavespan.schemas.arrow import Array, column, take
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.host import Marker, MarkerStyle
from wavespan.schemas.trace import Trace
from wavespan.stages.derive.gpu_ranges import project

MOST_TEXTS = 10_000  # a text per request or step would make the summary grow with the run
OTHER_TEXTS = "(other ranges)"


def _slots(durations: Durations[str], batch: pa.RecordBatch) -> Array:
    def slot(text: str) -> int:
        has_room = text in durations.slots or len(durations.slots) < MOST_TEXTS
        return durations.slot(text if has_room else OTHER_TEXTS)

    texts = batch.column("text").dictionary_encode()
    places = column(pa.RecordBatch.from_arrays([texts.indices], names=["place"]), "place")
    return np.array([slot(text) for text in texts.dictionary.to_pylist()], np.int64)[places]


def range_notes(trace: Trace, rows: list[Row]) -> list[str]:
    """What these rows cannot show."""
    notes = []
    if len(rows) > MOST_TEXTS:
        notes.append(f"Range texts after the first {MOST_TEXTS:,} are pooled as {OTHER_TEXTS}.")
    unplaced = sum(
        int(np.count_nonzero(column(batch, "launch") == 0))
        for process in trace.processes
        if Marker in process.events
        for batch in process.batches(Dispatch, ["launch"])
    )
    if rows and unplaced:
        notes.append(
            f"Kernels whose launch is not in the input ({unplaced:,}) count in no range. "
            "To place a kernel, the HIP call that launched it has to be traced too."
        )
    return notes


def range_rows(trace: Trace) -> list[Row]:
    """The most kernel time first. A range's figures include those of the ranges inside it."""
    durations = Durations[str]()
    kernels, kernel_ns, gpu_span_ns = Sums(), Sums(), Sums()
    for process in trace.processes:
        for batch in process.batches(Marker, ["start", "end", "text", "style"]):
            ranges = take(batch, column(batch, "style") != MarkerStyle.INSTANT)
            lengths = column(ranges, "end") - column(ranges, "start")
            if ranges.num_rows:
                durations.add(_slots(durations, ranges), lengths)
        for batch in project(process):
            slots = _slots(durations, batch)
            kernels.add(slots, column(batch, "kernels"))
            kernel_ns.add(slots, column(batch, "kernel_ns"))
            gpu_span_ns.add(slots, column(batch, "end") - column(batch, "start"))
    rows = [
        {
            "name": text,
            **row,
            "kernels": kernels[durations.slot(text)],
            "kernel_ns": kernel_ns[durations.slot(text)],
            "gpu_span_ns": gpu_span_ns[durations.slot(text)],
        }
        for text, row in durations.rows().items()
    ]
    return sorted(rows, key=lambda row: -row["kernel_ns"])
