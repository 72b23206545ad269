"""What a profiler did not record is unknown, and never idle."""

import json

import pytest

from support.cli import wavespan
from support.csv_samples import CALL_HEADER, CALLS, KERNELS, T, write_set
from support.kineto import events_of, write_trace
from support.records import records
from support.sketches import Sketch, trace_of
from support.trace_processor import open_trace
from wavespan import load
from wavespan.analysis.summary import summarise
from wavespan.pipeline import gather
from wavespan.schemas.records.derived import Busy
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.host import Call
from wavespan.schemas.records.pauses import Unrecorded
from wavespan.stages.derive import busy

MINUTE_US = 60_000_000


def use(summary):
    """Busy and idle time, on which the one GPU and its one queue must agree, and the gaps."""
    ((busy_ns, idle_ns),) = {
        (row["busy_ns"], row["idle_ns"]) for row in summary["agents"] + summary["queues"]
    }
    return busy_ns, idle_ns, [row["duration_ns"] for row in summary["gaps"]]


@pytest.fixture
def windows(tmp_path):
    """Two windows of one process. The second meets its kernels in another order."""
    write_trace(tmp_path / "run" / "b.pt.trace.json", events_of(0))
    write_trace(tmp_path / "run" / "a.pt.trace.json", events_of(0, MINUTE_US)[::-1])
    return tmp_path / "run"


@pytest.mark.parametrize("flags", [[], ["--category", "kernel"]])
def test_two_windows_are_one_process(windows, flags):
    summary = json.loads(wavespan("summary", windows, "--json", *flags).stdout)
    assert [(row["pid"], row["dispatches"]) for row in summary["processes"]] == [(4000, 12)]
    assert use(summary) == (4_800_000, 800_000, [200_000] * 4)
    assert summary["agents"][0]["busy_share"] == 6 / 7
    assert "are taken for windows of one process" in summary["notes"][0]


def test_joined_windows_keep_their_names_and_their_ids_stay_unique(windows):
    trace = gather([windows])
    kernels, calls = records(trace, Dispatch), records(trace, Call)
    assert [row.kernel.name == "gemm" for row in kernels] == [True, False] * 6
    assert sorted(row.id for row in kernels) == list(range(1, 13))
    began = {call.correlation: call.start for call in calls}
    assert [began[row.correlation] for row in kernels] == [row.start - 20_000 for row in kernels]


def test_the_outputs_keep_the_pause(windows, tmp_path):
    wavespan("convert", windows, "-o", tmp_path / "t.pftrace")
    (pause,) = open_trace(tmp_path / "t.pftrace").slices("unrecorded")
    assert (pause["track"], pause["dur"]) == ("Not recorded", (MINUTE_US - 4000) * 1000)
    wavespan("convert", windows, "-o", windows / "t.wspan")
    expected = use(load(*windows.glob("*.json")).summary())
    assert use(load(windows / "t.wspan").summary()) == use(load(windows).summary()) == expected


@pytest.mark.parametrize(("name", "pid"), [("b.json", 4007), ("rerun/b.json", 4000)])
def test_other_runs_stay_apart_and_the_time_between_them_is_unknown(tmp_path, name, pid):
    write_trace(tmp_path / "a.json", events_of(0))
    write_trace(tmp_path / name, events_of(0, MINUTE_US, pid=pid))
    summary = load(tmp_path).summary()
    assert len(summary["processes"]) == 2
    assert [(row["busy_ns"], row["idle_ns"]) for row in summary["agents"]] == [(4_800_000, 800_000)]


def test_a_kernel_belongs_to_the_stretch_of_its_launch():
    run = Sketch()
    run.append(Unrecorded(20, 30))
    for start, launch in ((100, 10), (130, 11), (500, 31), (520, 32)):  # the host is far ahead
        run.kernel(start, start + 10, launch=launch)
    assert use(summarise(trace_of(run))) == (40, 30, [20, 10])


@pytest.mark.parametrize(
    ("reason", "gaps_ms"), [("disk_full", [49, 1]), ("text_shortened", [947, 49, 1])]
)
def test_the_hole_that_dropped_kernels_leave_is_not_idle(reason, gaps_ms):
    run, ms = Sketch(), 10**6
    run.catalogue.count_loss(reason, 500, 51 * ms, 990 * ms)
    for start in (0, 50, 52, 1000):
        run.kernel(1 + start * ms, 1 + (start + 1) * ms)
    gaps = [gap * ms for gap in gaps_ms]
    assert use(summarise(trace_of(run))) == (4 * ms, sum(gaps), gaps)


def test_a_shared_gpu_is_known_while_either_process_is_recorded():
    paused, other = Sketch("pci", pid=1), Sketch("pci", pid=2)
    paused.append(Unrecorded(120, 890))
    for run, start in ((paused, 100), (other, 105), (other, 400), (paused, 900)):
        run.kernel(start, start + 10)
    summary = summarise(trace_of(paused, other))
    assert [row["duration_ns"] for row in summary["gaps"]] == [285]
    assert summary["agents"][0]["idle_ns"] == 285


def test_rocprofv3_lists_its_pauses_as_markers(tmp_path):
    marks = {"roctxProfilerPause": 210, "a mark of 19 bytes.": 220, "roctxProfilerResume": 290}
    rows = (f"MARKER_CONTROL_API,{text},70,70,1,{T + n},{T + n}\n" for text, n in marks.items())
    kernels = KERNELS.replace('"Agent 1",1,', '"Agent 2",16,')
    write_set(tmp_path, kernel_trace=kernels, marker_api_trace=CALL_HEADER + "".join(rows))
    assert records(gather([tmp_path]), Unrecorded) == [(T + 210, T + 290, 70)]
    assert use(load(tmp_path).summary()) == (170, 68, [68])


def test_a_long_pause_does_not_blur_the_busy_track(monkeypatch):
    monkeypatch.setattr(busy, "MOST_STRETCHES", 100)
    run, starts = Sketch(), [*range(10, 1200, 20), 1700]
    run.append(Unrecorded(1710, 10**9))
    for start in (*starts, *(start + 10**9 for start in starts)):
        run.kernel(start, start + 10)
    drawn = records(trace_of(run).mapped(busy.with_busy), Busy)
    assert [row.end - row.start for row in drawn] == [1190, 10, 1190, 10]


def test_launches_without_kernels_get_a_note(tmp_path):
    events = [event for event in events_of(0) if event["cat"] != "kernel"]
    (note,) = load(write_trace(tmp_path / "t.json", events)).notes
    assert "the profiler missed the GPU" in note
    (note,) = gather([write_set(tmp_path / "v3", hip_api_trace=CALLS)]).notes
    assert ("not given" in note, "--kernel-trace" in note, "missed" in note) == (True, True, False)
    assert gather([write_set(tmp_path / "v3", kernel_trace=KERNELS)]).notes == []
    copying = "".join(line for line in CALLS.splitlines(keepends=True) if "Launch" not in line)
    assert gather([write_set(tmp_path / "copy", hip_api_trace=copying)]).notes == []
