"""The SQLite file, with a table per sort of record: `KERN`, `HIP`, `COPY` and so on."""

from wavespan.importers.amd.databases import family_of
from wavespan.importers.builder import trace_of
from wavespan.importers.formats.rocprof.v1.records import TRACKS, Records
from wavespan.importers.readers.input_file import Source
from wavespan.importers.readers.sqlite.database import open_database
from wavespan.importers.readers.values import Fields, integer
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Trace


def recognises(source: Source, head: bytes) -> bool:
    """By its columns."""
    return family_of(source, head) == "legacy"


def read(source: Source, spill: Spill) -> Trace:
    """Read the file as one process."""
    records = Records(spill)

    def add_row(row: Fields) -> None:
        track = "GPU" if "KernelName" in row else TRACKS.get(integer(row["__section"]), "GPU")
        records.add(track, row)

    with open_database(source) as database:
        for table in database.tables:
            columns = set(database.columns(table))
            if "BeginNs" in columns and columns & {"KernelName", "__section"}:
                records.process.add_each(database.rows(table), add_row)
    return trace_of(source, [records.process])
