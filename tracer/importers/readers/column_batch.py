"""Some rows of an input as arrays: what readers give and the builder takes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wavespan.schemas.arrow import Array, to_arrow


def _codes(values: Array) -> Array:
    """Number the distinct values in the order in which they first appear."""
    indices = to_arrow(values).dictionary_encode().indices
    return np.frombuffer(indices.buffers()[1], np.int32, len(values)).astype(np.int64)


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

    def where(self, mask: Array) -> "ColumnBatch":
        """A new batch of the rows for which the mask is true."""
        rows = slice(None) if mask.all() else np.flatnonzero(mask)
        arrays = {name: array[rows] for name, array in self.arrays.items()}
        return ColumnBatch(arrays, dict(self.texts))

    def _distinct(self, names: tuple[str, ...]) -> tuple[list[tuple[Any, ...]], Array]:
        """The columns' distinct combinations, and which of them each row has."""
        codes: Array = np.zeros(self.count, np.int64)
        for values in (self.arrays[name] for name in names):
            if (values != values[:1]).any():
                own = _codes(values)
                codes = _codes(codes * self.count + own) if codes.any() else own
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
        columns = []
        for name in names:
            cells = self.arrays[name][firsts].tolist()
            columns.append([self.texts[name][at] for at in cells] if name in self.texts else cells)
        return list(zip(*columns, strict=True)), codes

    def map(self, function: Callable[..., int], *names: str) -> Array:
        """Each row's result. The function is called once for each combination of the columns."""
        combinations, codes = self._distinct(names)
        return np.array([function(*cells) for cells in combinations], np.int64)[codes]

    def translate(self, name: str, function: Callable[[Any], int]) -> None:
        """Replace a column's values with their results, such as the input's ids with ours."""
        self[name] = self.map(function, name)

    def split(self, *names: str) -> Iterator[tuple[tuple[Any, ...], "ColumnBatch"]]:
        """Each combination of the columns, with its rows."""
        combinations, codes = self._distinct(names)
        for code, cells in enumerate(combinations):
            yield cells, self.where(codes == code)

    def strings(self, name: str) -> list[str]:
        """A text column's cells."""
        return [self.texts[name][at] for at in self.arrays[name].tolist()]
