"""Checks the collector's kernels and its cost on the machine's AMD GPU: `make bench ARGS=on_gpu`.

Without one it runs on the virtual GPU, which tests only the check itself, and says so.
"""

import json
import os
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from demo import has_amd_gpu, installed_rocm
from harness import WAVESPAN, Figure, Sample, Setting, once
from support.records import records
from toolchain import SUPPORT_INCLUDE, compile_cpp, rocm, rocm_link_flags, virtual_gpu_library
from wavespan.pipeline import gather
from wavespan.schemas.records.gpu import Dispatch

_SOURCE = Path(__file__).with_name("programs") / "gpu_check.cpp"
_TIMED_GRID = 2
_CLOCK_SLACK_NS = 10_000  # the driver reads the two clocks some µs apart
_COSTS = {
    "launch_ns": "CPU of a launch",
    "streamed_ns": "wall time per empty kernel, in bursts of 100",
    "replayed_ns": "wall time per empty kernel of a graph",
}


def _checks(capture: Path, told: dict[str, Any]) -> dict[str, float]:
    """Hold a capture against what its program knows."""
    trace = gather([capture])
    rows = [row for row in records(trace, Dispatch) if row.kernel and row.kernel.symbol == "spin"]
    surplus = Counter(str(row.grid_x) for row in rows)
    surplus.subtract(told["launched"])
    timed = [row for row in rows if row.grid_x == _TIMED_GRID]
    misplaced = sum(
        not before - _CLOCK_SLACK_NS < row.start < row.end < after + _CLOCK_SLACK_NS
        for row, (before, after) in zip(timed, told["timed_between"], strict=False)
    )
    return {
        "miscounted": sum(map(abs, surplus.values())),
        "losses": sum(trace.losses.values()),
        "misplaced": misplaced,
        "recorded_ns": min((row.end - row.start for row in timed), default=0),
    }


def bench_check(setting: Setting) -> Iterator[Figure]:
    if has_amd_gpu():
        where, prefix, variables = "AMD GPU", installed_rocm() or rocm(), {}
    else:
        where, prefix, variables = "Virtual GPU", rocm(), {"LD_PRELOAD": str(virtual_gpu_library())}
    link = rocm_link_flags(prefix, "amdhip64", "hiprtc")
    program = compile_cpp("gpu_check", [_SOURCE], include=SUPPORT_INCLUDE, link=link)
    capture, kernels = setting.folder / "capture", 100 * setting.scaled(200)

    def run(*launcher: object) -> dict[str, Any]:
        command = [str(word) for word in (*launcher, program, kernels)]
        return dict(json.loads(subprocess.check_output(command, env={**os.environ, **variables})))

    untraced, traced = [], []
    for _ in range(setting.scaled(9, least=2)):
        untraced.append(run())
        told = run(WAVESPAN, "record", "-q", "-o", capture, "--")
        traced.append(told | _checks(capture, told))
        shutil.rmtree(capture)

    def sample(runs: list[dict[str, Any]], key: str) -> Sample:
        return Sample(tuple(each[key] for each in runs))

    for key, what in (
        ("miscounted", "kernels missing or doubled"),
        ("losses", "records dropped or repaired"),
        ("misplaced", "kernels outside the time from their launch to the wait's end"),
    ):
        yield Figure(f"{where}: {what}", once(sum(sample(traced, key).values)), "", at_most=0)
    for key, what in (("recorded_ns", "in the trace"), ("event_ns", "by HIP's events, traced")):
        ratio = sample(traced, key) / sample(untraced, "event_ns")
        title = f"{where}: a kernel's length {what}, against HIP's events untraced"
        yield Figure(title, ratio, "x", at_least=0.98, at_most=1.02)
    for key, what in _COSTS.items():
        yield Figure(f"{where}: {what}, untraced", sample(untraced, key), "ns")
        yield Figure(f"{where}: {what}, added", sample(traced, key) - sample(untraced, key), "ns")
