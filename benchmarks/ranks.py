"""Whether a command's cost follows the size of a job, and not its number of ranks or threads.

python benchmarks/ranks.py job RANKS DISPATCHES FOLDER
python benchmarks/ranks.py server THREADS REQUESTS FOLDER
"""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from harness import WAVESPAN, Figure, Sample, Setting, interleaved_groups, usage_of
from wavespan.exporters import wspan
from wavespan.exporters.options import ExportOptions
from wavespan.schemas.arrow import Array, make_batch
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.fields import Record
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.host import Api, Call, Collective, Marker
from wavespan.schemas.records.identity import Agent, Kernel, Name, Process, Queue, Stream, Thread
from wavespan.schemas.records.run import Clock, Ending
from wavespan.schemas.streams.ordering import window_of
from wavespan.schemas.trace import Events, ProcessTrace, Trace

_DISPATCHES = 1_000_000
_REQUESTS = 70_000
_PARTS = 11
_RANKS_PER_HOST = 8
_KERNELS = 300
_ALL_REDUCE = _KERNELS + 1  # the id of RCCL's kernel
_DISPATCHES_PER_COLLECTIVE, _DISPATCHES_PER_RANGE = 20, 100
_PERIOD_NS = 12_000  # from one launch to the next
_UNIX_NS = 1_800_000_000 * 10**9
_LAUNCH, _COLLECTIVE = Name(1, "hipLaunchKernel"), Name(2, "ncclAllReduce")
_FIRST_THREAD = 4000

_Records = dict[type[Record], Mapping[str, Any]]


def _began_ns(rank: int) -> int:
    """On the clock of its host, each of which booted at another time."""
    return 10**13 + rank // _RANKS_PER_HOST * 3_141_592_653


def _catalogue(rank: int, threads: Array) -> Catalogue:
    host, gpu = divmod(rank, _RANKS_PER_HOST)
    symbol = "_ZN2at6native18elementwise_kernelILi{}ELi4EN3c108BFloat16EEEviT1_"
    process = Process(
        pid=_FIRST_THREAD + gpu,
        rank=rank,
        name="train",
        host=f"node{host}",
        boot_id=f"boot{host}",
        run_id="job",
        source="wavespan",
    )
    catalogue = Catalogue(process)
    for record in (
        *(Thread(thread, "train") for thread in np.unique(threads).tolist()),
        Agent(1, index=gpu, gfx="gfx942", pci=f"0000:{gpu + 1:02x}:00.0"),
        Queue(1, agent=1, number=1),
        Stream(1, number=1),
        *(Kernel(kernel, symbol=symbol.format(kernel)) for kernel in range(1, _ALL_REDUCE)),
        Kernel(_ALL_REDUCE, symbol="ncclDevKernel_Generic"),
        _LAUNCH,
        _COLLECTIVE,
        Clock(_began_ns(rank), _UNIX_NS + host * 50_000),  # the hosts' wall clocks disagree
        Ending(_began_ns(rank) + (len(threads) + 1) * _PERIOD_NS, orderly=1),
    ):
        catalogue.add(record)
    return catalogue


def _launches(rank: int, threads: Array) -> _Records:
    """A HIP call and its kernel on each of these threads, one after another."""
    numbers = np.arange(len(threads))
    launch = _began_ns(rank) + numbers * _PERIOD_NS + 2000
    lengths = np.random.default_rng(rank).integers(4000, 5000, len(numbers))
    shared = {"correlation": 2 * numbers + 2, "thread": threads, "stream": 1}
    call = {"start": launch, "end": launch + 2500, "name": _LAUNCH.id, "api": int(Api.HIP)}
    dispatch = {"start": launch + 4000, "end": launch + 4000 + lengths, "launch": launch}
    dispatch |= {"id": numbers + 1, "kernel": numbers % _KERNELS + 1}
    shape = {"queue": 1, "ordinal": 1, "grid_x": 4096, "workgroup_x": 256}
    return {Call: call | shared | {"operations": 1}, Dispatch: dispatch | shared | shape}


def _ranges(launches: Array, threads: Array, each: int, text: str) -> Mapping[str, Any]:
    """One around every so many launches."""
    starts = launches[::each] - 1500
    ends, ids = starts + each * _PERIOD_NS - 200, np.arange(len(starts)) + 1
    return {"start": starts, "end": ends, "id": ids, "text": text, "thread": threads[::each]}


def _write(catalogue: Catalogue, records: _Records, folder: Path) -> None:
    def events(kind: type[Record]) -> Events:
        rows = len(records[kind]["start"])
        batch = make_batch(kind, rows, records[kind])
        pieces = [batch.slice(first, 1 << 15) for first in range(0, rows, 1 << 15)]
        return Events(lambda _: iter(pieces), rows, window_of(batch))

    process = ProcessTrace(catalogue, {kind: events(kind) for kind in records})
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{catalogue.process.host}-{catalogue.process.pid}.wspan"
    wspan.export(Trace([process]), path, ExportOptions())


