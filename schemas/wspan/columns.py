"""A packed block's columns: differences, split into byte planes, compressed with zstd."""

import functools
import struct
import threading
from collections.abc import Collection

import zstandard

from ..fields import fields_of
from ..native import ffi, library
from ..records import EVENT_KINDS
from .blocks import MOST_PAYLOAD_BYTES, MOST_ROWS, DamageError
from .layout import KindLayout
from .table import TYPE_CODES, Numbers, Table, Texts, as_numbers, spread

MOST_EVENT_TEXT_BYTES = 64 << 20  # in one column of one block

_HEADER = struct.Struct("<BBQI")  # transform, planes, base, bytes that follow
_HEADER_BYTES = _HEADER.size
_NOTHING = memoryview(b"")
_ABOVE_BASE = 0
_DIFFERENCE = 1  # from the row before, zigzagged; the base is the first row
_TEXT = 2  # a column of lengths, then the bytes; the base is their number
_SPAN = {"start", "end"}


class _OfThread(threading.local):
    """Making a decompressor takes longer than unpacking a small column."""

    def __init__(self) -> None:
        self.decompressor = zstandard.ZstdDecompressor()


_OF_THREAD = _OfThread()


def _pack_numbers(
    values: Numbers, differences: bool, compressor: zstandard.ZstdCompressor
) -> bytes:
    rows, planes = len(values), memoryview(bytearray(values.nbytes))
    form = library().ws_to_planes(
        ffi.from_buffer(values), rows, values.itemsize, differences, ffi.from_buffer(planes)
    )
    parts = []
    if form.count:
        stream = compressor.compressobj(size=form.count * rows)
        for plane in range(form.count):
            parts.append(stream.compress(planes[plane * rows :][:rows]))
            # A zstd block of its own gives each plane its own entropy tables.
            last = plane == form.count - 1
            parts.append(
                stream.flush() if last else stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
            )
    data = b"".join(parts)
    transform = _DIFFERENCE if form.differences else _ABOVE_BASE
    return _HEADER.pack(transform, form.count, form.base, len(data)) + data


def _pack_texts(texts: Texts, compressor: zstandard.ZstdCompressor) -> bytes:
    data = _pack_numbers(texts.lengths, False, compressor)
    if texts.data:
        data += compressor.compress(texts.data)
    return _HEADER.pack(_TEXT, 0, len(texts.data), len(data)) + data


def pack_table(table: Table, compressor: zstandard.ZstdCompressor) -> bytes:
    """All the kind's columns, of at least one row. Every bit pattern survives."""
    fields = fields_of(table.kind)
    columns = {field.name: table.column(field.name) for field in fields}
    if columns.keys() >= _SPAN:
        # With the earlier durations taken out, the differences of `start` are the idle gaps.
        starts, ends = (bytearray(table.numbers(name)) for name in ("start", "end"))
        library().ws_fold_spans(ffi.from_buffer(starts), ffi.from_buffer(ends), table.rows)
        columns |= {"start": memoryview(starts).cast("q"), "end": memoryview(ends).cast("q")}
    parts = []
    for field in fields:
        if isinstance(values := columns[field.name], Texts):
            parts.append(_pack_texts(values, compressor))
            continue
        counts_up = field.scalar.name in ("time", "u64") or field.name == "ordinal"
        parts.append(_pack_numbers(values, counts_up and field.name != "end", compressor))
    return b"".join(parts)


_Column = tuple[int, int, int, memoryview]  # its transform, planes and base, and what follows them


def _split_columns(content: memoryview) -> list[_Column]:
    columns, first, size = [], 0, len(content)
    while first < size:
        if size - first < _HEADER_BYTES:
            raise DamageError("a column's header is cut")
        transform, count, base, length = _HEADER.unpack_from(content, first)
        first += _HEADER_BYTES + length
        columns.append(
            (transform, count, base, content[first - length : first] if length else _NOTHING)
        )
    return columns


def text_bytes(content: memoryview) -> int:
    """What the texts of a block will take once they are unpacked."""
    return sum([size for transform, _, size, _ in _split_columns(content) if transform == _TEXT])


def _decompressed(data: memoryview, size: int) -> bytes:
    if size == 0:
        return b""
    try:
        # Checked first, since the frame's own figure decides how much memory is taken.
        if zstandard.frame_content_size(data) != size:
            raise DamageError("a column has the wrong size")
        return _OF_THREAD.decompressor.decompress(data)
    except zstandard.ZstdError as error:
        raise DamageError("a column does not decompress") from error


@functools.lru_cache(maxsize=256)
def _one_number(value: int, scalar: str, width: int) -> Numbers:
    return memoryview(value.to_bytes(width, "little")).cast(TYPE_CODES[scalar])  # type: ignore[call-overload]


_uncleared = ffi.new_allocator(should_clear_after_alloc=False)


def _unpack_numbers(packed: _Column, rows: int, scalar: str, width: int) -> Numbers:
    transform, count, base, data = packed
    if transform not in (_ABOVE_BASE, _DIFFERENCE) or count > width or base >> (8 * width):
        raise DamageError("a column does not fit its field")
    if count == 0 and rows > 1:
        return _one_number(base, scalar, width)
    if count == 0:  # it has all its rows, and so may be changed in place
        return as_numbers(bytearray(base.to_bytes(width, "little")), TYPE_CODES[scalar])
    planes, values = _decompressed(data, count * rows), _uncleared("uint8_t[]", rows * width)
    form = (base, count, width, transform == _DIFFERENCE)
    library().ws_from_planes(form, planes, rows, values)
    return as_numbers(ffi.buffer(values), TYPE_CODES[scalar])


def _unpack_texts(packed: _Column, rows: int, most_bytes: int) -> Texts:
    transform, _, size, body = packed
    if transform != _TEXT or len(body) < _HEADER_BYTES:
        raise DamageError("a column does not fit its field")
    if size > most_bytes:
        raise DamageError(f"its texts exceed the limit of {most_bytes >> 20} MiB a block")
    form, count, base, after = _HEADER.unpack_from(body)
    after += _HEADER_BYTES
    lengths = _unpack_numbers((form, count, base, body[_HEADER_BYTES:after]), rows, "u32", 4)
    if sum(lengths) * (rows // len(lengths)) != size:
        raise DamageError("its texts have the wrong lengths")
    return Texts(lengths, _decompressed(body[after:], size))


def unpack_table(
    layout: KindLayout, content: memoryview, rows: int, names: Collection[str] | None = None
) -> Table:
    """A packed block's columns, or those of `names`: both `start` and `end`, or neither."""
    if not 0 < rows <= MOST_ROWS:
        raise DamageError(f"it has {rows} rows, and the limit is {MOST_ROWS}")
    packed = _split_columns(content)
    most_text = MOST_EVENT_TEXT_BYTES if layout.kind in EVENT_KINDS else MOST_PAYLOAD_BYTES
    columns: dict[str, Numbers | Texts] = {}
    for name, field in layout.fields.items():
        if names is not None and name not in names:
            continue
        if field.position >= len(packed):
            if layout.is_assumed:
                break
            raise DamageError("a column is missing")
        if name in layout.texts:
            columns[name] = _unpack_texts(packed[field.position], rows, most_text)
        else:
            columns[name] = _unpack_numbers(packed[field.position], rows, field.scalar, field.width)
    if columns.keys() >= _SPAN:
        starts, ends = (spread(columns[name], rows) for name in ("start", "end"))
        library().ws_unfold_spans(ffi.from_buffer(starts), ffi.from_buffer(ends), rows)
        columns |= {"start": starts, "end": ends}
    return Table(layout.kind, rows, columns)
