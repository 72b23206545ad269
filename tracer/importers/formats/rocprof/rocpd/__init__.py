"""rocpd, the SQLite output of rocprofv3: schema 3.x and 4.x, of one process or merged."""

from wavespan.importers.amd.databases import profiler_of
from wavespan.importers.builder import trace_of
from wavespan.importers.formats.rocprof.rocpd import gpu, host, sampling
from wavespan.importers.formats.rocprof.rocpd.tables import is_unknown, processes_in
from wavespan.importers.readers.input_file import InputFile
from wavespan.importers.readers.sqlite.database import open_database
from wavespan.schemas.errors import InputError
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Trace


def recognises(file: InputFile, head: bytes) -> bool:
    """By its tables."""
    return profiler_of(file, head) == "rocpd"


def read(file: InputFile, spill: Spill) -> Trace:
    """Read the database's processes."""
    processes = []
    with open_database(file) as database:
        for tables in processes_in(database, spill):
            if not tables.has_times():
                raise InputError(
                    f"{file.path}: rocpd schema {tables.version} keeps its times where this "
                    "wavespan does not look. Upgrade wavespan, or use `rocpd convert -f csv`."
                )
            gpu.add_dispatches(tables)
            gpu.add_counter_values(tables)
            gpu.add_copies(tables)
            gpu.add_memory_events(tables)
            host.add_host_events(tables)
            sampling.add_samples(tables)
            processes.append(tables.process)
        trace = trace_of(file, processes, database.faults)
        database.account_for(trace, filter(is_unknown, database.tables))
    return trace
