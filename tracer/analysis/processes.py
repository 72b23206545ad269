"""How each process ended, what it left in flight, and which one the others waited for."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence

from wavespan.analysis.devices import Devices
from wavespan.analysis.durations import Row
from wavespan.analysis.kernels import Work, kernel_name
from wavespan.schemas.records.gpu import Unfinished
from wavespan.schemas.records.identity import Queue
from wavespan.schemas.trace import ProcessTrace, Trace


def identity(process: ProcessTrace) -> Row:
    """What tells a process from the others. None stands for unknown."""
    own = process.catalogue.process
    return {
        "rank": own.rank if own.rank >= 0 else None,
        "pid": own.pid or None,
        "host": own.host or None,
    }


def process_rows(trace: Trace, works: Sequence[Work]) -> list[Row]:
    """`orderly` is None for other profilers' files, which do not say."""
    return [
        {
            "name": process.catalogue.process.name or None,
            **identity(process),
            "orderly": bool(ending.orderly) if (ending := process.catalogue.ending) else None,
            "dispatches": work.dispatches,
            "compute_ns": work.compute_ns,
            "communication_ns": work.communication_ns,
            "copying_ns": work.copying_ns,
        }
        for process, work in zip(trace.processes, works, strict=True)
    ]


def unfinished_rows(trace: Trace, devices: Devices) -> list[Row]:
    """The oldest dispatch of each queue comes first: the later ones only wait behind it."""
    rows = []
    for index, process in enumerate(trace.processes):
        catalogue, ahead = process.catalogue, Counter[int]()
        batches = process.batches(Unfinished, ["start", "end", "id", "kernel", "queue"])
        dispatches = [dispatch for batch in batches for dispatch in batch.to_pylist()]
        for dispatch in sorted(dispatches, key=lambda each: (each["start"], each["id"])):
            queue = catalogue.queues.get(dispatch["queue"], Queue())
            rows.append(
                {
                    "name": kernel_name(catalogue, dispatch["kernel"]),
                    "queue": queue.number,
                    "agent": devices.name(devices.of_agent[index][queue.agent]),
                    **identity(process),
                    "position": ahead[queue.id],
                    "dispatch_id": dispatch["id"],
                    "age_ns": dispatch["end"] - dispatch["start"],
                }
            )
            ahead[queue.id] += 1
    return sorted(rows, key=lambda row: (row["position"] > 0, -row["age_ns"], row["position"]))


def _peers(trace: Trace, works: Sequence[Work]) -> list[tuple[ProcessTrace, Work]]:
    """The ranks, each with all its processes' work. Without ranks, processes that communicate."""
    pairs = list(zip(trace.processes, works, strict=True))
    ranks: dict[int, list[tuple[ProcessTrace, Work]]] = defaultdict(list)
    for process, work in pairs:
        if process.catalogue.process.rank >= 0 and work.dispatches:
            ranks[process.catalogue.process.rank].append((process, work))
    if len(ranks) < 2:
        return [(process, work) for process, work in pairs if work.communications]
    return [
        (
            max(parts, key=lambda part: part[1].compute_ns)[0],
            Work(*map(sum, zip(*(vars(work).values() for _, work in parts), strict=True))),
        )
        for parts in ranks.values()
    ]


def straggler(trace: Trace, works: Sequence[Work]) -> Row | None:
    """The rank that the others wait for, and by how much it differs from their median.

    A collective's kernel runs until the last rank has joined, so where all ranks ran equally
    many, the straggler spends the least time in them. Otherwise it computes the longest.
    """
    peers = _peers(trace, works)
    if len(peers) < 2:
        return None
    collectives = {work.communications for _, work in peers}
    in_step = len(collectives) == 1 and collectives != {0}
    lateness = [-work.communication_ns if in_step else work.compute_ns for _, work in peers]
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
