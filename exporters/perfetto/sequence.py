"""One packet sequence, and the texts interned on it."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from wavespan.exporters.native import Fragments
from wavespan.exporters.presentation.spans import Entry, EntryTable, Value

from .protos import (
    DEBUG_ANNOTATION,
    INTERNED_DATA,
    SEQ_INCREMENTAL_STATE_CLEARED,
    TRACK_EVENT,
    encoded,
    packet,
)

_VALUE_FIELDS = {bool: "bool_value", float: "double_value"}


@functools.lru_cache(maxsize=1 << 12, typed=True)  # kernels share most of them, and so do ranks
def _annotation(name_iid: int, field: str, value: Value) -> bytes:
    return encoded(TRACK_EVENT, debug_annotations={"name_iid": name_iid, field: value})


class PacketSequence:
    """Interns only what a catalogue holds, so its tables do not grow with the trace."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._iids: dict[str, dict[Hashable, int]] = defaultdict(dict)
        self._unsent = bytearray()  # fields of `InternedData`
        self._begun = False
        self.interned_bytes = 0
        self._fragments: dict[EntryTable, Fragments] = {}
        self._earlier: dict[EntryTable, Fragments] = {}

    def begin_process(self) -> None:
        """Forget the fragments that the last process did not use."""
        self._earlier, self._fragments = self._fragments, {}

    def intern(self, table: str, key: Hashable, **fields: Any) -> int:
        """The id of `key` in a table of `InternedData`. The first time, `fields` are entered."""
        iids = self._iids[table]
        if key not in iids:
            iids[key] = len(iids) + 1
            self._unsent += encoded(INTERNED_DATA, **{table: {"iid": iids[key], **fields}})
        return iids[key]

    def find(self, table: str, key: Hashable) -> int:
        """The id that `intern` gave `key`, or 0."""
        return self._iids[table].get(key, 0)

    def name(self, table: str, name: str) -> int:
        """The id of a name in a table of names."""
        return self.intern(table, name, name=name)

    def text(self, table: str, text: str) -> int:
        """The id of a text in a table of strings."""
        return self.intern(table, text, str=text.encode())

    def annotation_key(self, key: str) -> bytes:
        """The field of a `DebugAnnotation` that names it."""
        return encoded(DEBUG_ANNOTATION, name_iid=self.name("debug_annotation_names", key))

    def annotation(self, key: str, value: Value) -> bytes:
        """One argument, as a field of a `TrackEvent`."""
        return _annotation(self.name("debug_annotation_names", key), *self._value(value))

    def fragments(self, table: EntryTable) -> Fragments:
        """The table's entries as fields of a `TrackEvent`."""
        if table not in self._fragments:
            self._fragments[table] = self._earlier.get(table) or Fragments(
                lambda index: self._encode(table[index])
            )
        return self._fragments[table]

    def preamble(self) -> bytes:
        """The packet that has to precede events which use what was interned since the last."""
        if self._begun and not self._unsent:
            return b""
        fields: dict[str, Any] = {"interned_data": bytes(self._unsent)}
        if not self._begun:
            fields |= {
                "sequence_flags": SEQ_INCREMENTAL_STATE_CLEARED,
                "first_packet_on_sequence": True,
                "trace_packet_defaults": {
                    "perf_sample_defaults": {"timebase": {"name": "PC samples"}}
                },
            }
        self.interned_bytes += len(self._unsent)
        self._begun, self._unsent = True, bytearray()
        return packet(trusted_packet_sequence_id=self.number, **fields)

    def _encode(self, entry: Entry) -> bytes:
        names = {}
        if entry.category:
            names["category_iids"] = self.name("event_categories", entry.category)
        if entry.name:
            names["name_iid"] = self.name("event_names", entry.name)
        annotations = itertools.starmap(self.annotation, entry.attributes.items())
        return b"".join([encoded(TRACK_EVENT, **names), *annotations])

    def _value(self, value: Value) -> tuple[str, Value]:
        if isinstance(value, str):
            return "string_value_iid", self.text("debug_annotation_string_values", value)
        return _VALUE_FIELDS.get(type(value), "int_value" if value < 0 else "uint_value"), value
