"""rocpd, the SQLite output of rocprofv3: schema 3.x and 4.x, of one process or merged."""

from wavespan.importers.amd.databases import family_of
from wavespan.importers.builder import trace_of
from wavespan.importers.formats.rocprof.rocpd import gpu, host, sampling
from wavespan.importers.formats.rocprof.rocpd.recording import recordings_in
from wavespan.importers.readers.input_file import Source
from wavespan.importers.readers.sqlite.database import open_database
from wavespan.schemas.errors import InputError
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Trace


def recognises(source: Source, head: bytes) -> bool:
    """By its tables."""
    return family_of(source, head) == "rocpd"


def read(source: Source, spill: Spill) -> Trace:
    """Read the database's processes."""
    processes = []
    with open_database(source) as database:
        for recording in recordings_in(database, spill):
            if not recording.has_times():
                raise InputError(
                    f"{source.path}: rocpd schema {recording.version} keeps its times where this "
                    "wavespan does not look. Upgrade wavespan, or use `rocpd convert -f csv`."
                )
            gpu.add_dispatches(recording)
            gpu.add_counter_values(recording)
            gpu.add_copies(recording)
            gpu.add_memory_events(recording)
            host.add_host_events(recording)
            sampling.add_samples(recording)
            processes.append(recording.process)
    return trace_of(source, processes)
