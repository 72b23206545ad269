"""Sending: to real receivers, and to scripted ones that fail."""

import base64
import contextlib
import email.utils
import json
import re
import select
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest
import trustme
from google.protobuf.any_pb2 import Any
from google.protobuf.duration_pb2 import Duration
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from support.otlp import (
    BOOT,
    DROP,
    HANG,
    Answer,
    add_kernels,
    convert,
    http_receiver,
    process_builder,
    spans_in,
    spans_of,
    trace_of,
)
from support.receivers import HEALTHY, Fault, faulty_receiver, rate_limit
from support.waiting import eventually
from wavespan.exporters.otlp import bulletin, channel, delivery
from wavespan.exporters.otlp.body import Body
from wavespan.exporters.otlp.delivery import send
from wavespan.exporters.otlp.destination import Routes
from wavespan.exporters.otlp.options import PROTOCOLS, SendOptions, Signal
from wavespan.exporters.otlp.requests import ExportRequest
from wavespan.schemas.arrow import texts_to_arrow
from wavespan.schemas.records.driver import Metric, Telemetry
from wavespan.schemas.records.host import Marker
from wavespan.schemas.records.identity import Kernel

each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(channel, "FIRST_BACKOFF_S", 0.01)


def kernels(count=20, telemetry=False):
    builder = add_kernels(process_builder(), count)
    if telemetry:
        builder.append(Telemetry(BOOT, 0.5, 1, Metric.BUSY))
    return trace_of(builder)


def varied():
    builder = add_kernels(process_builder(), 2100, correlation=3, ordinal=1, launch=BOOT)
    builder.add(Marker, 1, start=BOOT, end=BOOT, text=texts_to_arrow([b'\xff"\n\0']))
    builder.append(Telemetry(BOOT, 0.5, 1, Metric.BUSY))
    builder.catalogue.count_loss("buffer_full", 2)
    return trace_of(builder)


def address(receiver, protocol):
    return receiver.grpc if protocol == "grpc" else receiver.http


def partial_success(rejected, message):
    fields = {"rejected_spans": rejected, "error_message": message}
    return ExportTraceServiceResponse(partial_success=fields).SerializeToString()


@each_protocol
def test_rotel_understands_what_we_meant(protocol, rotel, otlp_env):
    otlp_env(COMPRESSION="gzip", TIMEOUT=120_000)
    trace = varied()
    report = send(trace, SendOptions(address(rotel, protocol), protocol))
    assert report.failure is None
    meant = {span.message.span_id: span for span in spans_of(convert(trace)[0]["traces"])}
    assert len(rotel.wait_for("traces", len(meant))) == len(meant) == 2103
    assert {span.message.span_id: span for span in spans_in(rotel.data("traces"))} == meant
    [metric] = rotel.wait_for("metrics", 1)
    assert (metric.name, metric.gauge.data_points[0].as_double) == ("hw.gpu.utilization", 0.5)


@each_protocol
def test_the_collector_accepts_it(protocol, otel_collector, otlp_env):
    otlp_env(TIMEOUT=120_000)
    options = SendOptions(address(otel_collector, protocol), protocol, min_span_ns=1)
    report = send(varied(), options)
    assert (report.failure, report.notes) == (None, [])
    assert [line.split(" to ")[0] for line in report.sent] == [
        "sent 2,103 spans",
        "sent 9 data points",
    ]


def test_a_busy_receiver_gets_the_same_request_again():
    waiting = Answer(429, headers={"Retry-After": "1"})
    with http_receiver(Answer(503), Answer(DROP), waiting) as receiver:
        report = send(kernels(), SendOptions(receiver.url))
    assert report.failure is None
    assert len({request.body for request in receiver.received}) == 1
    assert [request.status for request in receiver.received] == [503, DROP, 429, 200]
    assert receiver.received[3].time - receiver.received[2].time >= 1


def test_a_rate_limit_slows_the_channel_and_costs_nothing():
    with faulty_receiver(rate_limit(2, 0.3)) as receiver:
        report = send(kernels(2000), SendOptions(receiver.url, request_bytes=1 << 16))
    assert (report.failure, receiver.spans["alpha"]) == (None, 2000)
    assert receiver.answers["traces", 429] > 0


