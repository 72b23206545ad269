import gzip
import json
import re
import tracemalloc

import pytest

from support.records import records
from wavespan.importers.readers import json_stream
from wavespan.pipeline import gather
from wavespan.schemas.errors import InputError
from wavespan.schemas.records.gpu import Copy, Direction, Dispatch
from wavespan.schemas.records.host import Api, Call, Marker
from wavespan.schemas.records.run import Clock

START = "9007199254740.993"  # µs; 2^53 + 1 ns, which no float holds


def event(category, name, args=None, **rest):
    return {"ph": "X", "cat": category, "name": name, "pid": 50, "tid": 51} | {
        "ts": f"<{START}>",
        "dur": "<1.001>",
        "args": args or {},
        **rest,
    }


def kernel(correlation=0, **args):
    return event("kernel", "gemm", {"device": 2, "stream": 7, "correlation": correlation} | args)


@pytest.fixture
def read(tmp_path):
    def read(*events, damage=("", ""), **metadata):
        text = json.dumps({"traceEvents": events, "deviceProperties": []} | metadata)
        (tmp_path / "a.json").write_text(re.sub(r'"<([\d.]+)>"', r"\1", text).replace(*damage))
        return gather([tmp_path])

    return read


def test_times_are_exact_and_the_base_time_is_a_clock(read):
    trace = read(
        kernel(4),
        event("cuda_runtime", "hipLaunchKernel", {"correlation": 4}),
        {"ph": "M", "name": "thread_name", "pid": 50, "tid": 51, "args": {"name": "worker"}},
        baseTimeNanoseconds=1_767_189_312_000_000_000,
        distributedInfo={"rank": 5},
        my_token="hf_secret",
    )
    start = 2**53 + 1
    found = records(trace, Dispatch, "start", "end", "launch", "thread")
    assert found == [(start, start + 1001, start, 51)]
    catalogue = trace.processes[0].catalogue
    assert catalogue.clocks == [Clock(start, start + 1_767_189_312_000_000_000)]
    assert (catalogue.process.pid, catalogue.process.rank) == (50, 5)
    assert catalogue.threads[51].name == "worker"
    assert "hf_secret" not in repr(catalogue)


def test_an_old_trace_with_unix_times_and_named_tracks(read):
    old = event("Kernel", "gemm", pid=3, tid="stream 7", ts=1_650_000_000_000_001, dur=4)
    trace = read(old)
    (found,) = records(trace, Dispatch)
    assert (found.end - found.start, found.queue.number, found.queue.agent.index) == (4000, 7, 3)
    assert trace.processes[0].catalogue.clocks == [Clock(found.start, 1_650_000_000_000_001_000)]


def test_grids_count_work_items_however_they_were_launched(read):
    trace = read(
        event("cuda_runtime", "hipExtModuleLaunchKernel", {"correlation": 2}),
        kernel(1, grid=[8, 1, 1], block=[256, 1, 1]),
        kernel(2, grid=[2048, 1, 1], block=[256, 1, 1]),
        kernel(3, grid=[2, 1, 1], block=[100_000, 1, 1]),
        kernel(4),
    )
    shapes = records(trace, Dispatch, "grid_x", "workgroup_x")
    assert shapes == [(2048, 256), (2048, 256), (200_000, 2), (0, 0)]


def test_each_category(read):
    trace = read(
        event("cpu_op", "aten::mm", {"Input Dims": [[2, 3], [3, 4]]}),
        event("python_function", "<built-in method to of Tensor object at 0x7f01>", dur=1),
        event("user_annotation", "step"),
        event("gpu_user_annotation", "step"),
        event("gpu_memcpy", "Memcpy DtoH (Device -> Host)", {"device": 0, "bytes": 60}),
        event("gpu_memset", "Memset (Device)", {"device": 0}),
        event("cuda_sync", "Stream Sync"),
        event("xpu_runtime", "urEnqueueKernelLaunch"),
    )
    assert records(trace, Call, "name", "api") == [
        ("aten::mm", Api.FRAMEWORK),
        ("<built-in method to of Tensor object>", Api.PYTHON),
    ]
    detail = records(trace, Call, "detail")[0].detail
    assert trace.processes[0].catalogue.names[detail].text == "[[2, 3], [3, 4]]"
    assert records(trace, Marker, "text") == [("step",)]
    copies = records(trace, Copy, "direction", "bytes")
    assert copies == [(Direction.DEVICE_TO_HOST, 60), (Direction.FILL, 0)]
    assert trace.losses == {"unsupported_record": 1}
    assert "'xpu_runtime'" in trace.notes[0]


@pytest.mark.parametrize(
    ("written", "ns"),
    [("7", 7000), ("7.05", 7050), ("0.30000000000000004", 300), ("1e-3", 1), ('"2.5"', 2500)],
)
def test_times_in_any_spelling(read, written, ns):
    trace = read(*[kernel()] * 200, damage=('"dur": 1.001', f'"dur": {written}'))
    assert {k.end - k.start for k in records(trace, Dispatch)} == {ns}


