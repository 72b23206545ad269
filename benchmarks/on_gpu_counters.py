"""Checks hardware counters and their cost on the machine's AMD GPU, or else on the virtual one."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

from gpu_program import TIMED_GRID, GpuProgram, own_kernels

from harness import Figure, Setting, UnavailableError, interleaved, once
from support.records import records
from wavespan.pipeline import gather
from wavespan.schemas.records.gpu import CounterSample, CounterValue, Dispatch


def _waves(kernel: Any) -> int:
    """Every GPU with counters has waves of 64 threads."""
    grid = kernel.grid_x, kernel.grid_y, kernel.grid_z
    group = kernel.workgroup_x, kernel.workgroup_y, kernel.workgroup_z
    groups = math.prod(math.ceil(threads / size) for threads, size in zip(grid, group, strict=True))
    return int(groups * math.ceil(math.prod(group) / 64))


def _sampled(check: GpuProgram) -> Iterator[Figure]:
    check.record("--counters", "SQ_WAVES,GPU_UTIL", "--counter-interval", "1ms")
    trace = gather([check.capture])
    samples, kernels = records(trace, CounterSample), records(trace, Dispatch)
    if not samples:
        raise UnavailableError(" ".join(trace.notes))
    what = f"{check.where}, --counters"
    yield Figure(f"{what}: records dropped", once(sum(trace.losses.values())), "", at_most=0)
    # A wave that the driver saves and restores is counted again.
    waves = sum(row.value for row in samples if row.name == "SQ_WAVES") / sum(map(_waves, kernels))
    yield Figure(f"{what}: SQ_WAVES, against the grids", once(waves), "x", at_least=1, at_most=1.01)

    timed = [row for row in kernels if row.grid_x == TIMED_GRID]
    filled = [
        row for row in samples if any(one.start < row.start < row.end < one.end for one in timed)
    ]
    active, cycles = (
        once(sum(row.largest for row in filled if row.name == name))
        for name in ("GRBM_GUI_ACTIVE", "GRBM_COUNT")
    )
    busy = active / cycles * 100
    yield Figure(f"{what}: GPU_UTIL within a kernel", busy, "%", at_least=98, at_most=101)
    filled_ns = sum(row.end - row.start for row in filled if row.name == "GRBM_COUNT")
    yield Figure(f"{what}: the clock meanwhile, by GRBM_COUNT", cycles / filled_ns * 1000, "MHz")


def _per_dispatch(check: GpuProgram) -> Iterator[Figure]:
    check.record("--pmc", "SQ_WAVES")
    trace = gather([check.capture])
    counted = {row.dispatch: row.value for row in records(trace, CounterValue)}
    ours = own_kernels(trace)
    right = once(sum(counted.get(row.id) == _waves(row) for row in ours)) / len(ours) * 100
    yield Figure(f"{check.where}, --pmc: kernels with their grid's waves", right, "%", at_least=99)


def bench_check(setting: Setting) -> Iterator[Figure]:
    """Other processes' kernels count too, so the GPU has to be otherwise idle."""
    check = GpuProgram(setting, 100 * setting.scaled(50), needs_counters=True)
    yield from _sampled(check)
    yield from _per_dispatch(check)

    def streamed_ns(flags: str) -> float:
        return float(check.record(*flags.split())["streamed_ns"])

    ways = "--counters default", "--pmc SQ_WAVES"
    measures = {flags: partial(streamed_ns, flags) for flags in ("", *ways)}
    taken = interleaved(measures, setting.scaled(5, least=2))
    for flags in ways:
        what = f"{check.where}: wall time per empty kernel in bursts, added to `record` by {flags}"
        yield Figure(what, taken[flags] - taken[""], "ns")
