"""Some rows of a table, as arrays."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from wavespan.schemas.arrow import Array, to_arrow


def _codes(values: Array) -> Array:
    """Number the distinct values in the order in which they first appear."""
    indices = to_arrow(values).dictionary_encode().indices
    return np.frombuffer(indices.buffers()[1], np.int32, len(values)).astype(np.int64)


@dataclass(frozen=True)
class Rows:
    """Columns by the reader's own names. A text column holds indices into its `texts`."""

    count: int
    arrays: dict[str, Array]
    texts: dict[str, list[str]]

    def __getitem__(self, name: str) -> Array:
        return self.arrays[name]

    def pick(self, *names: str) -> dict[str, Array]:
        """Numeric columns, to be passed on under the same names."""
        return {name: self.arrays[name] for name in names}

    def where(self, mask: Array) -> "Rows":
        """The rows for which the mask is true."""
        if mask.all():
            return self
        arrays = {name: array[mask] for name, array in self.arrays.items()}
        return Rows(int(mask.sum()), arrays, self.texts)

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

    def split(self, *names: str) -> Iterator[tuple[tuple[Any, ...], "Rows"]]:
        """Each combination of the columns, with its rows."""
        combinations, codes = self._distinct(names)
        for code, cells in enumerate(combinations):
            yield cells, self.where(codes == code)

    def strings(self, name: str) -> list[str]:
        """A text column's cells."""
        return [self.texts[name][at] for at in self.arrays[name].tolist()]
