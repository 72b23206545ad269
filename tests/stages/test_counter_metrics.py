"""Metrics are added to the readings that have their inputs, once, whatever cuts the stream."""

import dataclasses
import random
from collections import defaultdict

import numpy as np
import pytest

import wavespan
from support.records import records
from support.sketches import Sketch, trace_of
from support.small_batches import in_small_batches
from wavespan import pipeline
from wavespan.exporters.options import ExportOptions
from wavespan.schemas.arrow import column, take
from wavespan.schemas.catalogue import COUNTERS_ASKED
from wavespan.schemas.counters import canonical
from wavespan.schemas.counters.metrics import METRICS
from wavespan.schemas.records.gpu import CounterSample, CounterValue
from wavespan.schemas.records.identity import Agent
from wavespan.schemas.records.run import Clock, Ending
from wavespan.schemas.snapshots import SNAPSHOT_FROM
from wavespan.schemas.streams import ordering
from wavespan.stages.counter_metrics import LiveCounterMetrics, with_counter_metrics
from wavespan.stages.select.selection import Selection
from wavespan.stages.select.split import parts, runs, stretches

T = 10**12
FIELDS = ("start", "end", "name", "value", "weight")


def process(*models, **more):
    run = Sketch(**more)
    for index, gfx in enumerate(models):
        run.intern(index, Agent(index=index, gfx=gfx, compute_units=100))
    return run


def sample(run, start, gpu=0, **counts):
    """A count is a sum, or a sum and the largest instance."""
    for name, count in counts.items():
        value, largest = count if isinstance(count, tuple) else (count, count / 2)
        ids = {"name": run.name(name), "agent": run.gpu(gpu)}
        run.append(CounterSample(T + start, T + start + 10, value, largest, **ids))


def dispatch(run, number, start, *rows):
    times = (start, start + 10) if start else (0, 0)
    for name, value in rows:
        run.append(CounterValue(*times, number, value, run.name(name), agent=run.gpu()))


def added(trace, kind, *fields):
    rows = records(trace, kind, "derived", *fields)
    return [tuple(row[1:]) for row in rows if row.derived]


def derived(trace):
    return trace.mapped(with_counter_metrics)


def sampled_run(intervals=range(40), **more):
    """Two GPUs of different models, whose L2 counters take turns."""
    run = process("gfx90a", "gfx942", **more)
    for n in intervals:
        rng = random.Random(n)
        for gpu, port in enumerate(("EA", "EA0")):
            hits = {"TCC_HIT": rng.randrange(99), "TCC_MISS": rng.randrange(1, 99)}
            writes = {f"TCC_{port}_WRREQ": 96, f"TCC_{port}_WRREQ_64B": 32}
            clocks = {"GRBM_COUNT": 2000, "GRBM_GUI_ACTIVE": rng.randrange(2000)}
            sample(run, 10 * n + n % 3 * gpu, gpu, **clocks, **(hits if n % 2 else writes))
    return run


def test_each_interval_gets_what_its_own_counters_give():
    run = process("gfx942")
    busy = {"GRBM_COUNT": (8000, 1000), "GRBM_GUI_ACTIVE": (1200, 500), "SQ_WAVE_CYCLES": 100_000}
    sample(run, 0, **busy, TCC_HIT=3, TCC_MISS=1)
    sample(run, 10, TCC_HIT=5, TCC_EA0_WRREQ=96, TCC_EA0_WRREQ_64B=32)
    idle = dict.fromkeys([*busy, "TCC_HIT", "TCC_MISS"], 0) | {"GRBM_COUNT": (8000, 1000)}
    sample(run, 20, **idle)
    assert added(derived(trace_of(run)), CounterSample, "start", "name", "value", "weight") == [
        (T, "GPU_UTIL", 50, 1000),
        (T, "OccupancyPercent", 25, 500 * 100 * 32),
        (T, "L2CacheHit", 75, 4),
        (T + 10, "WRITE_SIZE", 4, 0),
        (T + 20, "GPU_UTIL", 0, 1000),
    ]


