"""Time and bytes by direction, of copies and of the kernels that HIP runs as copies."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from wavespan.analysis.durations import Durations, Row, Sums, slots_of
from wavespan.schemas.arrow import Array, column, take
from wavespan.schemas.records.gpu import Copy, Direction, Dispatch
from wavespan.schemas.streams.keyed_table import Columns, KeyedTable
from wavespan.schemas.trace import ProcessTrace, Trace
from wavespan.stages.copying import copying_kernels, filling_kernels


class _Copies(NamedTuple):
    directions: Array
    lengths: Array
    bytes: Array
    sized: Array  # true where `bytes` accounts for it, if only in another row


def _lengths(batch: pa.RecordBatch) -> Array:
    return np.asarray(column(batch, "end") - column(batch, "start"))


def _copy_records(process: ProcessTrace) -> Iterator[_Copies]:
    for batch in process.batches(Copy, ["start", "end", "direction", "bytes"]):
        sizes = column(batch, "bytes")
        yield _Copies(column(batch, "direction"), _lengths(batch), sizes, sizes > 0)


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


def _copy_kernels(process: ProcessTrace) -> Iterator[_Copies]:
    """A call's first kernel gets what its copy records leave of its size."""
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
        directions = np.where(fills, Direction.FILL, stated * fits)
        yield _Copies(directions, _lengths(batch), sizes, sized)


def copy_rows(trace: Trace) -> list[Row]:
    """Bandwidth is that of the copies whose size is known."""
    durations = Durations[str]()
    sizes, sized_ns, kernels, kernel_ns = Sums(), Sums(), Sums(), Sums()
    for process in trace.processes:
        for read in (_copy_records, _copy_kernels):
            for copies in read(process):
                slots = slots_of(durations, copies.directions, Direction.labels().__getitem__)
                durations.add(slots, copies.lengths)
                sizes.add(slots, copies.bytes)
                sized_ns.add(slots, copies.lengths * copies.sized)
                if read is _copy_kernels:
                    kernels.add(slots, np.ones_like(slots))
                    kernel_ns.add(slots, copies.lengths)
    rows = []
    for direction, row in durations.rows().items():
        slot = durations.slot(direction)
        size, ns = sizes[slot], sized_ns[slot]
        rows.append(
            {
                "direction": direction,
                **row,
                "bytes": size or None,
                "bytes_per_s": size * 1e9 / ns if ns else None,
                "kernels": kernels[slot],
                "kernel_ns": kernel_ns[slot],
            }
        )
    return rows
