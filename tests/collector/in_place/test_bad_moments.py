"""The program goes on, or ends, as it would untraced, whatever interrupts a launch."""

import pytest

from support.collector import collector_of, faithful_trace, other_runtime, preloading, tracing
from support.programs import code_object, program
from support.records import records
from wavespan.schemas.records.gpu import Unfinished


@pytest.mark.rocm("6.3.3")
@pytest.mark.parametrize(
    ("scene", "dormant"),
    [
        ("exit_joins_a_launcher", None),
        ("exit_joins_a_launcher", 1),
        ("exit_reads_a_shared_signal", None),
    ],
)
def test_a_signal_handler_may_exit_in_the_middle_of_a_launch(gpu, scene, dormant):
    variables = tracing(gpu) | {"WAVESPAN_DORMANT": dormant, "VGPU_LOG": None}
    command = (program("bad_moments"), scene, code_object())
    processes = [gpu.start(*command, delay, **variables) for delay in range(500, 1500, 100)]
    assert [process.wait(timeout=60) for process in processes] == [0] * 10


@pytest.mark.parametrize("on_load_runs", [True, False])
def test_a_runtime_that_starts_during_the_last_shut_down_is_traced(gpu, on_load_runs):
    offered = {"LD_PRELOAD": preloading(other_runtime()), "AS_OFFER": collector_of(gpu)}
    variables = tracing(gpu) | ({} if on_load_runs else offered)
    gpu.run(program("bad_moments"), "init_during_shut_down", code_object(), **variables, timeout=60)
    faithful_trace(gpu)
    assert len(gpu.kernels()) == 11


def test_forwarders_go_with_their_queue(gpu):
    gpu.run(program("bad_moments"), "queues_go_with_shared_signals", code_object(), **tracing(gpu))
    assert len(records(faithful_trace(gpu), Unfinished)) == 2500
