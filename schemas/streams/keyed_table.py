"""Lookup tables that may be larger than memory: the build side of a join."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from ..arrow import Array, column, numbers_to_batch, texts_to_arrow, to_arrow
from ..trace import Window
from .backlog import Backlog, concatenated, rows_in, rows_of
from .intervals import groups
from .masks import is_all
from .ordering import BATCH_ROWS, Chunk, in_start_order
from .spill import Columns, Spill, StoredBatch, StoredColumns

__all__ = ["Columns", "KeyedTable", "TextTable"]

_KEY = "start"  # the name that `ordering` sorts by
_CACHED_PAGES = 3
_DENSE = 8  # entries of an index that are worth making for each key that is looked up
_FEW_KEYS = 1 << 12  # for which one search is quicker than any preparation
_HELD_BACK = 1 << 12  # rows that wait for the next page, so that keys may come a little late


def _signed(keys: Array) -> Array:
    return keys.astype(np.int64, copy=False)


def _by_key(columns: Columns) -> Columns:
    """Sorted, with the first row of each key."""
    keys = columns[_KEY]
    if is_all(keys[1:] > keys[:-1]):
        return columns
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    return rows_of(columns, order[np.append(True, ordered[1:] != ordered[:-1])])


def _sorted_runs(parts: Iterable[Columns]) -> Iterator[Columns]:
    held: list[Columns] = []
    count = 0
    for part in parts:
        held.append(part)
        count += rows_in(part)
        if count >= BATCH_ROWS:
            run = _by_key(concatenated(held))
            if rows_in(run) > _HELD_BACK:
                yield rows_of(run, slice(-_HELD_BACK))
            held = [rows_of(run, slice(-_HELD_BACK, None))]
            count = rows_in(held[0])
    if count:
        yield _by_key(concatenated(held))


def _as_batch(page: StoredColumns, _names: Sequence[str] | None) -> pa.RecordBatch:
    columns = page.load()
    return numbers_to_batch(columns)


def _merged(runs: list[tuple[Window, StoredColumns]]) -> Iterator[Columns]:
    last = None
    chunks = (Chunk(keys, page.rows, partial(_as_batch, page)) for keys, page in runs)
    for batch in in_start_order(chunks):
        keys = column(batch, _KEY)
        new = np.append(keys[0] != last, keys[1:] != keys[:-1])
        last = keys[-1]
        if new.any():
            yield {name: column(batch, name)[new] for name in batch.schema.names}


def _rows_of(keys: Array, known: Array) -> Array:
    """Each key's place among sorted ones, or -1. None is lower than their first."""
    low, high = int(keys[keys.argmin()]), int(keys[keys.argmax()])
    if high - low > _DENSE * len(keys):
        rows = known.searchsorted(keys, "right") - 1
        return np.where(known[rows] == keys, rows, -1)
    first, last = known.searchsorted(low), known.searchsorted(high, "right")
    places = np.full(high - low + 1, -1)  # ids mostly count up, and indexing beats searching
    places[known[first:last] - low] = np.arange(first, last)
    return places.take(keys - low)


def _places_among_equals(keys: Array) -> Array:
    """For each key, how many equal ones come before it."""
    if is_all(keys[1:] > keys[:-1]):
        return np.zeros(len(keys), np.int64)
    order = np.argsort(keys, kind="stable")
    ordered, counted = keys[order], np.arange(len(keys))
    firsts = np.maximum.accumulate(counted * np.append(True, ordered[1:] != ordered[:-1]))
    places = np.empty(len(keys), np.int64)
    places[order] = counted - firsts
    return places


