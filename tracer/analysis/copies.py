"""Time and bytes by direction, of copies and of the kernels that HIP runs as copies."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from wavespan.analysis.base import Grouping
from wavespan.analysis.columns import STATISTICS, Column, Row
from wavespan.schemas.arrow import Array, column, lengths_of, take
from wavespan.schemas.records.gpu import Copy, Direction, Dispatch
from wavespan.schemas.streams.keyed_table import Columns, KeyedTable
from wavespan.schemas.trace import ProcessTrace
from wavespan.stages.copying import copying_kernels, filling_kernels


def _copying_dispatches(process: ProcessTrace) -> Iterator[pa.RecordBatch]:
    copying = copying_kernels(process.catalogue)
    names = ["start", "end", "kernel", "correlation", "direction", "call_bytes"]
    for batch in process.batches(Dispatch, names) if copying.any() else ():
        if (chosen := take(batch.select(names), copying[column(batch, "kernel")])).num_rows:
            yield chosen


def _sized_calls(process: ProcessTrace) -> KeyedTable:
    """The calls of known size that ran as kernels, with the bytes that their copy records hold."""

    def calls() -> Iterator[tuple[Array, Columns]]:
        for batch in _copying_dispatches(process):
            ids = column(batch, "correlation")[column(batch, "call_bytes") > 0]
            if len(ids := ids[ids != 0]):
                yield ids, {name: np.zeros(len(ids), np.uint64) for name in ("recorded", "seen")}

    table = KeyedTable(calls())
    for batch in process.batches(Copy, ["correlation", "bytes"]) if table else ():
        table.add(column(batch, "correlation"), "recorded", column(batch, "bytes"))
    return table


def _copy_kernels(process: ProcessTrace) -> Iterator[tuple[Array, Array, Array, Array]]:
    """Directions, durations, bytes, and whether the size is known, if only in another row.

    A call's first kernel gets what its copy records leave of its size.
    """
    calls, filling = _sized_calls(process), filling_kernels(process.catalogue)
    for batch in _copying_dispatches(process):
        fills, stated = filling[column(batch, "kernel")], column(batch, "direction")
        # A kernel of the other sort does something else on the call's behalf.
        fits = (stated == Direction.UNKNOWN) | (fills == (stated == Direction.FILL))
        sizes = column(batch, "call_bytes") * fits
        sized = sizes > 0
        if calls:
            ids = column(batch, "correlation") * sized
            recorded = calls.lookup(ids)[1]["recorded"]
            sizes = (sizes - np.minimum(sizes, recorded)) * (calls.count(ids, "seen") <= 1)
        yield np.where(fills, Direction.FILL, stated * fits), lengths_of(batch), sizes, sized


class Copies(Grouping):
    """Bandwidth is that of the copies whose size is known."""

    name, title, by = "copies", "Copies", ("direction",)
    sums = ("bytes", "sized_ns", "kernels", "kernel_ns")
    columns = (
        Column("Direction", "direction", "term"),
        *STATISTICS,
        Column("As kernels", "kernels", "count", spare=3, unless_zero=True),
        Column("Size", "bytes", "size"),
        Column("Bandwidth", "bytes_per_s", "bandwidth"),
    )

    def add(self, process: ProcessTrace) -> None:
        add, label = self.durations.add, Direction.labels().__getitem__
        for batch in process.batches(Copy, ["start", "end", "direction", "bytes"]):
            ns, sizes = lengths_of(batch), column(batch, "bytes")
            add(column(batch, "direction"), label, ns, bytes=sizes, sized_ns=ns * (sizes > 0))
        for directions, ns, sizes, sized in _copy_kernels(process):
            add(directions, label, ns, bytes=sizes, sized_ns=ns * sized, kernels=1, kernel_ns=ns)

    def rows(self) -> list[Row]:
        rows = super().rows()
        for row in rows:
            size, ns, kernels, kernel_ns = map(row.pop, self.sums)
            row.update(bytes=size or None, bytes_per_s=size * 1e9 / ns if ns else None)
            row.update(kernels=kernels, kernel_ns=kernel_ns)
        return rows
