"""Every record kind that a module of this folder declares, in the order of their numbers.

A field's trailing comment is its entry on the page of record kinds.
"""

import importlib
import pkgutil
from collections.abc import Iterator

from ..fields import Event, Record
from .gpu import CounterSample, CounterValue, Unfinished
from .host import UNFINISHED_CALL_KINDS


def _declared() -> Iterator[type[Record]]:
    for found in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{found.name}")
        for value in vars(module).values():
            if getattr(value, "__module__", "") == module.__name__ and hasattr(value, "KIND"):
                yield value


_KINDS = sorted(_declared(), key=lambda kind: kind.KIND)

CATALOGUE_KINDS = tuple(kind for kind in _KINDS if not issubclass(kind, Event))
"""Few enough to hold in memory. A later record with the same id replaces the earlier one."""

_EVENTS = [kind for kind in _KINDS if issubclass(kind, Event) and kind.KIND]

_LAST = [k for k in _EVENTS if not k.CATEGORY.recorded or k in (CounterValue, CounterSample)]

EVENT_KINDS = tuple(sorted(_EVENTS, key=_LAST.__contains__))
"""Streamed as Arrow batches. Outputs list them, and tables their columns, in this order.

Counters and the kinds that are only imported come last, where released tables have them.
"""

EVENT_NUMBERS = frozenset(kind.KIND for kind in EVENT_KINDS)

DERIVED_KINDS = tuple(kind for kind in _KINDS if issubclass(kind, Event) and not kind.KIND)
"""Streamed like events, but computed by stages and never stored."""

STORED_KINDS = CATALOGUE_KINDS + EVENT_KINDS

UNFINISHED_KINDS = (Unfinished, *UNFINISHED_CALL_KINDS)
"""Their `end` is only the capture's last time."""
