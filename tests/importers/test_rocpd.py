import struct

import pytest

from support.records import records
from support.rocpd import T, dispatch, recording, write_tables
from wavespan.pipeline import gather
from wavespan.schemas.errors import InputError
from wavespan.schemas.records.driver import KfdEvent, KfdEventType
from wavespan.schemas.records.gpu import Copy, CounterValue, Dispatch, Untimed
from wavespan.schemas.records.host import Api, Call, Collective, Marker, MarkerStyle
from wavespan.schemas.records.memory import Allocation, MemoryOperation, Scratch
from wavespan.schemas.records.sampling import PcSample, SamplingMethod, StallReason


@pytest.fixture
def read(tmp_path):
    paths = (tmp_path / f"{number}.db" for number in range(10))
    return lambda tables: gather([write_tables(next(paths), tables, "_abc")])


def add_host_event(tables, category, name, start, end=None, **event):
    strings = tables["string"]
    strings += [{"string": category}, {"string": name}]
    number = len(tables["event"]) + 1
    tables["event"].append({"stack_id": 100 + number, "category_id": len(strings) - 1} | event)
    if end:
        row = {"tid": 1, "start": start, "end": end, "name_id": len(strings), "event_id": number}
        tables["region"].append(row)
    else:
        tables["track"] = [{"tid": 1, "name_id": len(strings)}]
        tables["sample"] = [{"track_id": 1, "timestamp": start, "event_id": number}]
    return number


def as_schema_4(tables, indirect_times):
    tables |= {"track": [], "timestamp": [], "info_category": [{"name": "HIP_RUNTIME_API_EXT"}]}
    tables["string"][0] = {"string": "not a category"}
    for row in [*tables["kernel_dispatch"], *tables["region"]]:
        places = ("pid", "tid", "agent_id", "queue_id", "stream_id")
        tables["track"].append({key: row.pop(key, None) for key in places})
        row["track_id"] = len(tables["track"])
        for key in ("end", "start") if indirect_times else ():
            tables["timestamp"].append({"value": row.pop(key)})
            row[f"{key}_id"] = len(tables["timestamp"])
    return tables


def test_a_dispatch_is_tied_to_its_launch_and_keeps_exact_times(read):
    trace = read(recording())
    (kernel,) = records(trace, Dispatch)
    assert (kernel.start, kernel.end, kernel.launch, kernel.ordinal) == (T + 100, T + 111, T, 1)
    assert (kernel.kernel.name, kernel.kernel.symbol) == ("gemm(float*)", "_Z4gemmPf")
    assert (kernel.queue.number, kernel.queue.agent.gfx, kernel.thread) == (16, "gfx942", 4001)
    assert (kernel.grid_x, kernel.workgroup_x, kernel.lds) == (512, 64, 128)
    assert records(trace, Call, "name", "api", "operations") == [("hipLaunchKernel", Api.HIP, 1)]
    process = trace.processes[0].catalogue.process
    assert (process.pid, process.host, process.name) == (7, "node3", "train")
    assert trace.processes[0].catalogue.threads[4001].name == "main"


@pytest.mark.parametrize("indirect_times", [True, False])
def test_schema_4_gives_what_schema_3_gives(read, indirect_times):
    old, new = read(recording()), read(as_schema_4(recording(), indirect_times))
    for kind in (Dispatch, Call):
        assert records(new, kind) == records(old, kind) != []


def test_a_schema_without_known_times_is_refused(read):
    tables = as_schema_4(recording(), indirect_times=True)
    tables["clock"] = tables.pop("timestamp")
    tables["metadata"][0]["value"] = "9.0"
    with pytest.raises(InputError, match=r"schema 9\.0"):
        read(tables)


def kernels_by_pid(trace):
    return {
        process.catalogue.process.pid: (
            [kernel.name for kernel in process.catalogue.kernels.values()],
            process.events[Dispatch].rows,
        )
        for process in trace.processes
    }


