import json

import pytest

from support.records import records
from support.rocpd import T
from wavespan.pipeline import gather
from wavespan.schemas.errors import InputError
from wavespan.schemas.records.driver import KfdEvent, KfdEventType, Pairing
from wavespan.schemas.records.gpu import CounterValue, Dispatch, Untimed
from wavespan.schemas.records.host import Api, Call, Collective, Marker, MarkerStyle
from wavespan.schemas.records.memory import Scratch
from wavespan.schemas.records.sampling import InstructionType, PcSample, StallReason

OPERATIONS = {
    "HIP": ["hipMalloc"],
    "RCCL": ["ncclGroupStart", "ncclAllGather"],
    "MARKER": ["roctxMarkA", "roctxThreadRangeA", "roctxProcessRangeA"],
    "SCRATCH": ["SCRATCH_MEMORY_ALLOC"],
    "KFD": ["ROCPROFILER_KFD_QUEUE_EVICT_TTM"],
}
GPU = {"handle": 37946}
INFO = {"agent_id": GPU, "queue_id": {"handle": 3}, "kernel_id": 1, "dispatch_id": 8}


def record(kind="HIP", operation=0, start=0, end=10, correlation=1, **rest):
    return {
        "kind": list(OPERATIONS).index(kind),
        "operation": operation,
        "thread_id": 70,
        "start_timestamp": T + start,
        "end_timestamp": T + end,
        "correlation_id": {"internal": correlation, "external": 99},
    } | rest


def entry(pid=70, counted=(), **buffers):
    address = {"code_object_id": 1, "kernel_address": {"handle": 0x9100}}
    return {
        "metadata": {"pid": pid, "config": {"token": "hf_secret"}},
        "agents": [{"id": GPU, "type": 2, "name": "gfx950", "node_id": 4}],
        "counters": [{"id": {"handle": 12}, "name": "SQ_WAVES"}],
        "strings": {
            "buffer_records": [{"kind": k, "operations": o} for k, o in OPERATIONS.items()],
            "marker_api": [{"key": 5, "value": "step \ud800"}, {"key": 6, "value": "load"}],
            "pc_sample_instructions": ["v_add_f32"],
            "pc_sample_comments": ["inner.h:3 -> a.hip:9"],
        },
        "code_objects": [{"code_object_id": 1, "agent_id": GPU, "load_delta": 0x9000}],
        "kernel_symbols": [{"kernel_id": 1, "formatted_kernel_name": "gemm()"} | address],
        "callback_records": {"counter_collection": list(counted)},
        "buffer_records": buffers,
    }


def reversed_keys(value):
    if isinstance(value, dict):
        return {key: reversed_keys(value[key]) for key in reversed(value)}
    return list(map(reversed_keys, value)) if isinstance(value, list) else value


@pytest.fixture(params=["as written", "keys reversed"])
def read(request, tmp_path):
    def read(*entries):
        document = {"rocprofiler-sdk-tool": list(entries)}
        if request.param == "keys reversed":
            document = reversed_keys(document)
        (tmp_path / "a.json").write_text(json.dumps(document))
        return gather([tmp_path / "a.json"])

    return read


def test_each_entry_is_a_process_and_settings_are_not_kept(read):
    kernels = [record(dispatch_info=INFO)]
    trace = read(entry(70, kernel_dispatch=kernels), entry(71, kernel_dispatch=kernels * 2))
    found = {p.catalogue.process.pid: p.events[Dispatch].rows for p in trace.processes}
    assert found == {70: 1, 71: 2}
    first = records(trace, Dispatch)[0]
    assert (first.start, first.kernel.name, first.queue.agent.node) == (T, "gemm()", 4)
    assert "hf_secret" not in repr([process.catalogue for process in trace.processes])


def test_host_records(read):
    trace = read(
        entry(
            hip_api=[record(args=[{"name": "size", "value": "512"}])],
            rccl_api=[record("RCCL", 0, 20, 21, 2), record("RCCL", 1, 30, 31, 3)],
            marker_api=[record("MARKER", 1, 0, 50, 5), record("MARKER", 2, 1, 2, 6)],
        )
    )
    calls = records(trace, Call, "name", "api", "bytes")
    assert calls == [("hipMalloc", Api.HIP, 512), ("ncclGroupStart", Api.RCCL, 0)]
    assert records(trace, Collective, "name") == [("ncclAllGather",)]
    markers = records(trace, Marker, "text", "style")
    assert markers == [("step \\ud800", MarkerStyle.NESTED), ("load", MarkerStyle.FREE)]


