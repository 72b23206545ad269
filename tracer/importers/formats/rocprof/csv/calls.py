"""Tables of what host threads did: calls and markers. `rocpd convert` adds driver events."""

from wavespan.importers.amd.vocabulary import api_of, is_collective, is_marker, kfd_event_of
from wavespan.importers.builder import ImportBuilder
from wavespan.importers.formats.rocprof.csv.columns import CORRELATION, THREAD, TIMES
from wavespan.importers.formats.rocprof.csv.headers import CsvFile
from wavespan.importers.formats.rocprof.csv.processes import CsvSet
from wavespan.importers.readers.column_batch import ColumnBatch
from wavespan.importers.readers.csv.cells import CsvColumn, Holds
from wavespan.schemas.records.driver import KfdEvent
from wavespan.schemas.records.host import Call, Collective, Marker

_COLUMNS = {
    **TIMES,
    **THREAD,
    **CORRELATION,
    "domain": CsvColumn(("Domain",), Holds.TEXT, required=True),
    "text": CsvColumn(("Function",), Holds.FREE_TEXT, required=True),
}


def _add_calls(process: ImportBuilder, domain: str, rows: ColumnBatch) -> None:
    rows["name"] = rows.map(lambda function: process.name(function.strip()), "text")
    moves = rows.map(is_collective, "text") != 0
    process.add_columns(Call, rows.where(~moves), api=api_of(domain))
    process.add_columns(Collective, rows.where(moves))


def read_calls(file: CsvFile, into: CsvSet) -> None:
    """Read a table with any mix of domains."""
    for process, mixed in into.owned(file, _COLUMNS):
        for (domain,), rows in mixed.split("domain"):
            if is_marker(domain):
                rows["id"] = rows["correlation"]
                process.add_columns(Marker, rows)
            elif domain.upper().startswith("KFD"):
                event, details = kfd_event_of(domain), rows.strings("text")
                times = {name: rows[name] for name in TIMES}
                process.add(KfdEvent, rows.count, **times, event=event, detail=details)
            else:
                _add_calls(process, domain, rows)