def test_merged_table_sets_stay_apart_whatever_their_suffixes_hold(tmp_path):
    write_tables(tmp_path / "m.db", recording(7, "first"), "_a")
    write_tables(tmp_path / "m.db", recording(8, "second"), '_b"; DROP TABLE x; --')
    assert kernels_by_pid(gather([tmp_path])) == {7: (["first"], 1), 8: (["second"], 1)}


def test_processes_that_share_tables_stay_apart(read):
    tables = recording()
    tables["info_process"].append({"id": 8, "pid": 8})
    tables["info_kernel_symbol"].append({"id": 6, "display_name": "second"})
    tables["kernel_dispatch"] += [dispatch(n, pid=8, kernel_id=6) for n in (2, 3)]
    expected = {7: (["gemm(float*)"], 1), 8: (["second"], 2)}
    assert kernels_by_pid(read(tables)) == expected
    for name in ("info_process", "info_kernel_symbol", "kernel_dispatch"):
        for index, row in enumerate(tables[name]):
            row |= {"guid": "b" if index else "a", "pid": row["pid"] if "nid" in row else 8}
    assert kernels_by_pid(read(tables)) == expected


def test_only_the_rank_is_taken_from_the_environment(read):
    tables = recording()
    tables["info_process"][0] |= {
        "environment": {"API_KEY": "sk-secret", "SLURM_PROCID": "0", "RANK": "3"},
        "extdata": {"note": "sk-secret"},
    }
    catalogue = read(tables).processes[0].catalogue
    assert catalogue.process.rank == 3
    assert "sk-secret" not in repr(catalogue)


def test_a_lone_dispatch_table_is_enough(read):
    trace = read({"kernel_dispatch": [{"start": T, "end": T + 1, "kernel_id": 4}]})
    assert [(row.start, row.kernel.name) for row in records(trace, Dispatch)] == [(T, "(kernel 4)")]


def test_bad_rows_are_counted_and_do_not_shift_the_others(read, tmp_path):
    tables = recording()
    tables["kernel_dispatch"] = [
        dispatch(1, grid_size_x=None, group_segment_size="1,2"),
        dispatch(2, end=T),
        dispatch(3, workgroup_size_x=1 << 20),
        dispatch(4, start=0, end=0),
        dispatch(5, start=str(T + 500), grid_size_x=9),
    ]
    trace = read(tables)
    assert records(trace, Dispatch, "id", "start", "grid_x", "workgroup_x") == [
        (1, T + 100, 0, 64),
        (3, T + 300, 512, 0),
        (5, T + 500, 9, 64),
    ]
    assert records(trace, Untimed, "id") == [(4,)]
    assert trace.losses == {"impossible_time": 1, "unreadable_value": 2}
    assert "dispatch_abc, row 1: the value of 'group_segment_size' is not" in trace.notes[0]
    assert "db, table rocpd_kernel_dispatch_abc, row 2: its start and end cannot" in trace.notes[1]
    tables["kernel_dispatch"][0] = dispatch(1)
    (note, _) = gather([write_tables(tmp_path / "b.db", tables, "_abc")]).input_notes
    assert "db, table rocpd_kernel_dispatch_abc, row 3: workgroup_x 1048576 is out" in note


@pytest.mark.parametrize("bad", [None, "n/a", float("inf")])
def test_a_counter_without_a_value_is_not_zero(read, bad):
    values = [{"event_id": 1, "pmc_id": number, "value": v} for number, v in enumerate([0, bad])]
    trace = read(recording() | {"pmc_event": values})
    assert records(trace, CounterValue, "name", "value") == [("counter 0", 0)]
    assert trace.losses == {"counter_without_value": 1}
    assert "table rocpd_pmc_event_abc, row 2: its value is no number" in trace.notes[0]