def test_the_weighted_mean_is_the_formula_over_the_summed_inputs():
    rows = records(derived(trace_of(sampled_run())), CounterSample)
    hits, misses = (sum(r.value for r in rows if r.name == n) for n in ("TCC_HIT", "TCC_MISS"))
    rates = [row for row in rows if row.name == "L2CacheHit"]
    mean = sum(row.value * row.weight for row in rates) / sum(row.weight for row in rates)
    assert mean == pytest.approx(100 * hits / (hits + misses))


@pytest.mark.parametrize("rows", [1, 3, 50])
def test_neither_the_edges_of_batches_nor_doing_it_twice_change_anything(rows):
    trace = trace_of(sampled_run())
    whole = records(derived(trace), CounterSample)
    assert sum(row.derived for row in whole) == 40 * 2 * 2
    assert [row.start for row in whole] == sorted(row.start for row in whole)
    assert len(whole) == derived(trace).processes[0].events[CounterSample].rows
    assert records(derived(derived(in_small_batches(trace, rows))), CounterSample) == whole


@pytest.mark.parametrize("rows", [1, 3, 7])
def test_a_live_capture_may_be_polled_in_the_middle_of_an_interval(rows):
    trace, stage, found = trace_of(sampled_run(range(12))), LiveCounterMetrics(), []
    (whole,) = in_small_batches(trace, rows).processes
    events = whole.events[CounterSample]
    for batch in whole.batches(CounterSample):
        only = dataclasses.replace(events, read=lambda _, batch=batch: iter([batch]))
        piece = dataclasses.replace(trace, processes=[whole.with_events(CounterSample, only)])
        found += records(piece.mapped(stage), CounterSample, *FIELDS)
    assert sorted(found) == sorted(records(derived(trace), CounterSample, *FIELDS))


@pytest.mark.parametrize(
    ("gfx", "instances", "expected"),
    [
        ("gfx942", [(100, 400), (200, 400)], [("GPU_UTIL", 50)]),
        ("gfx942", [(300, 800)], []),
        ("", [(300, 800)], []),
        ("gfx90a", [(300, 800)], [("GPU_UTIL", 37.5)]),
    ],
)
def test_the_largest_instance_of_an_imported_counter_is_never_guessed(gfx, instances, expected):
    run = process(gfx)
    for active, cycles in instances:
        dispatch(run, 1, T, ("GRBM_GUI_ACTIVE", active), ("GRBM_COUNT", cycles))
    assert added(derived(trace_of(run)), CounterValue, "name", "value") == expected


def test_a_files_own_result_stays_and_gains_its_weight():
    run = process("gfx90a")
    dispatch(run, 1, T, ("GRBM_GUI_ACTIVE", 1), ("GRBM_COUNT", 4), ("GPUBusy", 26))
    rows = records(derived(trace_of(run)), CounterValue, "name", "value", "weight")
    assert rows[2:] == [("GPUBusy", 26, 4)]


def test_untimed_dispatches_find_their_inputs_from_any_pass():
    run = process("")
    for name in ("TCC_HIT_sum", "TCC_MISS_sum"):
        for number in (3, 0, 1, 2):
            dispatch(run, number, 0, (name, number if "HIT" in name else 4 - number))
    dispatch(run, 4, T, ("TCC_HIT_sum", 1), ("TCC_MISS_sum", 0))
    found = added(
        derived(in_small_batches(trace_of(run), 2)), CounterValue, "dispatch", *FIELDS[:4]
    )
    untimed = [(n, 0, 0, "L2CacheHit", 25 * n) for n in (1, 2, 3)]
    assert found == [*untimed, (4, T, T + 10, "L2CacheHit", 100)]


def test_a_flood_of_rows_at_one_time_passes_without_metrics(monkeypatch):
    monkeypatch.setattr(ordering, "_MOST_AT_ONE_TIME", 6)
    run = process("")
    for number, start in enumerate([T] * 10 + [T + 10], 1):
        dispatch(run, number, start, ("TCC_HIT", 1), ("TCC_MISS", 1))
    trace = derived(in_small_batches(trace_of(run), 3))
    assert len(records(trace, CounterValue)) == 23
    assert added(trace, CounterValue, "dispatch") == [(11,)]


