import pytest

from support.csv_samples import (
    AGENTS,
    CALL_HEADER,
    CALLS,
    COPIES,
    GEMM,
    KERNELS,
    T,
    later,
    write_run,
    write_set,
)
from support.records import records
from wavespan.pipeline import gather
from wavespan.schemas.errors import InputError
from wavespan.schemas.records.driver import KfdEvent, KfdEventType
from wavespan.schemas.records.gpu import Copy, CounterValue, Direction, Dispatch, Untimed
from wavespan.schemas.records.host import Api, Call, Collective, Marker, MarkerStyle
from wavespan.schemas.records.identity import Device
from wavespan.schemas.records.memory import Allocation, Scratch
from wavespan.schemas.records.sampling import InstructionType, PcSample, SamplingMethod, StallReason

COUNTER_HEADER = (
    "Correlation_Id,Dispatch_Id,Agent_Id,Queue_Id,Process_Id,Thread_Id,Grid_Size,Kernel_Name,"
    "Counter_Name,Counter_Value"
)


@pytest.fixture
def read(tmp_path):
    return lambda **tables: gather([write_set(tmp_path, **tables)])


def test_a_set_is_one_process_with_its_launches(tmp_path):
    trace = gather([write_run(tmp_path)])
    assert [process.catalogue.process.pid for process in trace.processes] == [70]
    gemm, first, second = records(trace, Dispatch)
    assert (gemm.start, gemm.end, gemm.launch, gemm.id) == (T + 101, T + 203, T + 11, 1)
    assert (gemm.kernel.name, gemm.kernel.vgprs, gemm.kernel.agprs) == (GEMM, 32, 4)
    assert (gemm.grid_x, gemm.grid_y, gemm.grid_z, gemm.workgroup_y) == (80, 40, 20, 4)
    assert (gemm.lds, gemm.scratch, gemm.stream.number, gemm.thread) == (512, 4, 0, 70)
    assert (first.kernel.name, first.ordinal, second.ordinal) == ("fill", 1, 2)
    gpu = first.queue.agent
    assert (first.queue.number, gpu.index, gpu.gfx, gpu.pci) == (16, 1, "gfx1201", "0001:43:00.1")
    assert [call.operations for call in records(trace, Call)] == [1, 2, 2]
    copies = [(row.direction, row.agent.gfx, row.thread) for row in records(trace, Copy)]
    assert copies == [
        (Direction.HOST_TO_DEVICE, "gfx1201", 70),
        (Direction.DEVICE_TO_DEVICE, "gfx942", 70),
    ]


@pytest.mark.parametrize(
    "labels", [("1", "2"), ('"Agent 4"', '"Agent 5"'), ('"GPU 0"', '"GPU 1"')], ids=str
)
def test_every_way_to_label_agents(read, labels):
    kernels = KERNELS.replace('"Agent 1"', labels[0]).replace('"Agent 2"', labels[1])
    trace = read(agent_info=AGENTS, kernel_trace=kernels)
    targets = [row.queue.agent.gfx for row in records(trace, Dispatch)]
    assert targets == ["gfx942", "gfx1201", "gfx1201"]


def test_without_an_agent_table_the_direction_tells_the_host(read):
    first = records(read(memory_copy_trace=COPIES), Copy)[0]
    assert (first.source.device, first.destination.device) == (Device.CPU, Device.GPU)


def test_one_named_file_finds_its_agents(tmp_path):
    trace = gather([write_run(tmp_path) / "70_kernel_trace.csv"])
    assert records(trace, Dispatch)[0].queue.agent.product == "Big GPU"
    assert records(trace, Call) == []


def test_prefixes_keep_processes_apart(tmp_path):
    write_set(tmp_path, "70", kernel_trace=KERNELS, hip_api_trace=CALLS)
    write_set(tmp_path, "81", kernel_trace=later(KERNELS, 1))
    trace = gather([tmp_path])
    assert [process.catalogue.process.pid for process in trace.processes] == [70, 81]
    assert [row.ordinal for row in records(trace, Dispatch)] == [1, 1, 2, 0, 0, 0]


def test_files_without_a_prefix_are_a_set_too(tmp_path):
    (tmp_path / "kernel_trace.csv").write_text(KERNELS)
    (tmp_path / "hip_api_trace.csv").write_text(CALLS)
    trace = gather([write_set(tmp_path, "81", kernel_trace=later(KERNELS, 1))])
    assert [row.ordinal for row in records(trace, Dispatch)] == [0, 0, 0, 1, 1, 2]


