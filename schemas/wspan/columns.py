"""One packed column: differences, split into byte planes, compressed with zstd."""

import enum
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import zstandard

from ..arrow import Array, text_offsets
from .blocks import DamageError

_HEADER = struct.Struct("<BBQI")  # transform, planes, base, bytes that follow


class _Transform(enum.IntEnum):
    ABOVE_BASE = 0
    DIFFERENCE = 1  # from the row before, zigzagged; the base is the first row
    TEXT = 2  # a column of lengths, then the bytes; the base is their number


def _unsigned(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"<u{dtype.itemsize}")


def pack_numbers(values: Array, differences: bool, compressor: zstandard.ZstdCompressor) -> bytes:
    """Pack at least one number. Arithmetic wraps around, so every bit pattern survives."""
    bits = values.view(_unsigned(values.dtype))
    lowest = bits.min()
    if lowest == bits.max():
        return _HEADER.pack(_Transform.ABOVE_BASE, 0, int(lowest), 0)
    if differences:
        transform, base = _Transform.DIFFERENCE, bits[0]
        steps = np.diff(bits, prepend=base).view(f"<i{bits.itemsize}")
        small = ((steps << 1) ^ (steps >> (8 * bits.itemsize - 1))).view(bits.dtype)
    else:
        transform, base, small = _Transform.ABOVE_BASE, lowest, bits - lowest
    planes = (int(small.max()).bit_length() + 7) // 8
    rows_of_bytes = small.view(np.uint8).reshape(len(small), -1)
    stream = compressor.compressobj(size=planes * len(small))
    parts = []
    for plane in range(planes):
        parts.append(stream.compress(rows_of_bytes[:, plane].tobytes()))
        # A zstd block of its own gives each plane its own entropy tables.
        last = plane == planes - 1
        parts.append(stream.flush() if last else stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))
    data = b"".join(parts)
    return _HEADER.pack(transform, planes, int(base), len(data)) + data


def pack_texts(values: pa.Array, compressor: zstandard.ZstdCompressor) -> bytes:
    """Pack a string or binary column of at least one row."""
    offsets = text_offsets(values)
    first, last = int(offsets[0]), int(offsets[-1])
    data = pack_numbers(np.diff(offsets), False, compressor)
    if last > first:
        data += compressor.compress(values.buffers()[2][first:last])
    return _HEADER.pack(_Transform.TEXT, 0, last - first, len(data)) + data


def split_columns(content: memoryview) -> Iterator[memoryview]:
    """The packed columns of a block, one after the other."""
    while content:
        if len(content) < _HEADER.size:
            raise DamageError("a column's header is cut")
        size = _HEADER.size + _HEADER.unpack_from(content)[3]
        yield content[:size]
        content = content[size:]


def text_bytes(content: memoryview) -> int:
    """What the texts of a block will take once they are unpacked."""
    headers = (_HEADER.unpack_from(packed) for packed in split_columns(content))
    return sum(size for transform, _, size, _ in headers if transform == _Transform.TEXT)


def _decompressed(data: memoryview, size: int, decompressor: zstandard.ZstdDecompressor) -> bytes:
    if size == 0:
        return b""
    try:
        # Checked first, since the frame's own figure decides how much memory is taken.
        if zstandard.frame_content_size(data) != size:
            raise DamageError("a column has the wrong size")
        return decompressor.decompress(data)
    except zstandard.ZstdError as error:
        raise DamageError("a column does not decompress") from error


def _joined(planes: Array) -> Array:
    """Byte planes as numbers of the narrowest type that holds them, which is the fastest."""
    if len(planes) == 1:
        return planes.ravel()
    numbers: Array = planes[-1].astype(f"<u{1 << (len(planes) - 1).bit_length()}")
    for plane in planes[-2::-1]:
        numbers <<= 8
        numbers |= plane
    return numbers


def unpack_numbers(
    packed: memoryview, rows: int, dtype: np.dtype[Any], decompressor: zstandard.ZstdDecompressor
) -> Array:
    """The numbers that `pack_numbers` was given."""
    transform, planes, stored_base, _ = _HEADER.unpack_from(packed)
    known = transform in (_Transform.ABOVE_BASE, _Transform.DIFFERENCE)
    if not known or planes > dtype.itemsize or stored_base >> (8 * dtype.itemsize):
        raise DamageError("a column does not fit its field")
    data = _decompressed(packed[_HEADER.size :], planes * rows, decompressor)
    unsigned = _unsigned(dtype)
    base = unsigned.type(stored_base)
    if planes == 0:
        return (np.full(rows, base) if base else np.zeros(rows, unsigned)).view(dtype)
    small = _joined(np.frombuffer(data, np.uint8).reshape(planes, rows))
    if transform == _Transform.DIFFERENCE:
        steps = ((small >> 1) ^ np.negative(small & 1)).view(f"<i{small.itemsize}")
        bits = steps.astype(unsigned)
        bits[:1] += base
        np.cumsum(bits, out=bits)
    else:
        bits = small.astype(unsigned)
        if base:
            bits += base
    return np.asarray(bits.view(dtype))


def unpack_texts(
    packed: memoryview, rows: int, most_bytes: int, decompressor: zstandard.ZstdDecompressor
) -> pa.Array:
    """The texts that `pack_texts` was given, as a binary column."""
    transform, _, size, _ = _HEADER.unpack_from(packed)
    body = packed[_HEADER.size :]
    packed_lengths = next(split_columns(body), None)
    if transform != _Transform.TEXT or packed_lengths is None:
        raise DamageError("a column does not fit its field")
    if size > most_bytes:
        raise DamageError(f"its texts exceed the limit of {most_bytes >> 20} MiB a block")
    offsets = np.zeros(rows + 1, np.int64)
    np.cumsum(unpack_numbers(packed_lengths, rows, np.dtype("<u4"), decompressor), out=offsets[1:])
    if offsets[-1] != size:
        raise DamageError("its texts have the wrong lengths")
    data = _decompressed(body[len(packed_lengths) :], size, decompressor)
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), rows, buffers)
