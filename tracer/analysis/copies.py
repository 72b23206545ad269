"""Time and bytes by direction, of copies and of the kernels that HIP runs as copies."""

from collections.abc import Iterator

import numpy as np

from wavespan.analysis.base import Grouping
from wavespan.analysis.columns import STATISTICS, Column, Row
from wavespan.analysis.utilisation import Utilisation
from wavespan.schemas.arrow import Array, column, lengths_of
from wavespan.schemas.records.gpu import Copy, Direction
from wavespan.schemas.streams.backlog import Backlog
from wavespan.schemas.streams.keyed_table import Columns, KeyedTable
from wavespan.schemas.trace import ProcessTrace
from wavespan.stages.copying import copying_kernels

_DIRECTIONS = Direction.labels()


def _sized_calls(process: ProcessTrace, kernels: Backlog) -> KeyedTable:
    """The calls of known size that ran as kernels, with the bytes that their copy records hold."""

    def calls() -> Iterator[tuple[Array, Columns]]:
        for batch in kernels:
            if len(ids := batch["correlation"][batch["correlation"] != 0]):
                yield ids, {name: np.zeros(len(ids), np.uint64) for name in ("recorded", "seen")}

    table = KeyedTable(calls())
    for batch in process.batches(Copy, ["correlation", "bytes"]) if table else ():
        table.add(column(batch, "correlation"), "recorded", column(batch, "bytes"))
    return table


def _own_bytes(calls: KeyedTable, kernels: Columns) -> Array:
    """A call's first kernel gets what its copy records leave of its size."""
    ids, sizes = kernels["correlation"], kernels["bytes"]
    if not calls:
        return sizes
    recorded = calls.lookup(ids)[1]["recorded"]
    return np.asarray((sizes - np.minimum(sizes, recorded)) * (calls.count(ids, "seen") <= 1))


class Copies(Grouping):
    """Bandwidth is that of the copies whose size is known."""

    name, title, by = "copies", "Copies", ("direction",)
    sums = ("bytes", "sized_ns", "records", "record_ns")
    columns = (
        Column("Direction", "direction", "term"),
        *STATISTICS,
        Column("As kernels", "kernels", "count", spare=3, unless_zero=True),
        Column("Size", "bytes", "size"),
        Column("Bandwidth", "bytes_per_s", "bandwidth"),
    )

    def add(self, process: ProcessTrace) -> None:
        add, label = self.durations.add, _DIRECTIONS.__getitem__
        for batch in process.batches(Copy, ["start", "end", "direction", "bytes"]):
            ns, sizes = lengths_of(batch), column(batch, "bytes")
            sums = {"bytes": sizes, "sized_ns": ns * (sizes > 0), "record_ns": ns}
            add(column(batch, "direction"), label, ns, records=1, **sums)
        if not copying_kernels(process.catalogue).any():
            return
        kernels = self.survey.of(Utilisation).copy_kernels[id(process)]
        for rows in kernels.every:
            add(rows["direction"], label, rows["ns"])
        calls = _sized_calls(process, kernels.sized)
        for rows in kernels.sized:
            add(rows["direction"], label, bytes=_own_bytes(calls, rows), sized_ns=rows["ns"])

    def rows(self) -> list[Row]:
        rows = super().rows()
        for row in rows:
            size, ns, records, record_ns = map(row.pop, self.sums)
            row.update(bytes=size or None, bytes_per_s=size * 1e9 / ns if ns else None)
            row.update(kernels=row["calls"] - records, kernel_ns=row["total_ns"] - record_ns)
        return rows
