"""A block's rows as plain columns. A packer needs no more, and so loads neither NumPy nor Arrow."""

import dataclasses
import itertools
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..fields import Record, fields_of, per_kind
from ..times import CheckedTimes, check_times

TYPE_CODES = {
    "u8": "B",
    "u16": "H",
    "u32": "I",
    "u64": "Q",
    "i16": "h",
    "i32": "i",
    "i64": "q",
    "time": "q",
    "f64": "d",
}
"""The `array` module's, for each scalar that is a number."""

Numbers = Any
"""A typed `memoryview`. With one value, that is the value of every row."""


class Texts(NamedTuple):
    """A column of texts or blobs."""

    lengths: Numbers
    data: bytes | memoryview

    @classmethod
    def of(cls, texts: Sequence[bytes]) -> "Texts":
        """With a text for each row, or one for all if that is empty."""
        return cls(memoryview(array("I", map(len, texts))), b"".join(texts))

    def offsets(self, rows: int) -> Iterable[int]:
        """Where each text begins, and where the last ends."""
        return itertools.accumulate(spread(self.lengths, rows), initial=0)


def as_numbers(data: bytearray, code: Any) -> Numbers:
    """The bytes as values of one of the `TYPE_CODES`."""
    return memoryview(data).cast(code)


def spread(numbers: Numbers, rows: int) -> Numbers:
    """With a value for each row."""
    if len(numbers) == rows:
        return numbers
    return as_numbers(bytearray(numbers) * rows, numbers.format)


def _column_of(scalar: str, values: Sequence[Any]) -> Numbers | Texts:
    if scalar in TYPE_CODES:
        return memoryview(array(TYPE_CODES[scalar], values))
    return Texts.of(
        [v.encode(errors="backslashreplace") if isinstance(v, str) else v for v in values]
    )


@per_kind
def _defaults(kind: type[Record]) -> dict[str, Numbers | Texts]:
    declared = zip(fields_of(kind), dataclasses.fields(kind), strict=True)
    return {ours.name: _column_of(ours.scalar.name, [its.default]) for ours, its in declared}


class Table(NamedTuple):
    """Rows of one kind. A field without a column has its default."""

    kind: type[Record]
    rows: int
    columns: dict[str, Numbers | Texts]

    @classmethod
    def of(cls, kind: type[Record], records: Sequence[Record]) -> "Table":
        """Raises `OverflowError` if a value does not fit its field."""
        columns = {
            field.name: _column_of(field.scalar.name, [getattr(r, field.name) for r in records])
            for field in fields_of(kind)
        }
        return cls(kind, len(records), columns)

    def column(self, name: str) -> Numbers | Texts:
        """As it is held."""
        return self.columns[name] if name in self.columns else _defaults(self.kind)[name]

    def numbers(self, name: str) -> Numbers:
        """With a value for each row."""
        return spread(self.column(name), self.rows)

    def times(self) -> CheckedTimes:
        """Of a kind of event."""
        end = "end" if "end" in _defaults(self.kind) else "start"
        return check_times(self.kind, self.numbers("start"), self.numbers(end))

    def values(self, name: str, is_text: bool = False) -> list[Any]:
        """A field of each row. Bytes that are not UTF-8 become escapes in a text."""
        stored = self.column(name)
        if not isinstance(stored, Texts):
            values: list[Any] = stored.tolist()
            return values if len(values) == self.rows else values * self.rows
        data = bytes(stored.data)
        texts = [
            data[first:after] for first, after in itertools.pairwise(stored.offsets(self.rows))
        ]
        return [text.decode("utf-8", "backslashreplace") for text in texts] if is_text else texts

    def records(self) -> list[Record]:
        """The rows as objects. A later release's choice becomes the last that we know."""
        columns = []
        for field in fields_of(self.kind):
            values = self.values(field.name, field.scalar.name == "text")
            if field.choices:
                known, last = {each.value: each for each in field.choices}, max(field.choices)
                values = [known.get(value, last) for value in values]
            columns.append(values)
        return list(map(self.kind, *columns))
