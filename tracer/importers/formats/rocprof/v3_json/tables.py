"""The tables of one process's entry, which its records refer to."""

from collections.abc import Callable
from typing import Any

from msgspec import structs

from wavespan.importers.formats.rocprof.sdk.builder import SdkBuilder, program_name
from wavespan.importers.formats.rocprof.v3_json.layout import MarkerEntry, SymbolEntry
from wavespan.importers.readers.json_records import records_of, take_each
from wavespan.importers.readers.json_stream import JsonStream
from wavespan.importers.readers.values import Fields, fields, integer, small, text
from wavespan.schemas.streams.keyed_table import TextTable
from wavespan.schemas.streams.spill import Spill


class EntryTables:
    """Takes each table by its key."""

    def __init__(self, process: SdkBuilder, spill: Spill) -> None:
        self.counters: dict[int, str] = {}
        self.marker_texts = TextTable(spill)
        self._process = process
        self._operations: list[list[str]] = []  # by kind and operation
        self._instructions: list[Any] = []
        self._comments: list[Any] = []

    def read(self, key: str, stream: JsonStream) -> None:
        """Read the member at which the stream stands, if it is one of the tables."""
        by_entry: dict[str, Callable[[Any], None]] = {
            "agents": lambda agent: self._process.describe_agent(integer(agent["id"]), agent),
            "counters": self._describe_counter,
            "code_objects": self._describe_code_object,
            "strings.buffer_records": self._describe_kind,
            "strings.pc_sample_instructions": self._instructions.append,
            "strings.pc_sample_comments": self._comments.append,
        }
        by_block = {"kernel_symbols": self._read_symbols, "strings.marker_api": self._read_markers}
        if key == "metadata":
            self._describe_process(fields(stream.value()))
        elif key == "strings" and stream.has("{", key):
            for name in stream.members():
                self.read(f"strings.{name}", stream)
        elif key in by_entry and stream.has("[", key):
            take_each(stream, key, by_entry[key])
        elif key in by_block and stream.has("[", key):
            by_block[key](key, stream)

    def operation(self, kind: int, operation: int) -> str:
        """An operation's name; empty if it has none."""
        names = self._operations[kind] if 0 <= kind < len(self._operations) else []
        return names[operation] if 0 <= operation < len(names) else ""

    def code_of(self, index: Any) -> tuple[Any, Any]:
        """A sampled instruction and its comment."""
        at = small(index, -1)
        instruction, comment = (
            texts[at] if 0 <= at < len(texts) else ""
            for texts in (self._instructions, self._comments)
        )
        return instruction, comment

    def _describe_process(self, metadata: Fields) -> None:
        process, words = self._process.catalogue.process, metadata.get("command")
        process.command = " ".join(map(text, words)) if isinstance(words, list) else text(words)
        process.name = program_name(process.command)
        process.pid = small(metadata.get("pid"))
        process.parent_pid = small(metadata.get("ppid"))
        process.host = text(fields(metadata.get("node")).get("hostname"))

    def _describe_counter(self, counter: Fields) -> None:
        self.counters[integer(counter["id"])] = text(counter.get("name"))

    def _describe_code_object(self, code: Fields) -> None:
        self._process.describe_code_object(
            integer(code.get("code_object_id")),
            integer(code.get("agent_id", code.get("rocp_agent")), -1),
            integer(code.get("load_delta")),
        )

    def _describe_kind(self, kind: Any) -> None:
        self._operations.append([])  # keeps its place even if it is malformed
        self._operations[-1] += map(text, kind["operations"])

    def _read_symbols(self, key: str, stream: JsonStream) -> None:
        for block in records_of(stream, SymbolEntry, key):
            sound, (numbers,) = block.having("kernel_id")
            for number, symbol in zip(numbers.tolist(), block.where(sound).records, strict=True):
                name = symbol.formatted_kernel_name or symbol.demangled_kernel_name
                self._process.describe_symbol(number, structs.asdict(symbol), name)

    def _read_markers(self, key: str, stream: JsonStream) -> None:
        for block in records_of(stream, MarkerEntry, key):
            sound, (correlations,) = block.having("key")
            self.marker_texts.add(correlations, block.where(sound).values("value"))