def test_scratch_and_driver_events(read):
    fault = {"operation": 1, "timestamp": T + 20, "agent_id": GPU, "address": {"handle": 4096}}
    scratch = record("SCRATCH", agent_id=GPU, queue_id={"handle": 3}, allocation_size=64)
    trace = read(entry(scratch_memory=[scratch], kfd=[record("KFD", agent_id=GPU), fault]))
    assert records(trace, Scratch, "bytes", "in_use") == [(64, 64)]
    assert records(trace, KfdEvent, "event", "trigger", "pairing", "address") == [
        (KfdEventType.QUEUE_EVICTION, "ttm", Pairing.WHOLE, 0),
        (KfdEventType.PAGE_FAULT, "", Pairing.NO_END, 4096),
    ]


@pytest.mark.parametrize(("traced", "timed"), [(True, True), (False, True), (False, False)])
def test_a_counted_dispatch_appears_once(read, traced, timed):
    kernel = record(dispatch_info=INFO) if timed else {"dispatch_info": INFO}
    values = [{"counter_id": {"handle": 12}, "value": value} for value in (1.5, 2e20)]
    counted = [{"dispatch_data": kernel, "records": values}]
    trace = read(entry(counted=counted, kernel_dispatch=[kernel] * traced))
    assert records(trace, Dispatch, "id") == [(8,)] * timed
    assert records(trace, Untimed, "id") == [(8,)] * (not timed)
    found = records(trace, CounterValue, "dispatch", "name", "value")
    assert found == [(8, "SQ_WAVES", 1.5), (8, "SQ_WAVES", 2e20)]


@pytest.mark.parametrize("traced", [True, False])
def test_stochastic_samples(read, traced):
    prefix = "ROCPROFILER_PC_SAMPLING_INSTRUCTION_"
    sample = {
        "timestamp": T,
        "dispatch_id": 8,
        "exec_mask": 2**64 - 1,
        "wave_cnt": 6,
        "pc": {"code_object_id": 1, "code_object_offset": 0x108},
        "hw_id": {"workgroup_id ": 5},
        "inst_type": prefix + "TYPE_TEX",
        "snapshot": {"stall_reason": prefix + "NOT_ISSUED_REASON_WAITCNT"},
    }
    samples = [{"record": sample | {"wave_issued": n}, "inst_index": -n} for n in (0, 1)]
    samples[1]["record"]["pc"] = {"code_object_id": 0, "code_object_offset": 1}
    kernels = [record(dispatch_info=INFO)] * traced
    trace = read(entry(kernel_dispatch=kernels, pc_sample_stochastic=samples))
    stalled, issued = records(trace, PcSample)
    assert (stalled.stall_reason, issued.stall_reason) == (StallReason.WAITCNT, StallReason.NONE)
    assert (issued.instruction_type, issued.active_waves) == (InstructionType.TEXTURE, 6)
    assert (stalled.workgroup_slot, stalled.exec_mask) == (5, 2**64 - 1)
    assert (stalled.kernel.name, stalled.agent.gfx) == ("gemm()", "gfx950")
    assert bool(stalled.queue) == bool(issued.kernel) == traced
    assert stalled.location[1:] == (8, "v_add_f32", "\ta.hip\t9\n\tinner.h\t3")
    assert issued.location[1:] == (-1, "", "")


def test_bad_and_unknown_records_are_counted(read):
    good = record(dispatch_info=INFO)
    bad = [None, record(), good | {"start_timestamp": "soon"}, good | {"thread_id": -1}]
    trace = read(entry(kernel_dispatch=[*bad, good], hip_graph=[record(), record()]))
    assert records(trace, Dispatch, "thread") == [(0,), (70,)]
    assert trace.losses == {"unreadable_value": 1, "malformed_record": 3, "unsupported_record": 2}
    first_record, first_value, unsupported = trace.notes
    assert "a.json, kernel_dispatch[0]: " in first_record
    assert "a.json, kernel_dispatch[3]: the value of 'thread_id'" in first_value
    assert "hip_graph" in unsupported


