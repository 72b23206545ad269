"""HIP's calls beside another profiler, across attaches, and under the sanitizers."""

from collections import Counter

import pytest

from support.calls import Outputs, hip_program
from support.gpu import VirtualGpu
from support.puppet import attach, detach
from support.waiting import eventually
from wavespan.schemas.records.gpu import Dispatch

LAUNCH = "hipModuleLaunchKernel"
RELEASE_WITHOUT_TABLE = "6.0.2"


@pytest.mark.rocm(RELEASE_WITHOUT_TABLE)
def test_the_callback_is_left_to_another_profiler_and_taken_back_after(gpu):
    program = hip_program(gpu, RIVAL_FIRST=1)
    program.do("expect-heard 5")
    program.do("launch 10")
    program.do("expect-heard 11")
    program.do("rival 0")
    eventually(lambda: program.do("launch 1") and Outputs(gpu.capture).calls(LAUNCH))
    program.do("rival 1")
    program.do("launch 20")
    kernels = program.do("expect-heard 21")
    (warning,) = program.end().splitlines()
    assert "another profiler (hip_orders)" in warning
    out = Outputs(gpu.capture)
    assert len(out.rows(Dispatch)) == kernels
    assert len([note for note in out.summary["notes"] if "another profiler" in note]) == 1


@pytest.mark.parametrize("source", ["queues", "hip"])
def test_each_attach_has_its_own_calls_with_their_names_and_streams(gpu, tmp_path, source):
    rival = 1 if source == "queues" else None
    program = hip_program(gpu, "--dormant", f"--source={source}", RIVAL_FIRST=rival)
    for count in (30, 7):
        program.do("launch 5")
        attacher = attach(gpu, program.pid, tmp_path / str(count))
        program.do(f"launch {count}")
        detach(attacher)
        out = Outputs(tmp_path / str(count))
        calls = Counter((call.name, call.stream.number) for call in out.calls())
        assert calls == {(LAUNCH, 1): count, ("hipStreamSynchronize", 1): 1}
        launches = [call.correlation for call in out.calls(LAUNCH)]
        assert [kernel.correlation for kernel in out.rows(Dispatch)] == launches
    if rival:  # the table leaves it the callback, so it has heard every call
        program.do(f"expect-heard {5 + 6 + 31 + 6 + 8}")
    assert program.end() == ""


@pytest.mark.parametrize(
    ("sanitizer", "release"), [("address", "7.2.4"), ("thread", "6.3.3"), ("thread", "6.0.2")]
)
def test_threads_make_streams_and_launch_while_sessions_come_and_go(tmp_path, sanitizer, release):
    with VirtualGpu(tmp_path, release, sanitizer) as gpu:
        program = hip_program(gpu, "--dormant", "--source=hip", VGPU_LOG=None)
        program.do("threads 4")
        for name in ("first", "second"):
            attacher = attach(gpu, program.pid, tmp_path / name, "--trace=default,hsa")
            enough = program.do("count") + 400
            eventually(lambda enough=enough: program.do("count") >= enough)
            detach(attacher)
        assert program.end() == ""
    out = Outputs(tmp_path / "second")
    launches = {call.correlation: call for call in out.calls(LAUNCH)}
    tied = [kernel for kernel in out.rows(Dispatch) if kernel.correlation in launches]
    assert len(tied) >= 200
    for kernel in tied:
        call = launches[kernel.correlation]
        assert (kernel.thread, kernel.stream) == (call.thread, call.stream)
