"""All of a small process's records of one kind, as NumPy columns.

Wrapping a column for Arrow and unwrapping it again takes longer than most work on a few thousand
rows. So a column is wrapped only for a reader that asks for batches.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ..arrow import NUMPY_TYPES, Array, names_of, zero_bytes
from ..fields import Record, fields_of, per_kind
from ..wspan.batches import batch_in
from ..wspan.table import Numbers, Table, Texts

FEW_ROWS = 1 << 13  # up to here, a read costs about the same whichever columns it asks for


@per_kind
def _dtypes(kind: type[Record]) -> dict[str, np.dtype[Any]]:
    """Not those of the table's type codes: NumPy has no quick `ufunc.at` from `q` to its int64."""
    numeric = (field for field in fields_of(kind) if field.scalar.name in NUMPY_TYPES)
    return {field.name: NUMPY_TYPES[field.scalar.name] for field in numeric}


@functools.lru_cache(maxsize=64)
def _repeats(one: bytes, dtype: np.dtype[Any], rows: int) -> Array:
    return np.frombuffer(one * rows if any(one) else zero_bytes(len(one) * rows), dtype)


class FewRows:
    """Of a table whose rows are in start order."""

    def __init__(self, table: Table) -> None:
        self._table, self._dtypes = table, _dtypes(table.kind)
        self._arrays: dict[str, Array] = {}
        self._wrapped: tuple[set[str], pa.RecordBatch] | None = None

    @property
    def size(self) -> int:
        """About the bytes that all its columns take. Equal repeats of one value are shared."""
        size, repeated = 0, set[bytes]()
        for stored in self._table.columns.values():
            if isinstance(stored, Texts):
                size += len(stored.data) + stored.lengths.nbytes
            elif len(stored) == self._table.rows:
                size += stored.nbytes
            elif stored[0]:
                repeated.add(stored.tobytes())
        return size + self._table.rows * sum(map(len, repeated))

    def column(self, name: str) -> Array:
        """Of numbers. It must not be written to."""
        if (array := self._arrays.get(name)) is None:
            stored: Numbers = self._table.column(name)
            if len(stored) == self._table.rows:
                array = np.frombuffer(stored, self._dtypes[name])
            else:
                array = _repeats(stored.tobytes(), self._dtypes[name], self._table.rows)
            self._arrays[name] = array
        return array

    def replaced(self, changed: Mapping[str, Array]) -> "FewRows":
        """With new values, of the same types, in some columns. The rows must stay in order."""
        kind, rows, columns = self._table
        other = FewRows(Table(kind, rows, columns | {k: v.data for k, v in changed.items()}))
        other._arrays.update(changed)
        return other

    def batch(self, names: Sequence[str] | None) -> pa.RecordBatch:
        """With at least the times, and those of these columns that the kind has."""
        fields = names_of(self._table.kind)
        wanted = {"start", "end", *(fields if names is None else names)}
        if wrapped := self._wrapped:
            if wanted <= wrapped[0]:
                return wrapped[1]
            wanted |= wrapped[0]
        batch = batch_in(self._table, [name for name in fields if name in wanted])
        self._wrapped = wanted, batch
        return batch
