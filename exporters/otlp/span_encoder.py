"""Describes a batch of spans to the native encoder, and feeds what it writes into requests."""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wavespan.exporters import native
from wavespan.exporters.presentation.spans import (
    Attribute,
    EntryTable,
    Lookup,
    Spans,
    Type,
    numbers,
)
from wavespan.exporters.repeats import Repeats, repeats_in
from wavespan.schemas.arrow import Array, text_offsets
from wavespan.schemas.native import ffi, library

from .body import Piece
from .identity import Contexts
from .policy import Policy
from .requests import Origin, RequestPacker
from .syntax import Syntax, fitted

_STANDARD_KEYS = {
    "thread.id": "thread.id",
    "thread.name": "thread.name",
    "launch_function": "code.function.name",
    "launch_file": "code.file.path",
    "launch_line": "code.line.number",
}
_LEFT_OUT_KEYS = ("symbol",)  # says what `kernel` says, and would nearly double a span's size


def _key(key: str) -> str:
    return _STANDARD_KEYS.get(key) or fitted(f"wavespan.{key}", 256)


class PlacedSpans(NamedTuple):
    """Spans with their ids and Unix times."""

    spans: Spans
    own: Contexts
    parent: Array
    link: Contexts | None
    start: Array
    end: Array


class _LookedUp(NamedTuple):
    """What tables give a batch's rows."""

    name: tuple[Array, native.Fragments] | None
    attributes: list[dict[str, Any]]  # descriptors
    shortened: Array


class _EncodedTable:
    """A table's names and attributes as fragments. The nth fragment has each entry's nth one.

    Entries have slots in the order of first use, so that fragments do not grow with the ids.
    """

    def __init__(self, table: EntryTable, syntax: Syntax, policy: Policy) -> None:
        self._table, self._syntax, self._policy = table, syntax, policy
        self._slot_of_id: Array = np.zeros(0, np.uint32)  # 0 until the id is used
        self._entries: list[list[bytes]] = [[]]  # by slot: the name, then the attributes
        self._fragments: list[native.Fragments] = []
        self.shortened: list[int] = []  # ids

    def slots(self, ids: Array) -> Array:
        """Each row's slot. Entries that are new are encoded."""
        if (more := int(ids.max()) + 1 - len(self._slot_of_id)) > 0:
            self._slot_of_id = np.pad(self._slot_of_id, (0, more))
        slots: Array = self._slot_of_id.take(ids)
        if slots.all():
            return slots
        for index in np.unique(ids[slots == 0]).tolist():
            self._slot_of_id[index] = len(self._entries)
            self._entries.append(self._encode(index))
        return self._slot_of_id.take(ids)

    def _encode(self, index: int) -> list[bytes]:
        entry, most_bytes = self._table[index], self._policy.text_bytes
        name = fitted(entry.name, most_bytes)
        shortened = name != entry.name
        parts = [self._syntax.span_name(name) if name else b""]
        category = {"category": entry.category} if entry.category else {}
        for key, value in {**category, **entry.attributes}.items():
            if key in _LEFT_OUT_KEYS:
                continue
            kept = value
            if isinstance(value, str):
                limited = value[: self._policy.attribute_length]
                kept = fitted(limited, most_bytes)
                shortened |= kept != limited
            parts.append(self._syntax.span_attribute(_key(key), kept))
        if shortened:
            self.shortened.append(index)
        return parts

    def _at(self, place: int) -> native.Fragments:
        if place == len(self._fragments):
            self._fragments.append(
                native.Fragments(lambda slot: b"".join(self._entries[slot][place : place + 1]))
            )
        return self._fragments[place]

    def names(self, slots: Array) -> native.Fragments | None:
        """The names, if this table has any. Call it before `attributes`."""
        return self._at(0) if self._at(0).cover(slots) else None

    def attributes(self, slots: Array) -> Iterator[native.Fragments]:
        """As many fragments as these rows have attributes."""
        fragments = map(self._at, itertools.count(1))
        return itertools.takewhile(lambda each: each.cover(slots), fragments)


