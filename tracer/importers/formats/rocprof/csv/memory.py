"""Tables of copies, allocations and scratch memory."""

from functools import partial

import numpy as np

from wavespan.importers.amd.vocabulary import direction_of, memory_operation_of
from wavespan.importers.formats.rocprof.csv.columns import (
    AGENT,
    CORRELATION,
    OPERATION,
    QUEUE,
    STREAM,
    THREAD,
    TIMES,
)
from wavespan.importers.formats.rocprof.csv.dispatches import agents_of
from wavespan.importers.formats.rocprof.csv.headers import CsvFile, TableType
from wavespan.importers.formats.rocprof.csv.process import CsvProcess, CsvSet
from wavespan.importers.readers.csv.cells import CsvColumn, Holds
from wavespan.schemas.records.gpu import Copy, Direction
from wavespan.schemas.records.identity import Device
from wavespan.schemas.records.memory import Allocation, MemoryOperation, Scratch

_BYTES = {"bytes": CsvColumn(("Allocation_Size", "Bytes"), Holds.SIZE)}
_COPY_FIELDS = {**TIMES, **CORRELATION, **THREAD, **_BYTES}
_COPY_COLUMNS = {
    **_COPY_FIELDS,
    **STREAM,
    "direction": CsvColumn(("Direction",), Holds.TEXT),
    "source": CsvColumn(("Source_Agent_Id",), Holds.TEXT),
    "destination": CsvColumn(("Destination_Agent_Id",), Holds.TEXT),
}
_ALLOCATION_FIELDS = {
    **_COPY_FIELDS,
    "address": CsvColumn(("Address", "Starting_Address"), Holds.ID),
}
_SCRATCH_FIELDS = {
    **TIMES,
    **THREAD,
    **_BYTES,
    "flags": CsvColumn(("Alloc_Flags",), Holds.SIZE, 32),
}
_DEVICES = {"HOST": Device.CPU, "DEVICE": Device.GPU}


def _copy_agent(process: CsvProcess, side: int, direction: str, label: str) -> int:
    return process.agent(label, _DEVICES.get(direction_of(direction).name.split("_")[side]))


def read_copies(file: CsvFile, into: CsvSet) -> None:
    """Read a memory copy trace. rocprofv3 writes no sizes."""
    for process, given in into.owned(file, _COPY_COLUMNS):
        rows = process.possible(
            given,
            source=given.map(partial(_copy_agent, process, 0), "direction", "source"),
            destination=given.map(partial(_copy_agent, process, -1), "direction", "destination"),
        )
        directions = rows.map(direction_of, "direction")
        inward = directions == Direction.HOST_TO_DEVICE
        process.add(
            Copy,
            rows.count,
            **rows.pick(*_COPY_FIELDS, "source", "destination"),
            id=process.next_ids(Copy, rows.count),
            agent=np.where(inward, rows["destination"], rows["source"]),
            stream=process.streams(file, rows),
            direction=directions,
        )


def _allocation_agent(process: CsvProcess, operation: str, label: str) -> int:
    """A free's agent is blank, or 0 as if it were the CPU: the stage finds the true one."""
    freeing = memory_operation_of(operation) in (MemoryOperation.FREE, MemoryOperation.VIRTUAL_FREE)
    return 0 if freeing or not label.strip('" ') else process.agent(label, None)


def read_allocations(file: CsvFile, into: CsvSet) -> None:
    """Read a memory allocation trace."""
    scratch_known = any(other.type is TableType.SCRATCH for other in into.files)
    for process, mixed in into.owned(file, {**_ALLOCATION_FIELDS, **OPERATION, **AGENT}):
        # `rocpd convert` lists scratch memory here too.
        scratch = mixed.map(lambda name: "SCRATCH" in name.upper(), "operation") != 0
        given = mixed.where(~scratch) if scratch_known else mixed
        agents = given.map(partial(_allocation_agent, process), "operation", "agent")
        rows = process.possible(given, agent=agents)
        fields = rows.pick(*_ALLOCATION_FIELDS, "agent")
        operations = rows.map(memory_operation_of, "operation")
        process.add(Allocation, rows.count, **fields, operation=operations)


def read_scratch(file: CsvFile, into: CsvSet) -> None:
    """Read a scratch memory trace."""
    for process, given in into.owned(file, {**_SCRATCH_FIELDS, **OPERATION, **AGENT, **QUEUE}):
        rows = process.possible(given, queue=given.map(process.queue, "agent", "queue"))
        process.add(
            Scratch,
            rows.count,
            **rows.pick(*_SCRATCH_FIELDS, "queue"),
            agent=agents_of(process, rows),
            operation=rows.map(memory_operation_of, "operation"),
        )
