"""One case for each kind of fault that `make fuzz` has found."""

import json
import math
import tracemalloc

import pyarrow.parquet as pq
import pytest

from support import kinds as r
from support.cli import wavespan
from support.timelines import T, process, trace_of
from support.trace_processor import open_trace
from wavespan.exporters.options import ExportOptions
from wavespan.pipeline import gather, write
from wavespan.schemas.arrow import batch_of
from wavespan.schemas.fields import Event
from wavespan.schemas.records.driver import Metric
from wavespan.schemas.wspan.batches import table_of
from wavespan.schemas.wspan.writer import SectionWriter

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def through_every_output(source):
    """Returns the summary."""
    names = ("t.pftrace", "t.jsonl", "t.parquet", "t.wspan")
    wavespan("convert", source, *(f"--output={source.with_name(name)}" for name in names))
    wavespan("summary", source)
    return json.loads(wavespan("summary", source, "--json").stdout)


def capture_of(folder, *records):
    builder = process()
    for record in records:
        (builder.append if isinstance(record, Event) else builder.catalogue.add)(record)
    write(trace_of(builder), folder / "in.wspan", ExportOptions())
    return folder / "in.wspan"


@pytest.mark.parametrize("values", [(1e308, 1e308), (math.inf, -math.inf), (math.nan, 1.0)])
def test_readings_that_are_not_finite(tmp_path, values):
    source = capture_of(
        tmp_path,
        r.Name(1, "SQ_WAVES"),
        r.Dispatch(T, T + 1, id=1, kernel=1, queue=1),
        *(r.Telemetry(T, value, 1, Metric.BUSY) for value in values),
        *(r.CounterValue(T, T + 1, 1, value, 1, 1, 1) for value in values),
    )
    assert through_every_output(source)["counts"] == {"kernel": 1, "telemetry": 2, "counter": 2}


def test_the_last_location_has_no_offset(tmp_path):
    locations = (r.Location(1, offset=8), r.Location(2, offset=-1))
    samples = (r.PcSample(T + n, location=n, kernel=1, agent=1) for n in (1, 2))
    through_every_output(capture_of(tmp_path, *locations, *samples))
    assert pq.read_table(tmp_path / "t.parquet")["offset"].to_pylist() == [8, None]


@pytest.mark.parametrize("time", [2**63 - 1, -(2**63)])
def test_a_loss_and_an_ending_at_impossible_times(tmp_path, time):
    loss = r.Loss(id=1, count=3, reason="buffer_full", start=T, end=time)
    source = capture_of(tmp_path, r.Dispatch(T, T + 1, kernel=1, queue=1), loss, r.Ending(time, 0))
    assert through_every_output(source)["losses"] == {"buffer_full": 3}
    (process,) = gather([source]).processes
    assert process.catalogue.ending.time == 0
    slices = open_trace(tmp_path / "t.pftrace").slices()
    assert max(each["ts"] + each["dur"] for each in slices) == T + 1


@pytest.mark.parametrize(
    ("reason", "counts"),
    [
        ("buffer_full", {"buffer_full": 2**64 - 1, "impossible_time": 1}),
        ("impossible_time", {"impossible_time": 2**64 - 1}),
    ],
)
def test_a_further_loss_beside_one_whose_id_and_count_are_the_highest(tmp_path, reason, counts):
    writer = SectionWriter(1)
    loss = r.Loss(id=2**64 - 1, count=2**64 - 1, reason=reason)
    dispatches = batch_of(r.Dispatch, [r.Dispatch(T, T + 1), r.Dispatch(-5, -4)])
    blocks = [
        writer.opening(),
        *writer.catalogue([loss]),
        writer.events(table_of(r.Dispatch, dispatches)),
    ]
    (tmp_path / "in.wspan").write_bytes(b"".join([*blocks, writer.closing()]))
    assert through_every_output(tmp_path / "in.wspan")["losses"] == counts
    assert gather([tmp_path / "t.wspan"]).losses == counts


@pytest.mark.parametrize("suffix", [".pftrace", ".jsonl"])
def test_the_highest_id_costs_one_table_however_many_attributes(tmp_path, suffix):
    highest = 1 << 24
    kernel = r.Kernel(highest, name="far", vgprs=8, sgprs=16)
    dispatches = (r.Dispatch(T, T + 1, id=n, kernel=highest, queue=1) for n in (1, 2))
    source = capture_of(tmp_path, kernel, *dispatches)
    tracemalloc.start()
    try:
        wavespan("convert", source, "-o", tmp_path / f"t{suffix}")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 24 * highest
    assert b"far" in (tmp_path / f"t{suffix}").read_bytes()