def test_retry_after_holds_every_request_back():
    with http_receiver(Answer(429, headers={"Retry-After": "1"})) as receiver:
        spans = Routes.of(SendOptions(receiver.url)).destinations[Signal.TRACES]
        with contextlib.closing(channel.Channel(spans)) as sending:
            sending.submit(ExportRequest(Body([b"first"]), 1))
            eventually(lambda: sending.trouble or sending.tally.delivered)
            sending.submit(ExportRequest(Body([b"second"]), 1))
            sending.drain()
    refused, *later = receiver.received
    assert [request.time - refused.time >= 1 for request in later] == [True, True]


def test_a_wait_of_over_a_minute_is_sat_out_and_told(monkeypatch):
    """The channel's clock runs fifty times as fast."""

    class QuickCondition(threading.Condition):
        def wait(self, timeout=None):
            return super().wait(timeout and timeout / 50)

    quick_threading = SimpleNamespace(**vars(threading) | {"Condition": QuickCondition})
    quick_time = SimpleNamespace(monotonic=lambda: time.monotonic() * 50)
    monkeypatch.setattr(channel, "threading", quick_threading)
    monkeypatch.setattr(channel, "time", quick_time)
    monkeypatch.setattr(bulletin, "time", quick_time)
    monkeypatch.setattr(delivery, "_WATCH_S", 0.01)
    told = []
    with http_receiver(Answer(429, headers={"Retry-After": "61"})) as receiver:
        report = send(kernels(), SendOptions(receiver.url), told.append)
    assert report.failure is None
    assert receiver.received[1].time - receiver.received[0].time >= 61 / 50
    assert "HTTP 429. Still trying" in told[0]


@pytest.mark.parametrize(
    "value", [f"Wed, 21 Oct {'9' * 20} 07:28:00 GMT", "9" * 5000, "-1", "soon"]
)
def test_a_retry_after_that_makes_no_sense_is_ignored(value):
    with http_receiver(Answer(503, headers={"Retry-After": value})) as receiver:
        assert send(kernels(), SendOptions(receiver.url)).failure is None


def test_a_receiver_that_has_worked_gets_more_than_five_tries():
    script = iter([HEALTHY] * 5 + [Fault(503)] * 12 + [Fault(404)])
    with faulty_receiver(lambda name: next(script, HEALTHY)) as receiver:
        report = send(kernels(2000), SendOptions(receiver.url, request_bytes=1 << 16))
    lost = 2002 - receiver.spans.total()
    assert 0 < lost < 400
    assert f"{lost} of 2,002 spans were not delivered" in report.failure


def test_a_wait_beyond_our_bound_is_not_begun():
    date = email.utils.formatdate(time.time() + 3600, usegmt=True)
    with http_receiver(Answer(503, headers={"Retry-After": date})) as receiver:
        report = send(kernels(), SendOptions(receiver.url))
    assert len(receiver.received) == 1
    assert "21 of 21 spans were not delivered" in report.failure


@pytest.mark.parametrize(
    ("status", "most_requests", "words"),
    [(503, 20, "HTTP 503"), (HANG, 8, "no answer within 0.5 s"), (401, 4, "credentials")],
)
def test_a_receiver_that_stays_bad_is_given_up(status, most_requests, words, otlp_env):
    otlp_env(TIMEOUT=500 if status == HANG else 60_000)
    with http_receiver(then=lambda path: Answer(status)) as receiver:
        report = send(kernels(20_000), SendOptions(receiver.url, request_bytes=1 << 16))
    assert 1 <= len(receiver.received) <= most_requests
    assert "20,011 of 20,011 spans" in report.failure
    assert words in report.failure
    assert report.sent == []


@each_protocol
def test_nobody_listens(protocol):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{ours.getsockname()[1]}"
        report = send(kernels(), SendOptions(url, protocol))
    assert "onnection refused" in report.failure
    assert "Check that a collector listens" in report.failure


def test_one_bad_request_does_not_stop_the_rest():
    with http_receiver(Answer(400, b"\x12\x03bad")) as receiver:
        report = send(kernels(1000), SendOptions(receiver.url, request_bytes=1 << 16))
    lost = len(spans_of(r.body for r in receiver.received if r.status == 400))
    assert len(spans_of(receiver.accepted())) == 1001 - lost
    assert f"{lost} of 1,001 spans" in report.failure
    assert "HTTP 400 (bad)" in report.failure


@pytest.mark.parametrize(
    "body",
    [
        partial_success(10, "too old"),
        partial_success(10, "too old".rjust(119)),  # begins with a newline and `{`
        json.dumps({"partialSuccess": {"rejectedSpans": "10", "errorMessage": "too old"}}).encode(),
        b'\xef\xbb\xbf\n{"partialSuccess": {"errorMessage": "too old", "rejectedSpans": 10}}',
    ],
)
def test_rejected_spans_are_reported_and_not_retried(body):
    with http_receiver(Answer(200, body)) as receiver:
        report = send(kernels(), SendOptions(receiver.url))
    assert len(receiver.received) == 1
    assert re.search("rejected 10 of 21 spans: +too old$", report.failure)
    assert report.sent[0].startswith("sent 11 spans")


