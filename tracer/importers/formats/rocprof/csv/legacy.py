"""The tables of rocprof v1 and v2: a row for each dispatch, with a column for each counter."""

import re
from functools import partial

import numpy as np

from wavespan.importers.amd.vocabulary import direction_of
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
    resolved,
)
from wavespan.importers.formats.rocprof.csv.headers import CsvFile, TableType
from wavespan.importers.formats.rocprof.csv.processes import CsvSet
from wavespan.importers.readers.csv.cells import CsvColumn, Holds, real
from wavespan.importers.readers.csv.layout import CsvLayout, simplified
from wavespan.schemas.records.gpu import Copy, Dispatch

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
    *("id", "row", "duration"),  # that people add
}
_COUNTER_TITLE = re.compile(r"[A-Za-z][\w\[\]. ]*")


def _counter_titles(layout: CsvLayout) -> list[str]:
    """Counters have no fixed names: any other column with numbers in it is one."""

    def numeric(cell: str) -> bool:
        try:
            return not np.isnan(real(cell, ","))
        except ValueError:
            return False

    titles = (
        layout.titles[place]
        for name, place in layout.columns.items()
        if name not in _NOT_COUNTERS and any(map(numeric, layout.first_cells(name)))
    )
    return sorted(filter(_COUNTER_TITLE.fullmatch, titles))


def _counter_name(title: str) -> str:
    """Hardware counters are spelt like `SQ_WAVES`, whatever an editor made of the header."""
    words = title.replace("_", " ").split()
    edited = len(words) > 1 and (title.islower() or title.istitle())
    return "_".join(words).upper() if edited else title


def read_dispatches(file: CsvFile, into: CsvSet) -> None:
    """Read the main table."""
    counters = {f"counter.{title}": title for title in _counter_titles(file.layout)}
    columns = {name: CsvColumn((title,), Holds.REAL) for name, title in counters.items()}
    numbered = {"dispatchid", "index"} & file.layout.columns.keys()
    for process, given in into.owned(file, {**dispatch_columns(file), **_COLUMNS, **columns}):
        rows = resolved(file, process, given)
        # These profilers count from 0, which for us is no dispatch.
        rows["id"] = rows["id"] + 1 if numbered else process.next_ids(Dispatch, rows.count)
        rows["launch"] = rows["launch"] * (rows["launch"] > 0) * (rows["launch"] <= rows["end"])
        add_dispatches(process, rows, without_times(rows))
        for name, title in counters.items():
            counter = process.name(_counter_name(title))
            add_counter_values(process, rows, name, "id", name=counter)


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
            elif operation in ("KernelExecution", "Task") and not dispatches_known:
                rows["id"] = process.next_ids(Dispatch, rows.count)
                rows.translate("kernel", partial(kernel_of, process))
                process.add_columns(Dispatch, rows, queue=queue_of(process, "", 0))
