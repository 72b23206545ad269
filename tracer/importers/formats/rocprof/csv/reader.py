"""Reads one set of files."""

from collections.abc import Callable, Sequence

from wavespan.importers.formats.rocprof.csv import compute, legacy, memory
from wavespan.importers.formats.rocprof.csv.agents import read_agents
from wavespan.importers.formats.rocprof.csv.calls import read_calls
from wavespan.importers.formats.rocprof.csv.counters import read_counters, with_traced_dispatches
from wavespan.importers.formats.rocprof.csv.dispatches import read_kernels
from wavespan.importers.formats.rocprof.csv.headers import CsvFile, TableType
from wavespan.importers.formats.rocprof.csv.processes import CsvSet
from wavespan.importers.formats.rocprof.csv.samples import read_samples
from wavespan.importers.formats.rocprof.csv.sets import agents_beside, set_name
from wavespan.schemas.errors import InputError
from wavespan.schemas.passes import compute_pass_of
from wavespan.schemas.records.identity import Process
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Trace

_TABLES_READ = "Give the run's kernel trace, calls or counters."


def _pass_over(file: CsvFile, into: CsvSet) -> None:
    into.trace.input_notes.append(f"Passed over {file.path}: this table is not supported.")
    into.refusals.append(f"{file.path}: wavespan does not read this table. {_TABLES_READ}")


_READERS: dict[TableType, Callable[[CsvFile, CsvSet], None]] = {
    TableType.AGENTS: read_agents,
    TableType.LEGACY_DISPATCHES: legacy.read_dispatches,
    TableType.CALLS: read_calls,
    TableType.COUNTERS: read_counters,
    TableType.KERNELS: read_kernels,
    TableType.LEGACY_OPERATIONS: legacy.read_operations,
    TableType.COPIES: memory.read_copies,
    TableType.ALLOCATIONS: memory.read_allocations,
    TableType.SCRATCH: memory.read_scratch,
    TableType.SAMPLES: read_samples,
    TableType.UNSUPPORTED: _pass_over,
}


def _process_of(files: Sequence[CsvFile]) -> Process:
    """The files' prefix is the pid, unless the user chose a name."""
    old = any(
        file.type in (TableType.LEGACY_DISPATCHES, TableType.LEGACY_OPERATIONS) for file in files
    )
    process = Process(source="rocprof-csv" if old else "rocprofv3-csv")
    prefix = next(filter(None, (set_name(file.path) for file in files)), "")
    if prefix.isascii() and prefix.isdigit() and len(prefix) < 8:
        process.pid = int(prefix)
    else:
        process.name = prefix
    return process


def read_set(given: Sequence[CsvFile], spill: Spill) -> Trace:
    """Read files that belong together."""
    files = list(given)
    if all(file.type is not TableType.AGENTS for file in files):
        files += filter(None, [agents_beside(given[0].path)])
    files.sort(key=lambda file: file.type)
    into = CsvSet(files, _process_of(files), spill)
    for file in files:
        _READERS[file.type](file, into)
    for builder in into.processes.values():
        if any(compute_pass_of(file.path) or compute.is_joined(file) for file in given):
            compute.describe_workload(given[0], builder.catalogue)
        into.trace.processes.append(with_traced_dispatches(builder.finish(), into))
    if into.refusals and not any(process.events for process in into.trace.processes):
        raise InputError(into.refusals[0])
    return into.trace
