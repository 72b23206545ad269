"""Values of JSON and SQLite records, whose types vary with the writer and its version."""

import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

Fields = Mapping[str, Any]

MALFORMED = (ValueError, TypeError, KeyError, AttributeError, ArithmeticError)
"""What reading a record raises when it lacks an essential field or has one of the wrong type."""

_WRAPPER_KEYS = ("handle", "internal", "value")
_MOST_DIGITS = 20


def integer(value: Any, default: int = 0) -> int:
    """A whole number, which may be written as text, in hex, or as `{"handle": n}`."""
    if type(value) is int:
        return value
    if isinstance(value, dict):
        for key in _WRAPPER_KEYS:
            if type(inner := value.get(key)) is int:
                return inner
            if inner is not None and not isinstance(inner, dict):
                return integer(inner, default)
        return default
    if value is None or value == "":
        return default
    if isinstance(value, str) and (value.startswith("0x") or value.isdecimal()):
        return int(value, 10 if value.isdecimal() else 16)
    return scaled(value, 0)


def scaled(value: Any, power: int) -> int:
    """A decimal number times 10 to the `power`, exactly."""
    number = value if type(value) is Decimal else Decimal(value)
    if number.adjusted() > _MOST_DIGITS or "E+" in str(number):
        raise ValueError(f"{number} has lost its last digits")
    return int(number.scaleb(power))


def small(value: Any, default: int = 0) -> int:
    """A descriptive number that must fit 31 bits. No record is given up for its sake."""
    try:
        number = integer(value, default)
    except MALFORMED:
        return default
    return number if 0 <= number < 1 << 31 else default


def text(value: Any) -> str:
    """Text that can be encoded, even if it was written with half a surrogate pair."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if not isinstance(value, str):
        return "" if value is None else str(value)
    return value if value.isascii() else value.encode(errors="backslashreplace").decode()


def fields(value: Any) -> Fields:
    """An object, or the one that a JSON text holds. Anything else has no fields."""
    if isinstance(value, str | bytes):
        try:
            value = json.loads(value, strict=False)
        except (ValueError, RecursionError):
            return {}
    return value if isinstance(value, dict) else {}
