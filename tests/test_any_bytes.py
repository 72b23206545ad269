"""Names, markers and command lines are any bytes, and stay harmless text in every output."""

import csv
import dataclasses
import gzip
import io
import json
import os
import unicodedata

import numpy as np
import pyarrow.parquet as pq
import pytest
from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as pb

from support import otlp
from support.cli import wavespan
from support.timelines import every_kind, for_display
from support.trace_processor import open_trace
from wavespan import pipeline
from wavespan.analysis import ANALYSES
from wavespan.schemas.arrow import make_batch
from wavespan.schemas.fields import fields_of
from wavespan.schemas.records.stacks import Frame, Module, Stack
from wavespan.schemas.wspan.batches import table_of
from wavespan.schemas.wspan.writer import SectionWriter

RAW = (
    b"=cmd|' /C calc'!A0\",;\r\n=1+1 ../../x \x1b]0;title\x07\x1b[2J\xc2\x9b \xe2\x80\xae"
    b"'); drop table slice; -- [red]<b>%s{0}\\ \xed\xa0\x80\xc0\x80\xe6\xbc\xa2" + bytes(range(256))
)
TEXT = RAW.decode(errors="backslashreplace")
SECRET = "--token=hunter2"
FOLDER = os.fsdecode(b"-\x1b[2J\n'\"$(x) [b]\xff*")


def spoiled(kind):
    return {field.name: RAW for field in fields_of(kind) if field.scalar.name == "text"}


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    """Every text field of every kind holds `RAW`."""
    (process,), writer = every_kind().processes, SectionWriter(1)
    process.catalogue.process.command = SECRET
    stacks = Module(1), Frame(1, line=1), Frame(2, module=1), Stack(1, 0, 1), Stack(2, 1, 2)
    for entry in stacks:
        process.catalogue.add(entry)
    entries = [
        dataclasses.replace(
            entry,
            **{
                k: v + getattr(entry, k).encode() * (k == "command")
                for k, v in spoiled(type(entry)).items()
            },
        )
        for entry in process.catalogue.records()
    ]
    blocks = [writer.opening(), *writer.catalogue(entries)]
    for kind in process.events:
        for batch in process.batches(kind):
            columns = dict(zip(batch.schema.names, batch.columns, strict=True)) | spoiled(kind)
            if "stack" in columns:
                columns["stack"] = np.arange(batch.num_rows, dtype=np.uint32) % 2 + 1
            blocks.append(writer.events(table_of(kind, make_batch(kind, batch.num_rows, columns))))
    path = tmp_path_factory.mktemp("bytes") / FOLDER / f"{FOLDER}.wspan"
    path.parent.mkdir()
    path.write_bytes(b"".join([*blocks, writer.closing()]))
    return path


def harmless(*args, status=0):
    """Run a command, and check that nothing it prints can control a terminal."""
    result = wavespan(*args, status=status, COLUMNS=5000)
    printed = (result.stdout + result.stderr).replace("\n", "")
    assert not {c for c in printed if unicodedata.category(c) == "Cc" or c == "\u202e"}
    assert "\n=1+1" not in result.stdout + result.stderr  # nor pose as a line of ours
    return result.stdout


def converted(capture, output, *flags):
    harmless("convert", capture, "-o", output, *flags)
    return output


def test_perfetto(capture, tmp_path):
    path = converted(capture, tmp_path / "t.pftrace")
    packets = pb.Trace.FromString(path.read_bytes()).packet
    assert sum(packet.track_event.name == TEXT for packet in packets) == 4  # 3 markers, 1 on GPU
    assert TEXT.encode() in {
        entry.str
        for packet in packets
        for entry in packet.interned_data.debug_annotation_string_values
    }
    assert open_trace(path).value("select count(*) from slice where category = 'kernel'") == 3
    assert SECRET.encode() not in path.read_bytes()


@pytest.mark.parametrize("asked", [False, True])
@pytest.mark.parametrize("syntax", ["protobuf", "json"])
def test_otlp(capture, tmp_path, syntax, asked):
    if syntax == "json":
        converted(capture, tmp_path / "t.jsonl", *["--command-line"] * asked)
        files = {"traces": "t.jsonl", "metrics": "t.metrics.jsonl"}
        bodies = {
            signal: (tmp_path / name).read_bytes().splitlines() for signal, name in files.items()
        }
    else:
        bodies, _ = otlp.convert(for_display(pipeline.read([capture])), command_line=asked)
    assert all(otlp.parse("metrics", body).resource_metrics for body in bodies["metrics"])
    spans = [
        span for body in bodies["traces"] for span in otlp.spans_in(otlp.parse("traces", body))
    ]
    assert [s.message.name for s in spans if s["wavespan.category"] == "marker"] == [TEXT] * 3
    assert {s.resource.get("process.command_line") for s in spans} == {
        TEXT + SECRET if asked else None
    }


def test_parquet(capture, tmp_path):
    table = pq.read_table(converted(capture, tmp_path / "t.parquet"))
    table.validate(full=True)
    names = {(row["category"], row["name"]) for row in table.to_pylist()}
    assert {("kernel", TEXT), ("marker", TEXT), ("hip", TEXT)} <= names


def test_pprof(capture, tmp_path):
    profile = gzip.decompress(converted(capture, tmp_path / "t.pprof").read_bytes())
    assert TEXT.encode() in profile
    assert RAW not in profile


def test_json_of_a_converted_capture(capture, tmp_path):
    summary = json.loads(harmless("summary", converted(capture, tmp_path / "t.wspan"), "--json"))
    assert {row["name"] for row in summary["kernels"] + summary["ranges"]} == {TEXT}


def test_terminal_tables(capture):
    assert "\\x1b[2J" in harmless("summary", capture, *(f"--section={name}" for name in ANALYSES))
    assert "\\u202e" in harmless("diff", capture, capture)
    assert "\\u202e" in harmless("hotspots", capture)
    harmless("summary", capture, "--marker", "none such", status=2)


@pytest.mark.parametrize("section", ANALYSES)
def test_csv_for_spreadsheets(capture, section):
    printed = harmless("summary", capture, "--csv", "--section", section)
    rows = list(csv.reader(io.StringIO(printed)))
    assert len(rows) == printed.count("\n")
    assert len({len(row) for row in rows}) <= 1
    texts = [cell for row in rows for cell in row if not cell.lstrip("-").isdigit()]
    assert not [text for text in texts if text.lstrip().startswith(("=", "+", "-", "@"))]
    assert section != "kernels" or any(text.startswith("'=cmd|") for text in texts)


def test_file_names(capture, tmp_path):
    converted(capture, tmp_path / f"{FOLDER}.parquet")
    harmless("batch", capture.parents[1], "-o", tmp_path / "a" / "b" / "out", "--jobs", 1)
    written = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    assert {name for name in written if FOLDER in name} == {
        f"{FOLDER}.parquet",
        f"a/b/out/{FOLDER}.pftrace",
    }
    assert {os.path.dirname(name) for name in written} == {"", "a/b/out"}
