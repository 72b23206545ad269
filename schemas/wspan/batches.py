"""A block's plain columns as an Arrow batch, and back. The numbers are not copied."""

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..arrow import NUMPY_TYPES, column, schema_of, text_offsets, texts_to_arrow, zero_bytes
from ..fields import Record, fields_of, per_kind
from .table import TYPE_CODES, Numbers, Table, Texts, spread

_FEW_ROWS = 1 << 13
_MOST_SHARED_ZEROS = 1 << 17  # up to here they take no memory
_TYPE_OF_ID = {each.id: each for each in map(pa.from_numpy_dtype, NUMPY_TYPES.values())}


@per_kind
def _types(kind: type[Record]) -> dict[str, pa.DataType]:
    return {field.name: field.type for field in schema_of(kind)}


def _texts(texts: Texts, rows: int, arrow_type: pa.DataType) -> pa.Array:
    """Bytes that are not UTF-8 become escapes, such as `\\xff`."""
    offsets = np.zeros(rows + 1, np.int32)
    np.cumsum(spread(texts.lengths, rows), out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(texts.data)]
    values = pa.Array.from_buffers(arrow_type, rows, buffers)
    try:
        values.validate(full=True)
    except pa.ArrowInvalid:
        stored = values.view(pa.binary()).tolist()
        return texts_to_arrow([text.decode(errors="backslashreplace") for text in stored])
    return values


def _repeats(one: bytes, rows: int, type_id: int) -> pa.Array:
    values = pa.py_buffer(one * rows) if any(one) else zero_bytes(len(one) * rows)
    return pa.Array.from_buffers(_TYPE_OF_ID[type_id], rows, [None, values])


_shared_repeats = functools.lru_cache(maxsize=64)(_repeats)  # most columns of a block are all 0


def _array(stored: Numbers | Texts, rows: int, arrow_type: pa.DataType) -> pa.Array:
    if isinstance(stored, Texts):
        return _texts(stored, rows, arrow_type)
    if len(stored) == rows:
        return pa.Array.from_buffers(arrow_type, rows, [None, pa.py_buffer(stored)])
    one = stored.tobytes()
    is_small = rows <= _FEW_ROWS or (rows <= _MOST_SHARED_ZEROS and not any(one))
    return (_shared_repeats if is_small else _repeats)(one, rows, arrow_type.id)


def batch_in(table: Table, names: Sequence[str] | None = None) -> pa.RecordBatch:
    """All the kind's columns, or those of `names`."""
    types = _types(table.kind)
    wanted = list(types if names is None else names)
    arrays = [_array(table.column(name), table.rows, types[name]) for name in wanted]
    return pa.RecordBatch.from_arrays(arrays, names=wanted)


def table_of(kind: type[Record], batch: pa.RecordBatch) -> Table:
    """A batch that has all the kind's columns."""
    columns: dict[str, Numbers | Texts] = {}
    for field in fields_of(kind):
        if field.scalar.name in TYPE_CODES:
            columns[field.name] = column(batch, field.name).data
            continue
        values = batch.column(field.name)
        offsets = text_offsets(values)
        data = memoryview(values.buffers()[2] or b"")[offsets[0] : offsets[-1]]
        columns[field.name] = Texts(np.diff(offsets).data, data)
    return Table(kind, batch.num_rows, columns)
