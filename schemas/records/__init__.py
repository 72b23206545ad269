"""Every record kind that a module of this folder declares, in the order of their numbers.

A field's trailing comment is its entry on the page of record kinds.
"""

import importlib
import pkgutil
from collections.abc import Iterator

from ..fields import Event, Record


def _declared() -> Iterator[type[Record]]:
    for found in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{found.name}")
        for value in vars(module).values():
            if getattr(value, "__module__", "") == module.__name__ and hasattr(value, "KIND"):
                yield value


_KINDS = sorted(_declared(), key=lambda kind: kind.KIND)

CATALOGUE_KINDS = tuple(kind for kind in _KINDS if not issubclass(kind, Event))
"""Few enough to hold in memory. A later record with the same id replaces the earlier one."""

EVENT_KINDS = tuple(kind for kind in _KINDS if issubclass(kind, Event) and kind.KIND)
"""Streamed as Arrow batches."""

DERIVED_KINDS = tuple(kind for kind in _KINDS if issubclass(kind, Event) and not kind.KIND)
"""Streamed like events, but computed by stages and never stored."""

STORED_KINDS = CATALOGUE_KINDS + EVENT_KINDS
