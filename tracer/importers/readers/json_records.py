"""Reads a JSON array of records as msgspec's structs, many at a time.

A struct declares the fields that are wanted, and msgspec passes over the others without making
objects of them. Numbers are declared as `Any`, so that `RecordBlock` can judge each by itself.
"""

import contextlib
import decimal
import functools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import inspect

from wavespan.importers.readers.json_stream import MOST_STRAYS, BrokenOffError, JsonStream
from wavespan.importers.readers.record_block import RecordBlock
from wavespan.importers.readers.values import MALFORMED, integer, text

_Record = TypeVar("_Record", bound=msgspec.Struct)

_BLOCK_CHARACTERS = 1 << 20


@functools.cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(list[kind], float_hook=decimal.Decimal)


_described = functools.cache(inspect.type_info)


def _conformed(value: Any, wanted: inspect.Type, key: str, invalid: list[str]) -> Any:
    """A parsed value as the wanted type, or None. Keys whose values cannot be so are listed."""
    match wanted:
        case inspect.StructType(cls=kind, fields=fields):
            if len(fields) == 1 and not isinstance(value, dict):  # `5` for `{"handle": 5}`
                value = {fields[0].encode_name: value}
            if isinstance(value, dict):
                given = (field for field in fields if value.get(field.encode_name) is not None)
                parts = {
                    each.name: _conformed(value[name], each.type, name, invalid)
                    for each in given
                    for name in [each.encode_name]
                }
                return kind(**{name: part for name, part in parts.items() if part is not None})
        case inspect.VarTupleType(item_type=item):
            if isinstance(value, list):
                items = (_conformed(each, item, key, invalid) for each in value)
                return tuple(each for each in items if each is not None)
        case inspect.RawType():
            is_number = isinstance(value, decimal.Decimal)
            return msgspec.Raw(str(value) if is_number else json.dumps(value, default=str))
        case inspect.StrType():
            return text(value)
        case inspect.FloatType():
            with contextlib.suppress(*MALFORMED):
                return float(value)
        case inspect.UnionType():  # of a number and a text
            with contextlib.suppress(*MALFORMED):
                return text(value) if isinstance(value, str) else integer(value)
        case _:
            return value
    invalid.append(key)
    return None


def take_each(stream: JsonStream, name: str, take: Callable[[Any], None]) -> None:
    """For an array that is short or irregular: call `take` with each element, parsed whole."""
    strays = 0
    for place, value in enumerate(stream.values()):
        try:
            take(value)
            strays = 0
        except MALFORMED:
            strays = _count_stray(stream, name, place, strays)


def _count_stray(stream: JsonStream, name: str, place: int, in_a_row: int) -> int:
    if in_a_row >= MOST_STRAYS:
        raise stream.refusal(f"{name} has over {MOST_STRAYS:,} invalid records in a row")
    stream.faults.bad_record(f"{name}[{place}]", "it does not have the form of a record")
    return in_a_row + 1


def records_of(
    stream: JsonStream, kind: type[_Record], name: str, resume: re.Pattern[str] | None = None
) -> Iterator[RecordBlock[_Record]]:
    """The records of the array `name`, at which the stream stands. For `resume`, see `element`."""
    records: list[_Record] = []
    left_out: list[int] = []  # places among this block's elements
    first, began, strays = 0, stream.position, 0

    def read_alone() -> list[_Record]:
        nonlocal strays
        value, place = stream.element(resume), len(records) + len(left_out)
        if not isinstance(value, dict):
            strays = _count_stray(stream, name, first + place, strays)
            left_out.append(place)
            return []
        invalid: list[str] = []
        record = _conformed(value, _described(kind), name, invalid)
        for key in invalid:
            stream.faults.bad_field(f"{name}[{first + place}]", key)
        return [record]

    def block() -> RecordBlock[_Record]:
        places = np.delete(np.arange(len(records) + len(left_out)), left_out)
        return RecordBlock(records, first + places, name, stream.faults)

    try:
        for more in stream.blocks(_decoder(kind).decode, read_alone):
            records += more
            strays = 0 if more else strays
            if records and stream.position - began >= _BLOCK_CHARACTERS:
                yield block()
                first += len(records) + len(left_out)
                records, left_out, began = [], [], stream.position
    except BrokenOffError:
        if records:
            yield block()
        raise
    if records:
        yield block()
