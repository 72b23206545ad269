"""HIP's copy and fill kernels count as copying, and each call's size counts once."""

import json

import numpy as np

from support.cli import wavespan
from support.sketches import Sketch, kernel_csv, trace_of
from wavespan.analysis.summary import summarise
from wavespan.pipeline import complete
from wavespan.schemas.records.gpu import Copy, Direction, Dispatch
from wavespan.schemas.records.identity import Kernel
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Trace

COPY, FILL = "__amd_rocclr_copyBuffer", "__amd_rocclr_fillBufferAligned"
UP = Direction.HOST_TO_DEVICE


def copies_of(trace, *keys):
    rows = summarise(trace)["copies"]
    return {row["direction"]: tuple(row[key] for key in keys) for row in rows}


def test_copying_is_neither_compute_nor_its_overlap_with_communication():
    run = Sketch()
    run.kernel(100, 200)
    run.kernel(190, 300, COPY, queue=2)
    run.kernel(250, 400, "ncclDevKernel_Generic(args)", queue=3)
    run.kernel(390, 410, "__amd_rocclr_streamOpsWait")
    run.kernel(500, 530, COPY, collective=7)
    summary = summarise(trace_of(run))
    keys = ("compute_ns", "copying_ns", "communication_ns")
    [gpu], [process] = summary["agents"], summary["processes"]
    assert [gpu[key] for key in (*keys, "overlap_ns", "busy_ns")] == [120, 110, 180, 10, 340]
    assert [process[key] for key in keys] == [120, 110, 180]
    assert [row["name"] for row in summary["kernels"] if row["copying"]] == [COPY]
    assert summary["counts"] == {"kernel": 5}


def test_a_calls_size_counts_once_among_its_kernels_and_its_copy_records():
    run = Sketch()
    for start in (100, 120, 140):
        run.kernel(start, start + 10, COPY, correlation=1, call_bytes=3000, direction=UP)
    run.kernel(110, 120, COPY, correlation=2, call_bytes=500, direction=UP)
    run.kernel(200, 210, COPY, correlation=3, call_bytes=1500, direction=UP)
    for start in (210, 215):
        run.append(Copy(start, start + 5, correlation=3, bytes=500, direction=UP))
    run.append(Copy(300, 340, correlation=4, bytes=5000, direction=UP))
    keys = ("calls", "kernels", "kernel_ns", "total_ns", "bytes", "bytes_per_s")
    assert copies_of(trace_of(run), *keys) == {"host_to_device": (8, 5, 50, 100, 10_000, 1e11)}


def test_a_size_counts_once_over_many_batches():
    run, rows = Sketch(), 300_000
    starts, calls = np.arange(1, rows + 1), np.arange(rows) % 100_000 + 1
    ids = {"kernel": run.intern(COPY, Kernel(name=COPY)), "queue": run.queue()}
    run.add(Dispatch, rows, start=starts, end=starts + 1, correlation=calls, call_bytes=7, **ids)
    assert copies_of(trace_of(run), "calls", "bytes") == {"unknown": (rows, 700_000)}


def test_what_a_kernel_does_not_say_stays_unknown():
    run = Sketch()
    run.kernel(10, 20, COPY)
    run.kernel(20, 30, FILL)
    run.kernel(30, 40, FILL, correlation=1, call_bytes=64, direction=UP)
    run.kernel(40, 50, COPY, correlation=1, call_bytes=64, direction=UP)
    assert copies_of(trace_of(run), "calls", "bytes") == {
        "unknown": (1, None),
        "fill": (2, None),
        "host_to_device": (1, 64),
    }


def test_an_imported_copy_kernel_gets_its_calls_size():
    run = Sketch()
    run.call(1, 5, "hipMemsetAsync", correlation=1, bytes=5000)
    run.kernel(10, 20, FILL, correlation=1)
    run.kernel(20, 30, FILL, correlation=1)
    run.kernel(30, 40, "other", correlation=1)
    process = complete(run.finish(), Spill())
    [batch] = process.batches(Dispatch)
    assert batch["call_bytes"].to_pylist() == [5000, 5000, 0]
    assert copies_of(Trace([process]), "calls", "bytes") == {"fill": (2, 5000)}


def test_diff_compares_copies_apart_from_kernels(tmp_path):
    before = kernel_csv(tmp_path / "a_kernel_trace.csv", ("gemm", 1000), (COPY, 100))
    after = kernel_csv(tmp_path / "b_kernel_trace.csv", ("gemm", 1000), (COPY, 900), (FILL, 50))
    flags = ("--by=total", "--fail-above=1")
    result = json.loads(wavespan("diff", before, after, "--json", *flags).stdout)
    assert [(row["name"], row["status"]) for row in result["kernels"]] == [("gemm", "same")]
    keys = ("before_total_ns", "after_total_ns", "before_copying_ns", "after_copying_ns")
    assert [result[key] for key in keys] == [1000, 1000, 100, 950]
    assert "Copies and fills went from 100 ns to 950 ns." in wavespan("diff", before, after).stdout
    assert (
        "HIP ran 2 of them to copy or fill memory, in 950 ns." in wavespan("summary", after).stdout
    )
