"""Turns the fields of many parsed records into columns. A bad value costs only itself."""

import decimal
import itertools
import json
import operator
import struct
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from wavespan.importers.readers.faults import Faults
from wavespan.importers.readers.values import MALFORMED, integer, scaled
from wavespan.schemas.arrow import Array, texts_to_arrow

_Record = TypeVar("_Record")

ANY_64_BITS = (
    1 << 64
) - 1  # the limit for an address or a mask, which comes out as a signed number
_HIGHEST = (1 << 63) - 1
_INVALID = -(1 << 63)
_THOUSANDTHS = pa.decimal128(19, 3)


def packed(numbers: Sequence[int], code: str = "q") -> Array:
    """Integers as a read-only array, several times as fast as NumPy. Else `struct.error`."""
    return np.frombuffer(struct.pack(f"{len(numbers)}{code}", *numbers), np.int64)


def _whole(value: Any, missing: int, highest: int) -> int:
    try:
        number = integer(value, missing)
    except MALFORMED:
        return _INVALID
    if _HIGHEST < number <= highest:
        return number - (1 << 64)
    return number if _INVALID < number <= _HIGHEST else _INVALID


def _thousandths(number: Any) -> int:
    try:
        value = scaled(json.loads(bytes(number), parse_float=decimal.Decimal), 3)
    except (*MALFORMED, RecursionError):
        return _INVALID
    return value if abs(value) <= _HIGHEST else _INVALID


class RecordBlock(Generic[_Record]):
    """Some records of one array. A field is named by its path, such as `grid_size.x`."""

    def __init__(self, records: list[_Record], places: Array, name: str, faults: Faults) -> None:
        self.records = records
        self._places = places  # in the array
        self._name = name
        self._faults = faults
        self._values: dict[str, list[Any]] = {"": records}

    def __len__(self) -> int:
        return len(self.records)

    def where(self, mask: Array) -> "RecordBlock[_Record]":
        """The records for which the mask is true."""
        if mask.all():
            return self
        records = list(itertools.compress(self.records, mask.tobytes()))
        return RecordBlock(records, self._places[mask], self._name, self._faults)

    def flattened(self, path: str) -> tuple["RecordBlock[Any]", Array]:
        """The records in a field that lists some, and for each the row that holds it."""
        lists = self.values(path)
        rows = np.repeat(np.arange(len(self)), packed(list(map(len, lists))))
        inner = list(itertools.chain.from_iterable(lists))
        return RecordBlock(inner, self._places[rows], self._name, self._faults), rows

    def values(self, path: str) -> list[Any]:
        """A field as it was parsed."""
        if path not in self._values:
            outer, _, name = path.rpartition(".")
            self._values[path] = list(map(operator.attrgetter(name), self.values(outer)))
        return self._values[path]

    def numbers(self, path: str, highest: int = _HIGHEST, missing: int = 0) -> Array:
        """A field of whole numbers from 0 on. Any other value is counted, and taken as missing."""
        values = self.values(path)
        if values and values[0] is None and values.count(None) == len(values):
            return np.full(len(values), missing)
        numbers = self._whole_numbers(values, missing, highest)
        if highest <= _HIGHEST:
            bad = ((numbers < 0) | (numbers > highest)) & (numbers != missing)
        else:
            bad = numbers == _INVALID
        self._reject_values(bad, path)
        return np.where(bad, missing, numbers)

    def triples(self, path: str, highest: int) -> Array:
        """A field that lists three such numbers, as three columns."""
        lists = [(0, 0, 0) if value is None else value for value in self.values(path)]
        if not set(map(type, lists)) <= {list, tuple} or set(map(len, lists)) != {3}:
            lists = [v if isinstance(v, list | tuple) and len(v) == 3 else (-1,) * 3 for v in lists]
        parts = self._whole_numbers(list(itertools.chain.from_iterable(lists)), 0, highest)
        columns = parts.reshape(len(self), 3).T.copy()
        bad = np.logical_or.reduce((columns < 0) | (columns > highest))
        self._reject_values(bad, path)
        columns[:, bad] = 0
        return columns

    def having(self, *paths: str) -> tuple[Array, list[Array]]:
        """Which records have a whole number in each field, and those records' numbers."""
        columns = [self._whole_numbers(self.values(path), _INVALID, _HIGHEST) for path in paths]
        return self._sound(paths, columns)

    def having_thousandths(self, *paths: str) -> tuple[Array, list[Array]]:
        """The same for fields of `msgspec.Raw` with decimals, which are multiplied exactly."""
        return self._sound(paths, [self._thousandths(self.values(path)) for path in paths])

    def check_times(self, starts: Array, ends: Array) -> None:
        """Name the first record whose times cannot be true."""
        self._faults.check_times(starts, ends, self._place)

    def _reject_values(self, mask: Array, path: str) -> None:
        if count := int(np.count_nonzero(mask)):
            self._faults.bad_field(self._place(mask.argmax()), path, count)

    def _place(self, row: int | np.intp) -> str:
        return f"{self._name}[{self._places[row]}]"

    def _sound(self, paths: Sequence[str], columns: list[Array]) -> tuple[Array, list[Array]]:
        sound = np.ones(len(self), np.bool_)
        for path, numbers in zip(paths, columns, strict=True):
            bad = sound & (numbers == _INVALID)
            if count := int(np.count_nonzero(bad)):
                cause = f"{path!r} is missing, rounded or no number"
                self._faults.bad_record(self._place(bad.argmax()), cause, count)
                sound &= ~bad
        return sound, [numbers[sound] for numbers in columns]

    @staticmethod
    def _whole_numbers(values: list[Any], missing: int, highest: int) -> Array:
        try:
            return packed(values, "Q" if highest > _HIGHEST else "q")
        except struct.error:  # such as for None, or a number that is written as text
            return packed([missing if v is None else _whole(v, missing, highest) for v in values])

    @staticmethod
    def _thousandths(numbers: list[Any]) -> Array:
        import pyarrow.compute as pc  # slow to load, and only JSON has such numbers

        joined = b",".join(numbers)
        if not joined.translate(None, b"0123456789.,"):
            try:
                decimals = pc.split_pattern(texts_to_arrow([joined]), ",").values.cast(_THOUSANDTHS)
                return np.frombuffer(decimals.buffers()[1], np.int64, 2 * len(numbers))[::2]
            except pa.ArrowInvalid:
                pass
        return packed(list(map(_thousandths, numbers)))
