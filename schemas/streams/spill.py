"""A temporary file for batches that do not fit in memory."""

import os
import tempfile
import weakref
from collections.abc import Callable

import pyarrow as pa

from ..errors import OutputError


class Spill:
    """Holds batches until nothing refers to them. Many processes' builders can share one."""

    def __init__(self) -> None:
        self._descriptor: int | None = None
        self._size = 0

    def _open(self) -> int:
        if self._descriptor is None:
            with tempfile.TemporaryFile(prefix="wavespan-") as file:
                self._descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, self._descriptor)
        return self._descriptor

    def put(self, batch: pa.RecordBatch) -> Callable[[], pa.RecordBatch]:
        """Store a batch, and return the function that reads it back."""
        message, schema = batch.serialize(), batch.schema
        data = memoryview(pa.compress(message, "lz4", asbytes=True))
        offset, length, size = self._size, len(data), message.size
        try:
            while data:
                data = data[os.pwrite(self._open(), data, offset + length - len(data)) :]
        except OSError as error:
            raise OutputError(
                f"cannot write temporary data in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with more room."
            ) from error
        self._size += length

        def load() -> pa.RecordBatch:
            stored = os.pread(self._open(), length, offset)
            return pa.ipc.read_record_batch(pa.decompress(stored, size, "lz4"), schema)

        return load
