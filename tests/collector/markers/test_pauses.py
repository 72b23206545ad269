"""The time of a pause, or between two attaches, is not idle time."""

import sys

import pytest

import wavespan
from support.programs import code_object, library
from support.puppet import Puppet, attach, detach

PROGRAM = """if True:
    import ctypes, sys, wavespan
    gpu = ctypes.CDLL(sys.argv[1])
    gpu.open_gpu(sys.argv[2].encode())
    for _ in range(3):
        wavespan.resume(), wavespan.resume()
        with wavespan.range("step"):
            with wavespan.range("step"):
                gpu.launch(1)
            gpu.launch(1)
        if sys.argv[3] == "--paused":
            wavespan.pause(), wavespan.pause()
        gpu.launch(5)
"""


def idle_after(trace):
    """After which kernels, counted from 1, the summary sees the GPU idle."""
    summary = trace.summary()
    ends = sorted(trace.table("kernel")["end_ns"].to_pylist())
    assert summary["agents"][0]["idle_ns"] == sum(row["duration_ns"] for row in summary["gaps"])
    return sorted(ends.index(row["start_ns"]) + 1 for row in summary["gaps"])


@pytest.mark.parametrize("flag", ["--paused", "--marker=step"])
def test_each_pause_between_two_stretches_is_recorded(gpu, flag):
    program = sys.executable, "-c", PROGRAM, library("launcher"), code_object(), flag
    gpu.record(*program, flags=[flag])
    trace = wavespan.load(gpu.capture)
    assert trace.summary()["counts"] == {"kernel": 6, "marker": 6, "unrecorded": 2}
    assert idle_after(trace) == [1, 3, 5]


def test_the_time_between_two_attaches_is_unknown(gpu):
    puppet = Puppet.recorded(gpu, "--dormant", "--quiet")
    for _ in range(2):
        attacher = attach(gpu, puppet.pid, gpu.capture)
        puppet.do("launch 1"), puppet.do("launch 1")
        detach(attacher)
        puppet.do("launch 5")
    puppet.end()
    assert idle_after(wavespan.load(gpu.capture)) == [1, 3]
