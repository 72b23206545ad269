"""Time by kernel, and by process."""

import functools
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from wavespan.analysis.base import Grouping, Survey
from wavespan.analysis.columns import CALLS, TOTAL, Column, Row
from wavespan.analysis.durations import Sums
from wavespan.schemas.arrow import Array, column, lengths_of
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.records.gpu import Dispatch, Untimed
from wavespan.schemas.records.identity import Kernel
from wavespan.schemas.trace import ProcessTrace
from wavespan.stages.communication import Communication
from wavespan.stages.copying import copying_kernels, is_copying

COMPUTE, COPYING, COMMUNICATION = range(3)
Work = Counter[str]  # how many timed dispatches a process ran, and their summed durations


def kernel_name(catalogue: Catalogue, kernel: int) -> str:
    """The full name."""
    return catalogue.kernels.get(kernel, Kernel()).name or "unknown kernel"


def with_purpose(process: ProcessTrace, *names: str) -> Iterator[tuple[pa.RecordBatch, Array]]:
    """Batches of dispatches, and whether each is `COMPUTE`, `COPYING` or `COMMUNICATION`."""
    communication, copying = Communication(process.catalogue), copying_kernels(process.catalogue)
    for batch in process.batches(Dispatch, ["start", "end", *names, *Communication.COLUMNS]):
        others = copying[column(batch, "kernel")].astype(np.uint8)
        yield batch, np.where(communication.rows(batch), COMMUNICATION, others)


class Kernels(Grouping):
    name, title, by, sums = "kernels", "Kernels", ("name",), ("untimed",)
    columns = (
        Column("Kernel", "name", "kernel"),
        CALLS,
        TOTAL,
        Column("Share", "share", "share"),
        Column("Mean", "mean_ns", "duration"),
        Column("Min", "min_ns", "duration", spare=2),
        Column("p50", "p50_ns", "duration", spare=5),
        Column("p90", "p90_ns", "duration", spare=6),
        Column("p99", "p99_ns", "duration", spare=4),
        Column("Max", "max_ns", "duration", spare=1),
        Column("Std dev", "stddev_ns", "duration", spare=3),
    )
    timed = ("total_ns", "share")

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self.works: list[tuple[ProcessTrace, Work]] = []

    def add(self, process: ProcessTrace) -> None:
        name = functools.cache(functools.partial(kernel_name, process.catalogue))
        work, ns = Work(), Sums()
        for batch, purposes in with_purpose(process):
            self.durations.add(column(batch, "kernel"), name, lengths := lengths_of(batch))
            ns.add(purposes, lengths)
            work.update(dispatches=len(lengths), collectives=int((purposes == COMMUNICATION).sum()))
        work.update(compute_ns=ns[COMPUTE], copying_ns=ns[COPYING])
        work.update(communication_ns=ns[COMMUNICATION])
        self.works.append((process, work))
        for batch in process.batches(Untimed, ["kernel"]):
            self.durations.add(column(batch, "kernel"), name, untimed=1)

    def rows(self) -> list[Row]:
        rows = super().rows()
        for row in rows:
            row.update(calls=row["calls"] + row["untimed"], copying=is_copying(row["name"]))
        return sorted(rows, key=lambda row: (-row["total_ns"], -row["calls"]))
