"""Catalogue facts as arrays that a column of ids can index."""

import functools
from collections import deque
from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
import numpy.typing as npt

from ..arrow import Array
from ..catalogue import Catalogue

_Entry = TypeVar("_Entry")
_Made = TypeVar("_Made")

_REMEMBERED = 4  # lists of kernels


def by_id(
    entries: Mapping[int, _Entry], fact: Callable[[_Entry], int], dtype: npt.DTypeLike = np.int64
) -> Array:
    """A number for each entry, and 0 for id 0."""
    table = np.zeros(max(entries, default=0) + 1, dtype)
    table[list(entries)] = [fact(entry) for entry in entries.values()]
    return table


def among(values: Array, known: Array) -> Array:
    """Which values are among sorted ones. For few of those, it is far quicker than `np.isin`."""
    if not len(known):
        return np.zeros(len(values), np.bool_)
    return np.asarray(known.take(known.searchsorted(values), mode="clip") == values)


def per_kernel_list(compute: Callable[[Catalogue], _Made]) -> Callable[[Catalogue], _Made]:
    """Remembers what follows from a catalogue's kernels and definitions, since ranks share those.

    A result must not be changed.
    """
    recent: deque[tuple[object, _Made]] = deque(maxlen=_REMEMBERED)

    @functools.wraps(compute)
    def remembered(catalogue: Catalogue) -> _Made:
        key = list(catalogue.kernels.values()), catalogue.definitions
        for known, made in tuple(recent):
            if known == key:  # quick, as they are mostly the very same objects
                return made
        recent.appendleft((key, made := compute(catalogue)))
        return made

    return remembered


def agent_of_queue(catalogue: Catalogue) -> Array:
    """Each queue's agent."""
    return by_id(catalogue.queues, lambda queue: queue.agent)