def test_a_value_also_appears_under_the_name_that_was_asked_for():
    run = process("gfx942")
    run.catalogue.properties[COUNTERS_ASKED] = "TCC_HIT_sum,WriteSize,TA_BUSY_max,1/0_sum"
    sample(run, 0, TCC_HIT=5, TCC_EA0_WRREQ=96, TCC_EA0_WRREQ_64B=32, TA_TA_BUSY=8, **{"1/0": 1})
    expected = [("WRITE_SIZE", 4), ("TCC_HIT_sum", 5), ("WriteSize", 4), ("TA_BUSY_max", 4)]
    assert added(derived(derived(trace_of(run))), CounterSample, "name", "value") == expected


def test_filters_and_parts_keep_whole_intervals_with_their_metrics():
    trace = trace_of(sampled_run(rank=0), sampled_run(range(5), rank=1))
    whole = records(pipeline.prepare(trace, Selection(ranks=(0,))), CounterSample)
    chosen = Selection(ranks=(0,), from_ns=105, to_ns=195, kernel_include=("gemm",))
    kept = records(pipeline.prepare(trace, chosen), CounterSample)
    assert kept == [row for row in whole if row.end >= T + 105 and row.start <= T + 195]
    prepared = pipeline.prepare(trace, Selection(ranks=(0,)))
    windows = stretches(prepared, 100)
    split = (
        part for run, places in runs(prepared, windows) for part in parts(run, windows, places)
    )
    pieces = [records(part.rest, CounterSample) for part in split]
    assert len(pieces) > 4 and max(map(len, pieces)) <= 100
    assert [row for piece in pieces for row in piece] == whole


def test_a_converted_file_stores_and_counts_only_what_was_measured(tmp_path):
    prepared, path = pipeline.prepare(trace_of(sampled_run())), tmp_path / "t.wspan"
    pipeline.write(prepared, path, ExportOptions())
    assert added(pipeline.gather([path]), CounterSample, "name") == []
    assert records(pipeline.read([path]), CounterSample) == records(prepared, CounterSample)
    assert wavespan.load(path).summary()["counts"] == {"counter_sample": 40 * 2 * 4}


def test_overlapping_snapshots_give_each_interval_once_under_the_right_names(tmp_path):
    for number, intervals in enumerate((range(25), range(16, 40))):
        run = sampled_run(intervals, pid=7, source="wavespan")
        for later in range(3 * number):  # where the first snapshot's catalogue has its metrics
            run.name(f"function {later}")
        run.catalogue.properties[SNAPSHOT_FROM] = str(T + 10 * intervals[0] + 5)
        run.catalogue.clocks, run.catalogue.ending = [Clock(T, T)], Ending(T + 10 * intervals.stop)
        pipeline.write(
            pipeline.prepare(trace_of(run)), tmp_path / f"{number}.wspan", ExportOptions()
        )
    expected = records(derived(trace_of(sampled_run())), CounterSample, *FIELDS)
    assert records(pipeline.read([tmp_path]), CounterSample, *FIELDS) == expected


def means_by_kernel(trace, wanted):
    values = defaultdict(list)
    for row in records(trace, CounterValue, "kernel", "name", "value", "derived"):
        if canonical(row.name) in METRICS and row.derived == wanted:
            values[row.kernel.name, canonical(row.name)].append(row.value)
    return {key: sum(each) / len(each) for key, each in values.items()}


def without_results(process):
    results = [key for key, n in process.catalogue.names.items() if canonical(n.text) in METRICS]

    def inputs(batch):
        return take(batch, np.isin(column(batch, "name"), results, invert=True))

    if CounterValue not in process.events:
        return process
    return process.with_events(CounterValue, process.events[CounterValue].mapped(inputs, "name"))


def test_metrics_agree_with_the_profilers_own_wherever_a_real_run_has_both(corpus):
    """The profiler ran the kernel anew for the result, so the two can differ a little."""
    compared = []
    for run in corpus.values():
        if run.expected.get("counter_values"):
            trace = pipeline.gather([run.path])
            theirs = means_by_kernel(trace, wanted=False)
            ours = means_by_kernel(derived(trace.mapped(without_results)), wanted=True)
            for key in theirs.keys() & ours.keys():
                assert ours[key] == pytest.approx(theirs[key], rel=3e-4), (run.name, key)
                compared.append((run.name, key[1]))
    assert ("rocprofv3-csv/matmul-12-counter-passes", "L2CacheHit") in compared
