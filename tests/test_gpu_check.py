"""The check that owners of a GPU run passes true times, and finds each kind of wrong one."""

import runpy

import numpy as np
import pytest

from toolchain import ROOT

CHECK = runpy.run_path(str(ROOT / "benchmarks" / "kernel_times.py"))
COUNT = 1000


def faults_after(spoil, ns_per_tick=10.0004):
    lengths = 4_000 + np.arange(COUNT) * 3 % 5 * 30_000
    end = 10**15 + np.cumsum(lengths + 1_000)
    start = end - lengths
    witnessed = np.zeros(COUNT, CHECK["WITNESSED"])
    witnessed["launched_ns"] = np.repeat(start[::100] - 5_000, 100)
    witnessed["waited_ns"] = np.repeat(end[99::100] + 5_000, 100)
    witnessed["first_tick"] = (start + 1_500 - 10**14) / ns_per_tick
    witnessed["last_tick"] = (end - 1_500 - 10**14) / ns_per_tick
    spoil(start, end)
    return CHECK["time_faults"](witnessed, start, end)


def move(rows, start_ns, end_ns):
    def spoil(start, end):
        start[rows] += start_ns
        end[rows] += end_ns

    return spoil


@pytest.mark.parametrize("ns_per_tick", [10.0004, 40])
def test_true_times_pass_whatever_the_gpus_clock_counts(ns_per_tick):
    faults = faults_after(move(0, 0, 0), ns_per_tick)
    assert faults[:3] == (0, 0, 0)
    assert faults.excess_ns == pytest.approx(3_000, abs=50)


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (move(551, 0, -20_000), (0, 1, 0)),
        (move(551, 20_000, 0), (0, 1, 0)),
        (move(551, 0, 20_000), (0, 0, 1)),
        (move(551, -20_000, 0), (0, 0, 1)),
        (move(0, 10**12, 10**12), (1, 1, 1)),
        (move(slice(None), 20_000, 20_000), (10, 0, 0)),
    ],
)
def test_wrong_times_are_counted(spoil, expected):
    assert faults_after(spoil)[:3] == expected
