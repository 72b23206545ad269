"""The SQLite file, with a table per sort of record: `KERN`, `HIP`, `COPY` and so on."""

from wavespan.importers.amd.databases import profiler_of
from wavespan.importers.builder import trace_of
from wavespan.importers.formats.rocprof.v1.records import TRACKS, TrackRecords
from wavespan.importers.readers.input_file import InputFile
from wavespan.importers.readers.sqlite.database import open_database
from wavespan.importers.readers.values import Fields, integer
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Trace


def recognises(file: InputFile, head: bytes) -> bool:
    """By its columns."""
    return profiler_of(file, head) == "legacy"


def read(file: InputFile, spill: Spill) -> Trace:
    """Read the file as one process."""
    records = TrackRecords(spill)

    def add_row(row: Fields) -> None:
        track = "GPU" if "KernelName" in row else TRACKS.get(integer(row["__section"]), "GPU")
        records.add(track, row)

    with open_database(file) as database:
        for table in database.tables:
            columns = set(database.columns(table))
            if "BeginNs" in columns and columns & {"KernelName", "__section"}:
                records.process.add_each(database.rows(table), add_row)
    return trace_of(file, [records.process])
