"""rocprofv3's JSON output: an entry per process, with tables first and then records."""

from typing import Any

from wavespan.importers.builder import trace_of
from wavespan.importers.formats.rocprof.sdk.builder import program_name
from wavespan.importers.formats.rocprof.v3_json.records import EntryRecords
from wavespan.importers.readers.input_file import InputFile
from wavespan.importers.readers.json_stream import JsonStream, object_start, walk
from wavespan.importers.readers.values import fields, small, text
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Trace

_ROOT = "rocprofiler-sdk-tool"
_TABLES = {"agents", "strings", "kernel_symbols"}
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
        self.records = EntryRecords(spill)
        self.waiting: set[str] = set()
        self._read: set[str] = set()
        self._passes = 0

    def read(self, stream: JsonStream) -> None:
        self._passes += 1
        for key in stream.members():
            if key in ("buffer_records", "callback_records"):
                for name in stream.members():
                    if self._passes == 1 or name in self.waiting:
                        self._read_records(name, stream)
            elif self._passes == 1:
                self._read_table(key, stream)
                self._read.add(key)

    def _read_records(self, name: str, stream: JsonStream) -> None:
        lacking = _NEEDS.get(name, _TABLES) - self._read
        if lacking if self._passes == 1 else lacking & self.waiting:
            for _ in stream.elements():
                self.waiting.add(name)
            return
        self.waiting.discard(name)
        self._read.add(name)
        if stream.peek() == "[":
            self.records.add_all(name, stream.values())

    def _read_table(self, key: str, stream: JsonStream) -> None:
        if key == "metadata":
            self._describe_process(stream.value())
        elif key == "strings":
            for name in stream.members():
                if self.records.is_table(f"strings.{name}"):
                    self.records.describe_all(f"strings.{name}", stream.values())
        elif self.records.is_table(key):
            self.records.describe_all(key, stream.values())

    def _describe_process(self, value: Any) -> None:
        metadata, process = fields(value), self.records.process.catalogue.process
        words = metadata.get("command")
        process.command = " ".join(map(text, words)) if isinstance(words, list) else text(words)
        process.name = program_name(process.command)
        process.pid = small(metadata.get("pid"))
        process.parent_pid = small(metadata.get("ppid"))
        process.host = text(fields(metadata.get("node")).get("hostname"))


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

    broken = walk(file, visit)
    for _ in range(2):  # samples may wait for dispatches, which wait for tables
        if any(entry.waiting for entry in entries):
            walk(file, visit)
    return trace_of(file, (entry.records.finish() for entry in entries), broken)
