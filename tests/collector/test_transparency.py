"""A traced program behaves as it does untraced."""

from itertools import product

import pytest

from support.collector import (
    assert_agree,
    captured_kernels,
    faithful_trace,
    logged_kernels,
    other_runtime,
    threads_by_grid,
    tracing,
)
from support.gpu import VirtualGpu, json_lines
from support.programs import code_object, program
from support.records import records
from toolchain import ROCM_RELEASES
from wavespan.importers import read_inputs
from wavespan.schemas.records import Copy, Dispatch, Unfinished


def assert_told_the_truth(gpu, output):
    told = [(row["start"], row["end"], row["grid"]) for row in json_lines(output)]
    assert_agree(told, [(row["start"], row["end"], row["grid"][0]) for row in gpu.kernels()[:-1]])


def test_untraced_the_programs_own_checks_hold(gpu):
    assert_told_the_truth(gpu, gpu.run(program("launches"), "self_timing", code_object()).stdout)


@pytest.mark.parametrize(
    ("release", "sanitizer"), [*product(ROCM_RELEASES, [None]), (None, "address"), (None, "thread")]
)
def test_signals_come_in_order_and_have_their_kernels_times(tmp_path, release, sanitizer):
    with VirtualGpu(tmp_path, release, sanitizer) as gpu:
        result = gpu.run(gpu.program("launches"), "self_timing", code_object(), **tracing(gpu))
    assert_told_the_truth(gpu, result.stdout)
    faithful_trace(gpu)


@pytest.mark.every_rocm
@pytest.mark.parametrize("traced", [False, True])
def test_hip_events_have_their_kernels_times(gpu, traced):
    command = (program("hip_launches"), "timed_by_events", code_object())
    output = gpu.run(*command, **tracing(gpu) if traced else {}).stdout
    assert list(map(float, output.split())) == pytest.approx([2] * 5, abs=0.004)


def test_a_copy_completes_while_a_host_function_blocks_the_handler_thread(any_gpu):
    command = (any_gpu.program("hip_launches"), "copy_during_host_function", code_object())
    any_gpu.run(*command, **tracing(any_gpu) | {"WAVESPAN_TRACE": "kernel,copy"})
    trace = faithful_trace(any_gpu)
    assert [copy.bytes for copy in records(trace, Copy)] == [8 << 20]


@pytest.mark.every_rocm
def test_concurrent_kernels_stay_concurrent_and_signal_at_once(gpu):
    gpu.run(program("launches"), "overlap", code_object(), **tracing(gpu), timeout=120)
    trace = faithful_trace(gpu)
    eight = [row for row in records(trace, Dispatch) if row.grid_x <= 8]
    assert len(eight) == 8
    assert max(row.start for row in eight) < min(row.end for row in eight)
    assert [row.grid_x for row in records(trace, Unfinished)] == [100, 100]


@pytest.mark.parametrize(
    ("batches", "sanitizer"),
    [("", None), ("ring", None), ("staged", None), ("split", None), ("ring", "address")],
)
def test_a_batch_passes_in_order_across_the_end_of_a_full_ring(tmp_path, batches, sanitizer):
    with VirtualGpu(tmp_path, sanitizer=sanitizer) as gpu:
        command = (gpu.program("launches"), "batches", code_object())
        result = gpu.run(*command, **tracing(gpu, other_runtime()), AS_BATCHES=batches)
    assert ("a batch of 3000 wraps" in result.stderr) == bool(batches)
    assert [row["grid"][0] for row in gpu.kernels()] == list(range(1, 6001))
    trace = read_inputs([gpu.capture])
    assert trace.losses == {"unknown_packet": 1}
    assert_agree(captured_kernels(trace), [row for row in logged_kernels(gpu) if row[5] != 3000])
    threads = threads_by_grid(json_lines(result.stdout))
    assert all(row.thread == threads[row.grid_x] for row in records(trace, Dispatch))


def test_dormant_it_passes_on_a_batch_that_wraps(gpu):
    variables = {**tracing(gpu, other_runtime()), "AS_BATCHES": "ring", "WAVESPAN_DORMANT": 1}
    result = gpu.run(program("launches"), "batches", code_object(), **variables)
    assert "a batch of 3000 wraps" in result.stderr
    assert [row["grid"][0] for row in gpu.kernels()] == list(range(1, 6001))


def test_threads_that_share_queues_keep_their_kernels(any_gpu):
    gpu = any_gpu
    result = gpu.run(gpu.program("launches"), "crowd", code_object(), **tracing(gpu))
    threads = {row.grid_x: row.thread for row in records(faithful_trace(gpu), Dispatch)}
    assert threads == threads_by_grid(json_lines(result.stdout))
