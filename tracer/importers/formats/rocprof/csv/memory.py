"""Tables of copies, allocations and scratch memory."""

from functools import partial

import numpy as np

from wavespan.importers.amd.scratch import queue_without_agent
from wavespan.importers.amd.vocabulary import direction_of, memory_operation_of
from wavespan.importers.builder import ImportBuilder
from wavespan.importers.formats.rocprof.csv.agents import agent_of, queue_of
from wavespan.importers.formats.rocprof.csv.columns import (
    AGENT,
    CORRELATION,
    OPERATION,
    QUEUE,
    STREAM,
    THREAD,
    TIMES,
)
from wavespan.importers.formats.rocprof.csv.dispatches import resolve_streams
from wavespan.importers.formats.rocprof.csv.headers import CsvFile, TableType
from wavespan.importers.formats.rocprof.csv.processes import CsvSet
from wavespan.importers.readers.csv.cells import CsvColumn, Holds
from wavespan.schemas.records.gpu import Copy, Direction
from wavespan.schemas.records.identity import Device
from wavespan.schemas.records.memory import Allocation, MemoryOperation, Scratch
from wavespan.schemas.streams.lookup import agent_of_queue

_COMMON = {**TIMES, **THREAD, "bytes": CsvColumn(("Allocation_Size", "Bytes"), Holds.SIZE)}
_COPY_COLUMNS = {
    **_COMMON,
    **CORRELATION,
    **STREAM,
    "direction": CsvColumn(("Direction",), Holds.TEXT),
    "source": AGENT["agent"]._replace(titles=("Source_Agent_Id",)),
    "destination": AGENT["agent"]._replace(titles=("Destination_Agent_Id",)),
}
_ALLOCATION_COLUMNS = {
    **_COMMON,
    **CORRELATION,
    "address": CsvColumn(("Address", "Starting_Address"), Holds.ID),
}
_SCRATCH_COLUMNS = {**_COMMON, "flags": CsvColumn(("Alloc_Flags",), Holds.SIZE, 32)}
_DEVICES = {"HOST": Device.CPU, "DEVICE": Device.GPU}


def _copy_agent(process: ImportBuilder, side: int, direction: str, label: str) -> int:
    return agent_of(process, label, _DEVICES.get(direction_of(direction).name.split("_")[side]))


def read_copies(file: CsvFile, into: CsvSet) -> None:
    """Read a memory copy trace. rocprofv3 writes no sizes."""
    for process, rows in into.owned(file, _COPY_COLUMNS):
        for side, end in ((0, "source"), (-1, "destination")):
            rows[end] = rows.map(partial(_copy_agent, process, side), "direction", end)
        rows.translate("direction", direction_of)
        inward = rows["direction"] == Direction.HOST_TO_DEVICE
        rows["agent"] = np.where(inward, rows["destination"], rows["source"])
        resolve_streams(file, process, rows)
        process.add_columns(Copy, rows)


def _allocation_agent(process: ImportBuilder, operation: str, label: str) -> int:
    """A free's agent is blank, or 0 as if it were the CPU: the stage finds the true one."""
    freeing = memory_operation_of(operation) in (MemoryOperation.FREE, MemoryOperation.VIRTUAL_FREE)
    return 0 if freeing or not label.strip('" ') else agent_of(process, label, None)


def read_allocations(file: CsvFile, into: CsvSet) -> None:
    """Read a memory allocation trace."""
    scratch_known = any(other.type is TableType.SCRATCH for other in into.files)
    for process, mixed in into.owned(file, {**_ALLOCATION_COLUMNS, **OPERATION, **AGENT}):
        # `rocpd convert` lists scratch memory here too.
        scratch = mixed.map(lambda name: "SCRATCH" in name.upper(), "operation") != 0
        rows = mixed.where(~scratch) if scratch_known else mixed
        rows["agent"] = rows.map(partial(_allocation_agent, process), "operation", "agent")
        rows.translate("operation", memory_operation_of)
        process.add_columns(Allocation, rows)


def _scratch_queue(process: ImportBuilder, label: str, number: int) -> int:
    named = label.strip('" ')
    return queue_of(process, label, number) if named else queue_without_agent(process, number)


def read_scratch(file: CsvFile, into: CsvSet) -> None:
    """Read a scratch memory trace."""
    for process, rows in into.owned(file, {**_SCRATCH_COLUMNS, **OPERATION, **AGENT, **QUEUE}):
        rows.translate("operation", memory_operation_of)
        rows["queue"] = rows.map(partial(_scratch_queue, process), "agent", "queue")
        rows["agent"] = agent_of_queue(process.catalogue)[rows["queue"]]
        process.add_columns(Scratch, rows)
