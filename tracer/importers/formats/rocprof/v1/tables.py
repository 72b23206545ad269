"""The SQLite file, with a table per sort of record: `KERN`, `HIP`, `COPY` and so on."""

from wavespan.importers.amd.databases import profiler_of
from wavespan.importers.builder import trace_of
from wavespan.importers.formats.rocprof.v1.records import TRACKS, TrackRecords
from wavespan.importers.readers.input_file import InputFile
from wavespan.importers.readers.sqlite.database import open_database
from wavespan.importers.readers.values import Fields, integer
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Trace

_TRACK_OF_TABLE = {
    **dict(zip(("rocTX", "COPY", "HIP", "HSA", "KFD"), TRACKS.values(), strict=True)),
    "OPS": "GPU",
}


def recognises(file: InputFile, head: bytes) -> bool:
    """By its columns."""
    return profiler_of(file, head) == "legacy"


def _track_of(table: str, row: Fields) -> str | None:
    """Rows of 2021 have no `__section`, and only the table's name tells their sort."""
    if "KernelName" in row:
        return "GPU"
    if "__section" in row:
        return TRACKS.get(integer(row["__section"]), "GPU")
    return _TRACK_OF_TABLE.get(table)


def read(file: InputFile, spill: Spill) -> Trace:
    """Read the file as one process."""
    with open_database(file) as database:
        records, unknown = TrackRecords(spill, database.faults), []
        for table in database.tables:
            columns = dict.fromkeys(database.columns(table))
            if not (columns.keys() & {"BeginNs", "KernelName"} and _track_of(table, columns)):
                unknown.append(table)
                continue
            for number, row in enumerate(database.rows(table), 1):
                with records.at(f"table {table}, row {number}"):
                    records.add(_track_of(table, row) or "", row)
        trace = trace_of(file, [records.process], database.faults)
        database.account_for(trace, unknown)
    return trace
