"""Our own packed format: a section per process, in one file."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from wavespan.exporters.options import ExportOptions, ExportReport
from wavespan.exporters.output import atomic_output
from wavespan.schemas.arrow import schema_of, without_derived
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.records import EVENT_KINDS
from wavespan.schemas.streams.ordering import BATCH_ROWS
from wavespan.schemas.trace import ProcessTrace, Trace
from wavespan.schemas.wspan.batches import table_of
from wavespan.schemas.wspan.columns import MOST_EVENT_TEXT_BYTES
from wavespan.schemas.wspan.writer import SectionWriter

_ZSTD_LEVEL = 9
_BLOCK_BYTES = MOST_EVENT_TEXT_BYTES // 4  # before packing


def _within_limit(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    if batch.nbytes <= _BLOCK_BYTES or batch.num_rows == 1:
        yield batch
    else:
        yield from _within_limit(batch.slice(0, batch.num_rows // 2))
        yield from _within_limit(batch.slice(batch.num_rows // 2))


def _well_sized(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Small batches pack badly, so they are joined."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        held.append(batch)
        rows, size = rows + batch.num_rows, size + batch.nbytes
        if rows >= BATCH_ROWS // 2 or size >= _BLOCK_BYTES:
            yield from _within_limit(pa.concat_batches(held))
            held, rows, size = [], 0, 0
    if held:
        yield pa.concat_batches(held)


def _section(process: ProcessTrace, following: int) -> Iterator[bytes]:
    writer = SectionWriter(_ZSTD_LEVEL)
    yield writer.opening(converted=True, following=following)
    yield from writer.catalogue(process.catalogue.records())
    for kind in EVENT_KINDS:
        stored = (batch.select(schema_of(kind).names) for batch in process.batches(kind))
        for batch in _well_sized(filter(len, map(without_derived, stored))):
            yield writer.events(table_of(kind, batch))
    yield writer.closing()


def export(trace: Trace, path: Path, options: ExportOptions) -> ExportReport:
    """Write the trace so that reading it back gives the same records, notes and losses."""
    first, *others = trace.processes or [ProcessTrace(Catalogue())]
    catalogue = first.catalogue.copy()  # a section is the only place for what concerns them all
    catalogue.notes = list(dict.fromkeys([*trace.input_notes, *catalogue.notes]))
    for reason, count in trace.input_losses.items():
        catalogue.count_loss(reason, count)
    processes = [dataclasses.replace(first, catalogue=catalogue), *others]
    with atomic_output(path) as file:
        for index, process in enumerate(processes, 1):
            file.writelines(_section(process, following=len(processes) - index))
    return ExportReport([path])
