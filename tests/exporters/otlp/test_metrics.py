"""Metrics, profiles, and the files that hold them."""

import json
import random
import uuid

import numpy as np
import pytest
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_DELTA
from opentelemetry.semconv._incubating.metrics import hw_metrics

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
from wavespan.exporters.otlp.converter import Converter, Outlet
from wavespan.exporters.otlp.options import SendOptions, Signal
from wavespan.exporters.otlp.policy import Policy
from wavespan.exporters.otlp.run_spans import RunState
from wavespan.exporters.otlp.syntax import JSON, PROTOBUF
from wavespan.schemas.arrow import batch_of
from wavespan.schemas.errors import InputError
from wavespan.schemas.pulse import Pulse
from wavespan.schemas.records.driver import Metric, Telemetry
from wavespan.schemas.records.gpu import Dispatch, Unfinished
from wavespan.schemas.records.host import Marker, MarkerStyle
from wavespan.schemas.records.identity import Location
from wavespan.schemas.records.memory import Allocation, Scratch
from wavespan.schemas.records.run import Ending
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


class LiveProcess:
    """Converts stretches and pulses as the live sender does. Times are seconds from a round one."""

    ORIGIN = BOOT + (-UNIX) % (10 * SECOND)

    def __init__(self, run=None):
        self.requests = []
        outlets = {Signal.METRICS: Outlet(PROTOBUF, self.requests.append)}
        self.converter = Converter(Policy.of(SendOptions(metrics_only=True)), outlets)
        self.progress = self.converter.begin(run or RunState(), is_live=True)

    def poll(self, now, finished=(), in_flight=(), lost=0, is_behind=False):
        """Kernels are (id, queue, start, end)."""

        def rows(kind, kernels):
            return [
                kind(self.at(start), self.at(end), number, kernel=1, queue=queue)
                for number, queue, start, end in kernels
            ]

        builder = process_builder()
        builder.catalogue.count_loss("buffer_full", lost)
        for row in rows(Dispatch, finished):
            builder.append(row)
        seen = None if in_flight is None else batch_of(Unfinished, rows(Unfinished, in_flight))
        pulse = Pulse(self.at(now), seen, is_behind)
        process = builder.finish()
        self.converter.add(process, self.progress, pulse)
        self.converter.tick(process, self.progress, pulse)

    def at(self, seconds):
        return self.ORIGIN + round(seconds * SECOND)

    def points(self, name):
        self.converter.flush()
        return points_of([bytes(each.body) for each in self.requests], name)

    def values(self, name, gpu="0000:0c:00.0"):
        return {
            (point.time_unix_nano - UNIX + BOOT - self.ORIGIN) / SECOND: value
            for point in (each.message for each in self.points(name) if each["hw.id"] == gpu)
            for value in [getattr(point, point.WhichOneof("value"))]
        }


def test_a_queue_of_healthy_kernels_does_not_age_but_one_that_is_overtaken_does():
    live = LiveProcess()
    live.poll(0, in_flight=[(1, 1, 0, 0), (2, 1, 0, 0), (3, 1, 0, 0), (4, 3, 0, 0)])
    live.poll(10, [(1, 1, 0, 9), (5, 3, 1, 8)], [(2, 1, 0, 0), (3, 1, 0, 0), (4, 3, 0, 0)])
    assert live.values("wavespan.kernel.in_flight") == {0: 3, 10: 2}
    assert live.values("wavespan.kernel.oldest_age") == {0: 0, 10: 1}
    assert live.values("wavespan.kernel.oldest_age", "0000:22:00.0") == {0: 0, 10: 10}


def test_a_long_kernel_is_busy_in_each_interval_and_counted_once():
    live = LiveProcess()
    live.poll(0)
    live.poll(10.2, [(1, 1, 1, 2), (3, 2, 7, 8)], [(2, 1, 6, 6)])
    live.poll(20.2, in_flight=[(2, 1, 6, 6)])
    live.poll(30.2, [(2, 1, 6, 23)])
    live.poll(40.2)
    assert live.values("wavespan.gpu.busy") == {10: 0.5, 20: 1, 30: 0.3, 40: 0}
    assert live.values("wavespan.gpu.busy.time") == {10: 2, 20: 2, 30: 18, 40: 18}
    assert set(live.values("wavespan.gpu.busy", "0000:22:00.0").values()) == {0}


def test_unread_records_are_not_idle_time():
    live = LiveProcess()
    live.poll(0)
    live.poll(25, [(1, 1, 0, 5)], is_behind=True)
    live.poll(31, [(2, 1, 12, 14), (3, 1, 20, 30)])
    assert live.values("wavespan.gpu.busy") == {10: 0.5, 20: 0.2, 30: 1}
    assert list(live.values("wavespan.kernel.in_flight")) == [0, 25, 31]


def test_a_recording_that_cannot_see_kernels_in_flight_claims_no_idle_time():
    live = LiveProcess()
    for now, finished in ((0, [(1, 1, 0, 0.1)]), (10, []), (20, [(2, 1, 1, 15)])):
        live.poll(now, finished, in_flight=None)
    assert live.points("wavespan.gpu.busy") == live.points("wavespan.kernel.in_flight") == []
    assert live.values("wavespan.gpu.busy.time")[20] == 14.1


