"""A run counts once, whatever repeats it. Runs that only look alike are all kept."""

import gzip
import shutil

import pytest

from support.csv_samples import KERNELS, later, write_run, write_set
from support.kineto import events_of, write_trace
from support.records import records
from support.rocpd import dispatch, recording, write_tables
from support.sketches import Sketch, trace_of
from wavespan import load
from wavespan.exporters import wspan
from wavespan.exporters.options import ExportOptions
from wavespan.pipeline import gather
from wavespan.schemas.records.gpu import Dispatch, Unfinished
from wavespan.schemas.records.host import Call
from wavespan.schemas.records.run import Clock, Ending


def starts(*paths):
    return sorted(row.start for row in records(gather(paths), Dispatch, "start"))


def passed_over(trace):
    return [note for note in trace.notes if note.startswith("Passed over")]


def write_merged(path):
    events = [
        event | {"pid": f"[TP0{rank}] {event['pid']}"}
        for rank in (0, 1)
        for event in events_of(rank)
    ]
    return write_trace(path, events)


def test_a_merged_trace_beside_its_ranks(tmp_path):
    ranks = [write_trace(tmp_path / f"TP-{n}.trace.json", events_of(n), n) for n in (0, 1)]
    merged = write_merged(tmp_path / "merged.json")
    summary, alone = load(tmp_path).summary(), load(*ranks).summary()
    assert summary.pop("notes") == [
        f"Passed over {merged}: the same run is in {ranks[0]} and 1 more.",
        *alone.pop("notes"),
    ]
    assert summary == alone
    assert (summary["counts"]["kernel"], summary["straggler"]["rank"]) == (12, 1)
    assert [row["rank"] for row in summary["processes"]] == [0, 1]


@pytest.mark.parametrize("rank", [0, 1])
def test_a_merged_trace_gives_the_rank_whose_file_is_missing(tmp_path, rank):
    write_trace(tmp_path / "one.json", events_of(rank), rank)
    merged = write_merged(tmp_path / "merged.json")
    assert starts(tmp_path) == starts(merged)
    assert len(passed_over(gather([tmp_path]))) == 1


def test_a_copy_is_known_whatever_its_pid_and_host(tmp_path):
    write_tables(tmp_path / "a.db", recording())
    renamed = recording() | {"info_node": [{"id": 9, "hostname": "elsewhere"}]}
    renamed["info_process"][0]["pid"] = 8
    renamed["kernel_dispatch"] = [dispatch(1, dispatch_id=77, queue_id=3)]
    write_tables(tmp_path / "a (1).db", renamed)
    trace = gather([tmp_path])
    assert [process.catalogue.process.pid for process in trace.processes] == [7]
    assert len(passed_over(trace)) == 1


@pytest.mark.parametrize(
    "name", ["rocprofv3-csv/docs-counters-no-timestamps", "rpd/matmul", "pytorch/gpu-only-mi210"]
)
def test_a_copy_of_a_real_run(corpus, tmp_path, name):
    for folder in ("run", "backup"):
        shutil.copytree(corpus[name].path, tmp_path / folder)
    both, one = load(tmp_path).summary(), load(tmp_path / "run").summary()
    assert both | {"notes": []} == one | {"notes": []}


def test_runs_without_times_differ_by_their_counters(tmp_path):
    for name, waves in (("a", 64), ("b", 64), ("c", 65)):
        (tmp_path / f"{name}.csv").write_text(f"Index,KernelName,gpu-id,SQ_WAVES\n0,k,1,{waves}\n")
    assert load(tmp_path).summary()["counters"][0]["total"] == 64 + 65


@pytest.mark.parametrize("cut", ["70_kernel_trace.csv", "70_kernel_trace.csv.gz", None])
def test_of_a_table_and_its_gzipped_copy_nothing_is_lost_or_doubled(tmp_path, cut):
    expected = starts(write_run(tmp_path))
    for name, pack in (("70_kernel_trace.csv", bytes), ("70_kernel_trace.csv.gz", gzip.compress)):
        lines = KERNELS.splitlines(keepends=True)[: 3 if name == cut else None]
        (tmp_path / name).write_bytes(pack("".join(lines).encode()))
    assert starts(tmp_path) == expected
    assert len(records(gather([tmp_path]), Call)) == 3


def test_an_excerpt_from_the_middle_is_passed_over(tmp_path):
    rows = [dispatch(n) for n in range(1, 60)]
    whole = write_tables(tmp_path / "whole.db", recording() | {"kernel_dispatch": rows})
    write_tables(tmp_path / "part.db", recording() | {"kernel_dispatch": rows[30:40]})
    assert starts(tmp_path) == starts(whole)


