"""Kernels, copies and the driver's events, which share one table, and the kernels' counters."""

import re
from collections.abc import Iterator

import numpy as np

from wavespan.importers.amd.vocabulary import direction_of, kfd_event_of
from wavespan.importers.builder import ImportBuilder
from wavespan.importers.formats.rpd.calls import CallTables
from wavespan.importers.formats.rpd.recording import RpdFile
from wavespan.importers.readers.column_batch import ColumnBatch
from wavespan.importers.readers.sqlite.query import Query, or_none, row_unless_finite
from wavespan.schemas.arrow import Array
from wavespan.schemas.losses import COUNTER_WITHOUT_VALUE
from wavespan.schemas.records.driver import KfdEvent
from wavespan.schemas.records.gpu import Copy, CounterValue, Dispatch
from wavespan.schemas.streams.keyed_table import Columns, KeyedTable

_KERNEL_TYPES = ("KernelExecution", "Task")  # a task is a kernel that a graph launched
_COPY_TYPE = re.compile("copy|fill|memory_copy|memcpy|memset", re.IGNORECASE)
_OTHER, _KERNEL, _COPY, _DRIVER = range(4)


def _sort_of(name: str) -> int:
    if name in _KERNEL_TYPES:
        return _KERNEL
    return _COPY if _COPY_TYPE.match(name) else _DRIVER if name.startswith("kfd_") else _OTHER


def _links(rpd: RpdFile) -> Iterator[tuple[Array, Columns]]:
    query = Query(rpd.database, "rocpd_api_ops")
    for rows in query.columns({"op": query.table["op_id"], "call": query.table["api_id"]}):
        yield rows["op"], {"call": rows["call"]}


def _described(table: KeyedTable, batch: ColumnBatch) -> Array:
    """Add what the table says of each row's call. Returns its stream, or -1."""
    found, details = table.lookup(batch["correlation"])
    streams = np.where(found, details.pop("stream", 0), -1)
    batch.arrays.update(details)
    return streams


def _add_details(
    process: ImportBuilder, batch: ColumnBatch, own: KeyedTable, other: KeyedTable
) -> None:
    """A copy may run as a kernel, and then only the other table has its stream."""
    streams = _described(own, batch)
    if len(lacking := np.flatnonzero(streams < 0)):
        streams[lacking] = _described(
            other, ColumnBatch({"correlation": batch["correlation"][lacking]})
        )
    batch["stream"] = streams
    batch.translate("stream", lambda number: process.stream(number) if number >= 0 else 0)


def _add_dispatches(
    rpd: RpdFile, calls: CallTables, process: ImportBuilder, batch: ColumnBatch
) -> None:
    _add_details(process, batch, calls.launches, calls.copies)
    # The tracer that builds on rocprofiler-sdk reads the grid from the packet.
    for axis in "xyz" if calls.launches and process not in calls.traced_by_sdk else "":
        sizes = np.where(batch["in_items"], 1, batch[f"workgroup_{axis}"])
        grid = batch[f"grid_{axis}"].astype(np.int64) * sizes
        batch[f"grid_{axis}"] = grid * (grid >> 32 == 0)
    batch["kernel"] = rpd.by_string(process.kernel, batch["description"])
    batch["queue"] = batch.map(process.queue, "gpu", "queue")
    process.add_columns(Dispatch, batch)


def _add_copies(
    rpd: RpdFile, calls: CallTables, process: ImportBuilder, batch: ColumnBatch
) -> None:
    def direction(kind: int, description: int) -> int:
        return direction_of(rpd.string(kind)) or direction_of(rpd.string(description))

    _add_details(process, batch, calls.copies, calls.launches)
    batch["agent"] = batch.map(process.gpu, "gpu")
    batch["direction"] = batch.map(direction, "type", "description")
    process.add_columns(Copy, batch)


def _add_driver_events(rpd: RpdFile, process: ImportBuilder, batch: ColumnBatch) -> None:
    batch["agent"] = batch.map(process.gpu, "gpu")
    batch["event"] = rpd.by_string(kfd_event_of, batch["type"])
    batch.set_texts("detail", list(map(rpd.string, batch["description"].tolist())))
    process.add_columns(KfdEvent, batch)


def add_operations(rpd: RpdFile, calls: CallTables) -> None:
    """Each belongs to the process of its call."""
    links, query = KeyedTable(_links(rpd)), Query(rpd.database, "rocpd_op")
    op = query.table
    wanted = {name: op[name] for name in ("id", "start", "end")}
    wanted |= {"gpu": or_none(op["gpuId"]), "queue": op["queueId"]}
    wanted |= {"type": op["opType_id"], "description": op["description_id"]}
    for rows in query.columns(wanted):
        rpd.check_times("rocpd_op", rows)
        linked, link = links.lookup(rows["id"])
        call_ids = link.get("call", np.zeros(rows.count, np.int64))
        found, call = calls.calls.lookup(call_ids)
        found &= linked
        rows["correlation"] = call_ids * found
        rows["in_items"] = found * call.get("in_items", 0)
        rows["pid"] = np.where(found, call.get("pid", 0), rpd.owners(rows["id"]))
        for process, batch in rpd.by_process(rows):
            sorts = rpd.by_string(_sort_of, batch["type"])
            _add_driver_events(rpd, process, batch.where(sorts == _DRIVER))
            _add_dispatches(rpd, calls, process, batch.where(sorts == _KERNEL))
            _add_copies(rpd, calls, process, batch.where(sorts == _COPY))
            for (kind,), others in batch.where(sorts == _OTHER).split("type"):
                process.count_unsupported(rpd.string(kind), others.count)


def add_counter_values(rpd: RpdFile) -> None:
    """A value belongs to the dispatch that it names."""
    query = Query(rpd.database, "rocpd_counter")
    op = query.join("rocpd_op", query.table["op_id"])
    wanted = {"start": op["start"], "end": op["end"], "dispatch": op["id"]}
    wanted |= {"gpu": or_none(op["gpuId"]), "faulty_row": row_unless_finite(query.table, "value")}
    wanted |= {"kernel": op["description_id"], "name": query.table["name_id"]}
    for rows in query.columns(wanted, {"value": query.table["value"]}):
        rows["pid"] = rpd.owners(rows["dispatch"])
        for process, batch in rpd.by_process(rows):
            found = batch["dispatch"] != 0
            process.count_unsupported("counter value of no dispatch", int((~found).sum()))
            if (faulty := found & (batch["faulty_row"] != 0)).any():
                place = f"row {batch['faulty_row'][faulty][0]} of rocpd_counter"
                rpd.faults.locate(COUNTER_WITHOUT_VALUE, place, "its value is no number")
                process.catalogue.count_loss(COUNTER_WITHOUT_VALUE, int(faulty.sum()))
            kept = batch.where(found & ~faulty)
            kept["name"] = rpd.by_string(process.name, kept["name"])
            kept["kernel"] = rpd.by_string(process.kernel, kept["kernel"])
            kept["agent"] = kept.map(process.gpu, "gpu")
            process.add_columns(CounterValue, kept)