def test_a_resumed_sender_goes_on_in_time_and_ends_the_gauges():
    first = LiveProcess()
    first.poll(0)
    first.poll(21, in_flight=[(1, 1, 1, 1)])
    second = LiveProcess(RunState.restored(first.progress.run.saved()))
    builder = process_builder()
    builder.append(Dispatch(second.at(1), second.at(25), 1, kernel=1, queue=1))
    builder.catalogue.properties["categories"] = "kernel"
    builder.catalogue.add(Ending(second.at(26)))
    second.converter.add(process := builder.finish(), second.progress)
    second.converter.end(process, second.progress)
    assert second.values("wavespan.gpu.busy") == {25: 1}
    assert second.points("wavespan.gpu.busy.time")[0].message.start_time_unix_nano == (
        first.points("wavespan.kernel.in_flight")[-1].message.time_unix_nano
    )
    assert second.values("wavespan.kernel.oldest_age") == {26: 0}


def test_delta_losses_add_up_across_a_restart(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta")
    first = LiveProcess()
    first.poll(0, lost=5)
    first.poll(10, [(1, 1, 1, 2)], lost=7)
    second = LiveProcess(RunState.restored(json.loads(json.dumps(first.progress.run.saved()))))
    second.poll(20, lost=8)
    points = [p.message for each in (first, second) for p in each.points("wavespan.losses")]
    assert [point.as_int for point in points] == [5, 2, 1]
    assert points[1].start_time_unix_nano == points[0].time_unix_nano
    sums = [
        metric.sum.aggregation_temporality
        for request in first.requests
        for group in parse("metrics", bytes(request.body)).resource_metrics
        for metric in group.scope_metrics[0].metrics
        if metric.sum.is_monotonic
    ]
    assert set(sums) == {AGGREGATION_TEMPORALITY_DELTA}


@pytest.mark.parametrize("syntax", [PROTOBUF, JSON])
def test_an_exemplar_is_the_longest_span_that_was_sent(syntax, monkeypatch):
    ids = np.arange(1, 201)
    builder = add_kernels(process_builder(), 200, end=BOOT + 1001 * ids, parent_span=1)
    builder = add_kernels(builder, 200, 201, end=BOOT + 2000 * (ids + 200), trace_low=9)
    trace = trace_of(builder)
    requests, _ = convert(trace, syntax, min_span_ns=1)
    spans = [span.message for span in spans_of(requests["traces"], "kernel")]
    longest = max(spans, key=lambda span: span.end_time_unix_nano - span.start_time_unix_nano)
    points = points_of(requests["metrics"], "wavespan.kernel.duration")
    best = max((e for p in points for e in p.message.exemplars), key=lambda e: e.as_double)
    assert (len(spans), best.as_double) == (200, 200e-9)  # the longer ones were not sampled
    assert (best.trace_id, best.span_id) == (longest.trace_id, longest.span_id)
    monkeypatch.setenv("OTEL_METRICS_EXEMPLAR_FILTER", "always_off")
    points = points_of(convert(trace, min_span_ns=1)[0]["metrics"], "wavespan.kernel.duration")
    assert [len(point.message.exemplars) for point in points] == [0, 0]


def test_ranges_with_endless_texts_have_few_series():
    builder, rng = process_builder(), random.Random(1)
    texts = [f"request {uuid.UUID(int=rng.getrandbits(128))}" for _ in range(500)] + ["decode"]
    texts += ["".join(rng.choices("xyz", k=20)) for _ in range(500)]
    start = BOOT + np.arange(len(texts))
    builder.add(Marker, len(texts), start=start, end=start + SECOND, text=texts)
    builder.append(Marker(BOOT, BOOT, text="mark", style=MarkerStyle.INSTANT))
    builder.append(Marker(BOOT, BOOT + 1, text="open", unfinished=1))
    bodies = convert(trace_of(builder), metrics_only=True)[0]["metrics"]
    points = points_of(bodies, "wavespan.range.duration")
    counts = {point["wavespan.range"]: point.message.count for point in points}
    assert (len(points), sum(counts.values())) == (201, 1001)
    assert (counts["request *"], counts["decode"], counts[None]) == (400, 1, 402)


def test_only_the_conventions_names_begin_with_hw_but_the_released_ones_stay():
    builder = process_builder()
    for metric in set(Metric) - {Metric.UNKNOWN}:
        builder.append(Telemetry(BOOT + metric, 1.0, 1, metric))
    for kind in (Allocation, Scratch):
        builder.add(kind, 1, start=BOOT, end=BOOT, agent=1, in_use=1)
    names = {
        metric.name
        for body in convert(trace_of(builder))[0]["metrics"]
        for group in parse("metrics", body).resource_metrics
        for metric in group.scope_metrics[0].metrics
    }
    defined = {name for name in vars(hw_metrics).values() if isinstance(name, str)}
    released = {name for name in names - defined if name.startswith("hw.")}
    own = {"frequency", "power.limit", "gtt.usage", "gtt.limit"}
    own |= {"memory.busy", "memory.allocated", "memory.scratch"}
    assert {name.removeprefix("hw.").removeprefix("gpu.") for name in released} == own
    assert names - defined - released == {f"wavespan.gpu.{name}" for name in own}


def test_a_long_kernel_that_arrives_late_is_busy_once():
    policy, requests = Policy.of(SendOptions(metrics_only=True)), []
    converter = Converter(policy, {Signal.METRICS: Outlet(PROTOBUF, requests.append)})
    progress = converter.begin(RunState())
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
