"""Some rows of an input as arrays: what readers give and the builder takes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wavespan.schemas.arrow import Array


def _codes(values: Array) -> tuple[Array, int]:
    """A number for each distinct value, and a bound on them that is at most the number of rows."""
    low, high = int(values.min()), int(values.max())
    if high - low < len(values):
        return (values - low).astype(np.int64, copy=False), high - low + 1
    distinct, codes = np.unique(values, return_inverse=True)
    return codes, len(distinct)


@dataclass(frozen=True)
class ColumnBatch:
    """Columns by the importer's own names. A text column holds indices into its `texts`."""

    arrays: dict[str, Array]
    texts: dict[str, list[str]] = field(default_factory=dict)

    @property
    def count(self) -> int:
        """The number of rows."""
        return len(next(iter(self.arrays.values())))

    def __getitem__(self, name: str) -> Array:
        return self.arrays[name]

    def __setitem__(self, name: str, numbers: Array) -> None:
        self.arrays[name] = numbers
        self.texts.pop(name, None)

    def set_texts(self, name: str, cells: Sequence[str]) -> None:
        """Add a text column."""
        places = {text: place for place, text in enumerate(dict.fromkeys(cells))}
        self.arrays[name] = np.fromiter(map(places.__getitem__, cells), np.int64, len(cells))
        self.texts[name] = list(places)

    def where(self, mask: Array) -> "ColumnBatch":
        """A new batch of the rows for which the mask is true."""
        rows = slice(None) if mask.all() else np.flatnonzero(mask)
        arrays = {name: array[rows] for name, array in self.arrays.items()}
        return ColumnBatch(arrays, dict(self.texts))

    def _coded(self, names: tuple[str, ...]) -> tuple[Array, Array]:
        """A code for each row's combination of the columns, and each code's first row."""
        codes, bound = _codes(self[names[0]])
        for own, size in (_codes(self[name]) for name in names[1:]):
            if size > 1:
                codes, bound = _codes(codes * size + own)
        first_rows = np.full(bound, self.count)
        if bound == 1:
            first_rows[0] = 0
        else:
            first_rows[codes[::-1]] = np.arange(self.count)[::-1]  # the last one assigned remains
        return codes, first_rows

    def first_rows(self, *names: str) -> Array:
        """For each row, the first that is equal in these columns. There must be rows."""
        codes, first_rows = self._coded(names)
        return first_rows.take(codes)

    def _distinct(self, names: tuple[str, ...]) -> tuple[dict[int, tuple[Any, ...]], Array]:
        """The columns' combinations by a code, in the order of appearance, and each row's code."""
        if not self.count:
            return {}, np.zeros(0, np.int64)
        codes, first_rows = self._coded(names)
        firsts = np.sort(first_rows[first_rows < self.count])
        columns = []
        for name in names:
            cells = self[name][firsts].tolist()
            columns.append([self.texts[name][at] for at in cells] if name in self.texts else cells)
        return dict(zip(codes[firsts].tolist(), zip(*columns, strict=True), strict=True)), codes

    def distinct(self, *names: str) -> list[tuple[Any, ...]]:
        """The columns' combinations, in the order of appearance."""
        return list(self._distinct(names)[0].values())

    def map(self, function: Callable[..., int], *names: str) -> Array:
        """Each row's result. The function is called once for each combination of the columns."""
        combinations, codes = self._distinct(names)
        results = np.zeros(max(combinations, default=0) + 1, np.int64)
        results[list(combinations)] = [function(*cells) for cells in combinations.values()]
        return results.take(codes)

    def translate(self, name: str, function: Callable[[Any], int]) -> None:
        """Replace a column's values with their results, such as the input's ids with ours."""
        self[name] = self.map(function, name)

    def split(self, *names: str) -> Iterator[tuple[tuple[Any, ...], "ColumnBatch"]]:
        """Each combination of the columns, with its rows."""
        combinations, codes = self._distinct(names)
        for code, cells in combinations.items():
            yield cells, self.where(codes == code)

    def strings(self, name: str) -> list[str]:
        """A text column's cells."""
        return [self.texts[name][at] for at in self.arrays[name].tolist()]
