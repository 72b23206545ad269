"""Whether each importer streams: its memory and time at two sizes."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import scale_files

import inputs
from harness import WAVESPAN, Figure, Setting, Usage, once, usage_of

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
    "PyTorch": _from_run(scale_files.pytorch, "pytorch/resnet-training-mi300"),
}


def _converted(setting: Setting, write: Writer, dispatches: int) -> Usage:
    folder = setting.folder / "run"
    folder.mkdir()
    write(folder, dispatches)
    usage = usage_of(WAVESPAN, "convert", folder, "-o", setting.folder / "output.pftrace")
    shutil.rmtree(folder)
    return usage


def bench_streaming(setting: Setting) -> Iterator[Figure]:
    count = setting.scaled(220_000, least=20_000)
    for name, write in _WRITERS.items():
        small, large = _converted(setting, write, count), _converted(setting, write, 10 * count)
        peak = once(large.peak_megabytes)
        yield Figure(
            f"{name} to Perfetto: peak memory at 2.2 M dispatches", peak, "MB", at_most=400
        )
        yield Figure("... against 0.22 M", peak / small.peak_megabytes, "x", at_most=1.25)
        yield Figure("... CPU time", once(large.cpu_seconds), "s")
        seconds = once(large.cpu_seconds / small.cpu_seconds)
        yield Figure("... against 0.22 M", seconds, "x", at_most=11)
