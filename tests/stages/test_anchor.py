"""Inputs without a wall clock get one, and say so."""

import os
import time

from support.sketches import Sketch, trace_of
from wavespan.schemas.records.run import Clock
from wavespan.stages.clocks.anchor import anchor_clocks

WRITTEN = 1_750_000_000 * 10**9


def run(*spans):
    """A process per (host, start, end)."""
    sketches = [Sketch(host=host) for host, _, _ in spans]
    for sketch, (_, start, end) in zip(sketches, spans, strict=True):
        sketch.kernel(start, end)
    return trace_of(*sketches)


def offsets(trace):
    return [clock.unix - clock.boot for each in trace.processes for clock in each.catalogue.clocks]


def test_by_default_each_host_ends_when_the_newest_file_was_written(tmp_path):
    trace = run(("a", 100, 200), ("a", 150, 900), ("b", 5000, 6000))
    for name, written in (("old", WRITTEN - 10**12), ("new", WRITTEN)):
        trace.files.append(tmp_path / name)
        trace.files[-1].touch()
        os.utime(trace.files[-1], ns=(written, written))
    anchored = anchor_clocks(trace)
    assert offsets(anchored) == [WRITTEN - 900, WRITTEN - 900, WRITTEN - 6000]
    [note] = anchored.notes
    assert "2025-06-15T15:06:40Z" in note
    assert "--anchor" in note
    assert not offsets(trace)


def test_a_given_time_is_the_first_events():
    assert offsets(anchor_clocks(run(("a", 100, 200)), WRITTEN)) == [WRITTEN - 100]


def test_now_is_the_last_events():
    before = time.time_ns()
    [offset] = offsets(anchor_clocks(run(("a", 100, 10**12)), "now"))
    assert before <= offset + 10**12 <= time.time_ns()


def test_unix_times_are_left_where_they_are():
    assert offsets(anchor_clocks(run(("a", WRITTEN, WRITTEN + 5)))) == [0]


def test_an_inputs_own_clock_wins_and_the_unused_option_is_mentioned():
    trace = run(("a", 100, 200))
    trace.processes[0].catalogue.add(Clock(100, 700))
    anchored = anchor_clocks(trace, WRITTEN)
    assert offsets(anchored) == [600]
    assert "was not used" in anchored.notes[0]
