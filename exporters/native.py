"""Describes columns to the native encoders."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from wavespan.exporters.presentation.spans import Attribute, Type
from wavespan.schemas.arrow import Array, text_offsets
from wavespan.schemas.native import ffi

PADDING_BYTES = 32  # let the encoder copy in whole blocks
_PADDING = bytes(PADDING_BYTES)
_FRAGMENT = 6  # WS_FRAGMENT


class Fragments:
    """Encoded protobuf fields by id. Each is made when a row first uses it."""

    def __init__(self, encode: Callable[[int], bytes]) -> None:
        self._encode = encode
        self._known: Array = np.zeros(0, np.bool_)
        self.pieces: Array = np.zeros((0, 2), np.uint32)  # offset and size
        self.data = _PADDING
        self.widest = 0

    def cover(self, ids: Array) -> bool:
        """Encode those of `ids` that are new. False if the rows would get no bytes at all."""
        lowest, highest = int(ids.min()), int(ids.max())
        if highest >= len(self._known):
            more = highest + 1 - len(self._known)
            self._known = np.concatenate((self._known, np.zeros(more, np.bool_)))
            self.pieces = np.concatenate((self.pieces, np.zeros((more, 2), np.uint32)))
        if not self._known[lowest : highest + 1].all():
            used = np.bincount(ids.astype(np.intp), minlength=len(self._known)) > 0
            self._add(np.flatnonzero(used & ~self._known).tolist())
        return bool(self.pieces[lowest : highest + 1, 1].any())

    def _add(self, ids: list[int]) -> None:
        if not ids:
            return
        encoded = [self._encode(index) for index in ids]
        sizes = np.array([len(fragment) for fragment in encoded])
        used = len(self.data) - len(_PADDING)
        self.pieces[ids] = np.column_stack((used + np.cumsum(sizes) - sizes, sizes))
        self.data = b"".join((self.data[:used], *encoded, _PADDING))
        self.widest = max(self.widest, int(sizes.max()))
        self._known[ids] = True


class NativeColumns:
    """Builds `WsColumn` descriptors. It keeps their memory alive, so it must outlive the call."""

    def __init__(self) -> None:
        self._held: list[Any] = []

    def pointer(self, values: Array | bytes | pa.Buffer | None, ctype: str = "uint8_t") -> Any:
        """The address of an array whose items are of `ctype`; null for None."""
        if values is None:
            return ffi.NULL
        memory: Any = np.ascontiguousarray(values) if isinstance(values, np.ndarray) else values
        self._held.append(ffi.from_buffer(f"{ctype}[]", memory))
        return self._held[-1]

    def column(self, column: Attribute, key: bytes = b"") -> dict[str, Any]:
        """The descriptor of a column whose attribute key is encoded as `key`."""
        fields = {
            "type": column.type,
            "present": self.pointer(column.present),
            "key": self.pointer(key + _PADDING),
            "key_size": len(key),
        }
        if column.type is not Type.TEXT:
            return fields | {"values": self.pointer(column.values), "width": column.values.itemsize}
        strings: pa.Array = column.values
        offsets = text_offsets(strings)
        return fields | {
            "values": self.pointer(offsets),
            "width": offsets.itemsize,
            "bytes": self.pointer(strings.buffers()[2]),
            "widest": int(np.diff(offsets).max(initial=0)),
        }

    def fragments(self, ids: Array, fragments: Fragments) -> dict[str, Any]:
        """The descriptor of a fragment per row. Call `fragments.cover(ids)` first."""
        return self.pieces(ids, fragments.data, fragments.pieces, fragments.widest)

    def pieces(self, ids: Array, data: Array | bytes, pieces: Array, widest: int) -> dict[str, Any]:
        """The same for padded `data`, in which `pieces` has each id's offset and size."""
        return {
            "type": _FRAGMENT,
            "values": self.pointer(ids),
            "width": ids.itemsize,
            "bytes": self.pointer(data),
            "pieces": self.pointer(pieces, "WsPiece"),
            "widest": widest,
        }

    def array(self, descriptors: list[dict[str, Any]]) -> Any:
        """The descriptors as a `WsColumn[]`."""
        self._held.append(ffi.new("WsColumn[]", descriptors))
        return self._held[-1]
