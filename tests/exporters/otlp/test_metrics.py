"""Metrics, profiles, and the files that hold them."""

import numpy as np
import pytest

from support.otlp import (
    BOOT,
    UNIX,
    add_kernels,
    convert,
    parse,
    points_of,
    process_builder,
    spans_of,
    trace_of,
)
from wavespan.exporters import format_of
from wavespan.exporters.options import ExportOptions
from wavespan.exporters.otlp.converter import Converter, Outlet, Progress
from wavespan.exporters.otlp.kernel_metrics import KernelMetrics
from wavespan.exporters.otlp.options import Policy, SendOptions, Signal
from wavespan.exporters.otlp.syntax import JSON, PROTOBUF
from wavespan.schemas.errors import InputError
from wavespan.schemas.records.driver import Metric, Telemetry
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.identity import Location
from wavespan.schemas.records.memory import Allocation
from wavespan.schemas.records.sampling import PcSample, StallReason

SECOND = 10**9


@pytest.mark.parametrize("syntax", [PROTOBUF, JSON])
def test_every_reading_is_a_point(syntax):
    builder = process_builder()
    for metric in Metric:
        builder.append(Telemetry(BOOT + metric, float(metric), 2, metric))
    builder.add(Telemetry, 1000, start=BOOT + np.arange(1000), value=0.5, agent=1, metric=1)
    bodies = convert(trace_of(builder), syntax, request_bytes=1 << 16)[0]["metrics"]
    assert max(map(len, bodies)) <= 1 << 16
    assert len(points_of(bodies, "hw.gpu.utilization")) == 1001
    [used] = points_of(bodies, "hw.gpu.memory.usage")
    assert (used.message.as_int, used.message.time_unix_nano) == (3, UNIX + 3)
    assert used["hw.id"] == used.resource["hw.id"] == "0000:22:00.0"
    heat = {
        p["hw.sensor_location"]: p.message.as_double for p in points_of(bodies, "hw.temperature")
    }
    assert heat == {"edge": 9, "junction": 10, "memory": 11}


def test_memory_in_use_keeps_its_peaks():
    builder = process_builder()
    times = BOOT + np.array([1, 2, 3, 4, SECOND, SECOND + 1])
    builder.add(Allocation, 6, start=times, end=times, agent=1, in_use=[10, 90, 30, 20, 0, -1])
    points = points_of(convert(trace_of(builder))[0]["metrics"], "hw.gpu.memory.allocated")
    assert [point.message.as_int for point in points] == [90, 20, 0]


def busy_builder():
    """GPU 0 is busy from 0 to 4 s, from 9 to 11 s and from 100 to 101 s."""
    builder = process_builder()
    for index, (start, end, kernel) in enumerate([(0, 3, 1), (1, 4, 1), (9, 11, 2), (100, 101, 1)]):
        times = (BOOT + start * SECOND, BOOT + end * SECOND)
        builder.append(Dispatch(*times, index + 1, kernel=kernel, queue=1 + index % 2))
    return builder


def test_metrics_only_speaks_for_every_kernel():
    builder = busy_builder()
    builder.catalogue.count_loss("buffer_full", 5)
    requests, converter = convert(trace_of(builder), metrics_only=True)
    assert list(requests) == ["metrics"]
    bodies = requests["metrics"]
    last = {p["wavespan.kernel"]: p.message for p in points_of(bodies, "wavespan.kernel.duration")}
    alpha = last["alpha"]
    assert (alpha.count, alpha.sum, alpha.min, alpha.max, last["beta"].sum) == (3, 7, 1, 3, 2)
    buckets = zip(alpha.explicit_bounds, alpha.bucket_counts, strict=False)
    assert {bound: count for bound, count in buckets if count} == {1: 1, 5: 2}
    shares = [p.message for p in points_of(bodies, "wavespan.gpu.busy")]
    assert [((p.time_unix_nano - UNIX) / SECOND, p.as_double) for p in shares] == [
        (10, 0.5),
        (100, 1 / 90),
        (101, 1),
    ]
    assert points_of(bodies, "wavespan.gpu.busy.time")[-1].message.as_double == 7
    assert converter.left_out == {"metrics_only": 4}
    assert [p.message.as_int for p in points_of(bodies, "wavespan.spans.left_out")] == [4]
    [lost] = points_of(bodies, "wavespan.losses")
    assert (lost["wavespan.reason"], lost.message.as_int) == ("buffer_full", 5)


