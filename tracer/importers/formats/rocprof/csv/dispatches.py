"""Kernel traces, and what the other tables that describe dispatches share with them."""

from collections.abc import Mapping

import numpy as np

from wavespan.importers.formats.rocprof.csv.columns import DISPATCH, SHAPE, TIMES
from wavespan.importers.formats.rocprof.csv.headers import CsvFile
from wavespan.importers.formats.rocprof.csv.process import CsvProcess, CsvSet
from wavespan.importers.readers.csv.cells import BLANK_TIME, CsvColumn
from wavespan.importers.readers.csv.rows import Rows
from wavespan.schemas.arrow import Array
from wavespan.schemas.records.gpu import Dispatch, Untimed

DISPATCH_FIELDS = (
    "start",
    "end",
    "id",
    "correlation",
    "thread",
    "stream",
    "queue",
    "kernel",
    *SHAPE,
)


def dispatch_columns(file: CsvFile) -> Mapping[str, CsvColumn]:
    """A table may have no times, but not one without the other."""
    timed = {"starttimestamp", "endtimestamp", "beginns", "endns"} & file.layout.columns.keys()
    return {**DISPATCH, **TIMES} if timed else DISPATCH


def resolved(file: CsvFile, process: CsvProcess, rows: Rows) -> Rows:
    """The rows with our ids for their queue, kernel and stream."""
    rows = process.possible(rows, queue=rows.map(process.queue, "agent", "queue"))
    own = {
        "kernel": rows.map(process.kernel, "kernel", "vgprs", "agprs", "sgprs"),
        "stream": np.zeros(rows.count, np.int64) + process.streams(file, rows),
    }
    if "gridsizey" not in file.layout.columns:
        for size in ("grid", "workgroup"):
            own[f"{size}_y"] = own[f"{size}_z"] = (rows[f"{size}_x"] != 0).astype(np.uint16)
    return Rows(rows.count, {**rows.arrays, **own}, {})


def agents_of(process: CsvProcess, rows: Rows) -> Array:
    """The agents of resolved rows."""
    return rows.map(lambda queue: process.catalogue.queues[queue].agent, "queue")


def add_dispatches(process: CsvProcess, rows: Rows, untimed: Array, *more: str) -> None:
    """Add resolved rows. `more` are further columns that are fields too."""
    timed = rows.where(~untimed)
    process.add(Dispatch, timed.count, **timed.pick(*DISPATCH_FIELDS, *more))
    if untimed.any():
        others = rows.where(untimed)
        process.add(Untimed, others.count, **others.pick(*DISPATCH_FIELDS) | {"start": 0, "end": 0})


def read_kernels(file: CsvFile, into: CsvSet) -> None:
    """Read a kernel trace."""
    for process, given in into.owned(file, dispatch_columns(file)):
        rows = resolved(file, process, given)
        if "dispatchid" not in file.layout.columns:
            rows.arrays["id"] = process.next_ids(Dispatch, rows.count)
        add_dispatches(process, rows, (rows["start"] == BLANK_TIME) & (rows["end"] == BLANK_TIME))
