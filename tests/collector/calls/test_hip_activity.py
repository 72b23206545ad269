"""What is particular to `--source hip`."""

import os
import signal
from collections import Counter

import pytest

from support.calls import Outputs, hip_program
from support.programs import library, program
from support.puppet import kernels_in
from support.waiting import eventually
from wavespan.schemas.records import Dispatch


def test_a_kernel_that_hip_never_reports_is_counted(gpu):
    hip = hip_program(gpu, "--source=hip", "--trace=kernel", "--kernel-exclude=beta")
    hip.do("graph 6 1")
    hip.do("leave")
    hip.end()
    out = Outputs(gpu.capture)
    assert out.summary["losses"] == {"launch_not_reported_by_hip": 1}
    assert out.summary["counts"] == {"kernel": 3}
    assert {kernel.thread for kernel in out.rows(Dispatch)} == {hip.pid}


def test_only_work_launched_in_the_range_is_recorded_each_piece_with_an_arrow(gpu):
    hip = hip_program(gpu, "--source=hip", "--marker=step")
    for order in ("launch 9", "push", "copying-graph", "leave", "pop", "launch 9", "wait"):
        hip.do(order)
    hip.end()
    out = Outputs(gpu.capture)
    assert out.summary["losses"] == {}
    assert (out.summary["counts"]["kernel"], out.summary["counts"]["copy"]) == (5, 1)
    assert Counter((arrow["call"], arrow["category"]) for arrow in out.arrows()) == {
        ("hipGraphLaunch", "kernel"): 4,
        ("hipGraphLaunch", "copy"): 1,
        ("hipModuleLaunchKernel", "kernel"): 1,
    }


@pytest.mark.parametrize(("last_function", "known"), [(459, True), (460, False)])
def test_a_later_hip_gives_its_kernels_and_if_it_is_known_their_calls(gpu, last_function, known):
    hip = library("hip_standin", soname="libamdhip64.so.7", link=["-Wl,-soname,libamdhip64.so.7"])
    result = gpu.record(
        program("late_hip"), hip, flags=["--source=hip"], LAST_FUNCTION=last_function
    )
    assert ("does not know this release of HIP" in result.stderr) != known
    out = Outputs(gpu.capture)
    (kernel,) = out.rows(Dispatch)
    assert (kernel.kernel.symbol, kernel.end - kernel.start) == ("alpha", 500)
    assert [call.correlation for call in out.calls()] == ([kernel.correlation] if known else [])
    assert out.summary["losses"] == {"hip_record_unusable": 1}


def test_after_a_kill_the_capture_says_that_the_last_batch_may_be_missing(gpu):
    hip = hip_program(gpu, "--source=hip")
    hip.do("launch 9")
    hip.do("wait")
    eventually(lambda: kernels_in(gpu.capture).total() == 9)
    os.kill(hip.pid, signal.SIGKILL)
    hip.process.wait()
    summary = Outputs(gpu.capture).summary
    assert summary["counts"]["kernel"] == 9
    assert any("may be missing, and are not counted" in note for note in summary["notes"])
