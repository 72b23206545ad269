"""What the collector costs the program that it is in, on the virtual GPU.

The baselines are the virtual GPU's small tracer: with a new signal and an async handler for each
dispatch, as in AMD's tools, and with bare interception, which records nothing.
"""

import json
import re
import shutil
import statistics
import time
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from harness import Figure, Sample, Setting, interleaved, once, turn
from support.collector import tracing
from support.gpu import VirtualGpu
from support.programs import code_object, program
from support.puppet import Puppet, ended, kernels_in, puppet_command
from toolchain import proof_tool
from wavespan.pipeline import gather

Variables = Mapping[str, object]

# For tests/support/include/measure.h: batches, kernels in each, their length in ns, pause in µs.
BURSTS = (300, 100, 100, 2000)
_BACKLOG = (10, 2000, 20_000, 5000)
_NO_LOG = {"VGPU_LOG": None}
_QUICK_START = {"VGPU_GPUS": 1, **_NO_LOG}
_PROGRAMS = Path(__file__).with_name("programs")
_TURNS = 24  # of 800 launches, in each round

# Each way's baseline and target. A collector that records nothing is level with bare interception.
_LAUNCH_TARGETS = {
    "kernels only": ("untraced", 1.15),
    "default categories": ("untraced", 1.3),
    "paused": ("bare", 1.05),
    "dormant": ("bare", 1.05),
}
_BASELINES = {"untraced": "an untraced one", "bare": "bare interception"}


def _ways(gpu: VirtualGpu) -> dict[str, Variables]:
    kernels = tracing(gpu)
    default = kernels | {"WAVESPAN_TRACE": None}
    return {
        "untraced": {},
        "bare": {"HSA_TOOLS_LIB": proof_tool(), "PROOF_MODE": "passthrough"},
        "handler": {"HSA_TOOLS_LIB": proof_tool(), "PROOF_MODE": "handler"},
        "kernels only": kernels,
        "default categories": default,
        "paused": default | {"WAVESPAN_PAUSED": 1},
        "dormant": default | {"WAVESPAN_DORMANT": 1},
    }


def check_complete(gpu: VirtualGpu) -> None:
    """A collector that drops records would look cheap."""
    if gpu.capture.exists() and (losses := gather([gpu.capture]).losses):
        raise RuntimeError(f"the collector did less than its work: {losses}")


def _cpu_ns(gpu: VirtualGpu, command: tuple[object, ...], way: str, *threads: str) -> float:
    shutil.rmtree(gpu.capture, ignore_errors=True)
    result = gpu.run(*command, **_ways(gpu)[way], **_QUICK_START)
    check_complete(gpu)
    return float(sum(json.loads(result.stdout)[key] for key in threads))


def bench_dispatch(setting: Setting) -> Iterator[Figure]:
    with VirtualGpu(setting.folder) as gpu:
        loads = (("bursts of 100", BURSTS, 5, 9), ("2,000 queued", _BACKLOG, 15, 5))
        for title, load, share, rounds in loads:
            cost = partial(_cpu_ns, gpu, (program("overhead"), code_object(), *load))
            ways = ("untraced", "bare", "handler", "kernels only")
            taken = interleaved(
                {way: partial(cost, way, "submit_ns", "other_ns") for way in ways},
                setting.scaled(rounds, least=3),
            )
            _, bare, handler, ours = (taken[way] - taken["untraced"] for way in ways)
            what = f"Added CPU per dispatch, all threads, {title}"
            yield Figure(f"{what}: bare interception", bare, "ns")
            yield Figure(f"{what}: a signal and a handler each", handler, "ns")
            yield Figure(f"{what}: wavespan", ours, "ns")
            yield Figure(f"{what}: share of the handler's", ours / handler, "", at_most=1 / share)


def _launch_figures(measure: str, unit: str, taken: Mapping[str, Sample]) -> Iterator[Figure]:
    what = f"{measure} of a HIP launch on its thread"
    yield Figure(f"{what}: untraced", taken["untraced"], unit)
    yield Figure(f"{what}: with bare interception", taken["bare"], unit)
    for way, (baseline, target) in _LAUNCH_TARGETS.items():
        ratio = taken[way] / taken[baseline]
        yield Figure(f"{what}: {way}, against {_BASELINES[baseline]}", ratio, "x", at_most=target)


