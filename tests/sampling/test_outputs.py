"""`hotspots`, Perfetto, pprof and OTLP, from our own capture and from rocprofv3's files."""

import csv
import gzip
import json
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.cli import wavespan
from support.corpus import each_run
from support.gpu import CLOCK_SLACK_NS
from support.programs import llvm_tool
from support.sampled import tally
from support.sketches import kernel_csv
from support.trace_processor import open_trace
from toolchain import ROOT
from wavespan.exporters.presentation.samples import count_rows
from wavespan.stages.symbolise.code_file import open_code

STACKS = """
with recursive stack(id, names) as (
  select c.id, f.name from stack_profile_callsite c
  join stack_profile_frame f on f.id = c.frame_id where c.parent_id is null
  union all
  select c.id, names || ' > ' || f.name from stack_profile_callsite c
  join stack on stack.id = c.parent_id join stack_profile_frame f on f.id = c.frame_id)
select ts, thread.name as thread, names from perf_sample
join stack on stack.id = callsite_id join thread using (utid) order by ts
"""
with_samples = each_run("rocprofv3-csv", where=lambda run: run.expected.get("pc_samples"))


@pytest.fixture(autouse=True)
def _disassembler(monkeypatch):
    monkeypatch.setenv("PATH", str(llvm_tool("llvm-objdump").parent), prepend=":")
    monkeypatch.chdir(ROOT)  # which the code's file names are relative to
    open_code.cache_clear()


def summed(rows, *keys):
    counts = Counter()
    for row in rows:
        counts[tuple(row[key] for key in keys)] += row["samples"]
    return counts


def test_hotspots_has_every_sample_at_its_kernel_and_offset(run):
    report = run.hotspots()
    known = [row for row in report["instructions"] if row["kernel"] != "unknown kernel"]
    assert summed(known, "kernel", "offset") == tally(run.logged, "name", "offset")
    assert all(row["instruction"] for row in known)
    assert report["samples"] == len(run.gpu.truth("sample"))
    assert summed(report["kernels"], "kernel") == summed(report["instructions"], "kernel")
    place = "kernel", "function", "file", "line"
    assert summed(report["lines"], *place) == summed((r for r in known if r["file"]), *place)
    for key in "kernels", "lines", "instructions":
        counts = [row["samples"] for row in report[key]]
        assert counts == sorted(counts, reverse=True)


def test_the_tables_and_the_filters(run):
    text = wavespan("hotspots", run.capture, "--by", "line", "--kernel-include", "relax").stdout
    assert text.startswith(f"{tally(run.logged, 'name')['relax',]:,} PC samples")
    assert "hot.cl:6   energy" in text
    assert "smooth" not in text
    assert "stochastic" in wavespan("hotspots", run.capture, "--by", "stall").stdout
    assert "relax, smooth" in wavespan("hotspots", run.capture, "--annotate", "(", status=2).stderr


def test_the_listing_is_one_build_in_program_order(run):
    early = run.stored[4]["start"] - run.process.window.first
    rows = run.hotspots("--annotate", "^(rel|smo)", "--to", f"{early}ns")["listing"]
    offsets = [row["offset"] for row in rows]
    assert offsets == sorted(set(offsets))
    assert (offsets[0], rows[-1]["instruction"]) == (0, "s_endpgm")
    assert {bool(row["samples"]) for row in rows} == {True, False}
    assert sum(row["share"] for row in rows) == pytest.approx(1)
    text = wavespan("hotspots", run.capture, "--annotate", "relax").stdout
    assert "relax hot.cl:15 > energy hot.cl:5    float here = squared(field[i]);" in text
    assert text.count("s_endpgm") == 1


def test_perfetto_has_every_sample_inside_its_dispatch(run, tmp_path):
    wavespan("convert", run.capture, "-o", tmp_path / "t.pftrace")
    trace = open_trace(tmp_path / "t.pftrace")
    times = defaultdict(list)
    stacks = [row for row in trace.query(STACKS) if row["names"] != "unknown kernel"]
    for row in stacks:
        kernel, *_, leaf = row["names"].split(" > ")
        times[int(row["thread"].split()[1]), kernel, int(leaf.split("+")[-1], 16)].append(row["ts"])
    assert len(stacks) == len(run.logged)
    for row in sorted(run.logged, key=lambda row: -row["time"]):
        found = times[row["gpu"], row["name"], row["offset"]].pop()
        assert abs(found - row["time"]) <= CLOCK_SLACK_NS
    inlined = "relax > hot.cl:15 > energy > hot.cl:6 > squared > hot.cl:2 > v_"
    assert any(row["names"].startswith(inlined) for row in stacks)
    shown = [each["args"] for each in trace.slices("kernel") if "pc_samples" in each["args"]]
    assert {(args["grid_x"],): args["pc_samples"] for args in shown} == tally(run.logged, "grid")


