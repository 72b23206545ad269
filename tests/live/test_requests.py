"""Which request a kernel belongs to, and looking at one request."""

import json

import pytest

from support.cli import wavespan
from support.gpu import VirtualGpu
from support.otlp import spans_of
from support.sampled import rows_of
from support.server import recorded_server
from support.trace_processor import open_trace
from wavespan.exporters import FORMATS
from wavespan.pipeline import gather
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.host import Call


def test_a_helper_thread_gets_the_context_of_the_range_that_it_works_for(any_gpu):
    server = recorded_server(any_gpu, "--trace", "kernel,marker,hip")
    server.do("helpers")
    server.end()
    (process,) = gather([any_gpu.capture]).processes
    kernels = rows_of(process, Dispatch)
    assert {row["grid_x"]: (row["trace_low"], row["parent_span"]) for row in kernels} == {
        1: (0, 0),  # a span without a range owns only its own thread's work
        2: (0xA, 1),
        3: (0xA, 2),  # the innermost range
        4: (0xA, 1),
        5: (0, 0),  # it has a range of its own
        6: (0xB, 3),
        7: (0, 0),  # it serves requests of its own
        8: (0, 0),  # two requests have a range open
        9: (0xA, 1),
        10: (0, 0),
    }
    calls = {row["correlation"]: row["parent_span"] for row in rows_of(process, Call)}
    assert all(calls[row["correlation"]] == row["parent_span"] for row in kernels)


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    with VirtualGpu(tmp_path_factory.mktemp("requests")) as gpu:
        server = recorded_server(gpu)
        for order in ("requests 3", "helpers", "launch 5"):
            server.do(order)
        server.end()
    return gpu.capture


@pytest.mark.parametrize("spelling", ["2", "0X2", f"{2:032x}", f"00-{2:032x}-{7:016x}-01"])
def test_a_trace_id_selects_its_request(capture, spelling):
    summary = json.loads(wavespan("summary", capture, "--json", "--trace-id", spelling).stdout)
    assert [row["name"] for row in summary["ranges"]] == ["request 2"]
    assert summary["counts"]["kernel"] == 1
    assert any("own kernels (1)" in note for note in summary["notes"])


def test_what_ran_meanwhile_is_kept_and_told_apart(capture, tmp_path):
    for suffix in FORMATS.keys() - {".pprof"}:
        wavespan("convert", capture, "--trace-id", "A", "-o", tmp_path / f"one{suffix}")
    kernels = spans_of((tmp_path / "one.jsonl").read_bytes().splitlines(), "kernel")
    is_own = {span["wavespan.grid_x"]: span["wavespan.request"] is not None for span in kernels}
    assert {grid for grid, own in is_own.items() if own} == {2, 3, 4, 9}
    assert len(kernels) == len(is_own) <= 10  # the later five have the grid of one of these
    trace = open_trace(tmp_path / "one.pftrace")
    own = f"select count(*) from slice where extract_arg(arg_set_id, 'debug.request') = '{10:032x}'"
    assert trace.value(f"{own} and category = 'kernel'") == 4


@pytest.mark.parametrize(
    ("trace_id", "words"),
    [("beef", f"such as {1:032x}"), ("0", "not a trace id"), ("1" * 33, "not a trace id")],
)
def test_an_unknown_trace_id_is_refused(capture, trace_id, words):
    assert words in wavespan("summary", capture, "--trace-id", trace_id, status=2).stderr