def test_renamed_files_are_one_set_unless_a_kind_repeats(tmp_path):
    expected = records(gather([write_run(tmp_path / "clean")]), Dispatch)
    folder = tmp_path / "renamed"
    folder.mkdir()
    for name, text in {"gpus.txt": AGENTS, "before.csv": KERNELS, "api": CALLS}.items():
        (folder / name).write_text(text)
    assert records(gather([folder]), Dispatch) == expected
    (folder / "after.csv").write_text(later(KERNELS, 1))
    assert sum(Dispatch in process.events for process in gather([folder]).processes) == 2


@pytest.mark.parametrize(
    "text",
    ['say "hi"', '{"a": "b", "c": ""}', '5" disk', '"', 'a","b', "two\nlines", 'x "y",\nz', " a "],
)
def test_marker_texts_are_not_escaped(read, text):
    rows = (f'"MARKER_CORE_API","{t}",70,70,1,{T + n},{T + n}\n' for n, t in enumerate([text, "z"]))
    trace = read(marker_api_trace=CALL_HEADER + "".join(rows))
    assert [row.text for row in records(trace, Marker)] == [text, "z"]


def test_markers_nest_where_they_can(read):
    spans = [(70, 2, 4), (70, 1, 9), (70, 3, 3), (70, 8, 12), (0, 5, 6), (70, 9, 10)]
    rows = (f"MARKER_CORE_RANGE_API,m,70,{t},1,{T + a},{T + b}\n" for t, a, b in spans)
    trace = read(marker_api_trace=CALL_HEADER + "".join(rows))
    assert records(trace, Marker, "style", "depth") == [
        (MarkerStyle.NESTED, 0),
        (MarkerStyle.NESTED, 1),
        (MarkerStyle.INSTANT, 2),
        (MarkerStyle.FREE, 0),
        (MarkerStyle.FREE, 0),
        (MarkerStyle.NESTED, 0),
    ]


def test_a_merged_database_converted_to_csv(read):
    regions = f"""Guid,{CALL_HEADER}\
a,RCCL_API,ncclAllReduce,70,70,10,{T + 5},{T + 25}
a,HIP_RUNTIME_API_EXT,hipExtLaunchKernel,70,70,11,{T + 11},{T + 21}
a,KFD_PAGE_MIGRATE,PAGE_MIGRATE_PREFETCH,70,70,0,{T + 30},{T + 40}
b,ROCSHMEM_API,rocshmem_init,70,70,11,{T + 12},{T + 22}
"""
    header, _, gemm, _ = KERNELS.splitlines()
    trace = read(regions_trace=regions, kernel_trace=f"Guid,{header}\na,{gemm}\nb,{gemm}\n")
    assert records(trace, Dispatch, "launch", "collective") == [(T + 11, 10), (T + 12, 0)]
    assert records(trace, Call, "api") == [(Api.HIP,), (Api.OTHER,)]
    assert records(trace, Collective, "name") == [("ncclAllReduce",)]
    assert records(trace, KfdEvent, "event") == [(KfdEventType.PAGE_MIGRATION,)]


def test_counter_rows_in_any_order_give_each_dispatch_once(read):
    rows = [
        f"{id},{id},1,1,{pid},70,640,fill,{name},{value},{T + id},{T + id + 1}"
        for name, value in (("SQ_WAVES", "10.000000"), ("TCC_HIT_sum", "0.00000000e+00"))
        for id in (1, 2)
        for pid in (70, 71)
    ]
    header = f"{COUNTER_HEADER},Start_Timestamp,End_Timestamp"
    trace = read(counter_collection="\n".join([header, *rows]))
    assert records(trace, Dispatch, "id", "grid_x", "grid_y") == [(1, 640, 1), (2, 640, 1)] * 2
    values = records(trace, CounterValue, "dispatch", "name", "value")
    assert values[:2] == [(1, "SQ_WAVES", 10), (1, "TCC_HIT_sum", 0)]
    assert len(values) == 8


def test_counters_without_times(read):
    counters = f"{COUNTER_HEADER}\n11,7,1,1,70,70,640,k,SQ_WAVES,3\n"
    assert records(read(counter_collection=counters), Untimed, "id") == [(7,)]

    old_kernels = KERNELS.replace("Dispatch_Id", "Not_In_This_Version")
    trace = read(kernel_trace=old_kernels)
    gemm = records(trace, Dispatch)[0]
    assert records(trace, Untimed) == []
    assert records(trace, CounterValue, "dispatch", "start", "end") == [(gemm.id, T + 101, T + 203)]


