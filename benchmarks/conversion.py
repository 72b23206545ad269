"""How fast and how small the Python stage is. Rates leave out the process's start-up."""

import os
import sqlite3
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from first_release import FIRST_COMMIT, first_command

import baselines
import inputs
from harness import WAVESPAN, Figure, Sample, Setting, Usage, interleaved, once, usage_of
from support.trace_processor import open_trace
from wavespan.pipeline import gather
from wavespan.schemas.records.gpu import Dispatch

_ROUNDS = 5
_START_UP_DISPATCHES = 100
_SMALL_KERNELS = 2225


class _Discard(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def _receiver() -> Iterator[str]:
    """An OTLP/HTTP endpoint on loopback that accepts everything unread."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Discard) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _convert(source: Path, suffix: str = ".pftrace") -> Usage:
    output = source.with_name(f"output{suffix}")
    usage = usage_of(WAVESPAN, "convert", source, "-o", output)
    output.unlink()
    return usage


def _send(endpoint: str, source: Path) -> Usage:
    return usage_of(WAVESPAN, "send", source, "--endpoint", endpoint, "--protocol", "http/protobuf")


def _against(
    baseline: Callable[[], float], verb: Callable[[Path], Usage], large: Path, small: Path
) -> tuple[Sample, Sample]:
    """The verb's CPU seconds for `large` less those for `small`, and the baseline's result."""
    taken = interleaved(
        {
            "large": lambda: verb(large).cpu_seconds,
            "small": lambda: verb(small).cpu_seconds,
            "baseline": baseline,
        },
        _ROUNDS,
    )
    return taken["large"] - taken["small"], taken["baseline"]


def _rates(
    setting: Setting, count: int, verb: Callable[[Path], Usage], baseline: Callable[[], float]
) -> tuple[Sample, Sample]:
    """Our and the baseline's millions of dispatches per CPU-second."""
    count = setting.scaled(count)
    large = inputs.capture(count, setting.folder / "large.wspan")
    small = inputs.capture(_START_UP_DISPATCHES, setting.folder / "small.wspan")
    ours, theirs = _against(baseline, verb, large, small)
    millionth = Sample((1e-6,) * _ROUNDS)
    return millionth * count / ours, millionth / theirs


def bench_perfetto(setting: Setting) -> Iterator[Figure]:
    workload = baselines.synthesize(setting.scaled(100_000))
    baseline = partial(baselines.cpu_seconds_each, baselines.perfetto_builder, workload)
    ours, theirs = _rates(setting, 10_000_000, _convert, baseline)
    yield Figure("Capture to Perfetto", ours, "M dispatches per CPU-s")
    yield Figure("... against `TraceProtoBuilder`", ours / theirs, "x", at_least=80)


def bench_compression(setting: Setting) -> Iterator[Figure]:
    source = inputs.capture(setting.scaled(3_000_000), setting.folder / "large.wspan")
    usages = [_convert(source, ".pftrace.gz") for _ in range(_ROUNDS)]
    wall = Sample(tuple(usage.wall_seconds for usage in usages))
    yield Figure("Capture to `.pftrace.gz`, 3 M dispatches, by the wall clock", wall, "s")
    cores = Sample(tuple(usage.cpu_seconds for usage in usages)) / wall
    yield Figure("... cores in use", cores, "")


def bench_otlp(setting: Setting) -> Iterator[Figure]:
    workload = baselines.synthesize(setting.scaled(10_000))
    baseline = partial(baselines.cpu_seconds_each, baselines.otel_sdk, workload)
    with _receiver() as endpoint:
        ours, theirs = _rates(setting, 10_000_000, partial(_send, endpoint), baseline)
    yield Figure("Capture to OTLP protobuf, sent over HTTP", ours, "M dispatches per CPU-s")
    yield Figure("... against OpenTelemetry's SDK", ours / theirs, "x", at_least=150)


def bench_cores(setting: Setting) -> Iterator[Figure]:
    source = inputs.capture(setting.scaled(10_000_000), setting.folder / "large.wspan")
    cores = os.sched_getaffinity(0)

    def seconds(verb: Callable[[Path], Usage], allowed: set[int]) -> float:
        os.sched_setaffinity(0, allowed)  # of this thread and its children, but not the receiver
        try:
            return verb(source).wall_seconds
        finally:
            os.sched_setaffinity(0, cores)

    with _receiver() as endpoint:
        verbs: dict[str, Callable[[Path], Usage]] = {
            "Perfetto": _convert,
            "OTLP": partial(_send, endpoint),
        }
        for name, verb in verbs.items():
            measures = {
                "one": partial(seconds, verb, {min(cores)}),
                "all": partial(seconds, verb, cores),
            }
            taken = interleaved(measures, _ROUNDS)
            yield Figure(
                f"Capture to {name}, 10 M, with start-up, by the wall clock", taken["all"], "s"
            )
            yield Figure("... all cores against one", taken["one"] / taken["all"], "x")


def _fetchall_seconds(database: Path) -> float:
    began = time.process_time()
    with closing(sqlite3.connect(database)) as connection:
        (table,) = connection.execute(
            "SELECT name FROM sqlite_master"
            " WHERE type = 'table' AND name LIKE 'rocpd_kernel_dispatch%'"
        ).fetchone()
        connection.execute(f'SELECT * FROM "{table}"').fetchall()
    return time.process_time() - began


def bench_rocpd(setting: Setting) -> Iterator[Figure]:
    database = inputs.rocpd(setting.scaled(1_000_000), setting.folder / "large.db")
    taken = interleaved(
        {
            "ours": lambda: _convert(database).cpu_seconds,
            "fetchall": partial(_fetchall_seconds, database),
        },
        _ROUNDS,
    )
    yield Figure("rocpd to Perfetto, 1 M dispatches, with start-up", taken["ours"], "CPU-s")
    ratio = taken["ours"] / taken["fetchall"]
    yield Figure("... against `sqlite3`'s `fetchall` of them", ratio, "x", at_most=1)


def bench_small_run(setting: Setting) -> Iterator[Figure]:
    run = inputs.real_run(inputs.ROCPD_RUN)
    commands = {"now": [sys.executable, "-m", "wavespan"], "first": first_command()}

    def seconds(name: str) -> float:
        output = setting.folder / f"{name}.pftrace"
        return usage_of(*commands[name], "convert", run, "-o", output).cpu_seconds

    for name in commands:
        seconds(name)  # which also compiles the modules
        if len(open_trace(setting.folder / f"{name}.pftrace").slices("kernel")) != _SMALL_KERNELS:
            raise RuntimeError(f"{name}.pftrace lacks kernels")
    taken = interleaved({name: partial(seconds, name) for name in commands}, setting.scaled(21, 5))
    what = f"A real rocpd run of {_SMALL_KERNELS:,} kernels to Perfetto, with start-up"
    yield Figure(what, taken["now"], "CPU-s")
    ratio = taken["now"] / taken["first"]
    yield Figure(f"... against commit {FIRST_COMMIT}", ratio, "x", at_most=0.75)


def bench_size(setting: Setting) -> Iterator[Figure]:
    for name in inputs.LLM_RUNS:
        run, packed = inputs.real_run(name), setting.folder / "packed.wspan"
        usage_of(WAVESPAN, "convert", run, "--category", "kernel", "-o", packed)
        count = sum(process.events[Dispatch].rows for process in gather([packed]).processes)
        each = once(packed.stat().st_size / count)
        yield Figure(
            f"Packed kernels of the real run `{run.name}`", each, "B a dispatch", at_most=5
        )


def bench_scaling(setting: Setting) -> Iterator[Figure]:
    count = setting.scaled(3_700_000)
    tenth = inputs.capture(count, setting.folder / "tenth.wspan")
    whole = inputs.capture(10 * count, setting.folder / "whole.wspan")
    with _receiver() as endpoint:
        verbs: dict[str, Callable[[Path], Usage]] = {
            "convert": _convert,
            "send": partial(_send, endpoint),
            "summary": lambda source: usage_of(WAVESPAN, "summary", source, "--json"),
        }
        for name, verb in verbs.items():
            small, large = verb(tenth), verb(whole)
            peak = once(large.peak_megabytes)
            yield Figure(f"`{name}`: peak memory at 37 M dispatches", peak, "MB", at_most=400)
            yield Figure("... against 3.7 M", peak / small.peak_megabytes, "x", at_most=1.25)
            seconds = once(large.cpu_seconds / small.cpu_seconds)
            yield Figure("... CPU time against 3.7 M", seconds, "x", at_most=11)


def bench_summary(setting: Setting) -> Iterator[Figure]:
    source = inputs.capture(setting.scaled(37_000_000), setting.folder / "run.wspan")

    def seconds(*command: object) -> float:
        return usage_of(*command, "summary", source, "--json").cpu_seconds

    measures = {"now": partial(seconds, WAVESPAN), "first": partial(seconds, *first_command())}
    taken = interleaved(measures, _ROUNDS)
    yield Figure("The full `summary --json` of 37 M dispatches", taken["now"], "CPU-s")
    ratio = taken["now"] / taken["first"]
    yield Figure(f"... against commit {FIRST_COMMIT}", ratio, "x", at_most=2)
