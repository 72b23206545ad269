import json
import re

import pytest

from support.records import records
from wavespan.pipeline import gather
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
        event("cpu_instant_event", "[memory]", ph="i"),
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


def test_an_unescaped_quote_costs_one_event(read):
    trace = read(kernel(), event("user_annotation", "QUOTE"), kernel(), damage=("QUOTE", 'a"b'))
    assert (len(records(trace, Dispatch)), trace.losses) == (2, {"malformed_record": 1})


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
