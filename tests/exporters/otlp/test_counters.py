"""Hardware counters as metrics."""

import re

import numpy as np
import pytest

from support import kinds as r
from support.cli import wavespan
from support.counter_samples import (
    MS,
    UNIX,
    T,
    add_counts,
    add_default,
    add_kernel,
    prepared,
    sampler,
    stored,
)
from support.otlp import convert, points_of, spans_of
from wavespan.exporters import OTLP
from wavespan.exporters.otlp.converter import Converter, Outlet
from wavespan.exporters.otlp.metrics.counters import instrument_of
from wavespan.exporters.otlp.options import SendOptions, Signal
from wavespan.exporters.otlp.policy import Policy
from wavespan.exporters.otlp.run_spans import RunState
from wavespan.exporters.otlp.syntax import JSON, PROTOBUF
from wavespan.pipeline import derive
from wavespan.schemas.counters.events import COUNTERS
from wavespan.schemas.counters.metrics import METRICS
from wavespan.schemas.pulse import Pulse


def series(bodies, name, counter=None):
    """(Seconds, value) pairs."""
    points = points_of(bodies, f"wavespan.gpu.counter.{name}")
    chosen = (each.message for each in points if counter in (None, each["wavespan.counter"]))
    return [((point.time_unix_nano - UNIX) / 1e9, point.as_double) for point in chosen]


def half_busy_after_10_s():
    busy = np.repeat([1, 0.5], [1000, 1500])
    return add_default(sampler(), np.arange(2501) * 10, busy=busy)


@pytest.mark.parametrize("syntax", [PROTOBUF, JSON])
def test_each_period_has_one_point_and_rotation_does_not_lower_a_rate(syntax):
    bodies = convert(prepared(half_busy_after_10_s()), syntax)[0]["metrics"]
    assert series(bodies, "gpu_util") == [(10, 1), (20, 0.5), (25, 0.5)]
    assert series(bodies, "sq_waves") == [(10, 10e9), (20, 15e9), (25, 17.5e9)]
    assert series(bodies, "fetch_size") == [(10, 5120e9), (20, 7680e9), (25, 8960e9)]
    assert series(bodies, "time", "FETCH_SIZE") == [(10, 5), (20, 10), (25, 12.5)]
    assert series(bodies, "fetch_size.rate") == [(10, 1024e9), (20, 512e9), (25, 512e9)]
    (point, *_) = points_of(bodies, "wavespan.gpu.counter.occupancy")
    assert (point["hw.id"], point["wavespan.counter"]) == ("0000:0c:00.0", "OccupancyPercent")


def test_the_variables_set_the_period_and_the_temporality(monkeypatch):
    monkeypatch.setenv("OTEL_METRIC_EXPORT_INTERVAL", "20000")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta")
    bodies = convert(prepared(half_busy_after_10_s()))[0]["metrics"]
    assert series(bodies, "sq_waves") == [(20, 15e9), (25, 2.5e9)]
    assert series(bodies, "gpu_util") == [(20, 0.75), (25, 0.5)]


def test_live_the_wall_clock_ends_a_period_and_no_gauge_outlives_its_samples():
    sent = []
    converter = Converter(Policy.of(SendOptions()), {Signal.METRICS: Outlet(PROTOBUF, sent.append)})
    progress = converter.begin(RunState(), is_live=True)
    (process,) = prepared(add_default(sampler(), [0, 10, 20])).processes
    converter.add(process, progress)
    for seconds in (5, 11, 21):
        converter.tick(process, progress, Pulse(T + seconds * 10**9, None))
    converter.flush()
    bodies = [bytes(each.body) for each in sent]
    assert series(bodies, "sq_waves") == [(10, 20 * MS), (20, 20 * MS)]
    assert series(bodies, "sq_waves.rate") == [(10, 1e9)]
    assert series(bodies, "mfma_util") == [(10, 0.25)]


def test_a_second_spelling_is_no_second_series():
    builder = add_counts(sampler(asked="TCC_HIT_sum"), [0, 10], TCC_HIT=5)
    bodies = convert(prepared(builder))[0]["metrics"]
    assert series(bodies, "tcc_hit") == [(0.01, 5)] and series(bodies, "time") == [(0.01, 0.01)]


def test_every_name_has_a_metric_of_its_own_that_follows_the_conventions():
    instruments = [instrument_of(name)[0] for name in (*COUNTERS, *METRICS)]
    assert len({each.name for each in instruments}) == len(instruments)
    for each in instruments:
        assert re.fullmatch(r"wavespan\.gpu\.counter\.[a-z][a-z0-9]*(_[a-z0-9]+)*", each.name)
        assert re.fullmatch(r"1|By|\{[a-z-]+\}(/\{[a-z]+\})?", each.unit), each


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_real_receivers_take_them(protocol, rotel, otel_collector, tmp_path):
    capture = stored(tmp_path / "run.wspan", add_default(sampler(), [0, 10, 20]))
    for receiver in (otel_collector, rotel):
        endpoint = receiver.grpc if protocol == "grpc" else receiver.http
        wavespan("send", capture, "--endpoint", endpoint, "--protocol", protocol)
    metrics = {each.name: each for each in rotel.wait_for("metrics", 1)}
    read, hits = (metrics[f"wavespan.gpu.counter.{n}"] for n in ("fetch_size", "l2_cache_hit"))
    assert (read.unit, read.sum.is_monotonic) == ("By", True)
    assert read.sum.data_points[0].as_double == 1024 * 10 * MS
    assert (hits.unit, hits.gauge.data_points[0].as_double) == ("1", 0.75)


def test_a_dispatchs_metrics_are_attributes_of_its_span():
    builder = add_kernel(sampler(), 0, 1)
    for name, value in (("TCC_HIT", 30), ("TCC_MISS", 10)):
        builder.append(r.CounterValue(T, T + MS, 1, value, builder.name(name), kernel=1, agent=1))
    (span,) = spans_of(convert(derive(prepared(builder), OTLP.needs))[0]["traces"], "kernel")
    assert (span["wavespan.TCC_HIT"], span["wavespan.L2CacheHit"]) == (30, 75)
