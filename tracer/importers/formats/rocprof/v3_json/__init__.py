"""rocprofv3's JSON output: an entry per process, with tables first and then records."""

from wavespan.importers.builder import trace_of
from wavespan.importers.formats.rocprof.sdk.builder import SdkBuilder
from wavespan.importers.formats.rocprof.v3_json.records import EntryRecords
from wavespan.importers.formats.rocprof.v3_json.tables import EntryTables
from wavespan.importers.readers.input_file import InputFile
from wavespan.importers.readers.json_stream import JsonStream, object_start, walk
from wavespan.schemas.errors import InputError
from wavespan.schemas.records.identity import Process
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Trace

_ROOT = "rocprofiler-sdk-tool"
_RECORD_KEYS = ("buffer_records", "callback_records")
_TABLES = {"agents", "strings", "kernel_symbols"}
_WITHOUT_RECORDS = _TABLES | {"metadata", "counters", "code_objects", "host_functions", "summary"}
_NEEDS = {
    "counter_collection": _TABLES | {"counters"},
    "pc_sample_host_trap": _TABLES | {"code_objects", "kernel_dispatch"},
    "pc_sample_stochastic": _TABLES | {"code_objects", "kernel_dispatch"},
}


def recognises(file: InputFile, head: bytes) -> bool:
    """By its one key."""
    return f'"{_ROOT}"' in object_start(head)


class _ProcessEntry:
    """One process's entry. Records that precede what they refer to wait for a further pass."""

    def __init__(self, spill: Spill) -> None:
        self.process = SdkBuilder(Process(source="rocprofv3-json"), spill)
        self.waiting: set[str] = set()
        self.has_records = False  # or at least their keys
        self._tables = EntryTables(self.process, spill)
        self.records = EntryRecords(self.process, self._tables, spill)
        self._read: set[str] = set()
        self._passes = 0

    def read(self, stream: JsonStream) -> None:
        self._passes += 1
        for key in stream.members():
            if key in _RECORD_KEYS:
                self.has_records = True
                for name in stream.members():
                    if self._passes == 1 or name in self.waiting:
                        self._read_records(name, stream)
            elif self._passes == 1 and key in _WITHOUT_RECORDS:
                self._tables.read(key, stream)
                self._read.add(key)
            elif self._passes == 1:
                self._count_unknown(key, stream)
        self.records.flush()

    def _count_unknown(self, key: str, stream: JsonStream) -> None:
        """Records may be in an unknown array, or in the arrays of an unknown object."""
        names = (f"{key}.{name}" for name in stream.members()) if stream.peek() == "{" else [key]
        for name in names:
            if stream.peek() == "[":
                self.process.count_unsupported(name, stream.count())

    def _read_records(self, name: str, stream: JsonStream) -> None:
        if not stream.has("[", name):
            return
        lacking = _NEEDS.get(name, _TABLES) - self._read
        if lacking if self._passes == 1 else lacking & self.waiting:
            self.waiting.add(name)  # even if the file breaks off in it
            if not stream.count():
                self.waiting.discard(name)
            return
        self.waiting.discard(name)
        self._read.add(name)
        self.records.read(name, stream)


def read(file: InputFile, spill: Spill) -> Trace:
    """Read the file's processes."""
    entries: list[_ProcessEntry] = []

    def visit(stream: JsonStream) -> None:
        for key in stream.members():
            if key == _ROOT:
                # A lone entry may have been taken out of its array.
                for index, _ in enumerate(stream.elements() if stream.peek() == "[" else [None]):
                    if index == len(entries):
                        entries.append(_ProcessEntry(spill))
                    entries[index].read(stream)

    faults = walk(file, visit)
    for _ in range(2):  # samples may wait for dispatches, which wait for tables
        if any(entry.waiting for entry in entries):
            walk(file, visit, faults)
    if not faults.broken and not any(entry.has_records for entry in entries):
        raise InputError(
            f"{file.path}: its {_ROOT!r} has no {_RECORD_KEYS[0]!r}, so wavespan does not know its "
            "layout. Record with rocprofv3's `--output-format csv` or `rocpd`."
        )
    for entry in entries:
        entry.records.finish()
    return trace_of(file, (entry.process for entry in entries), faults)
