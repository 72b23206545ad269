"""Columns that several tables have, under the titles of every version."""

import re

from wavespan.importers.readers.csv.cells import CsvColumn, Holds

AGENT_LABEL = re.compile(
    r'[\s"]*(?:(agent|gpu|cpu)?[\s_]*([0-9]{1,9})(?:\.0+)?)?\s*', re.IGNORECASE
)
OWNER = {
    "guid": CsvColumn(("Guid",), Holds.TEXT),
    "pid": CsvColumn(("Process_Id", "PID"), Holds.ID, 32),
}
_START = ("Start_Timestamp", "BeginNs")
_END = ("End_Timestamp", "EndNs", "Stop_Timestamp")
TIMES = {
    "start": CsvColumn(_START, Holds.TIME, required=True),
    "end": CsvColumn(_END, Holds.TIME, required=True),
}
OPTIONAL_TIMES = {"start": CsvColumn(_START, Holds.TIME), "end": CsvColumn(_END, Holds.TIME)}
CORRELATION = {"correlation": CsvColumn(("Correlation_Id",), Holds.ID)}
THREAD = {"thread": CsvColumn(("Thread_Id", "TID"), Holds.ID, 32)}
STREAM = {"stream": CsvColumn(("Stream_Id",), Holds.ID)}
AGENT = {"agent": CsvColumn(("Agent_Id", "GPU_ID"), Holds.TEXT, spelling=AGENT_LABEL)}
QUEUE = {"queue": CsvColumn(("Queue_Id",), Holds.ID)}
OPERATION = {"operation": CsvColumn(("Operation",), Holds.TEXT, required=True)}

SHAPE = {  # where a table has only the product of the three sizes, that stands for x
    "grid_x": CsvColumn(("Grid_Size_X", "Grid_Size", "GRD"), Holds.SIZE, 32),
    "grid_y": CsvColumn(("Grid_Size_Y",), Holds.SIZE, 32),
    "grid_z": CsvColumn(("Grid_Size_Z",), Holds.SIZE, 32),
    "workgroup_x": CsvColumn(("Workgroup_Size_X", "Workgroup_Size", "WGR"), Holds.SIZE, 16),
    "workgroup_y": CsvColumn(("Workgroup_Size_Y",), Holds.SIZE, 16),
    "workgroup_z": CsvColumn(("Workgroup_Size_Z",), Holds.SIZE, 16),
    "lds": CsvColumn(
        ("LDS_Block_Size", "Group_Segment_Size", "LDS_Per_Workgroup", "LDS"), Holds.SIZE, 32
    ),
    "scratch": CsvColumn(
        ("Scratch_Size", "Private_Segment_Size", "Scratch_Per_Workitem", "SCR"), Holds.SIZE, 32
    ),
}
DISPATCH = {
    **OPTIONAL_TIMES,
    **CORRELATION,
    **THREAD,
    **STREAM,
    **AGENT,
    **QUEUE,
    **SHAPE,
    "id": CsvColumn(("Dispatch_Id",), Holds.ID),
    "kernel": CsvColumn(("Kernel_Name",), Holds.FREE_TEXT, required=True),
    "vgprs": CsvColumn(("VGPR_Count", "Arch_VGPR", "VGPR"), Holds.SIZE, 32),
    "agprs": CsvColumn(("Accum_VGPR_Count", "Accum_VGPR"), Holds.SIZE, 32),
    "sgprs": CsvColumn(("SGPR_Count", "SGPR"), Holds.SIZE, 32),
}
