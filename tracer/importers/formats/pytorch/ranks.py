"""Tells the ranks apart in a file that a tool has made of several ranks' traces.

SGLang's merger puts a label such as `[TP01-PP00]` before each pid. TraceLens's fusion gives each
event the argument `rank`, adds a multiple of the rank to its ids, and keeps the true ones beside.
"""

import re
from collections.abc import Collection

Owner = str | int | None
"""Whose an event is: SGLang's label, TraceLens's rank, or None in one process's own trace."""

_LABELLED = re.compile(r"\[(Unknown|[TDPE]P\d{1,6}(?:-[TDPE]P\d{1,6}){0,3})\] (.*)", re.DOTALL)


def label_and_pid(pid: int | str) -> tuple[str | None, int | str]:
    """A pid apart from its label, if it has one."""
    labelled = isinstance(pid, str) and _LABELLED.fullmatch(pid)
    return (labelled[1], labelled[2]) if labelled else (None, pid)


def ranks_of(owners: Collection[Owner]) -> dict[Owner, int]:
    """The rank in the job of each owner that tells it.

    SGLang numbers its ranks by pipeline stage, and within that by TP. Mostly DP and EP only name
    groups of those. Otherwise each is a whole replica, and its ranks follow those before it.
    """
    places = {
        label: {part[:2]: int(part[2:]) for part in label.split("-")}
        for label in owners
        if isinstance(label, str) and label != "Unknown"
    }
    ranks, size = dict.fromkeys(places, 0), 1
    for axis in ("TP", "PP", "DP", "EP"):
        if axis in ("TP", "PP") or len(set(ranks.values())) < len(ranks):
            ranks = {label: ranks[label] + size * places[label].get(axis, 0) for label in ranks}
            size *= 1 + max((place.get(axis, 0) for place in places.values()), default=0)
    numbered: dict[Owner, int] = {owner: owner for owner in owners if isinstance(owner, int)}
    return numbered | {label: rank for label, rank in ranks.items() if rank < 1 << 31}
