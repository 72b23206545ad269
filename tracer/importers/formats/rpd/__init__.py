"""rocmProfileData's `.rpd`: one SQLite file, to which any number of processes append."""

import re

from wavespan.importers.amd.databases import profiler_of
from wavespan.importers.builder import trace_of
from wavespan.importers.formats.rpd.calls import CallTables
from wavespan.importers.formats.rpd.operations import add_counter_values, add_operations
from wavespan.importers.formats.rpd.readings import add_readings
from wavespan.importers.formats.rpd.recording import RpdFile
from wavespan.importers.readers.input_file import InputFile
from wavespan.importers.readers.sqlite.database import Database, open_database
from wavespan.schemas.errors import InputError
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Trace

_NEEDED_COLUMNS = {
    "rocpd_api": ("id", "start", "end", "apiName_id"),
    "rocpd_op": ("id", "start", "end", "opType_id"),
    "rocpd_string": ("id", "string"),
}
# Those that are read, and those that only describe their rows further.
_KNOWN_TABLE = re.compile(
    r"rocpd_(api|op|u?string|api_ops|kernelapi|copyapi|counter|monitor|metadata|kernelcodeobject"
    r"|barrierop|op_inputSignals|stackframe)|ext_(callstack|autogradapi)|sqlite_\w+"
)


def recognises(file: InputFile, head: bytes) -> bool:
    """By its tables."""
    return profiler_of(file, head) == "rpd"


def _check_layout(file: InputFile, database: Database) -> None:
    filled = [table for table in ("rocpd_api", "rocpd_op") if database.has_rows(table)]
    for table in [*filled, "rocpd_string"] if filled else []:
        for column in _NEEDED_COLUMNS[table]:
            if column not in database.columns(table):
                raise InputError(
                    f"{file.path}: it has no column {table}.{column}, so wavespan does not know "
                    "its layout. Read it with rocmProfileData's own tools."
                )


def read(file: InputFile, spill: Spill) -> Trace:
    """Read the file's processes."""
    with open_database(file) as database:
        _check_layout(file, database)
        rpd = RpdFile(database, spill)
        add_operations(rpd, CallTables(rpd))
        add_counter_values(rpd)
        add_readings(rpd)
        trace = trace_of(file, rpd.processes.values(), rpd.faults)
        unknown = (table for table in database.tables if not _KNOWN_TABLE.fullmatch(table))
        database.account_for(trace, unknown, "read it with rocmProfileData's own tools")
    return trace
