"""Holds the recorded time of each kernel against what the program and the kernel itself saw."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

WITNESSED = np.dtype(
    [(name, "<i8") for name in ("grid", "launched_ns", "waited_ns", "first_tick", "last_tick")]
)
"""A row of gpu_check's witness file. The ns are `CLOCK_BOOTTIME`'s, and the ticks the GPU's."""

SLACK_NS = 10_000  # the driver reads the two clocks some µs apart

Times = NDArray[np.int64]


class TimeFaults(NamedTuple):
    """How many kernels fail each check, and by how much the spans exceed the kernels' own times."""

    outside_host_times: int
    shorter_than_itself: int
    into_a_neighbour: int
    excess_ns: NDArray[np.float64]


def _on_host_clock(ticks: Times, recorded: Times) -> NDArray[np.float64]:
    """The line through most kernels' middles. Medians keep wrong ones from moving it."""
    ticks = ticks - ticks[0, 0]
    own, middles = ticks.mean(axis=0), recorded.mean(axis=0)
    half = len(own) // 2
    ns_per_tick = np.median((middles[-half:] - middles[:half]) / (own[-half:] - own[:half]))
    mapped: NDArray[np.float64] = ticks * ns_per_tick + np.median(middles - own * ns_per_tick)
    return mapped


def time_faults(witnessed: NDArray[Any], start: Times, end: Times) -> TimeFaults:
    """For kernels that ran one after another, in that order."""
    outside = (start < witnessed["launched_ns"] - SLACK_NS) | (
        end > witnessed["waited_ns"] + SLACK_NS
    )
    spans = np.stack([start, end]) - start[0]
    ticks = np.stack([witnessed["first_tick"], witnessed["last_tick"]])
    (start, end), (first, last) = spans, _on_host_clock(ticks, spans)
    covers_itself = (start <= first + SLACK_NS) & (end >= last - SLACK_NS)
    overlaps = np.zeros(len(start), bool)
    overlaps[1:] |= start[1:] < last[:-1] - SLACK_NS
    overlaps[:-1] |= end[:-1] > first[1:] + SLACK_NS
    counts = (int(wrong.sum()) for wrong in (outside, ~covers_itself, overlaps))
    return TimeFaults(next(counts), next(counts), next(counts), (end - start) - (last - first))
