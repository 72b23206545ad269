"""One case for each kind of fault that `make fuzz` has found."""

import json
import math

import pytest

from support.cli import wavespan
from support.timelines import T, process, trace_of
from wavespan.exporters.options import ExportOptions
from wavespan.schemas import records as r
from wavespan.schemas.records.driver import Metric
from wavespan.stages.writing import write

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
        (builder.append if type(record) in r.EVENT_KINDS else builder.catalogue.add)(record)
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
