"""Kernel traces, and what the other tables that describe dispatches share with them."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from wavespan.importers.amd.kernel_names import without_kd
from wavespan.importers.builder import ImportBuilder
from wavespan.importers.formats.rocprof.csv.agents import queue_of
from wavespan.importers.formats.rocprof.csv.columns import DISPATCH, TIMES
from wavespan.importers.formats.rocprof.csv.headers import CsvFile
from wavespan.importers.formats.rocprof.csv.processes import CsvSet
from wavespan.importers.readers.column_batch import ColumnBatch
from wavespan.importers.readers.csv.cells import BLANK_TIME, CsvColumn
from wavespan.schemas.arrow import Array
from wavespan.schemas.records.gpu import Dispatch, Untimed
from wavespan.schemas.streams.lookup import agent_of_queue


def dispatch_columns(file: CsvFile) -> Mapping[str, CsvColumn]:
    """A table may have no times, but not one without the other."""
    timed = {"starttimestamp", "endtimestamp", "beginns", "endns"} & file.layout.columns.keys()
    return {**DISPATCH, **TIMES} if timed else DISPATCH


def kernel_of(process: ImportBuilder, name: str, *registers: int) -> int:
    """The id of a kernel, whether or not this table adds `.kd` to its name."""
    return process.kernel(without_kd(name.strip()), *registers)


def resolve_streams(file: CsvFile, process: ImportBuilder, rows: ColumnBatch) -> None:
    """Number 0 is a stream too, so only a table without the column has none."""
    if "streamid" in file.layout.columns:
        rows.translate("stream", process.stream)


def resolve(file: CsvFile, process: ImportBuilder, rows: ColumnBatch) -> None:
    """Give the rows our ids for their queue, agent, kernel and stream."""
    rows["queue"] = rows.map(partial(queue_of, process), "agent", "queue")
    rows["agent"] = agent_of_queue(process.catalogue)[rows["queue"]]
    rows["kernel"] = rows.map(partial(kernel_of, process), "kernel", "vgprs", "agprs", "sgprs")
    resolve_streams(file, process, rows)
    if "gridsizey" not in file.layout.columns:
        for size in ("grid", "workgroup"):
            rows[f"{size}_y"] = rows[f"{size}_z"] = (rows[f"{size}_x"] != 0).astype(np.uint16)


def add_dispatches(process: ImportBuilder, rows: ColumnBatch, untimed: Array) -> None:
    """Add resolved rows."""
    process.add_columns(Dispatch, rows.where(~untimed))
    process.add_columns(Untimed, rows.where(untimed), start=0, end=0)


def read_kernels(file: CsvFile, into: CsvSet) -> None:
    """Read a kernel trace."""
    for process, rows in into.owned(file, dispatch_columns(file)):
        resolve(file, process, rows)
        if "dispatchid" not in file.layout.columns:
            rows["id"] = process.next_ids(Dispatch, rows.count)
        add_dispatches(process, rows, (rows["start"] == BLANK_TIME) & (rows["end"] == BLANK_TIME))