@pytest.mark.parametrize(
    "body",
    [
        b"\n\x05\x12\x01\xc3\x08\x03",  # a message that is not UTF-8, before the count
        b'{"partialSuccess": {"errorMessage": ["a"], "rejectedSpans": 3}}',
        b'{"partialSuccess": {"errorMessage": "\\ud83d", "rejectedSpans": 3}}',
        b"3",
    ],
)
def test_an_answer_that_cannot_be_read_is_not_passed_over(body):
    with http_receiver(Answer(200, body)) as receiver:
        report = send(kernels(), SendOptions(receiver.url))
    assert "may have rejected more than is counted" in report.notes[0]


def test_a_warning_is_no_failure():
    with http_receiver(Answer(200, partial_success(0, "deprecated"))) as receiver:
        report = send(kernels(), SendOptions(receiver.url))
    assert report.failure is None
    assert report.notes[0].endswith("says: deprecated")


def test_a_web_page_is_no_acceptance():
    with http_receiver(Answer(200, b"<html>", {"Content-Type": "text/html"})) as receiver:
        assert "web page" in send(kernels(), SendOptions(receiver.url)).failure


def test_a_receiver_without_metrics_still_gets_the_spans():
    with http_receiver(then=lambda path: Answer(404 if "metrics" in path else 200)) as receiver:
        report = send(kernels(telemetry=True), SendOptions(receiver.url))
        assert (report.failure, len(spans_of(receiver.accepted()))) == (None, 21)
        assert "takes no metrics" in report.notes[0]
        assert "HTTP 404" in send(kernels(), SendOptions(receiver.url, metrics_only=True)).failure


def test_headers_arrive_and_are_never_shown(otlp_env):
    otlp_env(HEADERS="x-team=a%2Cb, x-key=Bearer%20s3cret")
    echo = Answer(403, b"s3cret is wrong", {"Content-Type": "text/plain"})
    with http_receiver(echo) as receiver:
        url = receiver.url.replace("//", "//me:s3cret@") + "/otlp/?token=s3cret"
        options = SendOptions(url, headers=("X-Extra=1",))
        report = send(kernels(), options)
    [request] = receiver.received
    assert request.path == "/otlp/v1/traces?token=s3cret"
    assert [request.headers[name] for name in ("x-team", "x-key", "x-extra", "authorization")] == [
        *("a,b", "Bearer s3cret", "1"),
        "Basic " + base64.b64encode(b"me:s3cret").decode(),
    ]
    assert "is wrong" in report.failure
    assert "s3cret" not in repr(report) + repr(options)


@pytest.mark.parametrize("variable", ["OTEL_SDK_DISABLED=true", "OTEL_TRACES_EXPORTER=none"])
def test_sending_can_be_turned_off(variable, monkeypatch):
    monkeypatch.setenv(*variable.split("="))
    with http_receiver() as receiver:
        assert send(kernels(), SendOptions(receiver.url)).failure is None
    assert receiver.accepted("traces") == []
    assert bool(receiver.accepted("metrics")) == variable.endswith("none")


@contextlib.contextmanager
def grpc_receiver(export, credentials=None):
    """It has gRPC's default limit of 4 MiB, and no metrics service."""
    server = grpc.server(ThreadPoolExecutor(1))
    service = "opentelemetry.proto.collector.trace.v1.TraceService"
    methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, methods)])
    if credentials:
        url = f"https://127.0.0.1:{server.add_secure_port('127.0.0.1:0', credentials)}"
    else:
        url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield url
    finally:
        server.stop(0).wait()


def test_long_names_all_pass_a_limit_of_four_mebibytes(otlp_env):
    otlp_env(TIMEOUT=120_000)
    builder = process_builder()
    builder.catalogue.add(Kernel(id=1, name="k" * 4096))
    builder.catalogue.add(Kernel(id=2, name="g" * (5 << 20)))
    add_kernels(add_kernels(builder, 100_000), 1, first=100_001, kernel=2)
    builder.append(Telemetry(BOOT, 0.5, 1, Metric.BUSY))
    ids = set()

    def export(body, context):
        ids.update(s.message.span_id for s in spans_of([body]) if "Queue" in s.scope)
        return b""

    with grpc_receiver(export) as url:
        report = send(trace_of(builder), SendOptions(url, "grpc"))
    assert (report.failure, report.losses, len(ids)) == (None, {"text_shortened": 1}, 100_001)
    assert "takes no metrics" in report.notes[0]


