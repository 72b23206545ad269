"""However a process, its runtime or its main thread ends, each dispatch is accounted for."""

import json
import os
import signal

import pytest

from support.cli import wavespan
from support.collector import faithful_trace, tracing
from support.programs import code_object, program
from support.puppet import ended, kernels_in
from support.records import records
from support.trace_processor import open_trace
from support.waiting import eventually
from wavespan.pipeline import gather
from wavespan.schemas.records.gpu import Dispatch, Unfinished


def test_a_program_that_leaves_at_once_has_each_kernel_finished_or_unfinished(any_gpu):
    gpu = any_gpu
    # The slow kernels fill the ring, and are still in it at the end.
    endings = [(ns, way) for ns in (100, 5000, 5000, 10**8) for way in ("exit", "return")]
    for ending in endings:
        command = (gpu.program("lifetimes"), "leave_at_once", code_object(), *ending, 4096)
        assert gpu.run(*command, **tracing(gpu)).stderr == ""
    trace = gather([gpu.capture])
    assert (len(trace.processes), trace.losses) == (len(endings), {})
    for process in trace.processes:
        batches = (*process.batches(Dispatch), *process.batches(Unfinished))
        grids = [grid for batch in batches for grid in batch["grid_x"].to_pylist()]
        assert sorted(grids) == list(range(1, 4097))
        assert process.catalogue.ending.orderly
    assert sum(Unfinished in process.events for process in trace.processes) >= 2


@pytest.mark.parametrize("idle_ms", [0, 68, 200])  # its thread is awake, about to park, or parked
def test_sigkill_keeps_what_finished_10_ms_before(gpu, idle_ms):
    command = (program("lifetimes"), "killed", code_object(), idle_ms)
    gpu.run(*command, **tracing(gpu), VGPU_LOG=None, status=-signal.SIGKILL)
    assert kernels_in(gpu.capture) == {"alpha": 10_000}
    assert not gather([gpu.capture]).processes[0].catalogue.ending.orderly


def test_a_hung_kernel_is_named_before_and_after_sigkill(any_gpu):
    process = any_gpu.start(
        any_gpu.program("lifetimes"), "hang", code_object(), **tracing(any_gpu), RANK=3
    )
    queue = int(process.stdout.readline())
    eventually(lambda: kernels_in(any_gpu.capture) == {"alpha": 100})

    def unfinished():
        summary = json.loads(wavespan("summary", any_gpu.capture, "--json").stdout)
        return [(row["name"], row["queue"], row["rank"]) for row in summary["unfinished"]]

    expected = [(name, queue, 3) for name in ("beta", "alpha", "alpha", "alpha")]
    assert unfinished() == expected
    process.kill()
    ended(process, -signal.SIGKILL)
    assert unfinished() == expected
    wavespan("convert", any_gpu.capture, "-o", any_gpu.folder / "t.pftrace")
    slices = open_trace(any_gpu.folder / "t.pftrace").slices("kernel")
    flagged = [(row["name"], row["track"]) for row in slices if row["args"].get("unfinished")]
    assert (len(slices), len(flagged)) == (104, 4)
    assert flagged[0] == ("beta (unfinished)", f"Queue {queue}")


@pytest.mark.every_rocm
@pytest.mark.parametrize("scene", [("hip_launches", "hang"), ("lifetimes", "hang_at_last")])
def test_with_no_flags_a_killed_job_keeps_its_kernels_and_names_the_hung_one(gpu, scene):
    command = gpu.record_command(program(scene[0]), scene[1], code_object())
    process = gpu.start(*command, VGPU_GPUS=1)
    pid = int(process.stdout.readline())
    eventually(lambda: kernels_in(gpu.capture)["alpha"] == 10_000)
    os.kill(pid, signal.SIGKILL)
    assert "1 unfinished kernel" in ended(process, -signal.SIGKILL)
    summary = json.loads(wavespan("summary", gpu.capture, "--json").stdout)
    assert [row["name"] for row in summary["unfinished"]] == ["beta"]
    assert (kernels_in(gpu.capture)["alpha"], summary["losses"]) == (10_000, {})


# ThreadSanitizer cannot join the main thread.
@pytest.mark.parametrize("any_gpu", [None, "address"], indirect=True)
def test_the_main_thread_may_end_first(any_gpu):
    any_gpu.run(
        any_gpu.program("lifetimes"),
        "main_thread_first",
        code_object(),
        **tracing(any_gpu),
        timeout=120,
    )
    assert faithful_trace(any_gpu).processes[0].catalogue.ending.orderly
    assert kernels_in(any_gpu.capture) == {"alpha": 10, "beta": 20}


def test_rounds_of_init_and_shut_down_share_one_capture(any_gpu):
    gpu = any_gpu
    assert gpu.run(gpu.program("lifetimes"), "rounds", code_object(), **tracing(gpu)).stderr == ""
    trace = faithful_trace(gpu)
    assert len(trace.processes) == 1
    assert sorted(row.id for row in records(trace, Dispatch)) == list(range(1, 1201))
