from types import SimpleNamespace

import pytest

from support.devices import DevicePuppet, Recorded
from support.gpu import VirtualGpu
from toolchain import ROCM_RELEASES


@pytest.fixture(scope="session", params=ROCM_RELEASES)
def tour(request, tmp_path_factory):
    """One recording of each thing that the device services know, with the puppet's answers."""
    with VirtualGpu(tmp_path_factory.mktemp("tour"), request.param) as gpu:
        own_times = gpu.folder / "own-times"
        puppet = DevicePuppet.recorded(
            gpu,
            "--trace=kernel,copy,allocation,scratch,kfd",
            "--telemetry-interval=50ms",
            OWN_TIMES=own_times,
        )
        answers = {}
        for order in (
            *("timing 1", "copies"),
            *("allocate 1 3000000", "region", "virtual", "churn 100"),
            *("scratch 0 256", "scratch 0 64", "scratch 0 512", "scratch 1 16", "scratch 1 4096"),
            *("drop_queues", "fault", "fork"),
        ):
            answers[order] = puppet.do(order)
        assert puppet.end() == ""
        return SimpleNamespace(
            gpu=gpu, answers=answers, own_times=own_times, recorded=Recorded(gpu.capture)
        )
