"""A lookup table that may be larger than memory: the build side of a join."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from ..arrow import Array, column, take, to_arrow
from .ordering import in_start_order, spilled
from .spill import Spill

Columns = dict[str, Array]

_KEY = "start"  # the name that `ordering` sorts by
_CACHED_PAGES = 6


def _signed(keys: Array) -> Array:
    return keys.astype(np.int64, copy=False)


def _batch(columns: Mapping[str, Array]) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(list(map(to_arrow, columns.values())), names=list(columns))


def _places_among_equals(keys: Array) -> Array:
    """For each key, how many equal ones come before it."""
    order = np.argsort(keys, kind="stable")
    ordered, places = keys[order], np.empty(len(keys), np.int64)
    places[order] = np.arange(len(keys)) - np.searchsorted(ordered, ordered)
    return places


class KeyedTable:
    """Numeric columns by an integer key, in sorted pages on disk. One row per key is kept.

    Ids and times rise as a run goes on, so a batch of events needs few pages. No column may be
    named `start` or `end`.
    """

    def __init__(self, parts: Iterable[tuple[Array, Mapping[str, Array]]]) -> None:
        self._spill = Spill()
        self._loads: list[Callable[[], pa.RecordBatch]] = []
        self._cached: dict[int, Columns] = {}  # the most recently used last
        self._changed: set[int] = set()
        self._types: dict[str, np.dtype[np.generic]] = {}
        chunks = []
        for keys, values in parts:
            self._types = {name: array.dtype for name, array in values.items()}
            chunks += spilled(_batch({_KEY: _signed(keys), **values}), self._spill)
        firsts, last = [], None
        for batch in in_start_order(chunks):
            keys = column(batch, _KEY)
            new = np.concatenate([[keys[0] != last], keys[1:] != keys[:-1]])
            last = keys[-1]
            if new.any():
                firsts.append(keys[new.argmax()])
                self._loads.append(self._spill.put(take(batch, new)))
        self._firsts = np.array(firsts, np.int64)

    def __bool__(self) -> bool:
        return bool(self._loads)

    def _page(self, number: int) -> Columns:
        page = self._cached.pop(number, None)
        if page is None:
            batch = self._loads[number]()
            page = {name: column(batch, name) for name in batch.schema.names}
        self._cached[number] = page
        if len(self._cached) > _CACHED_PAGES:
            oldest = next(iter(self._cached))
            evicted = self._cached.pop(oldest)
            if oldest in self._changed:
                self._changed.remove(oldest)
                self._loads[oldest] = self._spill.put(_batch(evicted))
        return page

    def _locate(self, keys: Array, exact: bool) -> Iterator[tuple[int, Columns, Array, Array]]:
        """For each page that has some of the keys: their places in `keys` and in the page."""
        keys = _signed(keys)
        numbers = np.searchsorted(self._firsts, keys, "right") - 1
        for number in np.flatnonzero(np.bincount(numbers + 1)[1:]).tolist():
            page, asked = self._page(number), np.flatnonzero(numbers == number)
            rows = np.searchsorted(page[_KEY], keys[asked], "right") - 1
            if exact:
                equal = page[_KEY][rows] == keys[asked]
                asked, rows = asked[equal], rows[equal]
            yield number, page, asked, rows

    def lookup(self, keys: Array, exact: bool = True) -> tuple[Array, Columns]:
        """Which keys are there, and their values, with 0 for the others.

        Unless `exact`, the row with the next lower key stands in for a missing one.
        """
        found = np.zeros(len(keys), np.bool_)
        values = {name: np.zeros(len(keys), dtype) for name, dtype in self._types.items()}
        for _, page, asked, rows in self._locate(keys, exact):
            found[asked] = True
            for name, array in values.items():
                array[asked] = page[name][rows]
        return found, values

    def count(self, keys: Array, name: str) -> Array:
        """Add 1 to a column for each key in turn. Return its new values, and 0 for missing keys."""
        counts = np.zeros(len(keys), np.int64)
        for number, page, asked, rows in self._locate(keys, exact=True):
            counts[asked] = page[name][rows] + _places_among_equals(rows) + 1
            added = np.bincount(rows, minlength=len(page[name]))
            page[name] = page[name] + added.astype(page[name].dtype)
            self._changed.add(number)
        return counts

    def add(self, keys: Array, name: str, values: Array) -> None:
        """Add each value to a column of its key. Missing keys are passed over."""
        for number, page, asked, rows in self._locate(keys, exact=True):
            page[name] = page[name].copy()
            np.add.at(page[name], rows, values[asked])
            self._changed.add(number)

    def pages(self) -> Iterator[Columns]:
        """All values, by key."""
        for number in range(len(self._loads)):
            yield {name: self._page(number)[name] for name in self._types}
