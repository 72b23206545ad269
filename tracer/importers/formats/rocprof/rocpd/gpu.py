"""Dispatches, counter values, copies and memory events, which are read column by column."""

import functools

from wavespan.importers.amd.scratch import queue_without_agent
from wavespan.importers.amd.vocabulary import direction_of
from wavespan.importers.formats.rocprof.rocpd.tables import EventQuery, ProcessTables
from wavespan.importers.readers.column_batch import ColumnBatch
from wavespan.importers.readers.sqlite.query import Query, or_none, row_unless_finite
from wavespan.schemas.losses import COUNTER_WITHOUT_VALUE
from wavespan.schemas.records.gpu import Copy, CounterValue, Dispatch, Untimed
from wavespan.schemas.records.memory import Allocation, MemoryOperation, Scratch
from wavespan.schemas.streams.lookup import agent_of_queue

_SHAPE = {
    **{f"grid_{axis}": f"grid_size_{axis}" for axis in "xyz"},
    **{f"workgroup_{axis}": f"workgroup_size_{axis}" for axis in "xyz"},
    "lds": "group_segment_size",
    "scratch": "private_segment_size",
}


def dispatch_identity(events: EventQuery) -> dict[str, str]:
    """SQL for what `identify_dispatches` needs."""
    return {
        "id": events.table["dispatch_id"],
        "kernel": or_none(events.table["kernel_id"]),
        "agent": or_none(events.place("agent_id")),
        "queue": events.place("queue_id"),
    }


def identify_dispatches(tables: ProcessTables, batch: ColumnBatch) -> None:
    """Replace the database's kernel and queue ids with ours."""
    batch.translate("kernel", tables.process.symbol)
    batch["queue"] = batch.map(tables.process.queue, "agent", "queue")


def add_dispatches(tables: ProcessTables) -> None:
    """Those of a counter run may have no times."""
    events = EventQuery(tables, "kernel_dispatch")
    wanted = events.span() | dispatch_identity(events)
    wanted["stream"] = or_none(events.place("stream_id"))
    wanted |= {ours: events.table[theirs] for ours, theirs in _SHAPE.items()}
    for batch in events.checked(Dispatch, wanted):
        identify_dispatches(tables, batch)
        batch.translate("thread", tables.thread)
        batch.translate("stream", tables.stream)
        untimed = (batch["start"] == 0) & (batch["end"] == 0)
        tables.process.add_columns(Dispatch, batch.where(~untimed))
        tables.process.add_columns(Untimed, batch.where(untimed))


def add_counter_values(tables: ProcessTables) -> None:
    """A value belongs to the dispatch that has the same event."""
    if not tables.has_rows("pmc_event"):
        return
    process = tables.process
    values = Query(tables.database, tables.table("pmc_event"))
    events = EventQuery(tables, "kernel_dispatch")
    known = dispatch_identity(events) | {"start": events.time("start"), "end": events.time("end")}
    known["dispatch"], known["id"] = known["id"], events.table["event_id"]
    dispatch = values.join(events.stored(known), values.table["event_id"])
    wanted = {name: dispatch[name] for name in ("start", "end", "dispatch")}
    wanted |= {name: or_none(dispatch[name]) for name in ("kernel", "agent")}
    wanted |= {"name": or_none(values.table["pmc_id"]), "found": f"{dispatch['id']} IS NOT NULL"}
    wanted["faulty_row"] = row_unless_finite(values.table, "value")

    @functools.cache
    def name_of(counter: int) -> int:
        unnamed = f"counter {counter}" if counter >= 0 else "(unnamed counter)"
        return process.name(tables.string(counter, "info_pmc", "name") or unnamed)

    for batch in values.columns(wanted, {"value": values.table["value"]}):
        found = batch["found"] != 0
        if tables.shared_by is None:
            process.count_unsupported("counter value of no dispatch", int((~found).sum()))
        if (faulty := found & (batch["faulty_row"] != 0)).any():
            place = f"table {tables.table('pmc_event')}, row {batch['faulty_row'][faulty][0]}"
            tables.database.faults.locate(COUNTER_WITHOUT_VALUE, place, "its value is no number")
            process.catalogue.count_loss(COUNTER_WITHOUT_VALUE, int(faulty.sum()))
        kept = batch.where(found & ~faulty)
        kept.translate("name", name_of)
        kept.translate("kernel", process.symbol)
        kept.translate("agent", process.gpu)
        process.add_columns(CounterValue, kept)


def add_copies(tables: ProcessTables) -> None:
    """A copy's name gives its direction."""
    process, events = tables.process, EventQuery(tables, "memory_copy")
    wanted = events.span() | {
        "bytes": events.table["size"],
        "source": or_none(events.table["src_agent_id"]),
        "destination": or_none(events.table["dst_agent_id"]),
        "stream": or_none(events.place("stream_id")),
        "direction": events.table["name_id"],
    }
    for batch in events.checked(Copy, wanted):
        for end in ("source", "destination"):
            batch.translate(end, process.agent)
        batch["agent"] = batch.map(process.copy_agent, "source", "destination")
        batch.translate("thread", tables.thread)
        batch.translate("stream", tables.stream)
        batch.translate("direction", lambda name: direction_of(tables.string(name)))
        process.add_columns(Copy, batch)


def _operation_sql(kind: str, level: str) -> str:
    def either(virtual: MemoryOperation, real: MemoryOperation) -> str:
        return f"CASE {level} WHEN 'VIRTUAL' THEN {virtual:d} ELSE {real:d} END"

    taken = either(MemoryOperation.VIRTUAL_ALLOCATE, MemoryOperation.ALLOCATE)
    freed = either(MemoryOperation.VIRTUAL_FREE, MemoryOperation.FREE)
    return (
        f"CASE {kind} WHEN 'ALLOC' THEN {taken} WHEN 'REALLOC' THEN {taken} "
        f"WHEN 'FREE' THEN {freed} WHEN 'RECLAIM' THEN {MemoryOperation.RECLAIM:d} END"
    )


def add_memory_events(tables: ProcessTables) -> None:
    """Allocations and scratch memory share a table."""
    process, events = tables.process, EventQuery(tables, "memory_allocate")
    row = events.table
    wanted = events.span() | {
        "address": row["address"],
        "bytes": row["size"],
        "agent": or_none(events.place("agent_id")),
        "queue": events.place("queue_id"),
        "operation": _operation_sql(row["type"], row["level"]),
        "is_scratch": f"{row['level']} = 'SCRATCH'",
        "flags": f"CASE WHEN json_valid({row['extdata']}) "
        f"THEN json_extract({row['extdata']}, '$.flags') END",
    }

    def queue_of(agent: int, number: int) -> int:
        return process.queue(agent, number) if agent >= 0 else queue_without_agent(process, number)

    for batch in events.checked(Allocation, wanted):
        batch.translate("thread", tables.thread)
        is_scratch = batch["is_scratch"] != 0
        allocations, scratch = batch.where(~is_scratch), batch.where(is_scratch)
        allocations.translate("agent", process.agent)
        process.add_columns(Allocation, allocations)
        scratch["queue"] = scratch.map(queue_of, "agent", "queue")
        scratch["agent"] = agent_of_queue(process.catalogue)[scratch["queue"]]
        process.add_columns(Scratch, scratch)
