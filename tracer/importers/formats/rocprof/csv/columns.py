"""Columns that several tables have, under the titles of every version."""

from wavespan.importers.readers.csv.cells import Column, Holds

OWNER = {
    "guid": Column(("Guid",), Holds.TEXT),
    "pid": Column(("Process_Id", "PID"), Holds.ID, 32),
}
_START = ("Start_Timestamp", "BeginNs")
_END = ("End_Timestamp", "EndNs", "Stop_Timestamp")
TIMES = {
    "start": Column(_START, Holds.TIME, required=True),
    "end": Column(_END, Holds.TIME, required=True),
}
OPTIONAL_TIMES = {"start": Column(_START, Holds.TIME), "end": Column(_END, Holds.TIME)}
CORRELATION = {"correlation": Column(("Correlation_Id",), Holds.ID)}
THREAD = {"thread": Column(("Thread_Id", "TID"), Holds.ID, 32)}
STREAM = {"stream": Column(("Stream_Id",), Holds.ID)}
AGENT = {"agent": Column(("Agent_Id", "GPU_ID"), Holds.TEXT)}
QUEUE = {"queue": Column(("Queue_Id",), Holds.ID)}
OPERATION = {"operation": Column(("Operation",), Holds.TEXT, required=True)}

SHAPE = {  # where a table has only the product of the three sizes, that stands for x
    "grid_x": Column(("Grid_Size_X", "Grid_Size", "GRD"), Holds.SIZE, 32),
    "grid_y": Column(("Grid_Size_Y",), Holds.SIZE, 32),
    "grid_z": Column(("Grid_Size_Z",), Holds.SIZE, 32),
    "workgroup_x": Column(("Workgroup_Size_X", "Workgroup_Size", "WGR"), Holds.SIZE, 16),
    "workgroup_y": Column(("Workgroup_Size_Y",), Holds.SIZE, 16),
    "workgroup_z": Column(("Workgroup_Size_Z",), Holds.SIZE, 16),
    "lds": Column(
        ("LDS_Block_Size", "Group_Segment_Size", "LDS_Per_Workgroup", "LDS"), Holds.SIZE, 32
    ),
    "scratch": Column(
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
    "id": Column(("Dispatch_Id",), Holds.ID),
    "kernel": Column(("Kernel_Name",), Holds.FREE_TEXT, required=True),
    "vgprs": Column(("VGPR_Count", "Arch_VGPR", "VGPR"), Holds.SIZE, 32),
    "agprs": Column(("Accum_VGPR_Count", "Accum_VGPR"), Holds.SIZE, 32),
    "sgprs": Column(("SGPR_Count", "SGPR"), Holds.SIZE, 32),
}
