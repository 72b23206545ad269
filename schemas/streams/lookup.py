"""Catalogue facts as arrays that a column of ids can index."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
import numpy.typing as npt

from ..arrow import Array
from ..catalogue import Catalogue

_Entry = TypeVar("_Entry")


def by_id(
    entries: Mapping[int, _Entry], fact: Callable[[_Entry], int], dtype: npt.DTypeLike = np.int64
) -> Array:
    """A number for each entry, and 0 for id 0."""
    table = np.zeros(max(entries, default=0) + 1, dtype)
    table[list(entries)] = [fact(entry) for entry in entries.values()]
    return table


def agent_of_queue(catalogue: Catalogue) -> Array:
    """Each queue's agent."""
    return by_id(catalogue.queues, lambda queue: queue.agent)
