"""A batch of spans, described without reference to its record kind."""

import enum
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import (
    ATTRIBUTE_PREFIX,
    CODED_TEXT,
    Array,
    bits_of,
    dictionary_codes,
    text_offsets,
    valid_rows,
)

Value = str | bool | int | float

_MOST_SHARED = 1 << 15  # texts of one attribute; encoders keep them, and steps' names have no end


def clean(text: str) -> str:
    """Text that can be encoded as UTF-8: stand-ins for other bytes become escapes."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


class Type(enum.IntEnum):
    """What a column holds. The values are those of `WsType` in `columns_api.h`."""

    UNSIGNED = 0
    SIGNED = 1
    DOUBLE = 2
    BOOLEAN = 3
    ADDRESS = 4
    TEXT = 5


class Attribute(NamedTuple):
    """An attribute with a value per row."""

    key: str
    type: Type
    values: Array | pa.Array  # an Arrow string array for text, else NumPy's
    present: Array | None = None  # true for the rows that have it; None if all do


@dataclass(frozen=True)
class Entry:
    """What all rows with one id share. Empty parts come from elsewhere."""

    category: str = ""
    name: str = ""
    attributes: Mapping[str, Value] = field(default_factory=dict)


class EntryTable:
    """Entries by id. One object serves all of a process's batches, so it can key a cache."""

    def __init__(self, entry: Callable[[int], Entry]) -> None:
        self._entry = entry

    def __getitem__(self, index: int) -> Entry:
        entry = self._entry(index)
        attributes = {
            key: clean(value) if isinstance(value, str) else value
            for key, value in entry.attributes.items()
            if value != ""
        }
        return Entry(entry.category, clean(entry.name), attributes)


class Lookup(NamedTuple):
    """An entry of `table` for each row."""

    ids: Array
    table: EntryTable


class Spans(NamedTuple):
    """One lookup gives the rows' category. Their name comes from `names`, or else from a lookup."""

    lookups: list[Lookup]
    columns: list[Attribute]
    names: pa.Array | None = None  # a string per row, for texts too many to put in a table


_TYPE_OF_DTYPE = {"u": Type.UNSIGNED, "i": Type.SIGNED, "f": Type.DOUBLE, "b": Type.BOOLEAN}
_DTYPE_OF_ARROW = {pa.from_numpy_dtype(np.dtype(code)): np.dtype(code) for code in "bhilBHILfd"}


def numbers(key: str, values: Array, present: Array | None = None) -> Attribute:
    """A column whose type follows from the array's."""
    kind = _TYPE_OF_DTYPE[values.dtype.kind]
    if kind is Type.DOUBLE:
        values = values.astype(np.float64, copy=False)
    return Attribute(key, kind, values, present)


def texts(key: str, values: pa.Array) -> Attribute:
    """A column of strings, which rows with an empty one lack."""
    return Attribute(key, Type.TEXT, values, np.diff(text_offsets(values)) > 0)


def _extra_column(key: str, values: pa.Array) -> Attribute:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    present = valid_rows(values) if values.null_count else None
    if pa.types.is_boolean(values.type):
        return numbers(key, bits_of(values.buffers()[1], values), present)
    if (dtype := _DTYPE_OF_ARROW.get(values.type)) is not None:
        data = np.frombuffer(values.buffers()[1], dtype, values.offset + len(values))
        return numbers(key, data[values.offset :], present)
    return Attribute(key, Type.TEXT, values.cast(pa.string()), present)


class SharedTexts:
    """Turns a dictionary column into a lookup, so that encoders write each of its texts once."""

    def __init__(self, key: str) -> None:
        self._texts, self._ids = [""], {"": 0}
        self._table = EntryTable(lambda index: Entry(attributes={key: self._texts[index]}))

    def lookup(self, values: pa.Array) -> Lookup | None:
        """None if there may be no room for the texts."""
        if len(self._texts) + len(values.dictionary) > _MOST_SHARED:
            return None
        texts = [text or "" for text in values.dictionary.to_pylist()]
        self._texts += [text for text in dict.fromkeys(texts) if text not in self._ids]
        self._ids |= {self._texts[n]: n for n in range(len(self._ids), len(self._texts))}
        known = [self._ids[text] for text in texts]
        if known == list(range(1, len(known) + 1)):  # as when all batches have one dictionary
            ids = dictionary_codes(values) + 1
        else:
            ids = np.array(known, np.uint16).take(dictionary_codes(values), mode="clip")
        return Lookup(ids * valid_rows(values) if values.null_count else ids, self._table)


def extra_columns(
    batch: pa.RecordBatch, shared: Callable[[str], SharedTexts]
) -> Iterator[Attribute | Lookup]:
    """The attributes that stages appended to the batch."""
    for place, name in enumerate(batch.schema.names):
        if not name.startswith(ATTRIBUTE_PREFIX):
            continue
        if (values := batch.column(place)).null_count < batch.num_rows:
            key = name.removeprefix(ATTRIBUTE_PREFIX)
            lookup = shared(key).lookup(values) if values.type == CODED_TEXT else None
            yield lookup or _extra_column(key, values)