class SpanEncoder:
    """Encodes one process's spans, and remembers what they share."""

    def __init__(self, packer: RequestPacker, policy: Policy) -> None:
        self._packer, self._policy = packer, policy
        self._library = library()
        self._tables: dict[EntryTable, _EncodedTable] = {}

    def encode(self, placed: PlacedSpans, groups: Iterable[tuple[Origin, Array]]) -> int:
        """Add each group's rows under its origin. Returns how many spans had to be shortened."""
        memory = native.NativeColumns()
        described, shortened = self._describe(placed, memory)
        capacity = self._policy.request_bytes + self._library.ws_otlp_span_bound(described)
        buffer, written = np.empty(capacity, np.uint8).data, ffi.new("size_t*")
        count, any_shortened = 0, shortened.any()
        for origin, rows in groups:
            count += int(shortened[rows].sum()) if any_shortened else 0
            indices, done = memory.pointer(rows.astype(np.int64, copy=False), "int64_t"), 0
            while done < len(rows):
                room = max(self._packer.room(origin), 0)
                out = ffi.from_buffer("uint8_t[]", buffer)
                encoded = self._library.ws_otlp_encode(
                    described, indices + done, len(rows) - done, out, room, written
                )
                elements: Piece = buffer[: written[0]]
                if len(elements) < capacity // 4:  # a view would keep the whole buffer alive
                    elements = bytes(elements)
                else:
                    buffer = np.empty(capacity, np.uint8).data
                self._packer.add(origin, elements, encoded)
                done += encoded
        return count

    def _looked_up(
        self, lookups: list[Lookup], rows: int, memory: native.NativeColumns
    ) -> _LookedUp:
        name, attributes, shortened = None, [], np.zeros(rows, np.bool_)
        for ids, table in lookups:
            if table not in self._tables:
                self._tables[table] = _EncodedTable(table, self._packer.syntax, self._policy)
            encoded = self._tables[table]
            slots = encoded.slots(ids)
            if (fragments := encoded.names(slots)) and not name:
                name = slots, fragments
            attributes += [memory.fragments(slots, each) for each in encoded.attributes(slots)]
            if encoded.shortened:
                shortened |= np.isin(ids, encoded.shortened)
        return _LookedUp(name, attributes, shortened)

    def _columns(
        self, columns: list[Attribute], memory: native.NativeColumns
    ) -> list[dict[str, Any]]:
        syntax = self._packer.syntax
        return [memory.column(each, syntax.attribute_key(_key(each.key))) for each in columns]

    def _shared(self, repeats: Repeats, memory: native.NativeColumns) -> _LookedUp | None:
        """All that a group shares as one fragment. None if a span may have too many attributes."""
        name, attributes, shortened = self._looked_up(repeats.shared.lookups, repeats.size, memory)
        attributes += self._columns(repeats.shared.columns, memory)
        if len(attributes) + len(repeats.own) >= self._policy.attribute_count:  # one may be a mark
            return None
        described = self._spans({}, attributes, memory)
        encode = partial(self._library.ws_otlp_attributes, described, repeats.size)
        joined = repeats.column(memory, self._library.ws_otlp_span_bound(described), encode)
        if not joined:
            return None
        groups = repeats.groups
        return _LookedUp(
            name and (name[0].take(groups), name[1]),
            [joined],
            shortened.take(groups) if shortened.any() else np.zeros(len(groups), np.bool_),
        )

    def _describe(self, placed: PlacedSpans, memory: native.NativeColumns) -> tuple[Any, Array]:
        spans, rows = placed.spans, len(placed.start)
        if (repeats := repeats_in(spans, rows)) and (found := self._shared(repeats, memory)):
            columns = repeats.own
        else:
            found, columns = self._looked_up(spans.lookups, rows, memory), spans.columns
        if spans.names is not None:
            name = memory.column(Attribute("", Type.TEXT, spans.names))
        else:
            assert found.name
            name = memory.fragments(*found.name)
        shortened = found.shortened
        texts = [each.values for each in columns if each.type is Type.TEXT]
        for values in texts if spans.names is None else [*texts, spans.names]:
            shortened |= np.diff(text_offsets(values)) > self._policy.text_bytes
        mark = [numbers("truncated", shortened, shortened)] if shortened.any() else []
        attributes = found.attributes + self._columns([*mark, *columns], memory)
        link = placed.link
        arrays = {
            "trace_high": placed.own.trace_high,
            "trace_low": placed.own.trace_low,
            "span": placed.own.span,
            "parent": placed.parent,
            "link_span": link.span if link else None,
            "link_trace_high": link.trace_high if link else None,
            "link_trace_low": link.trace_low if link else None,
            "start": placed.start,
            "end": placed.end,
        }
        fields = {key: memory.pointer(values, "uint64_t") for key, values in arrays.items()}
        return self._spans(name, attributes, memory, **fields), shortened

    def _spans(
        self,
        name: dict[str, Any],
        attributes: list[dict[str, Any]],
        memory: native.NativeColumns,
        **fields: object,
    ) -> Any:
        fields |= {
            "name": memory.array([name]),
            "attributes": memory.array(attributes),
            "attribute_columns": len(attributes),
            "most_attributes": self._policy.attribute_count,
            "most_characters": self._policy.attribute_length,
            "most_text_bytes": self._policy.text_bytes,
            "json": self._packer.syntax.is_json,
        }
        return ffi.new("WsOtlpSpans*", fields)
