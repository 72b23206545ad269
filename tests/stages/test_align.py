"""Many processes and hosts on one timeline."""

import dataclasses
import json
import re

import numpy as np
import pyarrow.parquet as pq
import pytest

from support.cli import WAVESPAN, run, wavespan
from support.records import records
from support.sketches import Sketch, trace_of
from support.trace_processor import open_trace
from wavespan.exporters.options import ExportOptions
from wavespan.exporters.wspan import export
from wavespan.pipeline import gather, prepare
from wavespan.schemas.records.gpu import Copy, Dispatch, Untimed
from wavespan.schemas.records.host import Collective
from wavespan.schemas.records.run import Clock, Ending
from wavespan.stages.clocks.hosts import hosts_of, moved

US, MS, S = 10**3, 10**6, 10**9
UNIX = 1_790_000_000 * S
RCCL = "ncclDevKernel_Generic(ncclDevKernelArgsStorage<4096ul>)"


def rank_on(host, rank, uptime, wall_error=0, **process):
    """A process for which the job begins at `uptime`. None stands for no wall clock."""
    sketch = Sketch(host=host, rank=rank, boot_id="" if wall_error is None else host, **process)
    if wall_error is not None:
        sketch.catalogue.add(Clock(uptime - S, UNIX - S + wall_error))
    sketch.kernel(uptime, uptime + 5 * US, "first", launch=uptime - US)
    return sketch


def all_reduces(sketch, uptime, count=20, period=10 * MS, drift=0, communicator=0, skip=()):
    """Ranks join up to 3 ms early, and leave within 4 µs of each other."""
    random = np.random.default_rng(sketch.catalogue.process.rank + 1)
    for n in range(1, count + 1):
        end = uptime + round(n * period * (1 + drift)) + int(random.integers(4 * US))
        start = end - int(random.choice([30 * US, 3 * MS]))
        if n not in skip:
            sketch.kernel(start, end, RCCL, collective=n * bool(communicator))
        if communicator:
            ids = {"communicator": communicator, "sequence": n, "correlation": n}
            sketch.append(Collective(start - 9, start, name=sketch.name("ncclAllReduce"), **ids))


def aligned(*sketches):
    """The trace, and where each process's first kernel is."""
    trace = prepare(trace_of(*sketches), whole=True)
    return trace, [row.start for row in records(trace, Dispatch) if row.kernel.name == "first"]


def stated_error(trace):
    return int(re.search(r"at most ([\d,]+) µs", " ".join(trace.notes))[1].replace(",", "")) * US


def test_wall_clocks_move_every_time_and_keep_durations_and_unix_times():
    late = rank_on("b", 1, 900 * S, wall_error=2 * MS)
    late.kernel(0, 0, kind=Untimed)
    late.catalogue.count_loss("buffer_full", 3, 900 * S, 901 * S)
    late.catalogue.add(Ending(902 * S))
    trace, firsts = aligned(late, rank_on("a", 0, 50 * S))
    assert firsts == [50 * S, 50 * S + 2 * MS]
    kernel, catalogue = records(trace, Dispatch)[1], trace.processes[1].catalogue
    assert (kernel.end - kernel.start, kernel.start - kernel.launch) == (5 * US, US)
    assert records(trace, Untimed, "start", "launch") == [(0, 0)]
    assert catalogue.losses[1].end == 51 * S + 2 * MS
    assert catalogue.ending.time == 52 * S + 2 * MS
    assert catalogue.clocks == [Clock(49 * S + 2 * MS, UNIX - S + 2 * MS)]
    assert "clock of a" in trace.notes[0]
    assert re.search("by wall clock.*: b. The error is", trace.notes[1])


def test_one_clock_is_left_alone_even_under_several_host_names():
    first, second = rank_on("a", 0, 50 * S), rank_on("a", 1, 60 * S)
    second.catalogue.process.host = "container"
    trace, firsts = aligned(first, second)
    assert firsts == [50 * S, 60 * S]
    assert "share a clock" in trace.notes[0]


def test_no_time_falls_before_the_boot_of_the_host_whose_clock_is_used():
    trace, firsts = aligned(rank_on("a", 0, 50 * S), rank_on("b", 1, 900 * S, -100 * S))
    assert firsts == [1000 * S, 900 * S]
    assert "clock of b" in trace.notes[0]


