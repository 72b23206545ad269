"""The rules of tracing in place, and what breaks them."""

from collections import Counter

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
from support.gpu import json_lines
from support.programs import code_object
from support.records import records
from wavespan.pipeline import gather
from wavespan.schemas.records.gpu import Copy, Dispatch, Unfinished
from wavespan.schemas.records.host import Call


def play(gpu, scene, *arguments, preloaded=(), **variables):
    command = (gpu.program("rings"), scene, code_object(), *arguments)
    return gpu.run(*command, **tracing(gpu, *preloaded) | variables, timeout=120)


@pytest.mark.parametrize("scene", ["full_ring", "lone_producer", "slow_producer"])
def test_each_kernel_has_its_times_and_its_thread_however_the_ring_is_filled(any_gpu, scene):
    result = play(any_gpu, scene)
    threads = {row.grid_x: row.thread for row in records(faithful_trace(any_gpu), Dispatch)}
    assert (threads, result.stderr) == (threads_by_grid(json_lines(result.stdout)), "")


@pytest.mark.every_rocm
def test_a_dormant_process_runs_a_full_ring_on_its_own_queue(gpu):
    play(gpu, "full_ring", WAVESPAN_DORMANT=1)
    assert len(gpu.kernels()) == 20_000


def test_a_reservation_may_be_longer_than_the_ring_and_hold_vendor_packets(gpu):
    result = play(gpu, "long_reservation", preloaded=[other_runtime()], AS_VENDOR_PACKETS=1)
    trace = gather([gpu.capture])
    assert (len(gpu.kernels()), trace.losses) == (5000, {"unknown_packet": 1})
    assert_agree(captured_kernels(trace), [row for row in logged_kernels(gpu) if row[5] != 3000])
    assert {row.thread for row in records(trace, Dispatch)} == {
        json_lines(result.stdout)[0]["thread"]
    }


def test_kernels_behind_a_slot_that_is_never_written_are_unfinished(gpu):
    play(gpu, "unwritten_at_exit")
    trace = gather([gpu.capture])
    assert ([row.grid_x for row in records(trace, Unfinished)], trace.losses) == ([1, 2, 3], {})


@pytest.mark.parametrize("scene", ["hasty_signals", "shared_signal", "falling_signal"])
def test_kernels_with_the_programs_signals_have_their_own_times(any_gpu, scene):
    play(any_gpu, scene, WAVESPAN_TRACE="kernel,copy" if any_gpu.sanitizer else "kernel")
    faithful_trace(any_gpu)
    assert len(any_gpu.kernels()) == 2000


def test_copies_that_count_one_signal_down_have_their_own_times(gpu):
    play(gpu, "falling_copies", WAVESPAN_TRACE="copy")
    trace = gather([gpu.capture])
    logged = [
        (row["start"], row["end"], n << 20) for n, row in enumerate(gpu.truth("kernel")[-3:], 1)
    ]
    assert_agree([(row.start, row.end, row.bytes) for row in records(trace, Copy)], logged)
    assert trace.losses == {}


@pytest.mark.parametrize(
    ("scene", "losses"),
    [
        ("spoiled_signal", {"dispatch_signal_reused": 1}),
        ("without_times", {"dispatch_without_timestamps": 20}),
        ("soft_queue", {}),
    ],
)
def test_a_kernel_without_times_of_its_own_is_counted_and_not_drawn(gpu, scene, losses):
    assert play(gpu, scene).stderr == ""
    trace = gather([gpu.capture])
    assert (records(trace, Dispatch), records(trace, Unfinished), trace.losses) == ([], [], losses)
    assert len(gpu.kernels()) == sum(losses.values())


@pytest.mark.parametrize(
    ("raw", "early_doorbell", "kept", "cause"),
    [
        ("index", None, 10, "writes its index"),
        ("both", None, 10, "writes its index"),
        ("doorbell", "ignore", 74, "ring its doorbell"),
        ("doorbell", "obey", 10, "ring its doorbell"),
    ],
)
def test_a_program_that_goes_round_the_runtime_runs_on_and_is_counted(
    gpu, raw, early_doorbell, kept, cause
):
    result = play(gpu, "round_the_runtime", raw, VGPU_EARLY_DOORBELL=early_doorbell)
    trace = gather([gpu.capture])
    assert [row["grid"][0] for row in gpu.kernels()] == list(range(1, 101))
    assert_agree(captured_kernels(trace), logged_kernels(gpu)[:kept])
    assert trace.losses == {"packet_not_traced": 100 - kept}
    (note,) = trace.notes
    assert cause in note
    assert result.stderr == f"wavespan: {note}\n"


@pytest.mark.every_rocm
@pytest.mark.parametrize("dormant", [None, 1])
def test_no_thread_spins_in_the_runtime_while_the_program_rests(gpu, dormant):
    result = play(gpu, "rest", WAVESPAN_TRACE=None, WAVESPAN_DORMANT=dormant)
    after_copies, while_one_waits = map(int, result.stdout.split())
    assert after_copies < 20 > while_one_waits


def test_two_threads_replay_long_graphs_and_lose_nothing(any_gpu):
    gpu = any_gpu
    gpu.record(gpu.program("hip_launches"), "long_graphs", code_object(), 60, VGPU_GPUS=1)
    trace = faithful_trace(gpu)
    rows = [row for row in records(trace, Dispatch) if row.kernel.symbol == "alpha"]
    shapes = [(blocks, number) for blocks in range(1, 1238) for number in (1, 2)]
    assert Counter((row.grid_x, row.grid_y) for row in rows) == dict.fromkeys(shapes, 60)
    replays = {c.correlation for c in records(trace, Call) if c.name == "hipGraphLaunch"}
    assert Counter(row.correlation for row in rows) == dict.fromkeys(replays, 1237)
