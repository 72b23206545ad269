"""Types of option values. Importing this loads nothing heavy."""

import re
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from decimal import Decimal

    _ParamType = click.ParamType[Any]
else:
    _ParamType = click.ParamType  # not generic in older releases of click

_NUMBER_AND_UNIT = re.compile(r"\s*(\d{1,20}\.?\d*|\.\d+)\s*(\S*)\s*")
_LARGEST = 1 << 62


def _exact(number: str) -> "Decimal":
    from decimal import Decimal

    return Decimal(number)


class _Quantity(_ParamType):
    """A number with a unit, as a whole number of the smallest unit."""

    def __init__(self, name: str, units: dict[str, int], examples: str) -> None:
        self.name = name
        self._units = units
        self._examples = examples

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if isinstance(value, int):
            return value
        found = _NUMBER_AND_UNIT.fullmatch(value.lower())
        if not found or found[2] not in self._units:
            self.fail(f"{value!r} is not a {self.name}, such as {self._examples}.", param, ctx)
        amount = int(_exact(found[1]) * self._units[found[2]])
        if amount >= _LARGEST:
            self.fail(f"{value!r} is too large.", param, ctx)
        return amount


_SECOND = 10**9
DURATION = _Quantity(
    "duration",
    {"ns": 1, "us": 1000, "µs": 1000, "ms": 10**6, "s": _SECOND, "": _SECOND}
    | {"m": 60 * _SECOND, "min": 60 * _SECOND, "h": 3600 * _SECOND},
    "250us, 10ms, 1.5s or 2m",
)
"""In ns. A bare number is seconds."""

SIZE = _Quantity(
    "size",
    {"": 1, "b": 1}
    | {
        prefix + ending: 1024**power
        for power, prefix in enumerate("kmgt", 1)
        for ending in ("", "b", "ib")
    },
    "512K, 64M or 2G",
)
"""In bytes. A bare number is bytes, and K, KB and KiB are all 1024."""


class _Pattern(_ParamType):
    name = "regex"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            re.compile(value)
        except (re.error, OverflowError, RecursionError, ValueError) as error:
            self.fail(f"{value!r} is not a regular expression: {error}.", param, ctx)
        return str(value)


PATTERN = _Pattern()
"""A regular expression, checked but not compiled."""


class _Moment(_ParamType):
    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            if found := re.fullmatch(r"@?(\d{9,19}(\.\d+)?)", value):
                number = _exact(found[1])  # seconds, or ns where it is too big for that
                unix_ns = int(number if number > 10**17 else number * _SECOND)
            else:
                # Python 3.10 takes no Z, and only three or six decimals.
                text = re.sub(r"\.\d+", lambda decimals: decimals[0][:7].ljust(7, "0"), value)
                moment = datetime.fromisoformat(re.sub("[Zz]$", "+00:00", text)).astimezone()
                since_epoch = moment - datetime.fromtimestamp(0, timezone.utc)
                unix_ns = since_epoch // timedelta(microseconds=1) * 1000
        except (ValueError, OverflowError):
            unix_ns = 0
        if not 0 < unix_ns < _LARGEST:
            self.fail(
                f"{value!r} is not a time, such as 2025-03-01T12:00:00Z or Unix seconds.",
                param,
                ctx,
            )
        return unix_ns


MOMENT = _Moment()
"""In Unix ns. Without a zone, it is local time."""