def _launch_round(folder: Path) -> dict[str, float]:
    """Each way's CPU ns. The machine's speed drifts within seconds, so they take short turns."""
    with VirtualGpu(folder) as gpu:
        command = (program(_PROGRAMS / "hip_launch_time.cpp"), code_object())
        ways = {way: _ways(gpu)[way] for way in (*_BASELINES, *_LAUNCH_TARGETS)}
        processes = {way: gpu.start(*command, **ways[way], **_QUICK_START) for way in ways}
        turns = {way: partial(turn, process) for way, process in processes.items()}
        interleaved(turns, 1)  # until all have started
        taken = interleaved(turns, _TURNS)
        for process in processes.values():
            ended(process)
        check_complete(gpu)
    shutil.rmtree(folder)
    return {way: statistics.fmean(sample.values) for way, sample in taken.items()}


def bench_launch_time(setting: Setting) -> Iterator[Figure]:
    rounds = [_launch_round(setting.folder / "round") for _ in range(setting.scaled(30, least=3))]
    taken = {way: Sample(tuple(each[way] for each in rounds)) for way in rounds[0]}
    yield from _launch_figures("CPU", "ns", taken)


def bench_launch_instructions(setting: Setting) -> Iterator[Figure]:
    counter = program(_PROGRAMS / "hip_instructions.cpp")
    with VirtualGpu(setting.folder) as gpu:

        def count(way: str) -> float:
            return float(gpu.run(counter, code_object(), **_ways(gpu)[way], **_QUICK_START).stdout)

        measures = {way: partial(count, way) for way in (*_BASELINES, *_LAUNCH_TARGETS)}
        yield from _launch_figures("Instructions", "", interleaved(measures, 1))


def resident_megabytes(pid: int, part: str = "VmRSS") -> float:
    """A part of the process's memory, by its name in /proc/PID/status."""
    (kibibytes,) = re.findall(rf"{part}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def cpu_seconds(pid: int, named: str = "") -> float:
    """Of the process's threads whose name starts like this."""
    threads = Path(f"/proc/{pid}/task").iterdir()
    chosen = (each for each in threads if (each / "comm").read_text().startswith(named))
    return sum(int((each / "schedstat").read_text().split()[0]) for each in chosen) / 1e9


def bench_sustained(setting: Setting) -> Iterator[Figure]:
    rounds, each = 10, setting.scaled(2_000_000, least=200_000)
    with VirtualGpu(setting.folder) as gpu:
        untraced = Puppet(gpu.start(*puppet_command(gpu), **_NO_LOG))
        untraced.do(f"launch {each}")
        own_megabytes = resident_megabytes(untraced.pid)
        untraced.end()

        puppet = Puppet.recorded(gpu, **_NO_LOG)
        puppet.do(f"launch {each}")
        packer_before = cpu_seconds(puppet.process.pid)
        rates, megabytes, heap = [], [], []
        for _ in range(rounds):
            began = time.monotonic()
            total = puppet.do(f"launch {each}")
            rates.append(each / (time.monotonic() - began))
            megabytes.append(resident_megabytes(puppet.pid) - own_megabytes)
            heap.append(resident_megabytes(puppet.pid, "RssAnon"))
        packer_ns = (cpu_seconds(puppet.process.pid) - packer_before) / (rounds * each) * 1e9

        def idle_percent() -> float:
            before = cpu_seconds(puppet.pid, "wavespan-")
            time.sleep(1)
            return (cpu_seconds(puppet.pid, "wavespan-") - before) * 100

        idle = interleaved({"idle": idle_percent}, setting.scaled(5, least=3))["idle"]
        puppet.end()
        missing = total - kernels_in(gpu.capture).total()
    yield Figure("Sustained `record`", Sample(tuple(rates)), "dispatches/s", at_least=1e6)
    yield Figure(f"Dispatches missing, of {total:,}", once(missing), "", at_most=0)
    yield Figure("CPU per dispatch of `record`'s packer, meanwhile", once(packer_ns), "ns")
    yield Figure("The collector's peak memory, meanwhile", once(max(megabytes)), "MB", at_most=64)
    yield Figure("... its range, as mapped segments come and go", Sample(tuple(megabytes)), "MB")
    growth = heap[-1] - heap[rounds // 2 - 1]
    yield Figure("... the growth of the rest in the second half", once(growth), "MB", at_most=2)
    yield Figure("The collector's CPU while the program idles", idle, "% of a core", at_most=0.2)
