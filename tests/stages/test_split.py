"""Traces that are too big for Perfetto's UI: the warning, and parts."""

from collections import Counter

import numpy as np
import pytest

from support.cli import wavespan
from support.sketches import Sketch, kernel_csv, trace_of
from support.timelines import arrows, every_kind
from support.trace_processor import ENGINES, open_trace
from wavespan.exporters import perfetto
from wavespan.exporters.options import ExportOptions
from wavespan.exporters.presentation.outline import read_outline
from wavespan.pipeline import prepare, write
from wavespan.schemas.categories import CATEGORIES
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.host import Marker
from wavespan.stages.derive.busy import MOST_STRETCHES
from wavespan.stages.select import split
from wavespan.stages.select.split import runs, stretches


def contents(path, engine):
    opened = open_trace(path, engine)
    kept = (row for row in opened.slices() if row["category"] in (*CATEGORIES, "loss"))
    spans = [(row["name"], row["track"], row["ts"], row["dur"]) for row in kept]
    samples = [row["ts"] for row in opened.query("select ts from perf_sample")]
    return Counter([*spans, *samples]), set(arrows(opened))


@pytest.mark.parametrize("engine", ENGINES)
def test_parts_open_alone_and_together_hold_each_span_once(tmp_path, engine):
    write(every_kind(), tmp_path / "whole.pftrace", ExportOptions())
    paths = write(every_kind(), tmp_path / "t.pftrace.gz", ExportOptions(part_size=8)).paths
    assert len(paths) >= 4
    assert paths[1].name == "t.part002.pftrace.gz"
    spans, all_arrows = contents(tmp_path / "whole.pftrace", engine)
    found = [contents(path, engine) for path in paths]
    assert sum((own for own, _ in found), Counter()) == spans
    assert set() < set().union(*(own for _, own in found)) < all_arrows


def drawn_in(path):
    opened = open_trace(path)
    tables = (
        "select s.name, t.name as track, ts, dur, depth, extract_arg(arg_set_id, 'debug.kernels') "
        "from slice s join track t on t.id = track_id",
        "select ts, name, value from counter join track t on t.id = track_id",
        "select name from track",
        "select name from thread",
    )
    with path.open("rb") as file:
        outline = read_outline(file)
    assert outline
    rows = [Counter(tuple(row.values()) for row in opened.query(sql)) for sql in tables]
    return rows, set(arrows(opened)), outline


def job_of_long_ranges():
    """Its kernels leave no gap, and each range has some in every part."""
    ranks = [Sketch(rank=rank, pid=rank + 1) for rank in range(2)]
    for rank in ranks:
        rank.append(Marker(100, 9000, id=1, text="step"))
        for number in range(12):
            rank.kernel(1000 + 100 * number, 1100 + 100 * number, launch=200 + number)
    return trace_of(*ranks)


@pytest.mark.parametrize("trace", [every_kind, job_of_long_ranges])
def test_parts_that_are_written_together_are_as_if_written_apart(tmp_path, monkeypatch, trace):
    options = ExportOptions(part_size=8)
    assert [len(places) > 3 for _, places in runs(trace(), stretches(trace(), 8))] == [True]
    together = write(prepare(trace()), tmp_path / "together.pftrace", options).paths
    monkeypatch.setattr(split, "_MOST_AT_ONCE", 1)
    apart = write(prepare(trace()), tmp_path / "apart.pftrace", options).paths
    assert list(map(drawn_in, together)) == list(map(drawn_in, apart))


def test_a_process_that_is_large_in_a_stretch_has_its_parts_written_apart():
    sketch = Sketch()
    starts = np.arange(1, 3 * MOST_STRETCHES) * 10
    sketch.add(Dispatch, len(starts), start=starts, end=starts + 5)
    trace = trace_of(sketch)
    for size, widest in ((MOST_STRETCHES, 1), (MOST_STRETCHES // 8, 6)):
        assert max(len(places) for _, places in runs(trace, stretches(trace, size))) == widest


def test_no_part_is_too_big_or_much_too_small_however_uneven_the_run():
    sketches, random = [Sketch() for _ in range(3)], np.random.default_rng(1)
    for sketch in sketches:
        starts = np.cumsum(random.pareto(0.7, 100_000).clip(max=1e9).astype(np.int64)) + 1
        sketch.add(Dispatch, len(starts), start=starts, end=starts + 10**6)
    trace = trace_of(*sketches)
    sizes = [
        sum(events.rows for process in part.processes for events in process.events.values())
        for window in stretches(trace, 40_000)
        for part, _ in runs(trace, [window])
    ]
    assert sum(sizes) == 300_000
    assert all(35_000 <= size <= 40_000 for size in sizes[:-1])


def test_a_big_trace_gets_a_warning_whose_advice_works(tmp_path, monkeypatch):
    monkeypatch.setattr(perfetto, "COMFORTABLE_SPANS", 8)
    run, output = kernel_csv(tmp_path / "k.csv", *[("k", 500)] * 10), tmp_path / "t.pftrace"
    assert "convert --split" in wavespan("convert", run, "-o", output, "--split").stderr
    output.unlink()
    assert "convert --split" not in wavespan("convert", run, "-o", output, "--part-size", 4).stderr
    written = sorted(tmp_path.glob("*.pftrace"))
    assert [len(open_trace(path).slices("kernel")) for path in written] == [4, 4, 2]
    said = wavespan("convert", run, "-o", output, "--part-size", 5).stderr
    assert "t.part003.pftrace and any later parts are from an earlier conversion" in said
    said = wavespan("convert", run, "-o", tmp_path / "t.jsonl", "--split", status=2).stderr
    assert "--split is for .pftrace" in said
