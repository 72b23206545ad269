"""Record kinds as Arrow batches, and their columns as NumPy arrays."""

import dataclasses
import mmap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from .fields import Record, fields_of, per_kind

Array = npt.NDArray[Any]

NUMPY_TYPES: dict[str, np.dtype[Any]] = {
    "u8": np.dtype("u1"),
    "u16": np.dtype("<u2"),
    "u32": np.dtype("<u4"),
    "u64": np.dtype("<u8"),
    "i16": np.dtype("<i2"),
    "i32": np.dtype("<i4"),
    "i64": np.dtype("<i8"),
    "time": np.dtype("<i8"),
    "f64": np.dtype("<f8"),
}
_ARROW_OF_NUMPY = {dtype: pa.from_numpy_dtype(dtype) for dtype in NUMPY_TYPES.values()}
# By the type's id, since Arrow hashes a type by printing it.
_NUMPY_OF_ARROW = {arrow_type.id: dtype for dtype, arrow_type in _ARROW_OF_NUMPY.items()}

_ZEROS = pa.py_buffer(mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE, mmap.PROT_READ))

CODED_TEXT = pa.dictionary(pa.int32(), pa.string())

ATTRIBUTE_PREFIX = "attribute."
"""A stage may append columns named so, with nulls. Exporters show their values as attributes."""


def _arrow_type(scalar: str) -> pa.DataType:
    if scalar in NUMPY_TYPES:
        return pa.from_numpy_dtype(NUMPY_TYPES[scalar])
    return pa.string() if scalar == "text" else pa.binary()


@per_kind
def schema_of(kind: type[Record]) -> pa.Schema:
    """The kind's columns. None holds nulls."""
    return pa.schema([(field.name, _arrow_type(field.scalar.name)) for field in fields_of(kind)])


@per_kind
def names_of(kind: type[Record]) -> tuple[str, ...]:
    """Those of the kind's columns."""
    return tuple(field.name for field in fields_of(kind))


@per_kind
def defaults_of(kind: type[Record]) -> dict[str, Any]:
    """What each field holds when the input does not give it."""
    return {field.name: field.default for field in dataclasses.fields(kind)}


def highest_of(kind: type[Record], name: str) -> int:
    """The highest value of a kind's integer field, up to that of a signed 64-bit number."""
    dtype = _NUMPY_OF_ARROW[schema_of(kind).field(name).type.id]
    return min(int(np.iinfo(dtype).max), (1 << 63) - 1)


def to_arrow(values: Array) -> pa.Array:
    """Wrap numbers without copying. Unlike `pyarrow.array`, this never imports pandas (0.3 s)."""
    values = np.ascontiguousarray(values)
    if (arrow_type := _ARROW_OF_NUMPY.get(values.dtype)) is None:
        if values.dtype == np.bool_:
            bits = pa.py_buffer(np.packbits(values, bitorder="little"))
            return pa.Array.from_buffers(pa.bool_(), len(values), [None, bits])
        arrow_type = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(arrow_type, len(values), [None, pa.py_buffer(values)])


def numbers_to_batch(columns: Mapping[str, Array]) -> pa.RecordBatch:
    """Columns of numbers that are of no record kind."""
    return pa.RecordBatch.from_arrays(list(map(to_arrow, columns.values())), names=list(columns))


def zero_bytes(size: int) -> pa.Buffer:
    """Read-only. All of them are the kernel's one page of zeros, which stays in the CPU's cache."""
    return _ZEROS.slice(0, size) if size <= _ZEROS.size else pa.py_buffer(bytes(size))


def is_blank(values: pa.Array) -> bool:
    """Whether its numbers are `zero_bytes`, which can be told without reading them."""
    return bool(values.buffers()[1].address == _ZEROS.address)