def test_samples_join_their_dispatches(read):
    kind, reason = (
        f"ROCPROFILER_PC_SAMPLING_INSTRUCTION_{w}_" for w in ("TYPE", "NOT_ISSUED_REASON")
    )
    samples = f"""\
Sample_Timestamp,Exec_Mask,Dispatch_Id,Instruction,Instruction_Comment,Correlation_Id,\
Wave_Issued_Instruction,Instruction_Type,Stall_Reason,Wave_Count
{T + 1},{2**64 - 1},1,"v_mov v0, 1","a.h:3 -> b.cpp:9",11,1,{kind}TEX,{reason}OTHER_WAIT,4
{T + 2},1,2,"v_mov v0, 1","a.h:3 -> b.cpp:9",12,0,{kind}NO_INST,{reason}ARBITER_NOT_WIN,4
{T + 3},1,99,"","Unrecognized code object id, physical virtual address of PC:4096",0,0,,,0
"""
    trace = read(agent_info=AGENTS, kernel_trace=KERNELS, pc_sampling_stochastic=samples)
    issued, stalled, stray = records(trace, PcSample)
    assert (issued.exec_mask, issued.method) == (2**64 - 1, SamplingMethod.STOCHASTIC)
    assert issued.instruction_type == InstructionType.TEXTURE
    assert issued.stall_reason == StallReason.NONE
    assert stalled.stall_reason == StallReason.LOST_ARBITRATION
    assert issued.location.frames == stalled.location.frames == "\tb.cpp\t9\n\ta.h\t3"
    assert (issued.location.kernel.name, issued.agent.gfx) == (GEMM, "gfx942")
    assert (stalled.location.kernel.name, stalled.queue.number) == ("fill", 16)
    assert (stray.kernel, stray.location.frames) == (None, "")


def test_frees_get_their_agent_and_size(read):
    steps = [
        ("ALLOCATE", "Agent 1", 100, "0xa0"),
        ("ALLOCATE", "Agent 0", 7, "0xb0"),
        ("VMEM_ALLOCATE", "Agent 1", 50, "0xa0"),
        ("FREE", "0", 0, "0xa0"),
        ("FREE", "", 0, "0x0"),
        ("VMEM_FREE", '""""', 0, "0xa0"),
    ]
    header = "Operation,Agent_Id,Allocation_Size,Starting_Address,Start_Timestamp,End_Timestamp\n"
    rows = (
        f"MEMORY_ALLOCATION_{operation},{agent},{size},{address},{T + n},{T + n}\n"
        for n, (operation, agent, size, address) in enumerate(steps)
    )
    trace = read(agent_info=AGENTS, memory_allocation_trace=header + "".join(rows))
    found = [
        (row.agent and row.agent.node, row.bytes, row.in_use) for row in records(trace, Allocation)
    ]
    assert found == [
        (4, 100, 100),
        (0, 7, 7),
        (4, 50, 150),
        (4, 100, 50),
        (None, 0, -1),
        (4, 50, 0),
    ]


def test_scratch_memory_is_replaced_as_it_grows(read):
    steps = [("ALLOC", 1, 10), ("ALLOC", 2, 5), ("ALLOC", 1, 30), ("ASYNC_RECLAIM", 2, 0)]
    header = (
        "Operation,Agent_Id,Queue_Id,Alloc_Flags,Start_Timestamp,End_Timestamp,Allocation_Size\n"
    )
    rows = (
        f"SCRATCH_MEMORY_{operation},Agent 1,{queue},0,{T + n},{T + n},{size}\n"
        for n, (operation, queue, size) in enumerate(steps)
    )
    trace = read(scratch_memory_trace=header + "".join(rows))
    assert records(trace, Scratch, "bytes", "in_use") == [(10, 10), (5, 15), (30, 35), (5, 30)]


def test_rocprof_v1_has_counters_as_columns(tmp_path):
    (tmp_path / "out.csv").write_text(f"""\
Index,KernelName,gpu-id,queue-id,pid,tid,grd,wgr,vgpr,sig,VALUBusy,TCC_HIT[0],Notes,\
DispatchNs,BeginNs,EndNs,CompleteNs
0,"k(int, int) [clone .kd]",8,0,70,71,640,64,12,0x0,,5,slow,{T + 1},{T + 2},{T + 3},{T + 4}
1,"_Z1ki.kd",8,0,70,71,640,64,12,0x0,2.5,6,,{T + 5},{T + 6},{T + 7},{T + 8}
""")
    trace = gather([tmp_path])
    first, second = records(trace, Dispatch)
    assert (first.launch, first.start, first.end, first.thread) == (T + 1, T + 2, T + 3, 71)
    assert (first.kernel.name, second.kernel.symbol) == ("k(int, int)", "_Z1ki")
    assert sorted(records(trace, CounterValue, "dispatch", "name", "value")) == [
        (first.id, "TCC_HIT[0]", 5),
        (second.id, "TCC_HIT[0]", 6),
        (second.id, "VALUBusy", 2.5),
    ]
    assert trace.losses == {"counter_without_value": 1}