def test_memory_events_are_no_loss(read):
    trace = read(kernel(), event("cpu_instant_event", "[memory]", {"Bytes": 512}, ph="i"))
    assert trace.losses == {}
    assert "[memory] events are not shown" in trace.notes[0]


def test_values_that_kineto_does_not_escape_or_leaves_out(read):
    marker = event("user_annotation", "say QhiQ")
    collective = kernel(2, **{"Process Group Description": "NOTHING", "Group size": 2})
    text = ('"NOTHING"', "")
    trace = read(*[kernel(1), collective] * 300, damage=text)
    assert [k.correlation for k in records(trace, Dispatch)] == [1, 2] * 300
    assert trace.losses == {"unreadable_value": 300}
    (note,) = trace.notes
    assert re.search(r"a\.json, line 1 \(character \d+\): .*'Process Group Description'", note)

    trace = read(kernel(), marker, kernel(), damage=("Q", '"'), note="hf_Qsecret/Q")
    assert (len(records(trace, Dispatch)), trace.losses) == (2, {"unreadable_value": 2})
    assert records(trace, Marker, "text") == [('say "hi"',)]
    assert "secret" not in repr(trace.notes)


def test_a_record_beyond_repair_costs_only_itself(read):
    trace = read(kernel(), event("user_annotation", "x"), kernel(), damage=('"name": "x"', "x"))
    assert (len(records(trace, Dispatch)), trace.losses) == (2, {"malformed_record": 1})
    assert "a.json, traceEvents[1]" in trace.notes[0]


@pytest.mark.parametrize("before", [0, 6000])
@pytest.mark.parametrize(
    ("bad", "kept", "loss"),
    [
        (kernel("soon"), 1, "unreadable_value"),
        (kernel(grid=[1, 2]), 1, "unreadable_value"),
        (kernel(**{"shared memory": 2**70}), 1, "unreadable_value"),
        (kernel() | {"args": [1]}, 1, "unreadable_value"),
        (kernel() | {"tid": [1]}, 1, "unreadable_value"),
        (kernel() | {"ts": None}, 0, "malformed_record"),
        (kernel() | {"ts": "8.1097E+11"}, 0, "malformed_record"),
        (kernel() | {"dur": -1}, 0, "impossible_time"),
    ],
)
def test_a_value_of_the_wrong_form_is_named_by_its_place(read, before, bad, kept, loss):
    trace = read(*[kernel()] * before, bad, *[kernel()] * 20)
    assert (trace.processes[0].events[Dispatch].rows, trace.losses) == (
        before + kept + 20,
        {loss: 1},
    )
    assert f"a.json, traceEvents[{before}]: " in trace.notes[0]


def test_an_operators_own_arguments_are_not_taken_for_kinetos(read):
    own = {"grid": "grid(1024,)", "stream": "0x0", "rank": 3, "size": [2, 2], "device": "cuda:0"}
    trace = read(event("cpu_op", "triton_poi", own), kernel())
    assert (len(trace.processes), trace.losses) == (1, {})


@pytest.mark.parametrize("order", [1, -1], ids=["calls first", "kernels first"])
def test_a_build_that_swaps_grid_and_block_and_has_lds_on_the_call(read, order):
    events = []
    for number, blocks in enumerate((262_144, 40), 1):
        shape = {"grid": [256, 1, 1], "block": [blocks, 1, 1]}
        launch = shape | {"correlation": number, "shared memory": 4096}
        events += [event("cuda_runtime", "hipLaunchKernel", launch), kernel(number, **shape)]
    shapes = records(read(*events[::order]), Dispatch, "grid_x", "workgroup_x", "lds")
    assert shapes[::order] == [(262_144 * 256, 256, 4096), (40 * 256, 256, 4096)]


def test_a_kernel_without_a_shape_takes_its_launchs(read):
    launch = {"correlation": 1, "grid": [8, 2, 1], "block": [64, 1, 1]}
    trace = read(event("cuda_runtime", "hipLaunchKernel", launch), kernel(1), kernel(2))
    assert records(trace, Dispatch, "grid_x", "grid_y", "workgroup_x") == [(512, 2, 64), (0, 0, 0)]


@pytest.mark.parametrize("year", [2020, 2021])
def test_kinetos_early_layouts(tmp_path, year):
    times = {"ts": 1_605_000_000_000_001, "dur": 4}
    events = [
        event("Runtime", "cudaLaunchKernel", {"correlation": 9}, tid="51", **times),
        event("Kernel", "gemm", {"correlation": 9}, pid=0, tid="stream 7", **times),
    ]
    gpus = [{"id": 0, "name": "V100", "numSms": 80}]
    framed = {"schemaVersion": 1, "computeProperties": gpus, "traceEvents": events}
    (tmp_path / "a.json").write_text(json.dumps(events if year == 2020 else framed))
    trace = gather([tmp_path / "a.json"])
    (found,) = records(trace, Dispatch)
    assert (found.start, found.thread, found.queue.number) == (1_605_000_000_000_001_000, 51, 7)
    assert (found.queue.agent.product, trace.losses) == ("V100" * (year == 2021), {})


