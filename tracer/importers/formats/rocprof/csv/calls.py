"""Tables of what host threads did: calls and markers. `rocpd convert` adds driver events."""

from wavespan.importers.amd.vocabulary import api_of, is_collective, is_marker, kfd_event_of
from wavespan.importers.formats.rocprof.csv.columns import CORRELATION, THREAD, TIMES
from wavespan.importers.formats.rocprof.csv.headers import CsvFile
from wavespan.importers.formats.rocprof.csv.process import CsvProcess, CsvSet
from wavespan.importers.readers.csv.cells import CsvColumn, Holds
from wavespan.importers.readers.csv.rows import Rows
from wavespan.schemas.records.driver import KfdEvent
from wavespan.schemas.records.host import Call, Collective, Marker

_FIELDS = {**TIMES, **THREAD, **CORRELATION}
_COLUMNS = {
    **_FIELDS,
    "domain": CsvColumn(("Domain",), Holds.TEXT, required=True),
    "function": CsvColumn(("Function",), Holds.FREE_TEXT, required=True),
}


def _add_calls(process: CsvProcess, domain: str, rows: Rows) -> None:
    rows.arrays["name"] = rows.map(process.name, "function")
    collective = rows.map(is_collective, "function") != 0
    calls = rows.where(~collective)
    process.add(Call, calls.count, **calls.pick(*_FIELDS, "name"), api=api_of(domain))
    if collective.any():
        collectives = rows.where(collective)
        process.add(Collective, collectives.count, **collectives.pick(*_FIELDS, "name"))


def read_calls(file: CsvFile, into: CsvSet) -> None:
    """Read a table with any mix of domains."""
    for process, mixed in into.owned(file, _COLUMNS):
        for (domain,), rows in mixed.split("domain"):
            if is_marker(domain):
                fields = rows.pick(*TIMES, *THREAD) | {"id": rows["correlation"]}
                process.add(Marker, rows.count, **fields, text=rows.strings("function"))
            elif domain.upper().startswith("KFD"):
                event, details = kfd_event_of(domain), rows.strings("function")
                process.add(KfdEvent, rows.count, **rows.pick(*TIMES), event=event, detail=details)
            else:
                _add_calls(process, domain, rows)
