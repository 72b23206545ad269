"""Kernels that have yet to reach the GPU are counted if their process is killed."""

import shutil
import signal

import pytest

from support.collector import other_runtime, tracing
from support.programs import code_object, program
from support.puppet import ended, kernels_in
from support.records import records
from support.waiting import eventually
from wavespan.pipeline import gather
from wavespan.schemas.records.gpu import Unfinished

LOSS = "dispatch_never_handed_over"


def losses_if_killed_now(gpu):
    """Nobody holds the lock of a copy, so it reads as the capture of a dead process."""
    if not list(gpu.capture.glob("*/catalogue")):
        return {}
    shutil.rmtree(gpu.folder / "copy", ignore_errors=True)
    return gather([shutil.copytree(gpu.capture, gpu.folder / "copy")]).losses


@pytest.mark.parametrize("written_at_last", [False, True])
def test_behind_an_unwritten_slot(gpu, written_at_last):
    command = (program("rings"), "unwritten_for_a_while", code_object())
    process = gpu.start(*command, **tracing(gpu), WAVESPAN_KERNEL_EXCLUDE="beta")
    eventually(lambda: losses_if_killed_now(gpu) == {LOSS: 3})
    assert gather([gpu.capture]).losses == {}  # while they may yet run
    if written_at_last:
        print(file=process.stdin, flush=True)
        eventually(lambda: kernels_in(gpu.capture) == {"alpha": 4})
    process.kill()
    ended(process, -signal.SIGKILL)
    assert gather([gpu.capture]).losses == ({} if written_at_last else {LOSS: 3})


def test_behind_an_intercept_queues_full_ring(gpu):
    command = (program("lifetimes"), "hang_before_many", code_object(), 6400)
    process = gpu.start(*command, **tracing(gpu, other_runtime()), AS_BATCHES="singly")
    process.stdout.readline()
    unfinished = len(records(gather([gpu.capture]), Unfinished))
    assert 0 < unfinished < 6400
    eventually(lambda: losses_if_killed_now(gpu) == {LOSS: 6400 - unfinished})
    process.kill()
    ended(process, -signal.SIGKILL)
    assert gather([gpu.capture]).losses == {LOSS: 6400 - unfinished}
