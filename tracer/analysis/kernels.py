"""Time by kernel, and by process."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from wavespan.analysis.durations import Durations, Row, Sums
from wavespan.schemas.arrow import column
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.records.gpu import Dispatch, Untimed
from wavespan.schemas.records.identity import Kernel
from wavespan.schemas.trace import Trace
from wavespan.stages.communication import Communication
from wavespan.stages.copying import copying_kernels, is_copying


def kernel_name(catalogue: Catalogue, kernel: int) -> str:
    """The full name."""
    return catalogue.kernels.get(kernel, Kernel()).name or "unknown kernel"


@dataclass
class Work:
    """One process's timed dispatches. Times are sums of durations."""

    dispatches: int = 0
    compute_ns: int = 0
    communications: int = 0
    communication_ns: int = 0
    copying_ns: int = 0


def kernel_figures(trace: Trace) -> tuple[list[Row], list[Work]]:
    """A row per kernel name, the largest total first, and each process's work."""
    durations, untimed, works = Durations[str](), Counter[str](), []
    for process in trace.processes:
        catalogue, work, times = process.catalogue, Work(), Sums()
        names = [kernel_name(catalogue, n) for n in range(max(catalogue.kernels, default=0) + 1)]
        slots = np.array([durations.slot(name) for name in names])
        communication, copying = Communication(catalogue), copying_kernels(catalogue)
        for batch in process.batches(Dispatch, ["start", "end", *Communication.COLUMNS]):
            lengths = column(batch, "end") - column(batch, "start")
            durations.add(slots[column(batch, "kernel")], lengths)
            communicating = communication.rows(batch)
            times.add(np.where(communicating, 2, copying[column(batch, "kernel")]), lengths)
            work.dispatches += batch.num_rows
            work.communications += int(np.count_nonzero(communicating))
        work.compute_ns, work.copying_ns, work.communication_ns = times[0], times[1], times[2]
        works.append(work)
        for batch in process.batches(Untimed, ["kernel"]):
            untimed.update(names[kernel] for kernel in column(batch, "kernel").tolist())
    rows = [
        {
            "name": name,
            **row,
            "calls": row["calls"] + untimed[name],
            "untimed": untimed[name],
            "copying": is_copying(name),
        }
        for name, row in durations.rows().items()
        if row["calls"] or untimed[name]
    ]
    return sorted(rows, key=lambda row: (-row["total_ns"], -row["calls"])), works
