"""What a process's ids and choices read as. Each table is made once, so encoders can cache it."""

import functools
from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import column
from wavespan.schemas.catalogue import TABLE_OF_FIELD, Catalogue
from wavespan.schemas.fields import Event, Field, Record, fields_of
from wavespan.schemas.operators import Inputs
from wavespan.schemas.records import UNFINISHED_KINDS
from wavespan.schemas.records.driver import KfdEvent
from wavespan.schemas.records.gpu import Copy
from wavespan.schemas.records.identity import Kernel, Name
from wavespan.schemas.records.memory import Allocation, Scratch

from .kernel_label import kernel_label
from .labels import agent_name, choice_label, sentence
from .spans import Entry, EntryTable, Lookup, SharedTexts, Spans, Value
from .stacks import LaunchStacks

Tables = dict[object, EntryTable]

_UNKNOWN_CHOICE: dict[type[Record], str] = {
    Copy: "Copy",
    Allocation: "Memory operation",
    Scratch: "Scratch operation",
    KfdEvent: "Driver event",
}


class Entries:
    """The lookup tables of one process."""

    def __init__(self, catalogue: Catalogue, of_kernels: Tables | None = None) -> None:
        self.catalogue = catalogue
        self.host_memory = max(catalogue.agents, default=0) + 1  # an id that no agent has
        self.shared_texts = functools.cache(SharedTexts)  # by attribute
        self.stacks = LaunchStacks(catalogue)
        self._tables: Tables = {}
        self._of_kernels = self._tables if of_kernels is None else of_kernels

    def _table(self, key: object, entry: Callable[[int], Entry]) -> EntryTable:
        return self._tables.setdefault(key, EntryTable(entry))

    def named(self, kind: type[Event], batch: pa.RecordBatch) -> Spans:
        """The rows with their category and name, to which attributes can be added."""
        words, by_field, _ = kind.CATEGORY
        naming = next((field for field in fields_of(kind) if field.name == kind.NAMED_BY), None)
        ids = column(batch, by_field) if by_field else np.zeros(batch.num_rows, np.uint8)
        categories = Lookup(ids, self._table(kind, lambda n: Entry(words[n])))
        if naming is None:
            titled = self._table((kind, ""), lambda n: Entry(words[n], sentence(words[n])))
            return Spans([Lookup(ids, titled)], [])
        if naming.scalar.name == "text":
            return Spans([categories], [], batch.column(naming.name))
        tables = self._of_kernels if naming.name == "kernel" else self._tables
        names = tables.setdefault(
            (kind, naming), EntryTable(functools.partial(self._name, kind, naming))
        )
        apart = [categories] if by_field not in (None, naming.name) else []
        return Spans([*apart, Lookup(column(batch, naming.name), names)], [])

    def _name(self, kind: type[Event], field: Field, index: int) -> Entry:
        """With the category too, unless another field gives that."""
        words, by_field, _ = kind.CATEGORY
        category = words[0] if not by_field else words[index] if by_field == field.name else ""
        if field.choices:
            unknown = None if index else _UNKNOWN_CHOICE.get(kind)
            return Entry(category, unknown or sentence(choice_label(field.choices, index)))
        if field.name == "kernel":
            kernel = self.catalogue.kernels.get(index, Kernel())
            label, facts = kernel_label(kernel.name or kernel.symbol), self._kernel(index)
        else:
            label, facts = self.catalogue.names.get(index, Name()).text or "unknown", {}
        if kind in UNFINISHED_KINDS:
            return Entry(category, f"{label} (unfinished)", {**facts, "unfinished": True})
        return Entry(category, label, facts)

    def _kernel(self, index: int) -> Mapping[str, Value]:
        kernel = self.catalogue.kernels.get(index, Kernel())
        registers = {"vgprs": kernel.vgprs, "agprs": kernel.agprs, "sgprs": kernel.sgprs}
        known = {key: count for key, count in registers.items() if count}
        return {"kernel": kernel.name or kernel.symbol, "symbol": kernel.symbol, **known}

    def _stream(self, index: int) -> Mapping[str, Value]:
        stream = self.catalogue.streams.get(index)
        return {"stream": stream.number, "stream_name": stream.label} if stream else {}

    def _detail(self, index: int) -> Mapping[str, Value]:
        inputs = Inputs.of(self.catalogue.names.get(index, Name()).text)
        return {"detail": inputs.shown, "dtype": inputs.dtype}

    def _launch_site(self, index: int) -> Mapping[str, Value]:
        if not (site := self.stacks[index].site):
            return {}
        line = site.line or ""
        return {"launch_function": site.function, "launch_file": site.file, "launch_line": line}

    def agents(self, key: str) -> EntryTable:
        """Agents' names as this attribute."""

        def entry(index: int) -> Entry:
            agent = self.catalogue.agents.get(index)
            name = agent_name(agent) if agent else "host" * (index == self.host_memory)
            return Entry(attributes={key: name})

        return self._table(key, entry)

    def attributes_of(self, field: Field) -> EntryTable | None:
        """The table for a field that holds ids or choices, and None for a plain number."""
        key, choices, names = field.name, field.choices, self.catalogue.names
        facts: dict[str, Callable[[int], Mapping[str, Value]]] = {
            "kernels": self._kernel,
            "streams": self._stream,
            "stacks": self._launch_site,
            "names": lambda n: {key: names.get(n, Name()).text},
        }
        if choices:
            return self._table(
                field, lambda n: Entry(attributes={key: choice_label(choices, n)} if n else {})
            )
        if TABLE_OF_FIELD.get(key) == "agents":
            return self.agents(key)
        of_id = self._detail if key == "detail" else facts.get(TABLE_OF_FIELD.get(key, ""))
        return self._table(key, lambda n: Entry(attributes=of_id(n))) if of_id else None