def test_a_scratch_free_that_names_only_its_queue(read):
    steps = [("ALLOC", 1, 1, 64), ("FREE", None, 1, 0), ("ALLOC", 1, 2, 64), ("FREE", None, 2, 0)]
    rows = [
        {"type": kind, "level": "SCRATCH", "agent_id": agent, "queue_id": queue, "size": size}
        | {"start": T + n, "end": T + n}
        for n, (kind, agent, queue, size) in enumerate(steps)
    ]
    trace = read(recording() | {"memory_allocate": rows})
    found = [(row.agent.gfx, row.queue.number, row.in_use) for row in records(trace, Scratch)]
    assert found == [("gfx942", 1, 64), ("gfx942", 1, 0), ("gfx942", 2, 64), ("gfx942", 2, 0)]


def test_an_unknown_table_is_named(read):
    trace = read(recording() | {"wave_launch": [{"start": T}]})
    assert len(records(trace, Dispatch)) == 1
    assert "unknown table(s) 'rocpd_wave_launch_abc'" in trace.notes[0]


def test_only_unknown_tables_are_not_an_empty_run(read):
    described = {name: rows for name, rows in recording().items() if name.startswith("info_")}
    with pytest.raises(
        InputError, match=r"does not understand the table\(s\) 'rocpd_wave_launch_abc'"
    ):
        read(described | {"wave_launch": [{"start": T}]})


def test_markers_collectives_and_sizes(read):
    tables = recording()
    ranges = "MARKER_CORE_RANGE_API"
    add_host_event(tables, ranges, "roctxThreadRangeA", T, T + 90, extdata={"message": 'a "step"'})
    add_host_event(tables, ranges, "load", T + 1, T + 9, extdata={"message": "roctxProcessRangeA"})
    add_host_event(tables, ranges, "roctxMarkA", T + 2, extdata={"message": "here"})
    add_host_event(tables, "RCCL_API", "ncclAllReduce", T + 20, T + 30)
    event = add_host_event(tables, "HIP_RUNTIME_API", "hipMalloc", T + 40, T + 50)
    tables["arg"] = [
        {"event_id": event, "name": "ptr", "value": "99"},
        {"event_id": event, "name": "size", "value": "4096"},
    ]
    trace = read(tables)
    assert records(trace, Marker, "text", "style", "thread") == [
        ('a "step"', MarkerStyle.NESTED, 4001),
        ("load", MarkerStyle.FREE, 4001),
        ("here", MarkerStyle.INSTANT, 4001),
    ]
    assert records(trace, Collective, "name", "start") == [("ncclAllReduce", T + 20)]
    assert records(trace, Call, "name", "bytes") == [("hipLaunchKernel", 0), ("hipMalloc", 4096)]


def test_a_page_migration(read):
    tables = recording()
    data = {"start_address": 4096, "end_address": 12288, "src_agent_id": 0, "dst_agent_id": 1}
    name = "ROCPROFILER_KFD_PAGE_MIGRATE_PREFETCH"
    add_host_event(tables, "KFD_PAGE_MIGRATE", name, T, T + 9, extdata={"kfd": {"data": data}})
    (event,) = records(read(tables), KfdEvent)
    assert (event.event, event.trigger) == (KfdEventType.PAGE_MIGRATION, "prefetch")
    assert (event.bytes, event.source, event.destination.gfx) == (8192, None, "gfx942")


def test_counter_values_keep_all_their_digits_and_find_their_dispatch(read):
    tables = recording()
    tables["kernel_dispatch"].append(dispatch(2, event_id=3))
    tables["info_pmc"] = [{"id": 30, "name": "SQ_WAVES"}]
    values = {3: [0.1 + 0.2, 2.0**53 - 1], 1: [7], 99: [1]}
    tables["pmc_event"] = [
        {"event_id": event, "pmc_id": 30, "value": value}
        for event, instances in values.items()
        for value in instances
    ]
    trace = read(tables)
    assert records(trace, CounterValue, "dispatch", "start", "name", "value") == [
        (1, T + 100, "SQ_WAVES", 7),
        (2, T + 200, "SQ_WAVES", 0.1 + 0.2),
        (2, T + 200, "SQ_WAVES", 2.0**53 - 1),
    ]
    assert trace.losses == {"unsupported_record": 1}