def test_a_bad_value_costs_only_itself(read):
    sizes = {"grid_size": {"x": 512, "y": "wide"}, "workgroup_size": {"x": 1 << 16}}
    values = [{"counter_id": {"handle": 12}, "value": value} for value in (None, 3)]
    kernel = record(dispatch_info=INFO | sizes, stream_id=4)
    counted = [{"dispatch_data": record(dispatch_info=INFO), "records": values}]
    trace = read(entry(counted=counted, kernel_dispatch=[kernel], hip_api="none"))
    (found,) = records(trace, Dispatch)
    assert (found.grid_x, found.grid_y, found.workgroup_x, found.stream.number) == (512, 0, 0, 4)
    assert records(trace, CounterValue, "value") == [(3.0,)]
    assert trace.losses == {"unreadable_value": 3, "counter_without_value": 1}


def test_a_quote_in_a_markers_text_is_kept(tmp_path):
    document = {"rocprofiler-sdk-tool": [entry(marker_api=[record("MARKER", 1, correlation=6)])]}
    (tmp_path / "a.json").write_text(json.dumps(document).replace('load"', 'load "x""'))
    trace = gather([tmp_path])
    assert records(trace, Marker, "text") == [('load "x"',)]
    assert trace.losses == {"unreadable_value": 1}


def test_what_is_not_understood_is_refused_by_name(read):
    with pytest.raises(InputError, match="cannot read: 'hip_graph'"):
        read(entry(hip_graph=[record()]))
    with pytest.raises(InputError, match="has no 'buffer_records'"):
        read({"records": {"kernel_dispatch": [record(dispatch_info=INFO)]}})
    assert read(entry()).processes[0].events == {}


def test_markers_find_their_texts_among_many(read):
    count = 20_000
    written = entry(marker_api=[record("MARKER", 1, n, n + 1, n) for n in range(0, count, 7)])
    written["strings"]["marker_api"] = [
        {"key": n, "value": f"op {n:0100}"} for n in range(count, 0, -1)
    ]
    texts = [text for (text,) in records(read(written), Marker, "text")]
    assert texts == ["roctxThreadRangeA", *(f"op {n:0100}" for n in range(7, count, 7))]


def test_whole_numbers_may_have_been_saved_with_a_point(read):
    written = entry(kernel_dispatch=[record(dispatch_info=INFO)])
    clean = records(read(written), Dispatch)
    with_points = json.loads(json.dumps(written), parse_int=float)
    assert records(read(with_points), Dispatch) == clean


def test_rounded_times_are_refused(read):
    rounded = record(dispatch_info=INFO) | {"start_timestamp": "8.1097E+14"}
    with pytest.raises(InputError, match="none of its 1 records has sound times"):
        read(entry(kernel_dispatch=[rounded]))


def test_a_cut_file_gives_its_whole_records_or_one_error(tmp_path):
    kernels = [record(dispatch_info=INFO)] * 3
    whole = json.dumps({"rocprofiler-sdk-tool": [entry(kernel_dispatch=kernels)]})
    (tmp_path / "a.json").write_text(whole[:-30])
    trace = gather([tmp_path])
    assert (len(records(trace, Dispatch)), trace.losses) == (2, {"damaged_file": 1})
    (tmp_path / "a.json").write_text(whole[:300])
    with pytest.raises(InputError, match=r"a\.json is cut short"):
        gather([tmp_path])


def test_real_samples_are_where_the_csv_of_the_same_run_has_them(corpus):
    document, table = (
        sorted(
            (s.start, s.dispatch, s.kernel.name, s.agent.index, *s.location[2:])
            for s in records(gather([corpus[f"{f}/pc-host-trap-virtual-gpu"].path]), PcSample)
        )
        for f in ("rocprofv3-json", "rocprofv3-csv")
    )
    assert document == table != []


def test_records_under_an_unknown_key_are_named(read):
    moved = entry() | {"records": {"kernel_dispatch": [record(dispatch_info=INFO)], "none": []}}
    del moved["buffer_records"]
    with pytest.raises(InputError, match=r"cannot read: 'records\.kernel_dispatch'\."):
        read(moved)
    trace = read(entry(hip_api=[record()]) | {"copies": [record(), record()], "version": 2})
    assert trace.losses == {"unsupported_record": 2}
    assert "'copies'" in trace.notes[0]


def test_a_bad_agent_is_not_gpu_0(read):
    trace = read(
        entry(kernel_dispatch=[record(dispatch_info=INFO | {"agent_id": {"handle": "x"}})])
    )
    assert [row.queue.agent for row in records(trace, Dispatch)] == [None]
