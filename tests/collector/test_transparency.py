"""A traced program behaves as it does untraced."""

from itertools import pairwise

import pytest

from support.collector import (
    assert_agree,
    faithful_trace,
    threads_by_grid,
    tracing,
)
from support.gpu import json_lines
from support.programs import code_object, program
from support.records import records
from wavespan.schemas.records.gpu import Copy, Dispatch, Unfinished


def assert_told_the_truth(gpu, output):
    told = [(row["start"], row["end"], row["grid"]) for row in json_lines(output)]
    assert_agree(told, [(row["start"], row["end"], row["grid"][0]) for row in gpu.kernels()[:-1]])


def test_untraced_the_programs_own_checks_hold(gpu):
    assert_told_the_truth(gpu, gpu.run(program("launches"), "self_timing", code_object()).stdout)


@pytest.mark.every_rocm
def test_signals_come_in_order_and_have_their_kernels_times(any_gpu):
    gpu = any_gpu
    result = gpu.run(gpu.program("launches"), "self_timing", code_object(), **tracing(gpu))
    assert_told_the_truth(gpu, result.stdout)
    faithful_trace(gpu)


@pytest.mark.rocm("6.1.0", "6.3.3", "6.4.3", "7.2.4")  # 6.0 has the call only for C++
@pytest.mark.parametrize("traced", [False, True])
def test_hip_events_have_their_kernels_times(gpu, traced):
    command = (program("hip_launches"), "timed_by_events", code_object())
    output = gpu.run(*command, **tracing(gpu) if traced else {}).stdout
    ends = [row["end"] / 1e6 for row in gpu.kernels() if row["name"] == "alpha"]
    # HIP 6 measures the second kernel, and HIP 7 from the end of the first.
    expected = [2] * 5 if gpu.release < "7" else [b - a for a, b in pairwise(ends)]
    assert list(map(float, output.split())) == pytest.approx(expected, abs=0.004)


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


def test_threads_that_share_queues_keep_their_kernels(any_gpu):
    gpu = any_gpu
    result = gpu.run(gpu.program("launches"), "crowd", code_object(), **tracing(gpu))
    threads = {row.grid_x: row.thread for row in records(faithful_trace(gpu), Dispatch)}
    assert threads == threads_by_grid(json_lines(result.stdout))