@pytest.mark.parametrize("with_retry_info", [True, False])
def test_exhaustion_is_retried_only_on_invitation(with_retry_info, otlp_env):
    otlp_env(HEADERS="X-Key=1")
    times = []

    def nested(field, body):
        return bytes([field << 3 | 2, len(body)]) + body

    def export(body, context):
        assert ("x-key", "1") in context.invocation_metadata()
        times.append(time.monotonic())
        if len(times) > 1:
            return partial_success(3, "full")
        if with_retry_info:
            delay = nested(1, Duration(nanos=700_000_000).SerializeToString())
            detail = Any(type_url="type.googleapis.com/google.rpc.RetryInfo", value=delay)
            status = b"\x08\x08" + nested(3, detail.SerializeToString())
            context.set_trailing_metadata([("grpc-status-details-bin", status)])
        return context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "slow down")

    with grpc_receiver(export) as url:
        report = send(kernels(), SendOptions(url, "grpc"))
    if with_retry_info:
        assert times[1] - times[0] >= 0.7
        assert "rejected 3 of 21 spans: full" in report.failure
    else:
        assert len(times) == 1
        assert "RESOURCE_EXHAUSTED (slow down)" in report.failure


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_tls_checks_both_sides(protocol, tmp_path, otlp_env):
    authority = trustme.CA()
    server, client = authority.issue_cert("127.0.0.1"), authority.issue_cert("client.invalid")
    files = {
        "CERTIFICATE": authority.cert_pem,
        "CLIENT_CERTIFICATE": client.cert_chain_pems[0],
        "CLIENT_KEY": client.private_key_pem,
    }
    for name, blob in files.items():
        blob.write_to_path(tmp_path / name)
    with contextlib.ExitStack() as stack:
        if protocol == "grpc":
            pair = (server.private_key_pem.bytes(), server.cert_chain_pems[0].bytes())
            credentials = grpc.ssl_server_credentials([pair], authority.cert_pem.bytes(), True)
            url = stack.enter_context(grpc_receiver(lambda body, context: b"", credentials))
        else:
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            tls.verify_mode = ssl.CERT_REQUIRED
            server.configure_cert(tls)
            authority.configure_trust(tls)
            url = stack.enter_context(http_receiver(tls=tls)).url
        options = SendOptions(url, protocol)
        assert "OTEL_EXPORTER_OTLP_CERTIFICATE" in send(kernels(), options).failure
        otlp_env(CERTIFICATE=tmp_path / "CERTIFICATE")
        assert "21 of 21 spans" in send(kernels(), options).failure
        otlp_env(**{name: tmp_path / name for name in files})
        report = send(kernels(), options)
    path = "" if protocol == "grpc" else "/v1/traces"
    assert (report.failure, report.sent) == (None, [f"sent 21 spans to {url}{path}"])


def test_vllms_variables_mean_grpc(rotel, otlp_env):
    otlp_env(TRACES_ENDPOINT=rotel.grpc.replace("http", "grpc"), TRACES_INSECURE="true")
    assert send(kernels(), SendOptions()).failure is None
    assert len(rotel.wait_for("traces", 21)) == 21


def test_grpc_without_tls_is_suggested(rotel):
    report = send(kernels(), SendOptions(rotel.grpc.replace("http", "grpc")))
    assert "OTEL_EXPORTER_OTLP_INSECURE=true" in report.failure


def test_the_wrong_protocol_for_a_port_is_named(rotel, otel_collector):
    with grpc_receiver(lambda body, context: b"") as url:
        for grpc_port in (url, rotel.grpc, otel_collector.grpc):
            failure = send(kernels(), SendOptions(grpc_port)).failure
            assert "--protocol grpc" in failure and failure.isprintable()
    failure = send(kernels(), SendOptions(otel_collector.http, "grpc")).failure
    assert "--protocol http/protobuf" in failure


@each_protocol
def test_a_receiver_on_this_machine_is_reached_without_the_proxy(protocol, rotel, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("http_proxy", "https_proxy", "grpc_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY", "no_grpc_proxy"):
            monkeypatch.delenv(name, raising=False)
        assert send(kernels(), SendOptions(address(rotel, protocol), protocol)).failure is None
        assert select.select([proxy], [], [], 0)[0] == []
