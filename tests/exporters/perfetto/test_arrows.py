"""Arrows from calls to the work that they caused."""

import pytest

from support import kinds as r
from support.timelines import T, arrows, process, trace_of, written
from support.trace_processor import ENGINES


def launch(builder, at, correlation, kernel_starts, name="launch"):
    fields = {"name": builder.name(name), "operations": len(kernel_starts), "thread": 100}
    builder.append(r.Call(T + at, T + at + 5, correlation, **fields))
    for ordinal, start in enumerate(kernel_starts, 1):
        fields = {"correlation": correlation, "ordinal": ordinal, "launch": T + at, "stream": 1}
        builder.append(r.Dispatch(T + start, T + start + 5, kernel=2, queue=1, **fields))


def test_a_graph_launch_has_an_arrow_to_each_kernel(tmp_path):
    builder = process()
    replays = {at: range(10_000 + at * 1000, 10_640 + at * 1000, 10) for at in range(0, 80, 10)}
    replays[100] = range(200_000, 230_000, 10)  # its packet needs longer length fields
    for at, starts in replays.items():
        launch(builder, at, at + 1, starts)
    assert arrows(written(trace_of(builder), tmp_path / "t.pftrace")) == [
        ("launch", T + at, "softmax", T + start)
        for at, starts in replays.items()
        for start in starts
    ]


@pytest.mark.parametrize("group_by", ["queue", "stream"])
@pytest.mark.parametrize("engine", ENGINES)
def test_a_kernel_before_its_launch(tmp_path, engine, group_by):
    builder = process()
    launch(builder, 100, 1, [90, 100, 110])
    opened = written(trace_of(builder), tmp_path / "t.pftrace", engine, group_by=group_by)
    assert [s["ts"] - T for s in opened.slices("kernel")] == [90, 100, 110]
    assert arrows(opened) == [
        ("launch", T + 100, "Launched after its start", T + 100),
        ("launch", T + 100, "softmax", T + 100),
        ("launch", T + 100, "softmax", T + 110),
    ]
    (instant,) = opened.slices("flow_end")
    assert instant["track"] == f"{group_by.title()} 1"
    assert instant["args"] == {"started_before_launch_ns": 10, "correlation_id": 1}
    (note,) = opened.slices("note")
    assert "before their launch: 1." in note["name"]


def test_equal_correlations_of_two_processes_stay_apart(tmp_path):
    first, second = process(100), process(200)
    launch(first, 0, 1, [50], "first")
    launch(second, 10, 1, [40], "second")
    assert arrows(written(trace_of(first, second), tmp_path / "t.pftrace")) == [
        ("first", T, "softmax", T + 50),
        ("second", T + 10, "softmax", T + 40),
    ]


def test_half_an_arrow_is_harmless(tmp_path):
    builder = process()
    builder.append(r.Call(T, T + 5, 1, operations=3, thread=100))
    builder.append(r.Dispatch(T + 10, T + 20, correlation=2, ordinal=1, kernel=1, queue=1))
    opened = written(trace_of(builder), tmp_path / "t.pftrace")
    assert (len(opened.slices()), arrows(opened)) == (2, [])
