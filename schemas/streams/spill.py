"""A temporary file for batches that do not fit in memory. A few small ones are kept in memory."""

import os
import tempfile
import weakref
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from ..arrow import Array, column, is_numeric, to_arrow
from ..errors import OutputError

Columns = dict[str, Array]

_FEW_ROWS = 1 << 12  # up to here, handling each column by itself costs more than it saves
# A job's small processes each need a dozen spills, whose files would cost more than their rows.
_KEPT_BY_ONE_BYTES, _KEPT_BY_ALL_BYTES = 4 << 20, 16 << 20
_PIECE_BYTES = 1 << 10  # of the objects around its rows
_FEWEST_TO_NARROW = 256
_NARROW_TYPES = [np.dtype(name) for name in ("u1", "u2", "u4")]


class _Extent(NamedTuple):
    offset: int
    size: int


class _StoredNumbers(NamedTuple):
    """A column as its distances from `base`. Most need few bytes for that, and many none."""

    dtype: np.dtype[Any]
    base: int
    narrow: np.dtype[Any]
    extent: _Extent


@dataclass(slots=True)
class _MemoryTaken:
    taken: int = 0  # bytes


_ALL_SPILLS = _MemoryTaken()


class _Room:
    """Memory that counts as taken for as long as this lives."""

    __slots__ = ("_accounts", "_size")

    def __init__(self, account: _MemoryTaken, size: int) -> None:
        self._accounts, self._size = (account, _ALL_SPILLS), size
        for each in self._accounts:
            each.taken += size

    def __del__(self) -> None:
        for each in self._accounts:
            each.taken -= self._size


class Spill:
    """Holds batches until nothing refers to them. Many processes' builders can share one."""

    def __init__(self, descriptor: int | None = None) -> None:
        self._descriptor = descriptor  # of an empty file, if it is given
        self._size = 0
        self._is_lent = descriptor is not None  # so that another process can read it all
        self._memory = _MemoryTaken()

    def _room(self, rows: int, size: int) -> "_Room | None":
        """Room in memory for a few rows of so many bytes, if there is any."""
        size += _PIECE_BYTES
        fits = self._memory.taken + size <= _KEPT_BY_ONE_BYTES and not self._is_lent
        if fits and rows <= _FEW_ROWS and _ALL_SPILLS.taken + size <= _KEPT_BY_ALL_BYTES:
            return _Room(self._memory, size)
        return None

    def fileno(self) -> int:
        """The file's descriptor."""
        if self._descriptor is None:
            with tempfile.TemporaryFile(prefix="wavespan-") as file:
                self._descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, self._descriptor)
        return self._descriptor

    def put(self, batch: pa.RecordBatch) -> "StoredBatch":
        """Store a batch."""
        if room := self._room(batch.num_rows, batch.get_total_buffer_size()):
            return _KeptBatch(batch, room)
        by_itself = batch.schema.names if batch.num_rows > _FEW_ROWS else []
        numeric = [name for name in by_itself if is_numeric(batch.column(name))]
        numbers = self.put_columns({name: column(batch, name) for name in numeric})
        rest = batch.drop_columns(numeric)
        message = rest.serialize()
        extent = self._write(pa.compress(message, "lz4"))
        return _WrittenBatch(batch.schema, numbers, rest.schema, extent, message.size)

    def put_columns(self, columns: Mapping[str, Array]) -> "StoredColumns":
        """Store arrays of one length."""
        rows = len(next(iter(columns.values()), ()))
        if rows and (room := self._room(rows, sum([each.nbytes for each in columns.values()]))):
            return StoredColumns(self, rows, {n: v.copy() for n, v in columns.items()}, room)
        return StoredColumns(self, rows, {n: self._put_numbers(v) for n, v in columns.items()})

    def read(self, extent: _Extent) -> bytes:
        """What was written there."""
        return os.pread(self.fileno(), extent.size, extent.offset)

    def _put_numbers(self, values: Array) -> _StoredNumbers:
        if values.dtype.kind in "iu" and len(values) > _FEWEST_TO_NARROW:
            low = int(values.min())
            reach = int(values.max()) - low
            if not reach:
                return _StoredNumbers(values.dtype, low, values.dtype, _Extent(0, 0))
            for narrow in _NARROW_TYPES:
                if narrow.itemsize < values.itemsize and not reach >> 8 * narrow.itemsize:
                    distances = values.astype(narrow)  # which wraps, as the subtraction does
                    distances -= narrow.type(low % (1 << 8 * narrow.itemsize))
                    return _StoredNumbers(values.dtype, low, narrow, self._write(distances))
        extent = self._write(np.ascontiguousarray(values))
        return _StoredNumbers(values.dtype, 0, values.dtype, extent)

    def _write(self, buffer: Any) -> _Extent:
        data = memoryview(buffer).cast("B")
        extent = _Extent(self._size, len(data))
        try:
            while data:
                written = os.pwrite(self.fileno(), data, self._size)
                data, self._size = data[written:], self._size + written
        except OSError as error:
            raise OutputError(
                f"cannot write temporary data in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with more room."
            ) from error
        return extent


@dataclass(frozen=True, slots=True)
class StoredColumns:
    """Arrays in a spill."""

    spill: Spill
    rows: int
    columns: Mapping[str, _StoredNumbers | Array]
    room: _Room | None = None

    def load(self, names: Collection[str] | None = None) -> Columns:
        """All of them, or those with these names. They must not be written to."""
        wanted = (name for name in self.columns if names is None or name in names)
        return {name: self._array(self.columns[name]) for name in wanted}

    def _array(self, stored: _StoredNumbers | Array) -> Array:
        if isinstance(stored, np.ndarray):
            return stored
        if not stored.extent.size:
            return np.full(self.rows, stored.base, stored.dtype)
        values = np.frombuffer(self.spill.read(stored.extent), stored.narrow)
        values = values.astype(stored.dtype, copy=False)
        if stored.base:
            values += stored.dtype.type(stored.base)
        return values


class StoredBatch(Protocol):
    """A batch in a spill."""

    def load(self, names: Collection[str] | None = None, /) -> pa.RecordBatch:
        """The batch, with at least the columns of these names."""


@dataclass(frozen=True, slots=True)
class _KeptBatch:
    batch: pa.RecordBatch
    room: _Room

    def load(self, _names: Collection[str] | None = None) -> pa.RecordBatch:
        return self.batch


@dataclass(frozen=True, slots=True)
class _WrittenBatch:
    """Its numbers column by column, and the rest as one compressed message."""

    schema: pa.Schema
    numbers: StoredColumns
    rest: pa.Schema
    extent: _Extent
    size: int  # of the message

    def load(self, names: Collection[str] | None = None) -> pa.RecordBatch:
        message = pa.decompress(self.numbers.spill.read(self.extent), self.size, "lz4")
        rest = pa.ipc.read_record_batch(message, self.rest)
        if not self.numbers.columns:
            return rest
        arrays = {name: to_arrow(values) for name, values in self.numbers.load(names).items()}
        arrays |= dict(zip(self.rest.names, rest.columns, strict=True))
        order = [name for name in self.schema.names if name in arrays]
        return pa.RecordBatch.from_arrays([arrays[name] for name in order], names=order)
