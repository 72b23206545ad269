"""How each process ended, what it ran, and which one the others waited for."""

import statistics
from collections import defaultdict

from wavespan.analysis.base import Analysis, Survey
from wavespan.analysis.columns import OWNER, Column, Row
from wavespan.analysis.kernels import Kernels, Work
from wavespan.schemas.trace import ProcessTrace

_Peer = tuple[ProcessTrace, Work]
_WORK = ("dispatches", "compute_ns", "communication_ns", "copying_ns")


def identity(process: ProcessTrace) -> Row:
    """What tells a process from the others. None stands for unknown."""
    own = process.catalogue.process
    return {
        "rank": own.rank if own.rank >= 0 else None,
        "pid": own.pid or None,
        "host": own.host or None,
    }


class Processes(Analysis):
    """`orderly` is None for other profilers' files, which do not say."""

    name, title, timed = "processes", "Processes", ("compute_ns", "copying_ns")
    columns = (
        Column("Process", "name", "text"),
        *OWNER,
        Column("Host", "host", "text", spare=3),
        Column("Kernels", "dispatches", "count", spare=1),
        Column("Compute", "compute_ns", "duration"),
        Column("Communication", "communication_ns", "duration", unless_zero=True),
        Column("Copying", "copying_ns", "duration", spare=4, unless_zero=True),
        Column("Ended", lambda row: {True: "in order", False: "no"}.get(row["orderly"]), "text"),
    )

    def rows(self) -> list[Row]:
        return [
            {
                "name": process.catalogue.process.name or None,
                **identity(process),
                "orderly": bool(ending.orderly) if (ending := process.catalogue.ending) else None,
                **{key: work[key] for key in _WORK},
            }
            for process, work in self.survey.of(Kernels).works
        ]

    def worth_showing(self) -> bool:
        return len(self.result) > 1


def _peers(works: list[_Peer]) -> list[_Peer]:
    """The ranks, each with all its processes' work. Without ranks, processes that communicate."""
    ranks: dict[int, list[_Peer]] = defaultdict(list)
    for process, work in works:
        if process.catalogue.process.rank >= 0 and work["dispatches"]:
            ranks[process.catalogue.process.rank].append((process, work))
    if len(ranks) < 2:
        return [(process, work) for process, work in works if work["collectives"]]
    return [
        (max(parts, key=lambda part: part[1]["compute_ns"])[0], sum((w for _, w in parts), Work()))
        for parts in ranks.values()
    ]


def straggler(survey: Survey) -> Row | None:
    """The rank that the others wait for, and by how much it differs from their median.

    A collective's kernel runs until the last rank has joined, so where all ranks ran equally
    many, the straggler spends the least time in them. Otherwise it computes the longest.
    """
    peers = _peers(survey.of(Kernels).works)
    if len(peers) < 2:
        return None
    collectives = {work["collectives"] for _, work in peers}
    in_step = len(collectives) == 1 and collectives != {0}
    lateness = [-work["communication_ns"] if in_step else work["compute_ns"] for _, work in peers]
    *others, latest = sorted(lateness)
    lag_ns = latest - statistics.median_low(others)
    if not lag_ns:
        return None
    process = peers[lateness.index(latest)][0]
    return {
        **identity(process),
        "basis": "communication" if in_step else "compute",
        "lag_ns": lag_ns,
    }
