"""The tables of rocprof v1 and v2: a row for each dispatch, with a column for each counter."""

import re
from collections.abc import Sequence
from functools import partial

import numpy as np

from wavespan.importers.amd.vocabulary import direction_of
from wavespan.importers.builder import ImportBuilder
from wavespan.importers.formats.rocprof.csv import compute
from wavespan.importers.formats.rocprof.csv.agents import agent_of, queue_of
from wavespan.importers.formats.rocprof.csv.columns import (
    CORRELATION,
    DISPATCH,
    OPERATION,
    OWNER,
    TIMES,
)
from wavespan.importers.formats.rocprof.csv.counters import add_counter_values, without_times
from wavespan.importers.formats.rocprof.csv.dispatches import (
    add_dispatches,
    dispatch_columns,
    kernel_of,
    resolve,
)
from wavespan.importers.formats.rocprof.csv.headers import CsvFile, TableType
from wavespan.importers.formats.rocprof.csv.processes import CsvSet
from wavespan.importers.readers.column_batch import ColumnBatch
from wavespan.importers.readers.csv.cells import BLANK_TIME, CsvColumn, Holds, real
from wavespan.importers.readers.csv.layout import simplified
from wavespan.schemas.records.gpu import Copy, Dispatch
from wavespan.schemas.times import LATEST_TIME_NS

_COLUMNS = {
    "id": CsvColumn(("Dispatch_ID", "Index"), Holds.ID, 63),
    "launch": CsvColumn(("DispatchNs",), Holds.TIME),
}
_NOT_COUNTERS = {
    *(
        simplified(title)
        for column in (*DISPATCH.values(), *OWNER.values(), *_COLUMNS.values())
        for title in column.titles
    ),
    *("queueindex", "wavesize", "sig", "obj", "fbar", "kernelid", "completens", "durationns"),
    "xccindex",
    *("id", "row", "duration"),  # that people add
}
_COUNTER = "counter."  # keeps their titles clear of our own names for columns
_COUNTER_TITLE = re.compile(r"[A-Za-z][\w\[\]. ]*")


def _counter_titles(file: CsvFile) -> list[str]:
    """Counters have no fixed names: any other column with numbers in it is one."""

    def numeric(cell: str) -> bool:
        try:
            return not np.isnan(real(cell, ","))
        except ValueError:
            return False

    titles = (
        file.layout.titles[place]
        for name, place in file.layout.columns.items()
        if name not in _NOT_COUNTERS and any(map(numeric, file.layout.first_cells(name)))
    )
    own = (title for title in titles if not compute.is_repeated(file, title))
    return sorted(filter(_COUNTER_TITLE.fullmatch, own))


def _counter_name(title: str) -> str:
    """Hardware counters are spelt like `SQ_WAVES`, whatever an editor made of the header."""
    words = title.replace("_", " ").split()
    edited = len(words) > 1 and (title.islower() or title.istitle())
    return "_".join(words).upper() if edited else title


def _add_counters(process: ImportBuilder, rows: ColumnBatch, counters: Sequence[str]) -> None:
    """A row for each value, with those of one dispatch together."""
    shared = ("start", "end", "id", "kernel", "agent")
    values = ColumnBatch({name: np.repeat(rows[name], len(counters)) for name in shared})
    values["name"] = np.tile([process.name(_counter_name(title)) for title in counters], rows.count)
    values["value"] = np.column_stack([rows[_COUNTER + title] for title in counters]).ravel()
    add_counter_values(process, values, "id")


def read_dispatches(file: CsvFile, into: CsvSet) -> None:
    """Read the main table."""
    counters, means = _counter_titles(file), TIMES if compute.has_mean_times(file) else {}
    columns = {**dispatch_columns(file), **_COLUMNS}
    columns |= {name: column._replace(holds=Holds.REAL) for name, column in means.items()}
    columns |= {_COUNTER + title: CsvColumn((title,), Holds.REAL) for title in counters}
    numbered = {"dispatchid", "index"} & file.layout.columns.keys()
    for process, rows in into.owned(file, columns):
        resolve(file, process, rows)
        for name in means:
            times = np.nan_to_num(rows[name], nan=BLANK_TIME).clip(BLANK_TIME, LATEST_TIME_NS)
            rows[name] = times.astype(np.int64)
            process.catalogue.note(compute.MEAN_TIMES_NOTE)
        # These profilers count from 0, which for us is no dispatch.
        rows["id"] = rows["id"] + 1 if numbered else process.next_ids(Dispatch, rows.count)
        rows["launch"] = rows["launch"] * (rows["launch"] > 0) * (rows["launch"] <= rows["end"])
        add_dispatches(process, rows, without_times(rows))
        if counters:
            _add_counters(process, rows, counters)


def read_operations(file: CsvFile, into: CsvSet) -> None:
    """Read v2's copies and kernels as HIP and HSA saw them. They name no GPU or queue."""
    columns = {**TIMES, **CORRELATION, **OPERATION}
    columns["kernel"] = DISPATCH["kernel"]._replace(required=False)
    dispatches_known = any(other.type is TableType.LEGACY_DISPATCHES for other in into.files)
    for process, mixed in into.owned(file, columns):
        for (operation,), rows in mixed.split("operation"):
            if "copy" in operation.lower() or "fill" in operation.lower():
                agent, direction = agent_of(process, ""), direction_of(operation)
                process.add_columns(Copy, rows, agent=agent, direction=direction)
            elif operation not in ("KernelExecution", "Task"):
                process.count_unsupported(operation, rows.count)
            elif not dispatches_known:
                rows["id"] = process.next_ids(Dispatch, rows.count)
                rows.translate("kernel", partial(kernel_of, process))
                process.add_columns(Dispatch, rows, queue=queue_of(process, "", 0))
