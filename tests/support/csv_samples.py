"""A small run as rocprofv3 writes it: two GPUs, and every kind of table."""

import re

T = 8_109_700_000_000_000  # ns since boot, close to what a double still holds exactly
GEMM = "void gemm<float, 4>(float*, char const*)"

AGENTS = """\
"Node_Id","Logical_Node_Id","Agent_Type","Wave_Front_Size","Cu_Count","Location_Id","Domain",\
"Hive_Id","Gpu_Id","Name","Product_Name"
0,0,"CPU",0,64,0,0,0,0,"Some CPU","Some CPU"
4,1,"GPU",64,304,3072,0,18446744073709551615,111,"gfx942","Big GPU"
5,2,"GPU",32,64,17153,1,0,222,"gfx1201","Small GPU"
"""
KERNELS = f"""\
"Kind","Agent_Id","Queue_Id","Stream_Id","Thread_Id","Dispatch_Id","Kernel_Id","Kernel_Name",\
"Correlation_Id","Start_Timestamp","End_Timestamp","LDS_Block_Size","Scratch_Size","VGPR_Count",\
"Accum_VGPR_Count","SGPR_Count","Workgroup_Size_X","Workgroup_Size_Y","Workgroup_Size_Z",\
"Grid_Size_X","Grid_Size_Y","Grid_Size_Z"
"KERNEL_DISPATCH","Agent 2",16,3,71,2,9,"fill.kd",12,{T + 301},{T + 333},0,0,8,0,16,64,1,1,640,1,1
"KERNEL_DISPATCH","Agent 1",1,0,70,1,8,"{GEMM}",11,{T + 101},{T + 203},512,4,32,4,48,8,4,2,80,40,20
"KERNEL_DISPATCH","Agent 2",16,3,71,3,9,"fill.kd",12,{T + 401},{T + 437},0,0,8,0,16,64,1,1,640,1,1
"""
CALL_HEADER = """\
"Domain","Function","Process_Id","Thread_Id","Correlation_Id","Start_Timestamp","End_Timestamp"
"""
CALLS = f"""{CALL_HEADER}\
"HIP_RUNTIME_API_EXT","hipLaunchKernel",70,70,11,{T + 11},{T + 21}
"HIP_RUNTIME_API_EXT","hipGraphLaunch",70,71,12,{T + 31},{T + 41}
"HIP_RUNTIME_API_EXT","hipMemcpy",70,70,13,{T + 501},{T + 601}
"""
COPIES = f"""\
"Kind","Direction","Stream_Id","Source_Agent_Id","Destination_Agent_Id","Correlation_Id",\
"Start_Timestamp","End_Timestamp"
"MEMORY_COPY","MEMORY_COPY_HOST_TO_DEVICE",0,"Agent 0","Agent 2",13,{T + 511},{T + 551}
"MEMORY_COPY","MEMORY_COPY_DEVICE_TO_DEVICE",0,"Agent 1","Agent 2",13,{T + 561},{T + 591}
"""


def later(table, ns):
    """The table of another run, which began so much later."""
    return re.sub(r"\d{16}\b", lambda time: str(int(time[0]) + ns), table)


def write_set(folder, prefix="70", **tables):
    """Write a file for each keyword, such as `kernel_trace=KERNELS`, and return the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for kind, text in tables.items():
        (folder / f"{prefix}_{kind}.csv").write_text(text)
    return folder


def write_run(folder, prefix="70", ns=0):
    timed = {"kernel_trace": KERNELS, "hip_api_trace": CALLS, "memory_copy_trace": COPIES}
    tables = {kind: later(table, ns) for kind, table in timed.items()}
    return write_set(folder, prefix, agent_info=AGENTS, **tables)
