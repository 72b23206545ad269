"""Whether each importer streams: its memory and time at two sizes."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import scale_files

import inputs
from harness import WAVESPAN, Figure, Sample, Setting, Usage, usage_of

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


def _usages(setting: Setting, write: Writer, sizes: Mapping[str, int]) -> dict[str, list[Usage]]:
    """Each size's conversions, interleaved."""
    usages: dict[str, list[Usage]] = {name: [] for name in sizes}
    for name, dispatches in sizes.items():
        (setting.folder / name).mkdir()
        write(setting.folder / name, dispatches)
    output = setting.folder / "output.pftrace"
    for _ in range(setting.scaled(3)):
        for name, taken in usages.items():
            taken.append(usage_of(WAVESPAN, "convert", setting.folder / name, "-o", output))
            output.unlink()  # else the next conversion pays for freeing it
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
        yield Figure(what, peak, "MB", at_most=400)
        yield Figure("... against 0.22 M", peak / small_peak, "x", at_most=1.25)
        yield Figure("... CPU time", seconds, "s")
        yield Figure("... against 0.22 M", seconds / small_seconds, "x", at_most=11)
