"""How fast the importers are beside a bare parser, and whether they stream."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import scale_files

import inputs
from harness import WAVESPAN, Figure, Sample, Setting, Usage, interleaved, usage_of

Writer = Callable[[Path, int], object]


def _from_run(write: Callable[[Path, Path, int], None], name: str) -> Writer:
    return lambda folder, dispatches: write(inputs.real_run(name), folder, dispatches)


_WRITERS: dict[str, Writer] = {
    "rocpd": lambda folder, dispatches: inputs.rocpd(dispatches, folder / "1_results.db"),
    "rocprofv3 CSV": _from_run(scale_files.rocprofv3_csv, inputs.LLM_RUNS[0]),
    "rocprofv3 JSON": _from_run(
        scale_files.rocprofv3_json, "rocprofv3-json/pytorch-training-mi350x"
    ),
    "rpd": _from_run(scale_files.rpd, "rpd/mixtral-8-ranks"),
    "PyTorch": _from_run(scale_files.pytorch, "pytorch/gpu-only-mi210"),
}
_WHOLE_PYTORCH = _from_run(scale_files.pytorch, "pytorch/resnet-training-mi300")

# Each runs in a new process, and times only the parsing: not its start, nor freeing the result.
_BASELINES = {
    "`json.loads`": """
import json, sys, time
data = open(sys.argv[1], "rb").read()
began = time.process_time()
kept = json.loads(data)
print(time.process_time() - began)
""",
    "`fetchall` of its tables": """
import sqlite3, sys, time
database = sqlite3.connect(sys.argv[1])
tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
began = time.process_time()
kept = [database.execute(f"SELECT * FROM {table}").fetchall() for (table,) in tables]
print(time.process_time() - began)
""",
}
_LOADS, _FETCHALL = _BASELINES


class _Race(NamedTuple):
    write: Writer
    dispatches: int  # which make a file of 130 to 160 MB
    small_run: str  # whose conversion is nearly all start-up
    baseline: str
    at_most: float


_RACES = {
    "PyTorch with operators and stacks": _Race(
        _WHOLE_PYTORCH, 24_000, "pytorch/vllm-graph-decode", _LOADS, 1
    ),
    "PyTorch with only kernels and calls": _Race(
        _WRITERS["PyTorch"], 110_000, "pytorch/vllm-graph-decode", _LOADS, 1
    ),
    "rocprofv3 JSON": _Race(
        _WRITERS["rocprofv3 JSON"], 300_000, "rocprofv3-json/hip-app-virtual-gpu", _LOADS, 1
    ),
    "rpd": _Race(_WRITERS["rpd"], 440_000, "rpd/matmul", _FETCHALL, 0.5),
}


def _convert(setting: Setting, source: Path, environment: Mapping[str, str] | None = None) -> Usage:
    output = setting.folder / "output.pftrace"
    usage = usage_of(WAVESPAN, "convert", source, "-o", output, environment=environment)
    output.unlink()  # else the next conversion pays for freeing it
    return usage


def _cpu_seconds(setting: Setting, source: Path) -> float:
    return _convert(setting, source).cpu_seconds


def _baseline_seconds(name: str, file: Path) -> float:
    return float(subprocess.check_output([sys.executable, "-c", _BASELINES[name], file]))


def bench_speed(setting: Setting) -> Iterator[Figure]:
    for name, race in _RACES.items():
        (folder := setting.folder / "input").mkdir()
        race.write(folder, setting.scaled(race.dispatches))
        (file,) = folder.iterdir()
        measures = {
            "large": partial(_cpu_seconds, setting, file),
            "small": partial(_cpu_seconds, setting, inputs.real_run(race.small_run)),
            "baseline": partial(_baseline_seconds, race.baseline, file),
        }
        taken = interleaved(measures, rounds=5)
        ours = taken["large"] - taken["small"]
        yield Figure(f"{name}, {file.stat().st_size / 1e6:.0f} MB, to Perfetto", ours, "s")
        ratio = ours / taken["baseline"]
        yield Figure(f"... against {race.baseline}", ratio, "x", at_most=race.at_most)
        shutil.rmtree(folder)


def bench_ranks(setting: Setting) -> Iterator[Figure]:
    ranks = setting.folder / "ranks"
    for rank in range(8):
        (folder := ranks / f"rank{rank}").mkdir(parents=True)
        _WHOLE_PYTORCH(folder, setting.scaled(24_000))

    def wall_seconds(**variables: str) -> float:
        return _convert(setting, ranks, os.environ | variables).wall_seconds

    measures = {"one": partial(wall_seconds, OMP_NUM_THREADS="1"), "all": partial(wall_seconds)}
    taken = interleaved(measures, rounds=3)
    yield Figure("8 ranks' PyTorch traces to Perfetto, by the wall clock", taken["all"], "s")
    yield Figure("... one core against all", taken["one"] / taken["all"], "x")


def _usages(setting: Setting, write: Writer, sizes: Mapping[str, int]) -> dict[str, list[Usage]]:
    """Each size's conversions, interleaved."""
    usages: dict[str, list[Usage]] = {name: [] for name in sizes}
    for name, dispatches in sizes.items():
        (setting.folder / name).mkdir()
        write(setting.folder / name, dispatches)
    for _ in range(setting.scaled(3)):
        for name, taken in usages.items():
            taken.append(_convert(setting, setting.folder / name))
    for name in sizes:
        shutil.rmtree(setting.folder / name)
    return usages


def bench_streaming(setting: Setting) -> Iterator[Figure]:
    count = setting.scaled(220_000, least=20_000)
    for name, write in _WRITERS.items():
        usages = _usages(setting, write, {"small": count, "large": 10 * count}).values()
        small_peak, peak = (Sample(tuple(u.peak_megabytes for u in size)) for size in usages)
        small_seconds, seconds = (Sample(tuple(u.cpu_seconds for u in size)) for size in usages)
        what = f"{name} to Perfetto: peak memory at 2.2 M dispatches"
        yield Figure(what, peak, "MB", at_most=250)
        yield Figure("... against 0.22 M", peak / small_peak, "x", at_most=1.25)
        yield Figure("... CPU time", seconds, "s")
        yield Figure("... against 0.22 M", seconds / small_seconds, "x", at_most=11)
