"""The collector calls the dynamic loader under none of its locks, and survives those who do."""

import pytest

from support.collector import faithful_trace, tracing
from support.programs import code_object, library, program
from support.puppet import kernels_in
from wavespan.pipeline import gather


@pytest.mark.parametrize(
    ("source", "name", "orders"),
    [
        ("queues", "puppet", "launch 2 fork"),
        ("queues", "hip_orders", "push tour graph 2 1 pop"),
        ("hip", "hip_orders", "push tour graph 2 1 pop"),
    ],
)
def test_no_lock_is_held_when_the_loader_is_called(gpu, source, name, orders):
    variables = tracing(gpu, library("loader_watch", flags=["-O2"])) | {
        "WAVESPAN_TRACE": "all,pc_sample",
        "WAVESPAN_SOURCE": source,
        "WAVESPAN_KERNEL_EXCLUDE": "gamma",
        "VGPU_GPUS": 1,
    }
    result = gpu.run(program(name), code_object(), input=orders, **variables)
    locks, loader_calls = map(int, result.stderr.splitlines()[-1].split())
    assert locks > 100
    assert loader_calls > 0
    assert kernels_in(gpu.capture)["alpha"] == 2


def fork_in_a_constructor(gpu, scene):
    host = program("forking_host", flags=["-rdynamic"])
    return gpu.run(host, scene, code_object(), library("plug_in"), **tracing(gpu), timeout=60)


def test_a_constructor_may_fork_while_the_runtime_starts(gpu):
    assert fork_in_a_constructor(gpu, "racing").stderr == ""
    faithful_trace(gpu)


@pytest.mark.rocm("6.3.3")
def test_it_may_even_when_another_library_takes_the_collector_into_the_loader(gpu):
    assert "forked while the collector was busy" in fork_in_a_constructor(gpu, "lazy").stderr
    trace = gather([gpu.capture])
    assert (len(trace.processes), trace.losses) == (1, {"collector_failure": 1})
    assert kernels_in(gpu.capture) == {"alpha": 1}
