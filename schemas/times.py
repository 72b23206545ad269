"""Which times can be true."""

from typing import Any, NamedTuple

from .fields import Record
from .native import ffi, library
from .records.gpu import CounterValue, Untimed
from .records.host import Marker

LATEST_TIME_NS = 1 << 62  # the year 2116 as Unix time; leaves room to add a clock offset
_LONGEST_SPAN_NS = 7 * 86_400 * 10**9  # of anything but a marker


class CheckedTimes(NamedTuple):
    """Of some rows, the impossible ones included."""

    first: int
    last: int
    impossible: int


def check_times(kind: type[Record], starts: Any, ends: Any, possible: Any = None) -> CheckedTimes:
    """Takes buffers of 64-bit times. `possible` gets a truth byte for each row."""
    longest = LATEST_TIME_NS if kind is Marker else _LONGEST_SPAN_NS
    found = library().ws_check_times(
        ffi.from_buffer(starts),
        ffi.from_buffer(ends),
        len(starts),
        (LATEST_TIME_NS, longest, kind in (Untimed, CounterValue)),
        ffi.NULL if possible is None else ffi.from_buffer(possible),
    )
    return CheckedTimes(found.first, found.last, found.impossible)
