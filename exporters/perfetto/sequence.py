"""One packet sequence, and the texts interned on it."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from wavespan.exporters.native import Fragments
from wavespan.exporters.presentation.spans import Entry, EntryTable, Value

from .protos import packet, pb

_VALUE_FIELDS = {bool: "bool_value", float: "double_value"}


class PacketSequence:
    """Interns only what a catalogue holds, so its tables do not grow with the trace."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._iids: dict[str, dict[Hashable, int]] = defaultdict(dict)
        self._unsent = pb.InternedData()
        self._begun = False
        self._fragments: dict[EntryTable, Fragments] = {}

    def intern(self, table: str, key: Hashable, **fields: Any) -> int:
        """The id of `key` in a table of `InternedData`. The first time, `fields` are entered."""
        iids = self._iids[table]
        if key not in iids:
            iids[key] = len(iids) + 1
            getattr(self._unsent, table).add(iid=iids[key], **fields)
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
        named = pb.DebugAnnotation(name_iid=self.name("debug_annotation_names", key))
        return bytes(named.SerializeToString())

    def fragments(self, table: EntryTable) -> Fragments:
        """The table's entries as fields of a `TrackEvent`."""
        if table not in self._fragments:
            self._fragments[table] = Fragments(lambda index: self._encode(table[index]))
        return self._fragments[table]

    def preamble(self) -> bytes:
        """The packet that has to precede events which use what was interned since the last."""
        if self._begun and not self._unsent.ListFields():
            return b""
        fields: dict[str, Any] = {"interned_data": self._unsent}
        if not self._begun:
            fields |= {
                "sequence_flags": pb.TracePacket.SEQ_INCREMENTAL_STATE_CLEARED,
                "first_packet_on_sequence": True,
                "trace_packet_defaults": {
                    "perf_sample_defaults": {"timebase": {"name": "PC samples"}}
                },
            }
        self._begun, self._unsent = True, pb.InternedData()
        return packet(trusted_packet_sequence_id=self.number, **fields)

    def _encode(self, entry: Entry) -> bytes:
        event = pb.TrackEvent()
        if entry.category:
            event.category_iids.append(self.name("event_categories", entry.category))
        if entry.name:
            event.name_iid = self.name("event_names", entry.name)
        for key, value in entry.attributes.items():
            event.debug_annotations.add(
                name_iid=self.name("debug_annotation_names", key), **self._value(value)
            )
        return bytes(event.SerializeToString())

    def _value(self, value: Value) -> dict[str, Value]:
        if isinstance(value, str):
            return {"string_value_iid": self.text("debug_annotation_string_values", value)}
        return {_VALUE_FIELDS.get(type(value), "int_value" if value < 0 else "uint_value"): value}