def nulls(rows: int, arrow_type: pa.DataType) -> pa.Array:
    """Of numbers. Unlike `pyarrow.nulls`, this clears no memory."""
    buffers = [zero_bytes(-(-rows // 8)), zero_bytes(rows * arrow_type.byte_width)]
    return pa.Array.from_buffers(arrow_type, rows, buffers, null_count=rows)


def null_texts(rows: int, dictionary: pa.Array) -> pa.Array:
    """A `CODED_TEXT` column in which no row has a text."""
    return pa.DictionaryArray.from_arrays(nulls(rows, pa.int32()), dictionary, safe=False)


def nullable(values: Array, present: Array) -> pa.Array:
    """Like `to_arrow`, with nulls where `present` is false."""
    whole = to_arrow(values)
    if present.all():
        return whole
    validity = to_arrow(present).buffers()[1]
    return pa.Array.from_buffers(whole.type, len(whole), [validity, whole.buffers()[1]])


def texts_to_arrow(texts: Sequence[str | bytes], arrow_type: pa.DataType = None) -> pa.Array:
    """Make a string (or binary) column. Bytes must be valid UTF-8 for a string column."""
    encoded = [
        text.encode(errors="backslashreplace") if isinstance(text, str) else text for text in texts
    ]
    offsets = np.zeros(len(encoded) + 1, np.int32)
    np.cumsum([len(text) for text in encoded], out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(arrow_type or pa.string(), len(encoded), buffers)


def is_numeric(values: pa.Array) -> bool:
    """Whether `column` can give it."""
    return values.type.id in _NUMPY_OF_ARROW and not values.null_count


def column(batch: pa.RecordBatch, name: str) -> Array:
    """A numeric column without nulls, as a view that must not be written to."""
    values = batch.column(name)
    dtype = _NUMPY_OF_ARROW[values.type.id]
    if len(values) == 0:
        return np.empty(0, dtype)
    return np.frombuffer(values.buffers()[1], dtype, len(values), values.offset * dtype.itemsize)


def text_offsets(values: pa.Array) -> Array:
    """Where each text of a string or binary column begins, and where the last ends."""
    return np.frombuffer(values.buffers()[1], np.int32, len(values) + 1, values.offset * 4)


def joined_texts(values: pa.Array) -> bytes:
    """All texts of a column end to end, for a quick search."""
    offsets = text_offsets(values)
    return bytes(memoryview(values.buffers()[2] or b"")[offsets[0] : offsets[-1]])


def bits_of(buffer: pa.Buffer, values: pa.Array) -> Array:
    """One of a column's buffers that has a bit for each row."""
    bits = np.unpackbits(np.frombuffer(buffer, np.uint8), bitorder="little")
    return bits[values.offset : values.offset + len(values)].view(np.bool_)


def valid_rows(values: pa.Array) -> Array:
    """Which rows are not null."""
    return bits_of(values.buffers()[0], values) if values.null_count else np.ones(len(values), bool)


def dictionary_codes(values: pa.Array) -> Array:
    """Each row's place in a dictionary column's dictionary. That of a null means nothing."""
    return np.frombuffer(values.buffers()[1], np.int32, len(values), values.offset * 4)


def has_column(batch: pa.RecordBatch, name: str) -> bool:
    """Far quicker than a search of the schema's `names`, which are listed anew each time."""
    return bool(batch.schema.get_field_index(name) >= 0)


def ends_of(batch: pa.RecordBatch) -> Array:
    """The end times; an instant ends when it starts."""
    return column(batch, "end" if has_column(batch, "end") else "start")


def lengths_of(batch: pa.RecordBatch) -> Array:
    """The durations, in ns."""
    return np.asarray(ends_of(batch) - column(batch, "start"))


def computed(function: str, *arguments: object) -> Any:
    """One of Arrow's functions. Its methods would load `pyarrow.compute`, four times as slow."""
    from pyarrow._compute import call_function

    return call_function(function, arguments)


def distinct(values: Array) -> list[int]:
    """Each of some integers once, in the order in which they first come."""
    if (values == values[:1]).all():
        return list(values[:1].tolist())
    return list(computed("unique", to_arrow(values)).to_pylist())


def take(batch: pa.RecordBatch, rows: Array) -> pa.RecordBatch:
    """The rows that a boolean mask or an array of indices picks."""
    if rows.dtype == np.bool_:
        return batch if rows.all() else computed("filter", batch, to_arrow(rows))
    return computed("take", batch, to_arrow(rows))


def without_derived(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The rows that the input has, and that no stage added."""
    return take(batch, column(batch, "derived") == 0) if has_column(batch, "derived") else batch


def appended(batch: pa.RecordBatch, columns: Mapping[str, pa.Array]) -> pa.RecordBatch:
    """The batch with further columns. No Python object is made for those that it has."""
    for name, values in columns.items():
        batch = batch.append_column(name, values)
    return batch


def with_column(batch: pa.RecordBatch, name: str, values: Array) -> pa.RecordBatch:
    """The batch with new values in one of its numeric columns."""
    index = batch.schema.get_field_index(name)
    dtype = _NUMPY_OF_ARROW[batch.column(index).type.id]
    return batch.set_column(index, name, to_arrow(values.astype(dtype, copy=False)))


def _as_column(values: Any, arrow_type: pa.DataType, rows: int) -> pa.Array:
    if isinstance(values, pa.Array):
        return values if values.type == arrow_type else values.cast(arrow_type)
    if arrow_type.id not in _NUMPY_OF_ARROW:
        return texts_to_arrow(
            [values] * rows if isinstance(values, str | bytes) else values, arrow_type
        )
    dtype = _NUMPY_OF_ARROW[arrow_type.id]
    if isinstance(values, int | float):
        return to_arrow(np.full(rows, values, dtype) if values else np.zeros(rows, dtype))
    return to_arrow(np.asarray(values, dtype))


def make_batch(
    kind: type[Record], rows: int, values: Mapping[str, Any], names: Sequence[str] | None = None
) -> pa.RecordBatch:
    """A batch of all the kind's columns, or of `names`.

    Each value is an array, a list or one value for all rows. The others get their defaults.
    """
    schema, defaults = schema_of(kind), defaults_of(kind)
    if unknown := values.keys() - defaults.keys():
        raise KeyError(f"{kind.__name__} has no field {sorted(unknown)}")
    wanted = schema.names if names is None else list(names)
    columns = [
        _as_column(values.get(name, defaults[name]), schema.field(name).type, rows)
        for name in wanted
    ]
    return pa.RecordBatch.from_arrays(columns, names=wanted)


def batch_of(kind: type[Record], records: Sequence[Record]) -> pa.RecordBatch:
    """Record objects as a batch."""
    values = {name: [getattr(record, name) for record in records] for name in defaults_of(kind)}
    return make_batch(kind, len(records), values)
