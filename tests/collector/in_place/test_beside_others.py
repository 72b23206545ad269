"""Beside AMD's SDK, in each of its ways and places, and beside a second copy of the runtime."""

import shutil

import pytest

from support.collector import (
    assert_agree,
    captured_kernels,
    collector_of,
    faithful_trace,
    logged_kernels,
    other_runtime,
    threads_by_grid,
    tracing,
)
from support.gpu import json_lines
from support.programs import code_object, library, program
from support.records import records
from wavespan.pipeline import gather
from wavespan.schemas.records.gpu import Dispatch, Unfinished
from wavespan.schemas.records.sampling import PcSample

EACH = 400  # kernels, of one thread in one step


def beside_sdk(gpu, way, place, steps, **more):
    """Return how many kernels the SDK timed, and which thread launched each grid."""
    sdk = library("other_sdk", flags=["-DAMD_INTERNAL_BUILD"])
    variables = {
        "before": tracing(gpu, sdk) | {"HSA_TOOLS_LIB": sdk},
        "after": tracing(gpu, sdk) | {"HSA_TOOLS_LIB": f"{collector_of(gpu)} {sdk}"},
        "offered": tracing(gpu, sdk, other_runtime()) | {"AS_OFFER": 1},
        "late": tracing(gpu, sdk) | {"HSA_TOOLS_LIB": sdk, "SDK_LATE": 1},
    }[place]
    command = (gpu.program("beside_others"), "steps", code_object(), *steps.split(), "report")
    result = gpu.run(*command, **variables | more, SDK_WAY=way, timeout=20)
    assert "wavespan" not in result.stderr
    *threads, report = json_lines(result.stdout)
    return report["timed"], threads_by_grid(threads)


@pytest.mark.parametrize("place", ["before", "after", "offered", "late"])
def test_both_time_every_kernel_when_the_sdk_interposes(any_gpu, place):
    steps = "three start three record three renew three stop three"
    timed, threads = beside_sdk(any_gpu, "interpose", place, steps)
    assert timed == 6 * EACH
    assert {r.grid_x: r.thread for r in records(faithful_trace(any_gpu), Dispatch)} == threads


@pytest.mark.parametrize("place", ["after", "offered", "late"])
def test_both_time_every_kernel_when_the_sdk_makes_intercept_queues(any_gpu, place):
    steps = "one start renew three record three stop one"
    timed, threads = beside_sdk(any_gpu, "intercept", place, steps)
    assert timed == 3 * EACH
    assert {r.grid_x: r.thread for r in records(faithful_trace(any_gpu), Dispatch)} == threads


@pytest.mark.parametrize(
    ("place", "steps"),
    [
        ("late", "one start record one"),
        ("offered", "record one join one"),
        ("before", "record one join one"),
        ("before", "record one join renew one"),
    ],
)
def test_what_passes_while_the_sdk_covers_or_removes_our_hooks_is_counted(gpu, place, steps):
    beside_sdk(gpu, "interpose", place, f"{steps} wait_until_covered three stop")
    trace = gather([gpu.capture])
    kept, logged = captured_kernels(trace), logged_kernels(gpu)
    assert trace.losses.keys() <= {"packet_not_traced"}
    assert len(kept) + sum(trace.losses.values()) == len(logged) == 5 * EACH
    assert any("removed wavespan's hooks" in note for note in trace.notes) == (place == "before")
    grids = {row[5] for row in kept}
    assert grids >= {*range(1, EACH + 1), *range(2 * EACH + 1, 5 * EACH + 1)}
    assert_agree(kept, [row for row in logged if row[5] in grids])


def test_kernels_are_finished_while_the_sdk_still_holds_their_signals(gpu):
    beside_sdk(gpu, "interpose", "after", "record quiet renew quiet stop three", SDK_SLOW=1)
    assert records(faithful_trace(gpu), Unfinished) == []


def test_samples_name_their_dispatch_on_the_sdks_intercept_queue(gpu):
    sampling = {"WAVESPAN_TRACE": "kernel,pc_sample", "WAVESPAN_PC_SAMPLING_INTERVAL": 10}
    beside_sdk(gpu, "intercept", "offered", "record three three stop", **sampling, VGPU_GPUS=1)
    trace = gather([gpu.capture])
    spans = {row.id: row for row in records(trace, Dispatch)}
    samples = records(trace, PcSample)
    assert len(samples) == len(gpu.truth("sample")) > 0
    for sample in samples:
        assert (
            spans[sample.dispatch].start - 2000 < sample.start < spans[sample.dispatch].end + 2000
        )


# The real runtime corrupts its memory on these batches from ROCm 7.1 on, whoever intercepts.
@pytest.mark.rocm("6.3.3")
@pytest.mark.parametrize(
    ("batches", "any_gpu"),
    [("singly", None), ("ring", None), ("staged", None), ("split", None), ("ring", "address")],
    indirect=["any_gpu"],
)
def test_a_batch_passes_in_order_across_the_end_of_a_full_intercept_queue(any_gpu, batches):
    gpu = any_gpu
    command = (gpu.program("launches"), "batches", code_object())
    result = gpu.run(*command, **tracing(gpu, other_runtime()), AS_BATCHES=batches, timeout=20)
    assert ("a batch of 3000 wraps" in result.stderr) == (batches != "singly")
    assert [row["grid"][0] for row in gpu.kernels()] == list(range(1, 6001))
    trace = gather([gpu.capture])
    assert trace.losses == {"unknown_packet": 1}
    assert_agree(captured_kernels(trace), [row for row in logged_kernels(gpu) if row[5] != 3000])
    threads = threads_by_grid(json_lines(result.stdout))
    assert all(row.thread == threads[row.grid_x] for row in records(trace, Dispatch))


@pytest.mark.rocm("6.3.3")
def test_dormant_it_passes_on_a_batch_that_wraps(gpu):
    variables = {**tracing(gpu, other_runtime()), "AS_BATCHES": "ring", "WAVESPAN_DORMANT": 1}
    result = gpu.run(program("launches"), "batches", code_object(), **variables)
    assert "a batch of 3000 wraps" in result.stderr
    assert [row["grid"][0] for row in gpu.kernels()] == list(range(1, 6001))


def test_kernels_behind_an_intercept_queues_full_ring_are_unfinished_at_exit(gpu):
    command = (program("lifetimes"), "leave_at_once", code_object(), 10**8, "exit", 6400)
    gpu.run(*command, **tracing(gpu, other_runtime()), AS_BATCHES="singly", timeout=20)
    trace = gather([gpu.capture])
    grids = [row.grid_x for kind in (Dispatch, Unfinished) for row in records(trace, kind)]
    assert (sorted(grids), trace.losses) == (list(range(1, 6401)), {})


def test_a_second_runtime_is_refused_by_name_and_the_first_stays_traced(gpu, tmp_path):
    second = shutil.copy(gpu.runtime.lib / "libhsa-runtime64.so.1", tmp_path / "libprivate-hsa.so")
    command = (program("beside_others"), "second_runtime", code_object(), second)
    (message,) = gpu.run(*command, **tracing(gpu), timeout=20).stderr.splitlines()
    trace = gather([gpu.capture])
    for text in (message, *trace.notes):
        assert str(second) in text
        assert "libhsa-runtime64.so.1" in text
    assert (len(trace.notes), trace.losses) == (1, {"runtime_not_traced": 1})
    assert_agree(captured_kernels(trace), logged_kernels(gpu))
    assert len(gpu.kernels()) == 2 * EACH
