"""The few of Perfetto's messages that Python writes.

Loading its generated classes would take a quarter of a small conversion.
"""

import functools
import struct
from collections.abc import Mapping
from typing import Any

from wavespan.exporters.wire import varint

Fields = Mapping[str, "int | tuple[int, Fields]"]
"""Each field's number, and for a message its fields."""

_NAME: Fields = {"iid": 1, "name": 2}
_TEXT: Fields = {"iid": 1, "str": 2}
_FRAME: Fields = {
    "iid": 1,
    "function_name_id": 2,
    "mapping_id": 3,
    "rel_pc": 4,
    "source_path_iid": 5,
    "line_number": 6,
}
INTERNED_DATA: Fields = {
    "event_categories": (1, _NAME),
    "event_names": (2, _NAME),
    "debug_annotation_names": (3, _NAME),
    "function_names": (5, _TEXT),
    "frames": (6, _FRAME),
    "callstacks": (7, {"iid": 1, "frame_ids": 2}),
    "mapping_paths": (17, _TEXT),
    "source_paths": (18, _TEXT),
    "mappings": (19, {"iid": 1, "path_string_ids": 7}),
    "debug_annotation_string_values": (29, _TEXT),
}
DEBUG_ANNOTATION: Fields = {
    "name_iid": 1,
    "bool_value": 2,
    "uint_value": 3,
    "int_value": 4,
    "double_value": 5,
    "string_value_iid": 17,
}
TRACK_EVENT: Fields = {
    "category_iids": 3,
    "debug_annotations": (4, DEBUG_ANNOTATION),
    "name_iid": 10,
    "callstack_iid": 56,
}
PERF_SAMPLE: Fields = {"cpu": 1, "pid": 2, "tid": 3, "callstack_iid": 4}
_THREAD: Fields = {"pid": 1, "tid": 2, "thread_name": 5}
_TRACK: Fields = {
    "uuid": 1,
    "name": 2,
    "process": (3, {"pid": 1, "process_name": 6}),
    "thread": (4, _THREAD),
    "parent_uuid": 5,
    "counter": (8, {"unit": 3, "unit_name": 6}),
    "child_ordering": 11,
    "sibling_order_rank": 12,
    "description": 14,
    "sibling_merge_behavior": 15,
    "sibling_merge_key": 16,
    "process_ordering": 19,
}
_DECLARED: Fields = {"name": 1, "field": (2, {"name": 1, "number": 3, "label": 4, "type": 5})}
_FILE: Fields = {"name": 1, "package": 2, "message_type": (4, _DECLARED)}
_CLOCKS: Fields = {"clocks": (1, {"clock_id": 1, "timestamp": 2}), "primary_trace_clock": 2}
_PACKET: Fields = {
    "clock_snapshot": (6, _CLOCKS),
    "timestamp": 8,
    "trusted_packet_sequence_id": 10,
    "interned_data": (12, INTERNED_DATA),
    "sequence_flags": 13,
    "trace_packet_defaults": (59, {"perf_sample_defaults": (12, {"timebase": (1, {"name": 10})})}),
    "track_descriptor": (60, _TRACK),
    "service_event": (69, {"all_data_sources_started": 1, "tracing_disabled": 5}),
    "extension_descriptor": (72, {"extension_set": (1, {"file": (1, _FILE)})}),
    "first_packet_on_sequence": 87,
    "trace_attributes": (126, {"attribute": (1, {"key": 1, "string_value": 3})}),
}
TRACE: Fields = {"packet": (1, _PACKET)}

# Values of Perfetto's enumerations, under its names.
BUILTIN_CLOCK_REALTIME, BUILTIN_CLOCK_BOOTTIME = 1, 6
SEQ_INCREMENTAL_STATE_CLEARED = 1
EXPLICIT, PROCESS_ORDERING_EXPLICIT = 3, 1
SIBLING_MERGE_BEHAVIOR_BY_SIBLING_MERGE_KEY = 3
UNIT_SIZE_BYTES = 3
LABEL_OPTIONAL, TYPE_UINT64 = 1, 4

_FIXED64, _SIZED = 1, 2  # wire types


def _field(declared: Any, value: Any) -> bytes:
    if isinstance(value, list):
        return b"".join([_field(declared, each) for each in value])
    if isinstance(declared, tuple):
        declared, fields = declared
        value = value if isinstance(value, bytes) else encoded(fields, **value)
    elif isinstance(value, str):
        value = value.encode()
    elif isinstance(value, float):
        return varint(declared << 3 | _FIXED64) + struct.pack("<d", value)
    elif not isinstance(value, bytes):
        return varint(declared << 3) + varint(int(value) % (1 << 64))
    return b"".join((varint(declared << 3 | _SIZED), varint(len(value)), value))


def _tag(declared: Any) -> bytes:
    """Of a number or a message."""
    return varint(declared[0] << 3 | _SIZED if isinstance(declared, tuple) else declared << 3)


_PACKET_TAG, _TRACK_TAG = _tag(TRACE["packet"]), _tag(_PACKET["track_descriptor"])
_UUID_TAG, _THREAD_TAG, _TID_TAG = map(_tag, (_TRACK["uuid"], _TRACK["thread"], _THREAD["tid"]))


def encoded(fields: Fields, /, **values: object) -> bytes:
    """A message. One inside it is a dictionary or its bytes, and a repeated field is a list."""
    return b"".join([_field(fields[name], value) for name, value in values.items()])


@functools.lru_cache(maxsize=1 << 10)
def _thread_fields(pid: int, name: str) -> tuple[bytes, bytes]:
    return encoded(_THREAD, pid=pid) + _TID_TAG, encoded(_THREAD, thread_name=name)


def thread_packet(uuid: int, pid: int, tid: int, name: str) -> bytes:
    """That of a thread's track, far sooner than by `packet`: a server may start very many."""
    before, after = _thread_fields(pid, name)
    body = before + varint(tid) + after
    body = b"".join((_UUID_TAG, varint(uuid), _THREAD_TAG, varint(len(body)), body))
    body = _TRACK_TAG + varint(len(body)) + body
    return _PACKET_TAG + varint(len(body)) + body


def packet(**values: object) -> bytes:
    """One packet, framed as it stands in a trace file."""
    return encoded(TRACE, packet=values)
