"""However spans overlap, Perfetto gives their times back."""

import dataclasses
import random

import pytest

from support import kinds as r
from support.timelines import T, process, trace_of, written
from support.trace_processor import ENGINES
from wavespan.schemas.arrow import batch_of
from wavespan.schemas.trace import Events, Trace, Window

SHOWN_TRACKS = """
include perfetto module viz.summary.track_event;
select name from _track_event_tracks_ordered_groups where name glob 'Queue*'
"""


def times(slices):
    return sorted((s["ts"] - T, s["ts"] + s["dur"] - T) for s in slices)


@pytest.mark.parametrize("engine", ENGINES)
def test_overlapping_kernels_are_one_track(tmp_path, engine):
    spans = [(0, 5), (1, 2), (3, 7), (7, 7)]
    builder = process()
    for start, end in spans:
        builder.append(r.Dispatch(T + start, T + end, kernel=1, queue=1))
    opened = written(trace_of(builder), tmp_path / "t.pftrace", engine)
    assert times(opened.slices("kernel")) == spans
    assert {s["depth"] for s in opened.slices("kernel")} == {0}  # no kernel is another's child
    assert opened.query(SHOWN_TRACKS) == [{"name": "Queue 1"}]


def jumble(seed, count, reach):
    """Spans that nest, cross, touch, coincide and have no length."""
    rng = random.Random(seed)
    starts = (rng.randrange(reach) for _ in range(count))
    return [(start, start + rng.choice((0, 1, 2, 3, 10, 50))) for start in starts]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("seed", "reach"), [(1, 100), (2, 2000), (3, 20_000)])
def test_jumbled_spans_keep_their_times(tmp_path, engine, seed, reach):
    builder, expected = process(), {}
    for number, (start, end) in enumerate(jumble(seed, 3000, reach), 1):
        expected[number] = (start, end)
        span = (T + start, T + end)
        builder.append(
            (
                r.Dispatch(*span, correlation=number, kernel=1, queue=1),
                r.Call(*span, correlation=number, thread=100),
                r.Collective(*span, correlation=number, thread=100),
                r.Marker(*span, text=str(number), thread=100),
            )[number % 4]
        )
    slices = written(trace_of(builder), tmp_path / "t.pftrace", engine).slices()
    assert len(slices) == len(expected)
    found = {s["args"].get("correlation_id") or int(s["name"]): times([s])[0] for s in slices}
    assert found == expected


def test_no_more_lanes_than_kernels_at_once(tmp_path):
    builder = process()
    for start in range(0, 10_000, 10):
        builder.append(r.Dispatch(T + start, T + start + 30, kernel=1, queue=1))
        builder.append(r.Dispatch(T + start, T + start + 10, kernel=1, queue=2))
    opened = written(trace_of(builder), tmp_path / "t.pftrace")
    assert opened.query(
        "select track.name, count(distinct track_id) as lanes from slice"
        " join track on track.id = track_id group by 1 order by 1"
    ) == [{"name": "Queue 1", "lanes": 3}, {"name": "Queue 2", "lanes": 1}]


def test_rows_out_of_order_keep_their_times(tmp_path):
    spans = jumble(4, 500, 500)
    batch = batch_of(r.Call, [r.Call(T + start, T + end, thread=100) for start, end in spans])
    events = Events(lambda _: iter([batch]), len(spans), Window(T, T + 550))
    unordered = dataclasses.replace(process().finish(), events={r.Call: events})
    assert times(written(Trace([unordered]), tmp_path / "t.pftrace").slices()) == sorted(spans)


def test_kinds_nest_across_batches(tmp_path):
    builder, steps = process(), 7000
    outer = [T + 100 * step for step in range(steps)]
    inner = [start + 10 * call for start in outer for call in range(10)]
    builder.add(r.Marker, steps, start=outer, end=[t + 100 for t in outer], text="step", thread=100)
    builder.add(r.Call, len(inner), start=inner, end=[t + 10 for t in inner], thread=100)
    assert written(trace_of(builder), tmp_path / "t.pftrace").query(
        "select depth, dur, count(*) as count from slice group by 1, 2 order by 1"
    ) == [{"depth": 0, "dur": 100, "count": steps}, {"depth": 1, "dur": 10, "count": len(inner)}]


@pytest.mark.parametrize("engine", ENGINES)
def test_very_deep_nesting(tmp_path, engine):
    spans = [(depth, 2000 - depth) for depth in range(700)]
    builder = process()
    for start, end in spans:
        builder.append(r.Marker(T + start, T + end, text="recurse", thread=100))
    assert times(written(trace_of(builder), tmp_path / "t.pftrace", engine).slices()) == spans


def test_only_the_oldest_unfinished_kernels_are_in_view(tmp_path):
    builder, count = process(), 3000
    starts = range(T, T + count)
    builder.add(r.Unfinished, count, start=starts, end=T + 9000, id=range(1, count + 1), queue=1)
    builder.append(r.Unfinished(T + 8000, T + 9000, id=count + 1, queue=2))
    slices = written(trace_of(builder), tmp_path / "t.pftrace").slices("kernel")
    assert [s["args"]["dispatch_id"] for s in slices] == list(range(1, count + 2))
    assert {(s["ts"] + s["dur"], s["args"]["unfinished"]) for s in slices} == {(T + 9000, 1)}
    assert [s["track"] for s in slices] == [
        *["Queue 1"] * 4,
        *["Later unfinished kernels"] * (count - 4),
        "Queue 2",
    ]