class KeyedTable:
    """Numeric columns by an integer key, in sorted pages on disk. One row per key is kept.

    Ids and times rise as a run goes on, so a batch of events needs few pages. No column may be
    named `start` or `end`.
    """

    def __init__(self, parts: Iterable[tuple[Array, Mapping[str, Array]]]) -> None:
        self._spill = Spill()
        self._cached: dict[int, Columns] = {}  # the most recently used last
        self._changed: set[int] = set()
        self._types: dict[str, np.dtype[np.generic]] = {}
        runs = self._stored(_sorted_runs(self._keyed(*part) for part in parts))
        if any(before.last >= after.first for (before, _), (after, _) in itertools.pairwise(runs)):
            runs = self._stored(_merged(runs))
        self._pages = [page for _, page in runs]
        self.rows = sum(page.rows for page in self._pages)
        self._firsts = np.array([keys.first for keys, _ in runs], np.int64)

    def _keyed(self, keys: Array, values: Mapping[str, Array]) -> Columns:
        self._types = {name: array.dtype for name, array in values.items()}
        return {_KEY: _signed(keys), **values}

    def _stored(self, runs: Iterable[Columns]) -> list[tuple[Window, StoredColumns]]:
        return [
            (Window(int(run[_KEY][0]), int(run[_KEY][-1])), self._spill.put_columns(run))
            for run in runs
        ]

    def __bool__(self) -> bool:
        return bool(self._pages)

    def _page(self, number: int) -> Columns:
        page = self._cached[number] = self._cached.pop(number, {}) or self._pages[number].load()
        if len(self._cached) > _CACHED_PAGES:
            oldest = next(iter(self._cached))
            evicted = self._cached.pop(oldest)
            if oldest in self._changed:
                self._changed.remove(oldest)
                self._pages[oldest] = self._spill.put_columns(evicted)
        return page

    def _by_page(self, keys: Array) -> Iterator[tuple[int, Array]]:
        if len(self._pages) == 1:
            if len(asked := (keys >= self._firsts[0]).nonzero()[0]):
                yield 0, asked
            return
        numbers = np.searchsorted(self._firsts, keys, "right") - 1
        for number in np.flatnonzero(np.bincount(numbers + 1)[1:]).tolist():
            yield number, np.flatnonzero(numbers == number)

    def _locate(self, keys: Array, exact: bool) -> Iterator[tuple[int, Columns, Array, Array]]:
        """For each page that has some of the keys: their places in `keys` and in the page."""
        keys = _signed(keys)
        for number, asked in self._by_page(keys):
            page = self._page(number)
            if exact:
                rows = _rows_of(keys[asked], page[_KEY])
                found = rows >= 0
                yield number, page, asked[found], rows[found]
            else:
                yield number, page, asked, page[_KEY].searchsorted(keys[asked], "right") - 1

    def lookup(self, keys: Array, exact: bool = True) -> tuple[Array, Columns]:
        """Which keys are there, and their values, with 0 for the others.

        Unless `exact`, the row with the next lower key stands in for a missing one.
        """
        if len(self._pages) == 1 and len(keys) <= _FEW_KEYS:
            return self._lookup_few(_signed(keys), exact)
        found, values = np.zeros(len(keys), np.bool_), Columns()
        for _, page, asked, rows in self._locate(keys, exact):
            if len(asked) == len(keys):
                return ~found, {name: page[name].take(rows) for name in self._types}
            found[asked], values = True, values or self._zeros(len(keys))
            for name, array in values.items():
                array[asked] = page[name].take(rows)
        return found, values or self._zeros(len(keys))

    def _lookup_few(self, keys: Array, exact: bool) -> tuple[Array, Columns]:
        page = self._page(0)
        rows = page[_KEY].searchsorted(keys, "right") - 1
        found = page[_KEY].take(rows) == keys if exact else rows >= 0
        values = {name: page[name].take(rows) for name in self._types}
        if not is_all(found):
            missing = (~found).nonzero()[0]
            for array in values.values():
                array[missing] = 0
        return found, values

    def _zeros(self, rows: int) -> Columns:
        return {name: np.zeros(rows, dtype) for name, dtype in self._types.items()}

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
        for number in range(len(self._pages)):
            yield {name: self._page(number)[name] for name in self._types}


class TextTable:
    """Texts by an integer key, on disk. All are added before any is looked up."""

    def __init__(self, spill: Spill) -> None:
        self._spill = spill
        self._pages: list[StoredBatch] = []
        self._places = Backlog(spill)
        self._index: KeyedTable | None = None

    def add(self, keys: Array, texts: Sequence[str]) -> None:
        """Add a page of texts."""
        page = np.full(len(keys), len(self._pages))
        self._places.add({"key": keys, "page": page, "row": np.arange(len(keys))})
        batch = pa.RecordBatch.from_arrays([texts_to_arrow(texts)], names=["text"])
        self._pages.append(self._spill.put(batch))

    def lookup(self, keys: Array, defaults: Sequence[str]) -> list[str]:
        """Each key's text, or else its default."""
        if self._index is None:
            self._index = KeyedTable((places.pop("key"), places) for places in self._places)
        found, places = self._index.lookup(keys)
        texts, asked = np.array(defaults, object), np.flatnonzero(found)
        for page, rows in groups(places["page"][asked]) if len(asked) else ():
            stored = self._pages[page].load().column("text")
            texts[asked[rows]] = stored.take(to_arrow(places["row"][asked[rows]])).to_pylist()
        return list(texts)
