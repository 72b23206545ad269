"""Rows that wait on disk until all that they refer to has been read."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from ..arrow import Array
from .ordering import BATCH_ROWS
from .spill import Columns, Spill, StoredColumns

_ALL = slice(None)


def rows_in(columns: Mapping[str, Array]) -> int:
    """The length that they all have."""
    return len(next(iter(columns.values())))


def rows_of(columns: Mapping[str, Array], rows: Array | slice) -> Columns:
    """These rows of every column."""
    if isinstance(rows, slice) and rows == _ALL:
        return dict(columns)
    return {name: values[rows] for name, values in columns.items()}


def concatenated(parts: Iterable[Mapping[str, Array]]) -> Columns:
    """One or more parts with the same names, as one."""
    first, *rest = parts
    if not rest:
        return dict(first)
    return {name: np.concatenate([part[name] for part in (first, *rest)]) for name in first}


class Backlog:
    """Takes numeric columns a few rows at a time, and gives them back in whole batches."""

    def __init__(self, spill: Spill) -> None:
        self._spill = spill
        self._held: list[Mapping[str, Array]] = []
        self._held_rows = 0
        self._stored: list[StoredColumns] = []

    def add(self, columns: Mapping[str, Array]) -> None:
        """Add rows."""
        if rows := rows_in(columns):
            self._held.append(columns)
            self._held_rows += rows
            if self._held_rows >= BATCH_ROWS // 2:
                self.flush()

    def flush(self) -> None:
        """Hand all rows to the spill."""
        if self._held:
            self._stored.append(self._spill.put_columns(concatenated(self._held)))
            self._held, self._held_rows = [], 0

    def __bool__(self) -> bool:
        return bool(self._held or self._stored)

    def __iter__(self) -> Iterator[Columns]:
        self.flush()
        return (stored.load() for stored in self._stored)