def test_rocprof_v2_traces(read, tmp_path):
    calls = f"""Domain,Function,Start_Timestamp,End_Timestamp,Correlation_ID

HIP_API_DOMAIN,"hipLaunchKernel",{T + 1},{T + 2},4
"""
    operations = f"""Domain,Operation,Kernel_Name,Start_Timestamp,Stop_Timestamp,Correlation_ID

HIP_OPS_DOMAIN,"KernelExecution","k",{T + 3},{T + 4},4
HIP_OPS_DOMAIN,"CopyDeviceToHost",,{T + 5},{T + 6},5
"""
    trace = read(hip_api_trace=calls, hcc_ops_trace=operations)
    assert records(trace, Dispatch, "start", "launch") == [(T + 3, T + 1)]
    assert records(trace, Copy, "direction") == [(Direction.DEVICE_TO_HOST,)]

    (tmp_path / "results_70.csv").write_text(f"""\
Dispatch_ID,GPU_ID,Queue_ID,PID,TID,Kernel_Name,Start_Timestamp,End_Timestamp,Correlation_ID
0,60633,1,70,70,"k (.kd)",{T + 3},{T + 4},4
""")
    (kernel,) = records(gather([tmp_path]), Dispatch)
    assert (kernel.launch, kernel.queue.agent.driver_id) == (T + 1, 60633)


def test_an_unsupported_table_is_named_and_never_an_empty_run(read):
    events = (
        f"Kind,Event_Handle,Correlation_Id,Start_Timestamp,End_Timestamp\nHIP_EVENT,1,1,{T},{T}\n"
    )
    with pytest.raises(InputError, match=r"70_hip_event_trace\.csv: wavespan does not read this"):
        read(hip_event_trace=events)
    trace = read(kernel_trace=KERNELS, hip_event_trace=events)
    assert len(records(trace, Dispatch)) == 3
    assert "70_hip_event_trace.csv: this table is not supported" in trace.notes[0]


def converted_by_rocpd_7_0(*guids):
    """Each guid is a process, with a pid and a thread of its own. Scratch rows have no pid."""
    header, _, gemm, _ = KERNELS.splitlines()
    kernels, counters = [f"Guid,{header}"], [f"Pid,{COUNTER_HEADER}"]
    scratch = ["Operation,Agent_Id,Queue_Id,Thread_Id,Alloc_Flags,Start_Timestamp,End_Timestamp"]
    for pid, guid in enumerate(guids, 70):
        kernels.append(f"{guid},{later(gemm, pid).replace(',70,', f',{pid},')}")
        counters.append(f"{guid},11,1,Agent 1,1,{pid},{pid},640,gemm,SQ_WAVES,{pid}")
        scratch.append(f"SCRATCH_MEMORY_ALLOC,Agent 1,1,{pid},0,{T + pid},{T + pid}")
    tables = {
        "kernel_trace": kernels,
        "counter_collection": counters,
        "scratch_memory_trace": scratch,
    }
    return {name: "\n".join(lines) + "\n" for name, lines in tables.items()}


@pytest.mark.parametrize("guids", [["0000ab10-aaaa"], ["0000ab10-aaaa", "0000ab10-bbbb"]], ids=len)
def test_a_guid_under_the_title_pid_keeps_a_process_whole(read, guids):
    trace, pids = read(**converted_by_rocpd_7_0(*guids)), range(70, 70 + len(guids))
    assert [process.catalogue.process.pid for process in trace.processes] == list(pids)
    assert all(each.events.keys() == {Dispatch, CounterValue, Scratch} for each in trace.processes)
    assert records(trace, CounterValue, "value", "start") == [(n, T + 101 + n) for n in pids]
    assert records(trace, Scratch, "thread") == [(pid,) for pid in pids]


def test_a_scratch_free_that_names_only_its_queue(read):
    header = "Operation,Agent_Id,Queue_Id,Alloc_Flags,Start_Timestamp,End_Timestamp,Allocation_Size"
    rows = [
        f"SCRATCH_MEMORY_ALLOC,Agent 2,7,0,{T},{T},64",
        f"SCRATCH_MEMORY_FREE,,7,0,{T + 1},{T + 1},0",
    ]
    trace = read(agent_info=AGENTS, scratch_memory_trace="\n".join([header, *rows]))
    found = [(row.agent.gfx, row.in_use) for row in records(trace, Scratch)]
    assert found == [("gfx1201", 64), ("gfx1201", 0)]
