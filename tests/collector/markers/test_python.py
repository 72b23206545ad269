"""The annotations and the OpenTelemetry link of a Python program."""

import json
import sys
from collections import Counter
from pathlib import Path

import pytest

import wavespan
from support import cli
from support.programs import code_object, library

PROGRAMS = Path(__file__).with_name("programs")


def script(name):
    return sys.executable, "-W", "error", PROGRAMS / name, library("launcher"), code_object()


def test_annotations_are_recorded(gpu):
    gpu.record(*script("annotated.py"), flags=["--paused"])
    trace = wavespan.load(gpu.capture)
    rows = trace.table("marker").to_pylist()
    assert Counter((row["name"], row["style"], row["depth"]) for row in rows) == {
        **{("recurse", "nested", depth): 1 for depth in range(3)},
        ("request", "free", 0): 1,  # it ends while the other is open
        ("request", "nested", 1): 1,
        ("inside a task", "nested", 2): 1,
        ("inside a task", "nested", 1): 1,
        ("echo", "nested", 0): 1,
        ("tokens", "free", 0): 1,
        ("fails", "nested", 0): 1,
        ("größe \\0 \\udcff", "instant", 0): 1,
    }
    summary = trace.summary()
    assert (summary["counts"]["kernel"], summary["losses"]) == (7, {})
    kernels = {row["name"]: row["kernels"] for row in summary["ranges"]}
    assert (kernels["recurse"], kernels["inside a task"], kernels["tokens"]) == (3 + 2 + 1, 2, 2)


@pytest.mark.parametrize("output", [None, "stale"])
def test_a_program_that_is_not_recorded_pays_nothing(output):
    program = """if True:
        import os, sys
        before = set(sys.modules)
        import wavespan
        wavespan.link_opentelemetry(), wavespan.pause(), wavespan.resume(), wavespan.mark("m")
        with wavespan.range("r"):
            assert wavespan.range("f")(len) is len
        print(*{name.partition(".")[0] for name in set(sys.modules) - before})
    """
    loaded = set(cli.run(sys.executable, "-c", program, WAVESPAN_OUTPUT=output).stdout.split())
    assert not loaded & {"opentelemetry", "numpy", "click"} if output else loaded == {"wavespan"}


def test_a_decorator_without_parentheses_is_refused():
    with pytest.raises(TypeError, match=r"@wavespan.range\(\)"):
        wavespan.range(len)


def test_each_kernel_has_the_span_of_its_task_or_thread(gpu):
    expected = json.loads(gpu.record(*script("spans.py")).stdout)
    found = {
        str(row["grid_x"]): [int(row[name] or "0", 16) for name in ("trace_id", "parent_span_id")]
        for row in wavespan.load(gpu.capture).table("kernel").to_pylist()
    }
    assert found == expected
    assert len({span for _, span in expected.values()}) == 1 + 1 + 2 * 4 + 40


def test_an_unknown_interpreter_gets_a_warning_and_still_links_threads(gpu):
    program = """if True:
        import sys, wavespan
        from opentelemetry import trace
        sys.implementation.name = "other"
        wavespan.link_opentelemetry()
        span = trace.NonRecordingSpan(trace.SpanContext(5, 6, True, trace.TraceFlags(1)))
        with trace.use_span(span):
            wavespan.mark("inside")
        wavespan.mark("outside")
    """
    assert "cannot follow asyncio tasks" in gpu.record(sys.executable, "-c", program).stderr
    rows = wavespan.load(gpu.capture).table("marker").to_pylist()
    assert [int(row["parent_span_id"] or "0", 16) for row in rows] == [6, 0]


def test_the_header_serves_a_c_program_that_is_not_recorded(tmp_path):
    source = '#include <wavespan.h>\nint main(void) { return wavespan_set_trace_context("x"); }'
    flags = ["-xc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    cli.run("c++", *flags, "-I", wavespan.get_include(), "-", "-o", tmp_path / "a", input=source)
    cli.run(tmp_path / "a")