@pytest.mark.parametrize(
    ("wall_error", "options", "own_options"),
    [
        (7 * MS, {}, {}),
        (None, {}, {}),
        (7 * MS, {"count": 5000}, {}),
        (3600 * S, {"communicator": 2**63 + 5}, {"skip": (1, 2, 3)}),
    ],
    ids=["by order", "no wall clock", "thinned", "by communicator"],
)
def test_collectives_refine_the_offset_within_the_stated_error(wall_error, options, own_options):
    first, second = rank_on("a", 0, 50 * S), rank_on("b", 1, 900 * S, wall_error)
    all_reduces(first, 50 * S, **options)
    all_reduces(second, 900 * S, **options, **own_options)
    trace, firsts = aligned(first, second, rank_on("b", 2, 900 * S + 77, wall_error))
    assert abs(firsts[1] - firsts[0]) <= 4 * US
    assert firsts[2] - firsts[1] == 77
    assert 25 * US < stated_error(trace) < 3 * MS + 9 * US
    if wall_error is None:
        assert trace.processes[1].catalogue.clocks == trace.processes[0].catalogue.clocks


def test_the_stated_error_covers_clocks_that_drift_apart():
    first, second = rank_on("a", 0, 50 * S), rank_on("b", 1, 900 * S, 7 * MS)
    all_reduces(first, 50 * S, count=2000, period=50 * MS)
    all_reduces(second, 900 * S, count=2000, period=50 * MS, drift=2e-5)  # 2 ms in all
    trace, firsts = aligned(first, second)
    assert 0.9 * MS < abs(firsts[1] - firsts[0]) <= stated_error(trace) < 1.2 * MS


def test_a_host_is_reached_through_another_and_the_errors_add_up():
    ranks = [rank_on(host, n, (n + 1) * 50 * S, n * 7 * MS) for n, host in enumerate("abbc")]
    ranks[2] = rank_on("b", 2, 100 * S, 7 * MS)
    for rank, uptime, communicator in zip(ranks, (50, 100, 100, 200), (5, 5, 6, 6), strict=True):
        all_reduces(rank, uptime * S, count=10 * communicator, communicator=communicator)
    trace, firsts = aligned(*ranks)
    assert max(firsts) - min(firsts) <= 8 * US
    assert 50 * US < stated_error(trace) < 80 * US


@pytest.mark.parametrize(
    ("rank", "wall_error", "period"),
    [(1, 7 * MS, 13 * MS), (0, 7 * MS, 10 * MS), (1, 3600 * S, 10 * MS)],
    ids=["another pace", "the same rank", "an hour later"],
)
def test_another_jobs_collectives_are_not_matched(rank, wall_error, period):
    first, second = rank_on("a", 0, 50 * S), rank_on("b", rank, 900 * S, wall_error)
    all_reduces(first, 50 * S)
    all_reduces(second, 900 * S, period=period)
    trace, firsts = aligned(first, second)
    assert firsts[1] - firsts[0] == wall_error
    assert "by wall clock" in trace.notes[1]


def test_without_wall_clock_or_collectives_hosts_end_together_and_share_one_anchor():
    longer = rank_on("b", 1, 900 * S, None)
    longer.kernel(901 * S, 901 * S + 5 * US)
    trace, firsts = aligned(rank_on("a", 0, 50 * S, None), longer)
    assert firsts == [50 * S, 49 * S]
    assert "error is unknown" in trace.notes[1]
    assert trace.processes[0].catalogue.clocks == trace.processes[1].catalogue.clocks


def test_real_ranks_of_one_host_are_found_again_after_being_moved_apart(corpus):
    trace = gather(sorted(corpus["rpd/mixtral-8-ranks"].path.iterdir())[:3])
    truth, (host,) = [each.window.first for each in trace.processes], hosts_of(trace.processes)
    for n, process in enumerate(trace.processes):
        trace.processes[n] = moved(process, dataclasses.replace(host, key=f"host {n}"), n * 999 * S)
    trace = prepare(trace, whole=True)
    errors = [each.window.first - first for each, first in zip(trace.processes, truth, strict=True)]
    assert max(map(abs, errors)) < US < stated_error(trace) < 12 * US