def job(ranks: int, dispatches: int, folder: Path) -> Path:
    """A training job's captures. Its all-reduces are of all ranks and of each host's, in turn."""
    for rank in range(ranks):
        threads = np.full(dispatches // ranks, _FIRST_THREAD + rank % _RANKS_PER_HOST)
        records = _launches(rank, threads)
        kernels, chosen = records[Dispatch], slice(None, None, _DISPATCHES_PER_COLLECTIVE)
        launches, ids = kernels["launch"][chosen], kernels["correlation"][chosen] - 1
        collectives = np.zeros(len(threads), np.int64)
        collectives[chosen], kernels["kernel"][chosen] = ids, _ALL_REDUCE
        records[Dispatch] = {**kernels, "collective": collectives}
        sequence, is_local = np.divmod(np.arange(len(ids)), 2)
        records[Collective] = {
            "start": launches - 500,
            "end": launches + 3000,
            "correlation": ids,
            "name": _COLLECTIVE.id,
            "thread": threads[chosen],
            "stream": 1,
            "communicator": np.where(is_local, 2 + rank // _RANKS_PER_HOST, 1),
            "sequence": sequence + 1,
            "rank": np.where(is_local, rank % _RANKS_PER_HOST, rank),
            "ranks": np.where(is_local, min(ranks, _RANKS_PER_HOST), ranks),
            "count": 1024,
            "bytes": 4096,
        }
        records[Marker] = _ranges(kernels["launch"], threads, _DISPATCHES_PER_RANGE, "step")
        _write(_catalogue(rank, threads), records, folder)
    return folder


def server(threads: int, requests: int, folder: Path) -> Path:
    """A server's capture. Each request is a range around one launch, and threads take turns."""
    ids = _FIRST_THREAD + np.arange(requests) % threads
    records = _launches(0, ids)
    records[Marker] = _ranges(records[Call]["start"], ids, 1, "request")
    _write(_catalogue(0, ids), records, folder)
    return folder


def _check_summary(dispatches: int, *arguments: object) -> None:
    command = [str(word) for word in (WAVESPAN, "summary", "--json", *arguments)]
    figures = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    if figures["counts"]["kernel"] != dispatches or figures["losses"]:
        raise RuntimeError(f"{' '.join(command)} did not count {dispatches:,} kernels")


def _costs(setting: Setting, **commands: tuple[object, ...]) -> dict[str, dict[str, Sample]]:
    def cost(arguments: tuple[object, ...]) -> dict[str, float]:
        usage = usage_of(WAVESPAN, *arguments)
        return {"cpu": usage.cpu_seconds, "memory": usage.peak_megabytes}

    measures = {name: partial(cost, arguments) for name, arguments in commands.items()}
    return interleaved_groups(measures, setting.scaled(5))


def _size(setting: Setting) -> tuple[int, int]:
    """The ranks and the dispatches of the largest job. Scale leaves each rank as large as it is."""
    ranks = setting.scaled(512, least=2 * _RANKS_PER_HOST)
    return ranks, _DISPATCHES // 512 * ranks


def bench_summary(setting: Setting) -> Iterator[Figure]:
    ranks, dispatches = _size(setting)
    one = job(1, dispatches, setting.folder / "one")
    many = job(ranks, dispatches, setting.folder / "many")
    alone = min(many.iterdir())
    for folder in (one, many):
        _check_summary(dispatches, folder)
    _check_summary(dispatches // ranks, many, "--rank", 0)
    taken = _costs(
        setting,
        one=("summary", one),
        many=("summary", many),
        chosen=("summary", many, "--rank", 0),
        alone=("summary", alone),
    )
    cpu = {name: each["cpu"] for name, each in taken.items()}
    yield Figure(f"`summary` of {dispatches:,} dispatches in one process", cpu["one"], "s")
    yield Figure(f"... over {ranks} ranks, against that", cpu["many"] / cpu["one"], "x", at_most=3)
    yield Figure(f"`summary --rank 0` of the {ranks}", cpu["chosen"], "s")
    passed_over = (cpu["chosen"] - cpu["alone"]) * (1000 / (ranks - 1))
    yield Figure("... for each rank that it leaves out", passed_over, "ms", at_most=1)


def bench_split(setting: Setting) -> Iterator[Figure]:
    most_ranks, dispatches = _size(setting)
    part_size = dispatches * 2 // (_PARTS - 1)  # a call for each dispatch, and a few other records
    for ranks in (most_ranks // 8, most_ranks):
        folder, output = job(ranks, dispatches, setting.folder / "job"), setting.folder / "output"
        output.mkdir()
        taken = _costs(
            setting,
            whole=("convert", folder, "-o", output / "whole.pftrace"),
            split=("convert", folder, "-o", output / "split.pftrace", "--part-size", part_size),
        )
        parts = [path.stat().st_size for path in output.glob("split.part*")]
        if len(parts) < _PARTS or sum(parts) < 0.9 * (output / "whole.pftrace").stat().st_size:
            raise RuntimeError("the parts do not hold the whole job")
        whole, split = taken["whole"]["cpu"], taken["split"]["cpu"]
        yield Figure(f"`convert` of {dispatches:,} dispatches over {ranks} ranks", whole, "s")
        yield Figure(f"... into {len(parts)} parts, against that", split / whole, "x", at_most=2)
        for each in (folder, output):
            shutil.rmtree(each)


def bench_threads(setting: Setting) -> Iterator[Figure]:
    requests = setting.scaled(_REQUESTS)
    one = server(1, requests, setting.folder / "one")
    many = server(requests, requests, setting.folder / "many")
    for folder in (one, many):
        _check_summary(requests, folder)
    for verb, *options in (("summary",), ("convert", "-o", setting.folder / "requests.pftrace")):
        taken = _costs(setting, one=(verb, one, *options), many=(verb, many, *options))
        cpu, memory = (taken["many"][key] / taken["one"][key] for key in ("cpu", "memory"))
        yield Figure(f"`{verb}` of {requests:,} requests on one thread", taken["one"]["cpu"], "s")
        yield Figure("... with a thread for each, against that", cpu, "x", at_most=2)
        yield Figure("... and its peak memory", memory, "x")


if __name__ == "__main__":
    maker = {"job": job, "server": server}[sys.argv[1]]
    maker(int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
