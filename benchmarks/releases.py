"""The collector's cost on each release of ROCm, beside an untraced run and our first release."""

import os
import shutil
import signal
import statistics
import subprocess
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from first_release import FIRST_COMMIT, beside, first_collector

from collector import BURSTS, check_complete, cpu_seconds
from harness import Figure, Sample, Setting, interleaved, interleaved_groups, turn
from support.collector import preloading, tracing
from support.gpu import VirtualGpu, json_lines
from support.programs import code_object, program
from support.records import records
from wavespan.pipeline import gather
from wavespan.schemas.records.gpu import Copy

Variables = Mapping[str, object]
Process = subprocess.Popen[str]

_RELEASES = ("6.3.3", "6.4.3", "7.2.4")
_DEFAULT_CATEGORIES = {"WAVESPAN_TRACE": None}


def _ways(gpu: VirtualGpu, **settings: object) -> dict[str, Variables]:
    first = {"LD_PRELOAD": preloading(first_collector()), "WAVESPAN_OUTPUT": gpu.folder / "first"}
    now = tracing(gpu) | settings
    return {"untraced": {}, "first": now | first, "now": now}


def bench_hsa_dispatch(setting: Setting) -> Iterator[Figure]:
    def cpu_ns(gpu: VirtualGpu, variables: Variables) -> float:
        for output in (gpu.capture, gpu.folder / "first"):
            shutil.rmtree(output, ignore_errors=True)
        result = gpu.run(program("overhead"), code_object(), *BURSTS, **variables, VGPU_LOG=None)
        check_complete(gpu)
        (taken,) = json_lines(result.stdout)
        return float(taken["submit_ns"] + taken["other_ns"])

    # recorder.py has the oldest release. On the others the first collector makes the runtime spin.
    for release in _RELEASES[1:]:
        with VirtualGpu(setting.folder / release, release) as gpu:
            ways = _ways(gpu, WAVESPAN_SOURCE="queues")
            measures = {way: partial(cpu_ns, gpu, variables) for way, variables in ways.items()}
            taken = interleaved(measures, setting.scaled(5, least=3))
        first, now = (taken[way] - taken["untraced"] for way in ("first", "now"))
        what = f"ROCm {release}: added CPU per HSA dispatch, all threads"
        yield from beside(what, now, first, "ns", 0.6)


def _start(gpu: VirtualGpu, ways: Mapping[str, Variables]) -> dict[str, Process]:
    command = (program(Path(__file__).with_name("programs") / "hip_turns.cpp"), code_object())
    return {way: gpu.start(*command, **ways[way], VGPU_LOG=None, VGPU_GPUS=1) for way in ways}


def _turn(process: Process, work: str) -> dict[str, float]:
    """Between its turns a process is stopped, so that its threads leave the other the cores."""
    before = cpu_seconds(process.pid, "wavespan-")
    os.kill(process.pid, signal.SIGCONT)
    turn(process, work)
    submitting, units = turn(process, "submitting"), turn(process, "units")
    os.kill(process.pid, signal.SIGSTOP)
    ours = (cpu_seconds(process.pid, "wavespan-") - before) / units * 1e9
    return {"submitting": submitting, "ours": ours}


def _in_rounds(
    processes: Mapping[str, Process], work: str, rounds: int, turns: int
) -> dict[str, dict[str, Sample]]:
    """By threads, then by way. The machine's speed drifts, so the ways take short turns.

    A round is the mean of several turns, as a collector maps its file in steps.
    """
    measures = {way: partial(_turn, process, work) for way, process in processes.items()}
    interleaved_groups(measures, 2)  # until all have started
    taken = [interleaved_groups(measures, turns) for _ in range(rounds)]
    return {
        threads: {
            way: Sample(tuple(statistics.fmean(each[way][threads].values) for each in taken))
            for way in processes
        }
        for threads in ("submitting", "ours")
    }


def _thread_costs(
    gpu: VirtualGpu, what: str, work: str, rounds: int, at_most: float | None = None
) -> Iterator[Figure]:
    """Leaves out the runtime's threads, whose spinning varies by more than all that we add."""
    processes = _start(gpu, {"untraced": {}, "now": tracing(gpu) | _DEFAULT_CATEGORIES})
    taken = _in_rounds(processes, work, rounds, 4)
    check_complete(gpu)
    own = taken["submitting"]
    yield Figure(f"ROCm {gpu.release}: CPU {what}, untraced, on its thread", own["untraced"], "ns")
    yield Figure("... added on that thread", own["now"] - own["untraced"], "ns", at_most=at_most)
    yield Figure("... on the collector's threads", taken["ours"]["now"], "ns")


def bench_hip_launch(setting: Setting) -> Iterator[Figure]:
    for release in _RELEASES:
        with VirtualGpu(setting.folder / release, release) as gpu:
            yield from _thread_costs(gpu, "per HIP launch", "launch", setting.scaled(21, least=3))


def bench_graph(setting: Setting) -> Iterator[Figure]:
    """HIP writes a graph's packets in batches from ROCm 7.2 on."""
    with VirtualGpu(setting.folder, _RELEASES[-1]) as gpu:
        rounds = setting.scaled(15, least=3)
        yield from _thread_costs(gpu, "per kernel of a graph's launch", "graph", rounds, 100)


def bench_copies(setting: Setting) -> Iterator[Figure]:
    cases = {"copies": "per HIP copy in bursts of 50", "copy": "per lone HIP copy"}
    for release in _RELEASES:
        for work, what in cases.items():
            with VirtualGpu(setting.folder / release / work, release) as gpu:
                yield from _thread_costs(gpu, what, work, setting.scaled(11, least=3))
                if not records(gather([gpu.capture]), Copy):
                    raise RuntimeError(f"HIP of ROCm {release} used no copy engine")


def _percent_at_rest(processes: Mapping[str, Process], work: str, rounds: int) -> dict[str, Sample]:
    """They all rest at once."""
    taken: dict[str, list[float]] = {way: [] for way in processes}
    for _ in range(rounds):
        for process in processes.values():
            assert process.stdin
            print(work, "rest", file=process.stdin, flush=True)
        for way, process in processes.items():
            assert process.stdout
            process.stdout.readline()
            taken[way].append(float(process.stdout.readline()) / 1e7)
    return {way: Sample(tuple(values)) for way, values in taken.items()}


def bench_rest(setting: Setting) -> Iterator[Figure]:
    cases = {None: {"after kernels": "launch", "after copies": "copy"}, 1: {"dormant": "copy"}}
    for release in _RELEASES:
        for dormant, works in cases.items():
            with VirtualGpu(setting.folder / release / str(dormant), release) as gpu:
                processes = _start(gpu, _ways(gpu, **_DEFAULT_CATEGORIES, WAVESPAN_DORMANT=dormant))
                for case, work in works.items():
                    taken = _percent_at_rest(processes, work, 3)
                    first, now = (taken[way] - taken["untraced"] for way in ("first", "now"))
                    what = f"ROCm {release}: added CPU while the program idles, {case}"
                    yield Figure(what, now, "% of a core", at_most=1)
                    yield Figure(f"... at commit {FIRST_COMMIT}", first, "% of a core")
                check_complete(gpu)
