"""Gives imported PC samples the kernel, queue and agent of their dispatch."""

import dataclasses

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import Array, column, with_column
from wavespan.schemas.records.gpu import Dispatch, Untimed
from wavespan.schemas.records.sampling import PcSample
from wavespan.schemas.streams.keyed_table import KeyedTable
from wavespan.schemas.streams.lookup import agent_of_queue
from wavespan.schemas.streams.rewrite import filled, rewritten
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import ProcessTrace


def with_sample_dispatches(process: ProcessTrace, spill: Spill) -> ProcessTrace:
    """Join on the dispatch id. A location that several kernels share becomes one for each."""
    if PcSample not in process.events:
        return process
    catalogue = process.catalogue.copy()
    dispatches = KeyedTable(
        (column(batch, "id"), {name: column(batch, name) for name in ("kernel", "queue")})
        for kind in (Dispatch, Untimed)
        for batch in process.batches(kind, ["id", "kernel", "queue"])
    )
    if not dispatches:
        catalogue.note(
            "The PC samples come without a kernel trace, so their kernel and GPU are unknown. "
            "Record with rocprofv3's --kernel-trace too."
        )
        return dataclasses.replace(process, catalogue=catalogue)
    agent_of = agent_of_queue(catalogue)
    in_kernel: dict[int, dict[int, int]] = {}  # by the input's location, and then by kernel
    fresh_ids = iter(range(max(catalogue.locations, default=0) + 1, 1 << 32))

    def location_in(kernel: int, location: int) -> int:
        given = process.catalogue.locations.get(location)
        if given is None or given.kernel:
            return location
        ids = in_kernel.setdefault(location, {})
        if kernel not in ids:
            ids[kernel] = next(fresh_ids) if ids else location
            catalogue.add(dataclasses.replace(given, id=ids[kernel], kernel=kernel))
        return ids[kernel]

    def locations(batch: pa.RecordBatch) -> Array:
        pairs = column(batch, "kernel").astype(np.uint64) << 32 | column(batch, "location")
        distinct, places = np.unique(pairs, return_inverse=True)
        ids = [location_in(*divmod(pair, 1 << 32)) for pair in distinct.tolist()]
        located: Array = np.array(ids)[places]
        return located

    def join(batch: pa.RecordBatch) -> pa.RecordBatch:
        ids = column(batch, "dispatch")
        _, found = dispatches.lookup(ids)
        for name in ("kernel", "queue"):
            batch = filled(batch, name, found[name] * (ids != 0))
        batch = filled(batch, "agent", agent_of[column(batch, "queue")])
        return with_column(batch, "location", locations(batch))

    return dataclasses.replace(rewritten(process, PcSample, join, spill), catalogue=catalogue)