def test_delta_points_add_up(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "Delta")
    bodies = convert(trace_of(busy_builder()), min_span_ns=2 * SECOND)[0]["metrics"]
    assert sum(p.message.count for p in points_of(bodies, "wavespan.kernel.duration")) == 4
    assert sum(p.message.as_double for p in points_of(bodies, "wavespan.gpu.busy.time")) == 7


def test_a_long_kernel_that_arrives_late_is_busy_once():
    policy, requests = Policy.of(SendOptions(metrics_only=True)), []
    converter = Converter(policy, {Signal.METRICS: Outlet(PROTOBUF, requests.append)})
    progress = Progress(KernelMetrics(policy))
    converter.add(add_kernels(process_builder(), 10, queue=1).finish(), progress)
    late = add_kernels(process_builder(), 1, start=BOOT + 1000, end=BOOT + 21_000, queue=2).finish()
    converter.add(late, progress)
    converter.end(late, progress)
    converter.flush()
    [busy] = points_of([bytes(each.body) for each in requests], "wavespan.gpu.busy.time")
    assert busy.message.as_double == 20e-6


@pytest.mark.parametrize("syntax", [PROTOBUF, JSON])
def test_profiles_are_opt_in_and_leaf_first(syntax):
    builder = process_builder()
    frames = "outer\ta.hip\t10\ninner\tb.h\t20"
    builder.catalogue.add(Location(1, kernel=2, offset=8, instruction="s_waitcnt", frames=frames))
    stalls = [StallReason.WAITCNT] * 3 + [StallReason.NONE]
    builder.add(PcSample, 4, start=BOOT, agent=1, kernel=2, location=1, stall_reason=stalls)
    trace = trace_of(builder)
    assert "profiles" not in convert(trace)[0]
    [body] = convert(trace, syntax, profiles=True)[0]["profiles"]
    data = parse("profiles", body)
    tables = data.dictionary
    assert (tables.string_table[0], tables.stack_table[0].ByteSize()) == ("", 0)
    [profile] = data.resource_profiles[0].scope_profiles[0].profiles
    by_stall = {
        tuple(tables.attribute_table[n].value.string_value for n in s.attribute_indices): s.values[
            0
        ]
        for s in profile.samples
    }
    assert by_stall == {("waitcnt",): 3, (): 1}
    stack = tables.stack_table[profile.samples[0].stack_index].location_indices
    lines = [tables.location_table[index].lines[0] for index in stack]
    names = [
        tables.string_table[tables.function_table[x.function_index].name_strindex] for x in lines
    ]
    assert names == ["s_waitcnt", "inner", "outer", "beta"]
    assert [line.line for line in lines] == [0, 20, 10, 0]


def test_metrics_go_to_a_file_of_their_own(tmp_path):
    path, sibling = tmp_path / "run.jsonl", tmp_path / "run.metrics.jsonl"
    export = format_of(path).export
    assert export(trace_of(add_kernels(process_builder(), 3)), path, ExportOptions()).paths == [
        path
    ]
    builder = add_kernels(process_builder(), 3000)
    builder.append(Telemetry(BOOT, 250.0, 1, Metric.POWER))
    trace = trace_of(builder)
    assert export(trace, path, ExportOptions()).paths == [path, sibling]
    assert len(spans_of(path.read_bytes().splitlines(), "kernel")) == 3000
    [power] = points_of(sibling.read_bytes().splitlines(), "hw.power")
    assert power.message.as_double == 250
    trace.files.append(sibling)
    with pytest.raises(InputError, match="is an input"):
        export(trace, path, ExportOptions())
    assert sorted(tmp_path.iterdir()) == [path, sibling]
