"""Ties imported GPU work to the calls that caused it, so that no exporter needs a join.

Our own collector does this at launch. Other profilers only give both sides a correlation id.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import Array, column, take, with_column
from wavespan.schemas.records.gpu import Copy, Dispatch
from wavespan.schemas.records.host import Call, Collective
from wavespan.schemas.streams.keyed_table import Columns, KeyedTable
from wavespan.schemas.streams.rewrite import filled, rewritten
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import ProcessTrace
from wavespan.stages.communication import Communication
from wavespan.stages.copying import copying_kernels
from wavespan.stages.framework_collectives import collective_details, with_framework_collectives

_CAUSES = (Call, Collective)
_EFFECTS = (Dispatch, Copy)


def _calls(process: ProcessTrace) -> Iterator[tuple[Array, Columns]]:
    wanted = ["start", "correlation", "thread", "stream", "bytes"]
    for kind in _CAUSES:
        for batch in process.batches(kind, wanted):
            calls = take(batch.select(wanted), column(batch, "correlation") != 0)
            yield (
                column(calls, "correlation"),
                {
                    "launch": column(calls, "start"),
                    "thread": column(calls, "thread"),
                    "stream": column(calls, "stream"),
                    "call_bytes": column(calls, "bytes") * (kind is Call),
                    "operations": np.zeros(calls.num_rows, np.uint32),
                },
            )


def _collectives_of(process: ProcessTrace, thread: int) -> Iterator[tuple[Array, Columns]]:
    for batch in process.batches(Collective, ["start", "end", "correlation", "thread"]):
        own = take(batch, column(batch, "thread") == thread)
        yield column(own, "start"), {"until": column(own, "end"), "id": column(own, "correlation")}


def _with_numbered_operators(process: ProcessTrace, spill: Spill) -> ProcessTrace:
    """Operators that are collectives get the correlation ids after the highest."""
    if not (details := collective_details(process.catalogue)):
        return process
    batches = (b for kind in (Call, *_EFFECTS) for b in process.batches(kind, ["correlation"]))
    last = max(column(batch, "correlation").max() for batch in batches)

    def number(batch: pa.RecordBatch) -> pa.RecordBatch:
        nonlocal last
        chosen = np.isin(column(batch, "detail"), list(details))
        ids = last + np.cumsum(chosen, dtype=np.uint64)
        last = ids[-1]
        return filled(batch, "correlation", ids * chosen)

    return rewritten(process, Call, number, spill)


def _with_collectives(process: ProcessTrace, spill: Spill) -> ProcessTrace:
    """A kernel carries out the collective inside which its thread launched it.

    An operator may copy and convert as well, so its kernels must also have a collective's name.
    """
    caller = with_framework_collectives(process)
    by_name = None if caller is process else Communication(process.catalogue)
    threads = {
        thread
        for batch in caller.batches(Collective, ["thread"])
        for thread in np.unique(column(batch, "thread")).tolist()
    }
    tables = {thread: KeyedTable(_collectives_of(caller, thread)) for thread in threads}

    def tie(batch: pa.RecordBatch) -> pa.RecordBatch:
        ids = np.zeros(batch.num_rows, np.uint64)
        for thread, table in tables.items():
            rows = np.flatnonzero(column(batch, "thread") == thread)
            launches = column(batch, "launch")[rows]
            _, latest = table.lookup(launches, exact=False)
            ids[rows] = np.where(launches <= latest["until"], latest["id"], 0)
        if by_name:
            ids = ids * by_name.rows(column(batch, "kernel"), column(batch, "collective"))
        return filled(batch, "collective", ids)

    return rewritten(process, Dispatch, tie, spill) if tables else process


def correlate(process: ProcessTrace, spill: Spill) -> ProcessTrace:
    """Fill `ordinal` and `operations`, and what is missing of launch, thread, stream, collective.

    A call's dispatches are numbered by start, and then its copies. Kernels that copy or fill also
    get `call_bytes`.
    """
    if not any(kind in process.events for kind in _EFFECTS):
        return process
    calls = KeyedTable(_calls(process))
    if not calls:
        return process

    copying = copying_kernels(process.catalogue)

    def tie_effects(batch: pa.RecordBatch) -> pa.RecordBatch:
        ids = column(batch, "correlation")
        _, causes = calls.lookup(ids)
        for name in ("launch", "thread", "stream"):
            batch = filled(batch, name, causes[name])
        if "call_bytes" in batch.schema.names and copying.any():
            sizes = causes["call_bytes"] * copying[column(batch, "kernel")]
            batch = filled(batch, "call_bytes", sizes)
        return with_column(batch, "ordinal", calls.count(ids, "operations"))

    def tie_causes(batch: pa.RecordBatch) -> pa.RecordBatch:
        _, entered = calls.lookup(column(batch, "correlation"))
        itself = entered["launch"] == column(batch, "start")  # damaged input may repeat an id
        return with_column(batch, "operations", entered["operations"] * itself)

    for effect in _EFFECTS:
        process = rewritten(process, effect, tie_effects, spill)
    for cause in _CAUSES:
        process = rewritten(process, cause, tie_causes, spill)
    return _with_collectives(_with_numbered_operators(process, spill), spill)