def otlp_kernels(source, path):
    wavespan("convert", source, "-o", path)
    spans = [
        {each["key"]: next(iter(each["value"].values())) for each in span.get("attributes", ())}
        for line in path.read_text().splitlines()
        for resource in json.loads(line).get("resourceSpans", ())
        for scope in resource["scopeSpans"]
        for span in scope["spans"]
    ]
    return [span for span in spans if "wavespan.pc_samples" in span]


def test_kernel_spans_carry_their_sample_count(run, tmp_path):
    spans = otlp_kernels(run.capture, tmp_path / "t.jsonl")
    counts = {(int(s["wavespan.grid_x"]),): int(s["wavespan.pc_samples"]) for s in spans}
    assert counts == tally(run.logged, "grid")
    assert not any("wavespan.stall_reason" in span for span in spans)


def test_kernel_spans_carry_their_main_stall_reason(corpus, tmp_path):
    spans = otlp_kernels(
        corpus["rocprofv3-csv/vcopy-pc-stochastic-mi300x"].path, tmp_path / "t.jsonl"
    )
    assert [(s["wavespan.pc_samples"], s["wavespan.stall_reason"]) for s in spans] == [
        ("1", "waitcnt")
    ]


def test_perfettos_pprof_reader_gets_the_same_lines(run, tmp_path):
    wavespan("convert", run.capture, "-o", tmp_path / "t.pprof")
    (tmp_path / "plain").write_bytes(gzip.decompress((tmp_path / "t.pprof").read_bytes()))
    rows = open_trace(tmp_path / "plain").query(
        "select f.name as function, source_file as file, line_number as line, value as samples"
        " from __intrinsic_aggregate_sample join stack_profile_callsite c on c.id = callsite_id"
        " join stack_profile_frame f on f.id = frame_id join stack_profile_symbol s"
        " on s.symbol_set_id = f.symbol_set_id and s.name = f.name where line_number > 0"
    )
    lines = [row for row in run.hotspots()["lines"] if row["line"]]
    assert summed(rows, "function", "file", "line") == summed(lines, "function", "file", "line")


def test_an_input_without_samples_says_how_to_get_them(tmp_path):
    source = kernel_csv(tmp_path / "k.csv", ("k", 1000))
    for verb in ["hotspots", source], ["convert", source, "-o", tmp_path / "t.pprof"]:
        assert "record --pc-sampling" in wavespan(*verb).stderr


@with_samples
def test_rocprofv3s_samples(corpus_run):
    rows = []
    for path in corpus_run.path.glob("*pc_sampling*.csv"):
        rows += csv.DictReader(path.read_text().splitlines())
    report = json.loads(wavespan("hotspots", corpus_run.path, "--json").stdout)
    assert summed(report["instructions"], "instruction") == Counter(
        (row["Instruction"] or None,) for row in rows
    )
    assert {
        f"{f}:{n or 0}": count for (f, n), count in summed(report["lines"], "file", "line").items()
    } == Counter(
        row["Instruction_Comment"].split(" -> ")[0] for row in rows if row["Instruction_Comment"]
    )
    waiting = sum(
        row.get("Wave_Issued_Instruction") == "0" and row["Stall_Reason"].endswith("WAITCNT")
        for row in rows
    )
    assert summed(report["stall_reasons"], "reason")["waitcnt",] == waiting
    assert "Instructions" in wavespan("hotspots", corpus_run.path).stdout
    assert rows[0]["Instruction"] in wavespan("hotspots", corpus_run.path, "--annotate", ".").stdout


@given(st.lists(st.tuples(*[st.sampled_from([0, 1, 2**31, 2**40, 2**64 - 1])] * 5), min_size=1))
def test_rows_are_counted_whatever_their_values(rows):
    names = list("abcde")
    batch = pa.RecordBatch.from_arrays(list(np.array(rows, np.uint64).T.copy()), names=names)
    assert count_rows(batch, names) == Counter(rows)
