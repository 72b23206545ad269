"""The metrics of a program that works, hangs, loses records and rests, and alerts on them."""

import itertools
import json
from dataclasses import dataclass
from time import time_ns

import pytest

from support.gpu import VirtualGpu
from support.otlp import http_receiver, points_of, spans_of
from support.prometheus import promtool, series_of
from support.sampled import FAST, rows_of, sampled_command
from support.server import recorded_server
from support.waiting import eventually
from toolchain import ROOT
from wavespan import pipeline
from wavespan.schemas.records.sampling import PcSample

SECOND = 10**9
RULES = ROOT / "examples" / "alerts" / "wavespan.rules.yml"
AGE, IN_FLIGHT, BUSY = (
    "wavespan.kernel.oldest_age",
    "wavespan.kernel.in_flight",
    "wavespan.gpu.busy",
)


@dataclass
class Sent:
    metrics: list
    spans: list

    def values(self, name, first=0, last=2**63):
        points = (point.message for point in points_of(self.metrics, name))
        return {
            point.time_unix_nano: getattr(point, point.WhichOneof("value"))
            for point in points
            if first <= point.time_unix_nano <= last
        }

    @property
    def long_kernel(self):
        """Its start and end."""
        times = ((s.message.start_time_unix_nano, s.message.end_time_unix_nano) for s in self.spans)
        return max(times, key=lambda pair: pair[1] - pair[0])


@pytest.fixture(scope="module")
def sent(tmp_path_factory):
    with VirtualGpu(tmp_path_factory.mktemp("alerts")) as gpu, http_receiver() as receiver:

        def wait_for_points(count):
            wanted = len(points_of(receiver.accepted("metrics"), BUSY)) + count
            eventually(lambda: len(points_of(receiver.accepted("metrics"), BUSY)) >= wanted)

        flags = ("--otlp", "--endpoint", receiver.url)
        server = recorded_server(gpu, *flags, OTEL_METRIC_EXPORT_INTERVAL=1000)
        server.do("requests 300")
        wait_for_points(1)
        server.do("long 8000")
        server.do("wait")
        server.do("stray_pop")
        wait_for_points(5)
        server.end()
    return Sent(receiver.accepted("metrics"), spans_of(receiver.accepted(), "kernel"))


def test_a_long_kernel_has_a_point_each_second_and_its_age_climbs(sent):
    start, end = sent.long_kernel
    ages = sent.values(AGE, start, end)
    assert {time // SECOND for time in ages} >= set(range(start // SECOND + 1, end // SECOND))
    assert max(ages.values()) > 6
    assert all(age == pytest.approx((time - start) / SECOND, abs=0.5) for time, age in ages.items())
    assert set(sent.values(IN_FLIGHT, start, end).values()) == {1}
    assert set(sent.values(BUSY, start + SECOND, end).values()) == {1}


def test_an_idle_gpu_has_a_point_each_second_too(sent):
    _, end = sent.long_kernel
    shares = sent.values(BUSY, end)
    assert {later - earlier for earlier, later in itertools.pairwise(shares)} == {SECOND}
    (time, first), *resting = shares.items()
    assert first == pytest.approx(1 - (time - end) / SECOND, abs=0.01)
    assert {share for _, share in resting} == {0}
    for name in (AGE, IN_FLIGHT):
        assert set(sent.values(name, end + SECOND).values()) == {0}
    assert max(sent.values("wavespan.gpu.busy.time").values()) == pytest.approx(8, abs=0.2)


def test_ranges_have_few_series_and_exemplars_lead_to_spans(sent):
    ranges = points_of(sent.metrics, "wavespan.range.duration")
    counts = {point["wavespan.range"]: point.message.count for point in ranges}
    assert (len(counts), counts["request 1"], counts["request *"]) == (101, 1, 200)
    kernels = points_of(sent.metrics, "wavespan.kernel.duration")
    longest = max((e for p in kernels for e in p.message.exemplars), key=lambda e: e.as_double)
    (span,) = (s.message for s in sent.spans if s.message.span_id == longest.span_id)
    assert span.trace_id == longest.trace_id
    assert (span.start_time_unix_nano, span.end_time_unix_nano) == sent.long_kernel


def test_the_example_rules_fire_when_they_should(sent, tmp_path):
    """Each second of the run stands for five minutes, over which its last value holds."""
    series = series_of(sent.metrics)
    began = min(min(points) for points in series.values()) // SECOND
    start, end = (time // SECOND - began for time in sent.long_kernel)

    def values(name, points):
        scale = 300 if "_seconds" in name else 1
        by_second = {time // SECOND - began: value * scale for time, value in points.items()}
        seconds = (by_second.get(second, "_") for second in range(max(by_second) + 1))
        return " ".join(f"{value} {value} {value} {value} {value}" for value in seconds)

    def firing(minute, *alerts):
        samples = [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts]
        expression = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {"expr": expression, "eval_time": f"{minute}m", "exp_samples": samples}

    (losses,) = (points for name, points in series.items() if "losses" in name)
    lost = min(losses) // SECOND - began
    test = {
        "interval": "1m",
        "input_series": [{"series": n, "values": values(n, p)} for n, p in series.items()],
        "promql_expr_test": [
            firing(0),
            firing(5 * (start + 2), "GpuKernelHung"),
            firing(5 * (end - 1), "GpuKernelHung"),
            firing(5 * lost + 1, "WavespanLosesRecords"),
            firing(5 * (end + 4) + 1, "GpuIdle"),
        ],
    }
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [test]}))
    assert "SUCCESS" in promtool("test", "rules", tmp_path / "test.yml").stdout


def test_a_pause_is_not_idle_time(gpu):
    with http_receiver() as receiver:

        def times(name):
            return [p.message.time_unix_nano for p in points_of(receiver.accepted("metrics"), name)]

        flags = ("--otlp", "--endpoint", receiver.url)
        server = recorded_server(gpu, *flags, OTEL_METRIC_EXPORT_INTERVAL=200)
        server.do("launch 1")
        eventually(lambda: times(BUSY))
        server.do("pause")
        paused = time_ns() + SECOND // 2  # the collector says so at its next heartbeat
        eventually(lambda: max(times("wavespan.gpu.busy.time")) > paused + SECOND)
        resumed = time_ns()
        server.do("resume")
        eventually(lambda: max(times(BUSY)) > resumed)
        server.end()
    assert [
        each for name in (BUSY, IN_FLIGHT) for each in times(name) if paused < each < resumed
    ] == []


def test_live_spans_have_their_pc_sample_counts(gpu):
    with http_receiver() as receiver:
        flags = (*FAST, "--otlp", "--endpoint", receiver.url)
        process = gpu.start(*gpu.record_command(*sampled_command(gpu), flags=flags))
        for batch in (1, 2):
            print("rings 20", file=process.stdin, flush=True)
            eventually(lambda: len(spans_of(receiver.accepted(), "kernel")) == 80 * batch)  # noqa: B023
        process.communicate("rings 20")
    kernels = spans_of(receiver.accepted(), "kernel")
    counted = {span["wavespan.dispatch_id"]: span["wavespan.pc_samples"] for span in kernels}
    (recorded,) = pipeline.read([gpu.capture]).processes
    owners = [row["dispatch"] for row in rows_of(recorded, PcSample)]
    assert sum(filter(None, counted.values())) > 100
    assert counted == {dispatch: owners.count(dispatch) or None for dispatch in counted}
