"""Checks each kernel's time, and measures throughput, on the machine's AMD GPU.

Without one it runs on the virtual GPU, which tests only the check itself, and says so.
"""

import resource
import shutil
from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
from gpu_program import TIMED_GRID, GpuProgram, own_kernels
from kernel_times import time_faults

from demo import installed_rocm
from harness import Figure, Sample, Setting, UnavailableError, interleaved_groups, once
from wavespan.pipeline import gather

_FAULTS = {
    "losses": "records dropped or repaired",
    "outside_host_times": "kernels outside the time from their launch to the wait's end",
    "shorter_than_itself": "kernels whose span leaves out a part of their own time",
    "into_a_neighbour": "kernels whose span reaches into another kernel's own time",
}
_RATES = {"streamed_ns": "in bursts of 100", "replayed_ns": "in a graph of 50"}


def _checked_run(program: GpuProgram) -> dict[str, float]:
    told = program.record()
    trace, witnessed = gather([program.capture]), program.witnessed()
    rows = own_kernels(trace)
    surplus = Counter(row.grid_x for row in rows)
    surplus.subtract(witnessed["grid"].tolist())
    if miscounted := sum(map(abs, surplus.values())):  # rows cannot be paired with kernels
        raise RuntimeError(
            f"{miscounted:,} of {len(witnessed):,} kernels are missing or doubled. "
            f"Losses: {dict(trace.losses)}. {' '.join(trace.notes)}"
        )
    start, end = np.array([(row.start, row.end) for row in rows]).T
    faults = time_faults(witnessed, start, end)._asdict()
    excess = faults.pop("excess_ns")
    return faults | {
        "kernels": len(rows),
        "losses": sum(trace.losses.values()),
        "usual_excess": round(np.median(excess)),
        "largest_excess": round(excess.max()),
        "recorded_ns": (end - start)[witnessed["grid"] == TIMED_GRID].min(),
        "event_ns": told["event_ns"],
    }


def bench_times(setting: Setting) -> Iterator[Figure]:
    """Each kernel reads the GPU's clock as it begins and ends."""
    program = GpuProgram(setting, 100 * setting.scaled(100), witnessed=True)
    measures = {"untraced": partial(program.run), "traced": partial(_checked_run, program)}
    taken = interleaved_groups(measures, setting.scaled(5, least=2))
    traced, where = taken["traced"], program.where
    yield Figure(f"{where}: kernels, each recorded once", once(sum(traced["kernels"].values)), "")
    for key, what in _FAULTS.items():
        yield Figure(f"{where}: {what}", once(sum(traced[key].values)), "", at_most=0)
    what = f"{where}: a span's length less the kernel's own time"
    yield Figure(f"{what}, the median", traced["usual_excess"], "ns")
    yield Figure(f"{what}, the largest", traced["largest_excess"], "ns")
    for key, what in (("recorded_ns", "in the trace"), ("event_ns", "by HIP's events, traced")):
        ratio = traced[key] / taken["untraced"]["event_ns"]
        title = f"{where}: a long kernel's length {what}, against HIP's events untraced"
        yield Figure(title, ratio, "x", at_least=0.98, at_most=1.02)


def _timed_run(program: GpuProgram, launcher: list[object]) -> dict[str, float]:
    def children_cpu_s() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = children_cpu_s()
    told = program.run(*launcher)
    return told | {"cpu_s": children_cpu_s() - before}


def _recorded_run(program: GpuProgram, *flags: str) -> dict[str, float]:
    told = _timed_run(program, program.recorder(*flags))
    trace = gather([program.capture])
    if trace.losses or len(own_kernels(trace)) != told["kernels"]:  # it would look cheap
        raise RuntimeError(f"the capture is not complete. Losses: {dict(trace.losses)}")
    return told


def _against_untraced(
    what: str, its: dict[str, Sample], untraced: dict[str, Sample]
) -> Iterator[Figure]:
    for key, how in _RATES.items():
        yield Figure(f"{what}: throughput {how}, against untraced", untraced[key] / its[key], "x")
    yield Figure(f"{what}: CPU added to a launch", its["launch_ns"] - untraced["launch_ns"], "ns")
    yield Figure(f"{what}: CPU added to the whole command", its["cpu_s"] - untraced["cpu_s"], "s")


def _rocprofv3(program: GpuProgram) -> list[object]:
    """Its launcher. Raises `UnavailableError` unless it can run the program."""
    prefix = installed_rocm()
    found = shutil.which("rocprofv3") or (prefix and shutil.which(prefix / "bin" / "rocprofv3"))
    if not found:
        raise UnavailableError("rocprofv3 is not installed, so only its rows are missing")
    launcher = [found, "--kernel-trace", "-d", program.capture, "--"]
    try:
        program.run(*launcher)
    except RuntimeError as error:
        raise UnavailableError(f"rocprofv3 failed, so only its rows are missing: {error}") from None
    return launcher


def bench_throughput(setting: Setting) -> Iterator[Figure]:
    """Empty kernels are the worst case: any cost shows in full."""
    program = GpuProgram(setting, 100 * setting.scaled(200))
    measures = {
        "untraced": partial(_timed_run, program, []),
        "wavespan, kernels only": partial(_recorded_run, program, "--trace", "kernel"),
        "wavespan, default categories": partial(_recorded_run, program),
    }
    missing = None
    try:
        measures["rocprofv3 --kernel-trace"] = partial(_timed_run, program, _rocprofv3(program))
    except UnavailableError as reason:
        missing = reason
    taken = interleaved_groups(measures, setting.scaled(7, least=2))
    untraced = taken.pop("untraced")
    for key, how in _RATES.items():
        rate = Sample(tuple(1e9 / each for each in untraced[key].values))
        yield Figure(f"{program.where}, untraced: empty kernels {how}", rate, "a second")
    yield Figure(f"{program.where}, untraced: CPU of a launch", untraced["launch_ns"], "ns")
    for way, its in taken.items():
        yield from _against_untraced(f"{program.where}, {way}", its, untraced)
    if missing:
        raise missing
