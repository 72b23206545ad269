"""Drives the native loop that turns rows into packets."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wavespan.exporters.native import Fragments, NativeColumns
from wavespan.exporters.presentation.spans import Attribute, Spans, Type, clean
from wavespan.exporters.repeats import Repeats, repeats_in
from wavespan.schemas.arrow import Array
from wavespan.schemas.native import ffi, library

from .sequence import PacketSequence
from .sink import Write
from .tracks import ShownTracks

_BUFFER_BYTES = 1 << 19  # stays in the cache until it is written

_ARRAYS = {
    "starts": (np.int64, "int64_t"),
    "ends": (np.int64, "int64_t"),
    "values": (np.float64, "double"),
    "tracks": (np.uint32, "uint32_t"),
    "correlations": (np.uint64, "uint64_t"),
    "operations": (np.uint32, "uint32_t"),
    "ordinals": (np.uint32, "uint32_t"),
}


class Shape(enum.IntEnum):
    """What rows become. The values are those of `WsShape`."""

    SLICES = 0
    INSTANTS = 1
    COUNTERS = 2
    SAMPLES = 3


@dataclass
class Rows:
    """A batch to be written. `WsPerfettoRows` in `perfetto_api.h` explains the fields."""

    shape: Shape
    starts: Array
    ends: Array | None = None
    values: Array | None = None
    tracks: Array | None = None
    spans: Spans = field(default_factory=lambda: Spans([], []))
    fragments: list[tuple[Array, Fragments]] = field(default_factory=list)
    correlations: Array | None = None
    operations: Array | None = None
    ordinals: Array | None = None
    deepest: int = 1


def _columns(
    sequence: PacketSequence,
    spans: Spans,
    memory: NativeColumns,
    further: Iterable[tuple[Array, Fragments]] = (),
) -> list[dict[str, Any]]:
    fragments = [*((ids, sequence.fragments(table)) for ids, table in spans.lookups), *further]
    return [
        *(memory.fragments(ids, encoded) for ids, encoded in fragments if encoded.cover(ids)),
        *(memory.column(each, sequence.annotation_key(clean(each.key))) for each in spans.columns),
    ]


class Encoder:
    """Writes rows to one file, which has the tracks and texts that they refer to."""

    def __init__(self, write: Write, tracks: ShownTracks) -> None:
        self._write = write
        self._tracks = tracks
        self._native = library()
        self._state = ffi.gc(self._native.ws_perfetto_new(), self._native.ws_perfetto_free)
        if not self._state:
            raise MemoryError
        self._lane_count = ffi.new("size_t*")
        self._make_buffer(_BUFFER_BYTES)

    def write(self, sequence: PacketSequence, sources: Any) -> None:
        """Write a `WsPerfettoRows[]`, merged by start, until one of them runs out."""
        while all(source.next < source.count for source in sources):
            self._encode(sequence, sources)

    def _make_buffer(self, size: int) -> None:
        self._buffer = memoryview(bytearray(size))
        self._out = ffi.from_buffer("uint8_t[]", self._buffer)

    def _encode(self, sequence: PacketSequence, sources: Any) -> None:
        out = self._out
        size = self._native.ws_perfetto_encode(
            self._state, sequence.number, sources, len(sources), out, len(out)
        )
        if size < 0:
            raise MemoryError
        if size == 0:
            self._make_buffer(2 * len(out))
            return
        lanes = self._native.ws_perfetto_new_lanes(self._state, self._lane_count)
        for index in range(self._lane_count[0]):
            self._tracks.add_lane(lanes[index].track, lanes[index].lane)
        self._write(self._buffer[:size])

    def _shared(
        self, sequence: PacketSequence, repeats: Repeats, memory: NativeColumns
    ) -> dict[str, Any] | None:
        columns = _columns(sequence, repeats.shared, memory)
        described = memory.array(columns), len(columns)

        def encode(out: Any, pieces: Any) -> None:
            if not self._native.ws_perfetto_details(*described, repeats.size, out, pieces):
                raise MemoryError

        return repeats.column(memory, self._native.ws_perfetto_details_bound(*described), encode)

    def describe(self, sequence: PacketSequence, rows: Rows) -> tuple[Any, NativeColumns]:
        """A batch's `WsPerfettoRows`, which any encoder takes, and the memory that it points to."""
        memory = NativeColumns()
        spans, columns = rows.spans, []
        repeats = repeats_in(spans, len(rows.starts))
        if repeats and (shared := self._shared(sequence, repeats, memory)):
            spans, columns = Spans([], repeats.own), [shared]
        columns += _columns(sequence, spans, memory, rows.fragments)
        fields = {
            name: memory.pointer(np.require(values, dtype, "A"), ctype)
            for name, (dtype, ctype) in _ARRAYS.items()
            if (values := getattr(rows, name)) is not None
        }
        if rows.spans.names is not None:
            names = memory.column(Attribute("", Type.TEXT, rows.spans.names))
            fields["names"] = memory.array([names])
        fields |= {
            "columns": memory.array(columns),
            "column_count": len(columns),
            "count": len(rows.starts),
            "deepest": rows.deepest,
            "shape": rows.shape,
        }
        return ffi.new("WsPerfettoRows*", fields), memory