def test_excerpts_that_overlap_give_each_record_once(tmp_path):
    rows = [dispatch(n) for n in range(1, 60)]
    write_tables(tmp_path / "a.db", recording() | {"kernel_dispatch": rows[:40]})
    write_tables(tmp_path / "b.db", recording() | {"kernel_dispatch": rows[20:]})
    assert starts(tmp_path) == [row["start"] for row in rows]


@pytest.mark.parametrize(
    "other",
    [later(KERNELS, 1), KERNELS.replace("437,", "438,"), KERNELS.replace("fill", "scan")],
    ids=["a nanosecond later", "one kernel longer", "other kernels"],
)
def test_runs_that_look_alike_are_both_kept(tmp_path, other):
    write_set(tmp_path / "before", kernel_trace=KERNELS)
    write_set(tmp_path / "after", kernel_trace=other)
    assert (len(starts(tmp_path)), passed_over(gather([tmp_path]))) == (6, [])


def test_ranks_in_perfect_step_are_both_kept(tmp_path):
    for rank in (0, 1):
        write_trace(tmp_path / f"{rank}.json", events_of(0), rank)
    assert len(starts(tmp_path)) == 12


@pytest.mark.parametrize("own", [[0], [1], [0, 1]], ids=str)
def test_replicas_whose_own_files_all_say_rank_0(tmp_path, own):
    for replica in own:
        write_trace(tmp_path / f"TP-0-DP-{replica}.json", events_of(replica), 0)
    events = [e | {"pid": f"[TP00-DP0{n}] {e['pid']}"} for n in (0, 1) for e in events_of(n)]
    merged = write_trace(tmp_path / "merged.json", events)
    assert starts(tmp_path) == starts(merged)


def test_labelled_ranks_in_perfect_step_are_both_kept(tmp_path):
    write_trace(tmp_path / "0.json", events_of(0), 0)
    events = [e | {"pid": f"[TP0{n}] {e['pid']}"} for n in (0, 1) for e in events_of(0)]
    write_trace(tmp_path / "merged.json", events)
    assert len(starts(tmp_path)) == 12


def test_a_rank_that_is_cut_short_does_not_make_the_others_one(tmp_path):
    for rank in range(4):
        write_trace(tmp_path / f"{rank}.json", events_of(0)[: 9 if rank == 2 else None], rank)
    assert [row["dispatches"] for row in load(tmp_path).summary()["processes"]] == [6, 6, 4, 6]


def test_ranks_that_were_strung_together_under_the_header_of_one(tmp_path):
    write_trace(tmp_path / "1.json", events_of(1), 1)
    merged = write_trace(tmp_path / "merged.json", events_of(0) + events_of(1), 0)
    assert starts(tmp_path) == starts(merged)


def test_runs_without_times_differ_by_their_counters_names(tmp_path):
    for number, counters in enumerate(["A,B", "A,C", "B,A", "A,B"]):
        (tmp_path / f"{number}.csv").write_text(f"Index,KernelName,gpu-id,{counters}\n0,k,1,0,5\n")
    totals = {row["name"]: row["total"] for row in load(tmp_path).summary()["counters"]}
    assert totals == {"A": 5, "B": 5, "C": 5}


def test_a_copy_of_a_file_without_events(tmp_path):
    for name, pid in (("a", 7), ("a (1)", 7), ("b", 8)):
        write_tables(
            tmp_path / f"{name}.db", recording(pid) | {"region": [], "kernel_dispatch": []}
        )
    assert [each.catalogue.process.pid for each in gather([tmp_path]).processes] == [7, 8]


def write_capture(path, kernels, began=1):
    """As a copy has it that was made while the kernel after these was in flight."""
    run = Sketch(pid=7, host="node", source="wavespan")
    run.catalogue.add(Clock(1, began))
    run.catalogue.add(Ending(kernels[-1] * 10 + 9, 0))
    run.catalogue.count_loss("ring_overwritten", kernels[0])
    for number in kernels:
        run.kernel(number * 10, number * 10 + 5)
    run.kernel(kernels[-1] * 10 + 6, kernels[-1] * 10 + 9, kind=Unfinished)
    wspan.export(trace_of(run), path, ExportOptions())


@pytest.mark.parametrize("earlier", [range(5, 20), range(5, 9), range(1, 9)], ids=str)
def test_copies_of_a_capture_made_at_different_times(tmp_path, earlier):
    write_capture(tmp_path / "a.wspan", earlier)
    write_capture(tmp_path / "b.wspan", range(5, 20))
    assert starts(tmp_path) == [number * 10 for number in range(earlier[0], 20)]
    assert records(gather([tmp_path]), Unfinished, "start") == [(196,)]
    assert gather([tmp_path]).losses == {"ring_overwritten": 5}


def test_recordings_that_began_at_different_times_are_both_kept(tmp_path):
    for began in (1, 2):
        write_capture(tmp_path / f"{began}.wspan", range(1, 4), began)
    assert len(starts(tmp_path)) == 6
