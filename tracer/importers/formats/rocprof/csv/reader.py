"""Reads one set of files."""

from collections.abc import Callable, Sequence

from wavespan.importers.formats.rocprof.csv import legacy, memory
from wavespan.importers.formats.rocprof.csv.agents import read_agents
from wavespan.importers.formats.rocprof.csv.calls import read_calls
from wavespan.importers.formats.rocprof.csv.counters import read_counters, with_traced_dispatches
from wavespan.importers.formats.rocprof.csv.dispatches import read_kernels
from wavespan.importers.formats.rocprof.csv.kinds import File, Kind
from wavespan.importers.formats.rocprof.csv.process import CsvSet
from wavespan.importers.formats.rocprof.csv.samples import read_samples
from wavespan.importers.formats.rocprof.csv.sets import agents_beside, set_name
from wavespan.schemas.records.identity import Process
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Trace


def _pass_over(file: File, into: CsvSet) -> None:
    into.trace.input_notes.append(f"Passed over {file.path}: this table is not supported.")


_READERS: dict[Kind, Callable[[File, CsvSet], None]] = {
    Kind.AGENTS: read_agents,
    Kind.LEGACY_DISPATCHES: legacy.read_dispatches,
    Kind.CALLS: read_calls,
    Kind.COUNTERS: read_counters,
    Kind.KERNELS: read_kernels,
    Kind.LEGACY_OPERATIONS: legacy.read_operations,
    Kind.COPIES: memory.read_copies,
    Kind.ALLOCATIONS: memory.read_allocations,
    Kind.SCRATCH: memory.read_scratch,
    Kind.SAMPLES: read_samples,
    Kind.UNSUPPORTED: _pass_over,
}


def _process_of(files: Sequence[File]) -> Process:
    """The files' prefix is the pid, unless the user chose a name."""
    old = any(file.kind in (Kind.LEGACY_DISPATCHES, Kind.LEGACY_OPERATIONS) for file in files)
    process = Process(source="rocprof-csv" if old else "rocprofv3-csv")
    prefix = next(filter(None, (set_name(file.path) for file in files)), "")
    if prefix.isascii() and prefix.isdigit() and len(prefix) < 8:
        process.pid = int(prefix)
    else:
        process.name = prefix
    return process


def read_set(given: Sequence[File], spill: Spill) -> Trace:
    """Read files that belong together."""
    files = list(given)
    if all(file.kind is not Kind.AGENTS for file in files):
        files += filter(None, [agents_beside(given[0].path)])
    files.sort(key=lambda file: file.kind)
    into = CsvSet(files, _process_of(files), spill)
    for file in files:
        _READERS[file.kind](file, into)
    for builder in into.processes.values():
        into.trace.processes.append(with_traced_dispatches(builder.finish(), into))
    return into.trace