def write_csv(path, uptime):
    sketch = rank_on("", -1, uptime, None)
    all_reduces(sketch, uptime)
    rows = [
        f'"KERNEL_DISPATCH",1,1,{n},"{row.kernel.name}",{row.start},{row.end}\n'
        for n, row in enumerate(records(trace_of(sketch), Dispatch), 1)
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    header = "Kind,Agent_Id,Queue_Id,Dispatch_Id,Kernel_Name,Start_Timestamp,End_Timestamp\n"
    path.write_text(header + "".join(rows))


def kernels_by_process(path, name):
    return open_trace(path).query(
        "select process.name as process, ts, gpu.name as gpu from slice"
        " join process_track queue on queue.id = track_id join process using (upid)"
        f" join track gpu on gpu.id = queue.parent_id where slice.name = '{name}' order by upid"
    )


@pytest.mark.parametrize(("uptime", "suffix"), [(900 * S, " on node2"), (50 * S, "")])
def test_folders_of_csv_are_hosts_if_collectives_show_another_clock(tmp_path, uptime, suffix):
    job = tmp_path / "job"
    write_csv(job / "node1" / "rank10_kernel_trace.csv", 50 * S)
    write_csv(job / "node2" / "rank9_kernel_trace.csv", uptime)
    wavespan("convert", job, "-o", tmp_path / "t.pftrace", "-o", job / "all.wspan")
    rows = kernels_by_process(tmp_path / "t.pftrace", "first")
    assert [row["ts"] for row in rows] == [uptime] * 2
    assert rows[0]["process"] == f"Rank 09: rank9{suffix}"
    # What was packed is not moved again, nor counted twice beside its original.
    for again in (job / "all.wspan", job):
        wavespan("convert", again, "-o", tmp_path / "again.pftrace")
        assert kernels_by_process(tmp_path / "again.pftrace", "first") == rows


def test_512_captures_of_64_hosts_with_one_corrupt_and_few_descriptors(tmp_path):
    job = tmp_path / "job"
    for rank in range(512):
        host, uptime = f"node{rank // 8}", (100 + rank // 8 * 1000) * S
        sketch = rank_on(host, rank, uptime, rank // 8 * US, pid=100 + rank % 8, name="train")
        export(trace_of(sketch), job / f"{rank * 77 % 512}.wspan", ExportOptions())
    (job / "77.wspan").write_bytes(b"ruined" * 100)
    limited = "bash", "-c", 'ulimit -n 256; exec "$@"', "-", WAVESPAN
    said = run(*limited, "convert", job, "-o", tmp_path / "t.pftrace").stderr
    assert "77.wspan" in said
    assert "wall clock, as no collectives match: node1, node2, node3 and 60 more. The error" in said
    rows = kernels_by_process(tmp_path / "t.pftrace", "first")
    ranks = [int(re.match(r"Rank (\d+)", row["process"])[1]) for row in rows]
    assert ranks == [0, *range(2, 512)]
    assert [row["ts"] for row in rows] == [100 * S + rank // 8 * US for rank in ranks]


def test_ranks_that_each_see_gpu_0_and_queue_1_have_eight_gpus(tmp_path):
    for rank in range(8):
        sketch = rank_on("a", rank, 50 * S, pci=f"0000:{rank:02x}:00")
        sketch.append(Copy(50 * S, 50 * S + US, agent=1))
        export(trace_of(sketch), tmp_path / "job" / f"{rank}.wspan", ExportOptions())
    wavespan("convert", tmp_path / "job", "-o", tmp_path / "t.pftrace")
    names = [f"GPU 0 (0000:{rank:02x}:00.0)" for rank in range(8)]
    assert [row["gpu"] for row in kernels_by_process(tmp_path / "t.pftrace", "first")] == names
    copies = open_trace(tmp_path / "t.pftrace").slices("copy")
    assert {row["track"] for row in copies} == {"Copies"}
    assert len({row["track_id"] for row in copies}) == 8
    agents = json.loads(wavespan("summary", tmp_path / "job", "--json").stdout)["agents"]
    assert [(agent["name"], agent["busy_ns"]) for agent in agents] == [(n, 5 * US) for n in names]


def test_the_last_seconds_of_a_folder_are_those_of_the_aligned_hosts(tmp_path):
    for rank, (host, uptime, seconds) in enumerate([("a", 50 * S, 60), ("b", 9000 * S, 55)]):
        sketch = rank_on(host, rank, uptime)
        for second in range(1, seconds + 1):
            sketch.kernel(uptime + second * S - 10, uptime + second * S - 5 * rank)
        export(trace_of(sketch), tmp_path / "job" / f"{rank}.wspan", ExportOptions())
    wavespan("convert", tmp_path / "job", "--last", "10s", "-o", tmp_path / "t.parquet")
    table = pq.read_table(tmp_path / "t.parquet")
    seconds = [(time.value + 10 - UNIX) // S for time in table["time"]]
    assert seconds == [*range(50, 61), *range(51, 56)]
