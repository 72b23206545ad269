"""The SQLite file, with a table per sort of record: `KERN`, `HIP`, `COPY` and so on."""

from collections.abc import Sequence

from wavespan.importers.amd.databases import family_of
from wavespan.importers.builder import file_by_file, read_each, trace_of
from wavespan.importers.formats.rocprof.v1.records import TRACKS, Records
from wavespan.importers.readers.input_file import Source
from wavespan.importers.readers.sqlite.database import open_database
from wavespan.importers.readers.values import Fields, integer
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Trace

group = file_by_file


def recognises(source: Source, head: bytes) -> bool:
    """By its columns."""
    return family_of(source, head) == "legacy"


def _read_file(source: Source, spill: Spill) -> Trace:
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


def read(sources: Sequence[Source], spill: Spill) -> Trace:
    """Read each file as one process."""
    return read_each(_read_file, sources, spill)
