"""What `record`'s own process costs, and the whole cost of a dispatch, beside our first release."""

import json
import shutil
import time
from collections.abc import Iterator
from functools import partial

from first_release import beside, first_command

from collector import BURSTS, check_complete, cpu_seconds, resident_megabytes
from harness import WAVESPAN, Figure, Setting, interleaved, interleaved_groups, usage_of
from support.cli import environment
from support.gpu import VirtualGpu
from support.programs import code_object, program
from support.puppet import Puppet, puppet_command

_SETTLING_SECONDS = 0.6  # two of the packer's steps
_IDLE_SECONDS = 1.0
_STEADY_BURSTS = 3000  # 2 ms apart, so they outlast the next two
_STEADY_START_UP_SECONDS, _STEADY_SECONDS = 1.5, 4.0


def _recorders(gpu: VirtualGpu) -> dict[str, list[object]]:
    flags = ("record", "-q", "--trace", "kernel", "-o", gpu.capture, "--")
    return {"untraced": [], "first": [*first_command(), *flags], "now": [WAVESPAN, *flags]}


def bench_small_job(setting: Setting) -> Iterator[Figure]:
    """One kernel, from the command's start to its end."""
    with VirtualGpu(setting.folder) as gpu:
        variables = environment(**gpu.variables(VGPU_LOG=None))
        job = ["sh", "-c", 'echo launch 1 | "$@"', "sh", *puppet_command(gpu)]

        def seconds(recorder: list[object]) -> float:
            shutil.rmtree(gpu.capture, ignore_errors=True)
            return usage_of(*recorder, *job, environment=variables).cpu_seconds

        measures = {way: partial(seconds, words) for way, words in _recorders(gpu).items()}
        taken = interleaved(measures, setting.scaled(21, least=3))
    now, first = (taken[way] - taken["untraced"] for way in ("now", "first"))
    yield from beside("CPU that `record` adds to a job of one kernel", now, first, "s", 0.5)


def _whole_cost(gpu: VirtualGpu, recorder: list[object], kernels: int) -> dict[str, float]:
    """CPU ns for each dispatch, and the recorder's share of a core at rest and peak memory."""
    shutil.rmtree(gpu.capture, ignore_errors=True)
    bursts = gpu.run(*recorder, program("overhead"), code_object(), *BURSTS, VGPU_LOG=None)
    costs = json.loads(bursts.stdout)
    taken = {"program": costs["submit_ns"] + costs["other_ns"]}
    taken |= dict.fromkeys(("recorder", "idle", "peak"), 0.0)
    if recorder:
        puppet = Puppet(gpu.start(*recorder, *puppet_command(gpu), VGPU_LOG=None))
        readings = []
        for count in (kernels // 10, kernels):  # the first pays for the start-up
            puppet.do(f"launch {count}")
            time.sleep(_SETTLING_SECONDS)
            readings.append(cpu_seconds(puppet.process.pid))
        taken["recorder"] = (readings[1] - readings[0]) / kernels * 1e9
        time.sleep(_IDLE_SECONDS)
        taken["idle"] = (cpu_seconds(puppet.process.pid) - readings[1]) / _IDLE_SECONDS * 100
        taken["peak"] = resident_megabytes(puppet.process.pid, "VmHWM")
        puppet.end()
        check_complete(gpu)
    return taken


def bench_whole_cost(setting: Setting) -> Iterator[Figure]:
    """The program launches in bursts of 100. The recorder's share comes from a longer run."""
    kernels = setting.scaled(3_000_000, least=1_000_000)
    with VirtualGpu(setting.folder) as gpu:
        measures = {w: partial(_whole_cost, gpu, r, kernels) for w, r in _recorders(gpu).items()}
        taken = interleaved_groups(measures, setting.scaled(11, least=3))
    now, first, untraced = (taken[way] for way in ("now", "first", "untraced"))
    ours, theirs = (each["program"] - untraced["program"] for each in (now, first))
    what = "Added CPU per dispatch, kernels only"
    yield from beside(f"{what}: in the program", ours, theirs, "ns", 0.6)
    yield from beside(f"{what}: in `record`", now["recorder"], first["recorder"], "ns", 0.5)
    ours, theirs = ours + now["recorder"], theirs + first["recorder"]
    yield from beside(f"{what}: in both", ours, theirs, "ns", 0.5)
    what = "`record`'s CPU while the program idles"
    yield from beside(what, now["idle"], first["idle"], "% of a core", 1)
    yield from beside("`record`'s peak memory", now["peak"], first["peak"], "MB", 0.5)


def _steady_cost(gpu: VirtualGpu, recorder: list[object]) -> dict[str, float]:
    shutil.rmtree(gpu.capture, ignore_errors=True)
    load = (_STEADY_BURSTS, *BURSTS[1:])
    process = gpu.start(*recorder, program("overhead"), code_object(), *load, VGPU_LOG=None)
    readings = []
    for seconds in (_STEADY_START_UP_SECONDS, _STEADY_SECONDS):
        time.sleep(seconds)
        readings.append(cpu_seconds(process.pid))
    if process.poll() is not None:
        raise RuntimeError("the program ended before the recorder was measured")
    costs = json.loads(process.communicate()[0])
    check_complete(gpu)
    packing = (readings[1] - readings[0]) / _STEADY_SECONDS / costs["per_second"] * 1e9
    cost = costs["submit_ns"] + costs["other_ns"] + (packing if recorder else 0)
    return {"cost": cost, "rate": costs["per_second"]}


def bench_steady_rate(setting: Setting) -> Iterator[Figure]:
    """Both processes in one run of bursts, where fewer dispatches share the recorder's wake-ups."""
    with VirtualGpu(setting.folder) as gpu:
        measures = {w: partial(_steady_cost, gpu, r) for w, r in _recorders(gpu).items()}
        taken = interleaved_groups(measures, setting.scaled(7, least=3))
    now, first = (taken[way]["cost"] - taken["untraced"]["cost"] for way in ("now", "first"))
    yield Figure("Dispatches in bursts of 100, for 6 s", taken["now"]["rate"], "a second")
    yield from beside("Added CPU for each, in the program and in `record`", now, first, "ns", 1)