def test_what_is_not_understood_is_refused_by_name(read, tmp_path):
    with pytest.raises(InputError, match="only records that wavespan cannot read: 'xpu_runtime'"):
        read(event("xpu_runtime", "urEnqueueKernelLaunch"))
    with pytest.raises(InputError, match="cannot read: 'kernel of phase B'"):
        read(event("kernel", "gemm", ph="B"))
    with pytest.raises(InputError, match=r"traceEvents does not begin with '\['"):
        read(traceEvents={"a": 1})
    (tmp_path / "a.json").write_text('{"schemaVersion": 1, "deviceProperties": [], "events": [{}]}')
    with pytest.raises(InputError, match="no 'traceEvents'"):
        gather([tmp_path])
    assert read().processes[0].events == {}


@pytest.mark.parametrize(
    "start",
    [
        '"traceEvents": [',
        '"traceEvents": [[',
        '"traceEvents": [{"ph": "X", "args": {"grid": [',
        '"traceEvents": [], "distributedInfo": [',
    ],
)
def test_a_flood_of_numbers_is_refused_early(tmp_path, monkeypatch, start):
    monkeypatch.setattr(json_stream, "MOST_PARTS", 1 << 14)
    flood = gzip.compress(b"1.5," * (1 << 18))
    opening = gzip.compress(f'{{"deviceProperties": [], {start}'.encode())
    (tmp_path / "a.json.gz").write_bytes(opening + flood * 100)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="which no profiler writes"):
            gather([tmp_path])
        assert tracemalloc.get_traced_memory()[1] < 30 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: gzip.compress(text.encode()),
        lambda text: json.dumps(json.loads(text), sort_keys=True, separators=(",", ":")).encode(),
        lambda text: json.dumps(json.loads(text), indent="\t").encode(),
    ],
    ids=["mark", "utf-16", "crlf", "gzip", "sorted and compact", "pretty"],
)
def test_a_real_trace_reads_the_same_however_it_was_saved(corpus, tmp_path, saved):
    (original,) = corpus["pytorch/gpu-only-mi210"].path.iterdir()
    (tmp_path / "a.json").write_bytes(saved(gzip.decompress(original.read_bytes()).decode()))
    expected, found = gather([original]), gather([tmp_path])
    assert found.processes[0].catalogue == expected.processes[0].catalogue
    assert all(records(found, kind) == records(expected, kind) for kind in (Dispatch, Call))


def rank_events(rank):
    """Each rank has the same ids, and a kernel of its own length."""
    own = {"pid": 4000 + rank, "tid": 4000 + rank}
    return [
        event("cuda_runtime", "hipLaunchKernel", {"correlation": 1}, **own),
        kernel(1, device=rank) | {"pid": rank, "dur": 300 + rank},
        {"ph": "M", "name": "thread_name", "args": {"name": f"main {rank}"}, **own},
    ]


def as_sglang_merges(labels):
    return [
        each | {"pid": f"[{label}] {each['pid']}"}
        for rank, label in enumerate(labels)
        for each in rank_events(rank)
    ]


def as_tracelens_fuses(ranks):
    events = []
    for rank in range(ranks):
        for each in rank_events(rank):
            args = each["args"] | {"rank": rank, "pid_raw": each["pid"]}
            if "correlation" in args:
                args |= {"correlation": 1 + 100 * rank, "correlation_raw": 1}
            events.append(each | {"pid": each["pid"] + 100_000 * rank, "args": args})
    return [*events, {"ph": "M", "name": "process_name", "pid": 0, "args": {"name": "RANK 0"}}]


@pytest.mark.parametrize(
    "events",
    [
        as_sglang_merges(["TP00", "TP01", "TP02", "TP03"]),
        as_sglang_merges(["TP00-PP00", "TP01-PP00", "TP00-PP01", "TP01-PP01"]),
        as_sglang_merges(["TP00-DP00-EP00", "TP01-DP00-EP01", "TP02-DP01-EP02", "TP03-DP01-EP03"]),
        as_sglang_merges(["TP00-DP00", "TP01-DP00", "TP00-DP01", "TP01-DP01"]),
        as_tracelens_fuses(4),
    ],
    ids=["tensor", "pipeline", "groups", "replicas", "fused"],
)
def test_a_merged_trace_has_a_process_for_each_rank(read, events):
    trace = read(*events, distributedInfo={"rank": 0})
    catalogues = [process.catalogue for process in trace.processes]
    found = [(c.process.rank, c.process.pid, c.threads[c.process.pid].name) for c in catalogues]
    assert found == [(rank, 4000 + rank, f"main {rank}") for rank in range(4)]
    kernels = [(k.end - k.start, k.thread, k.queue.agent.index) for k in records(trace, Dispatch)]
    assert kernels == [(1000 * (300 + rank), 4000 + rank, rank) for rank in range(4)]
    assert trace.losses == {}