def test_allocations_and_scratch(read):
    tables = recording()
    rows = [
        {"type": "ALLOC", "level": "VIRTUAL", "size": 64, "address": -8, "agent_id": 1},
        {"type": "FREE", "level": "VIRTUAL", "size": 0, "address": -8},
        {"type": "ALLOC", "level": "SCRATCH", "size": 32, "agent_id": 1, "queue_id": 16},
    ]
    rows[2]["extdata"] = {"flags": 2}
    tables["memory_allocate"] = [r | {"start": T + n, "end": T + n} for n, r in enumerate(rows)]
    trace = read(tables)
    assert records(trace, Allocation, "operation", "address", "in_use") == [
        (MemoryOperation.VIRTUAL_ALLOCATE, 2**64 - 8, 64),
        (MemoryOperation.VIRTUAL_FREE, 2**64 - 8, 0),
    ]
    (scratch,) = records(trace, Scratch)
    assert (scratch.bytes, scratch.flags, scratch.queue.number) == (32, 2, 16)


def test_pc_samples_with_their_packed_fields(read):
    tables = recording()
    tables["info_code_object"] = [{"id": 2, "agent_id": 1, "load_delta": 0x7000}]
    tables["info_kernel_symbol"][0] |= {
        "code_object_id": 2,
        "extdata": {"kernel_address": {"handle": 0x7100}},
    }
    code = {"code_object_id": 2, "code_object_offset": 0x110}
    tables["disassembly_data"] = [code | {"instruction": "s_waitcnt", "comment": "a.hip:12"}]
    tables["gpu_pc_sample"] = [
        code | {"timestamp": T + 101, "dispatch_id": 1, "exec_mask": -1, "event_id": 50},
        code | {"timestamp": T + 102, "dispatch_id": 1, "wave_issued": 0, "stall_reason": 3},
    ]
    tables["blob_event"] = [{"event_id": 50, "schema_id": 1, "blob": struct.pack("<BI", 3, 70000)}]
    tables["info_blob_field"] = [
        {"schema_id": 1, "name": "hw_id_simd_id", "offset": 0, "size": 1},
        {"schema_id": 1, "name": "workgroup_id_x", "offset": 1, "size": 4},
    ]
    trapped, stalled = records(read(tables), PcSample)
    assert (trapped.simd, trapped.workgroup_x, trapped.exec_mask) == (3, 70000, 2**64 - 1)
    assert trapped.location[1:] == (16, "s_waitcnt", "\ta.hip\t12")
    assert (trapped.kernel.name, trapped.queue.number) == ("gemm(float*)", 16)
    assert (trapped.method, stalled.method) == tuple(SamplingMethod)
    assert stalled.stall_reason == StallReason.WAITCNT


@pytest.mark.parametrize("kind", [Dispatch, Copy, Call, Allocation])
def test_a_real_run_is_the_same_in_rocpd_and_json(corpus, kind):
    database, document = (
        records(gather([corpus[f"{folder}/hip-app-virtual-gpu"].path]), kind)
        for folder in ("rocpd", "rocprofv3-json")
    )
    assert database == document != []


def test_text_in_place_of_an_id_is_not_id_0(tmp_path):
    rows = [dispatch(1), dispatch(2, agent_id="x", kernel_id="5x", grid_size_x="512x")]
    trace = gather([write_tables(tmp_path / "a.db", recording() | {"kernel_dispatch": rows})])
    odd = records(trace, Dispatch)[1]
    assert (odd.queue.agent, odd.kernel.name, odd.grid_x) == (None, "(unnamed kernel)", 0)
    assert trace.losses == {"unreadable_value": 3}
    assert "table rocpd_kernel_dispatch, row 2: the value of 'kernel_id'" in trace.input_notes[0]
