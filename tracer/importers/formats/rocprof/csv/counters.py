"""Counter tables: a row for each dispatch and counter, which repeats the dispatch."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from wavespan.importers.builder import ImportBuilder
from wavespan.importers.formats.rocprof.csv.columns import DISPATCH
from wavespan.importers.formats.rocprof.csv.compute import is_joined
from wavespan.importers.formats.rocprof.csv.dispatches import (
    add_dispatches,
    dispatch_columns,
    resolve,
)
from wavespan.importers.formats.rocprof.csv.headers import CsvFile, TableType
from wavespan.importers.formats.rocprof.csv.processes import CsvSet
from wavespan.importers.readers.column_batch import ColumnBatch
from wavespan.importers.readers.csv.cells import CsvColumn, Holds
from wavespan.schemas.arrow import Array, column, defaults_of, with_column
from wavespan.schemas.losses import COUNTER_WITHOUT_VALUE
from wavespan.schemas.records.gpu import CounterValue, Dispatch
from wavespan.schemas.streams.keyed_table import Columns, KeyedTable
from wavespan.schemas.streams.rewrite import filled, rewritten
from wavespan.schemas.trace import ProcessTrace

_COLUMNS = {
    "id": CsvColumn(("Dispatch_Id", "Correlation_Id"), Holds.ID, required=True),
    "counter": CsvColumn(("Counter_Name",), Holds.TEXT, required=True),
    "value": CsvColumn(("Counter_Value",), Holds.REAL, required=True),
}
_DISPATCH_FIELDS = [name for name in DISPATCH if name in defaults_of(Dispatch)]
_STORED = "dispatch."  # keeps `start` and `end` clear of the keyed table's own names


def without_times(rows: ColumnBatch) -> Array:
    """Where counters were collected, times that were not are blank or 0."""
    return (rows["start"] <= 0) & (rows["end"] <= 0)


def add_counter_values(process: ImportBuilder, rows: ColumnBatch, dispatch: str) -> None:
    """Add the `value` of each resolved row. `dispatch` names the column that has its dispatch."""
    timed = ~without_times(rows)
    fields = {name: rows[name] for name in ("kernel", "agent", "name", "value")}
    fields |= {"start": rows["start"] * timed, "end": rows["end"] * timed}
    fields |= {"dispatch": rows[dispatch]}
    kept = ColumnBatch(fields).where(np.isfinite(rows["value"]))
    process.catalogue.count_loss(COUNTER_WITHOUT_VALUE, rows.count - kept.count)
    process.add_columns(CounterValue, kept)


def _kernel_trace(of: CsvSet) -> CsvFile | None:
    return next((f for f in of.files if f.type is TableType.KERNELS and f.layout.first_lines), None)


def _join_key(of: CsvSet) -> str:
    """The kernel trace of ROCm 6.2 has no dispatch ids."""
    kernels = _kernel_trace(of)
    return "correlation" if kernels and "dispatchid" not in kernels.layout.columns else "id"


def read_counters(file: CsvFile, into: CsvSet) -> None:
    """Read the values, and the dispatches too unless the set has a kernel trace."""
    places: dict[ImportBuilder, int] = {}

    def dispatches() -> Iterator[tuple[Array, Columns]]:
        for process, rows in into.owned(file, {**dispatch_columns(file), **_COLUMNS}):
            rows["name"] = rows.map(process.name, "counter")
            resolve(file, process, rows)
            if is_joined(file):  # rocprof-compute may count from 0, which for us is no dispatch
                rows["id"] = rows["id"] + np.uint64(1)
            add_counter_values(process, rows, _join_key(into))
            if not _kernel_trace(into):
                new = rows.where(np.concatenate([[True], rows["id"][1:] != rows["id"][:-1]]))
                place = places.setdefault(process, len(places))
                values = {_STORED + name: new[name] for name in _DISPATCH_FIELDS}
                # Ids repeat between processes, and never reach the upper bits.
                yield (
                    new["id"] ^ np.uint64(place << 44),
                    {**values, "of": np.full(new.count, place)},
                )

    for page in KeyedTable(dispatches()).pages():
        arrays = {name.removeprefix(_STORED): values for name, values in page.items()}
        for (place,), rows in ColumnBatch(arrays).split("of"):
            add_dispatches(list(places)[place], rows, without_times(rows))


def with_traced_dispatches(process: ProcessTrace, of: CsvSet) -> ProcessTrace:
    """Give counter values the ids of their dispatches in the kernel trace, and times if need be."""
    if not (_kernel_trace(of) and CounterValue in process.events and Dispatch in process.events):
        return process
    key, fields = _join_key(of), {"dispatch": "id", "start": "start", "end": "end"}
    dispatches = KeyedTable(
        (column(batch, key), {_STORED + name: column(batch, own) for name, own in fields.items()})
        for batch in process.batches(Dispatch, [key, *fields.values()])
    )

    def join(batch: pa.RecordBatch) -> pa.RecordBatch:
        _, values = dispatches.lookup(column(batch, "dispatch"))
        for name in ("start", "end"):  # a replayed kernel's own times tell its passes apart
            batch = filled(batch, name, values[_STORED + name])
        if key != "id":
            batch = with_column(batch, "dispatch", values[_STORED + "dispatch"])
        return batch

    return rewritten(process, CounterValue, join, of.spill)
