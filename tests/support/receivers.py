"""OTLP receivers, on free loopback ports, with their own telemetry off.

rotel is an independent collector. It decodes each request and forwards it, encoded anew, to a
sink here, so a test reads back what a third party understood.

`collector()` runs otel-tui, which embeds the OpenTelemetry Collector's own receiver. It has the
Collector's limits, status codes and JSON parser, but nothing can be read back from it.

`faulty_receiver()` is ours. It fails as a script says, and counts what it accepts.
"""

from __future__ import annotations

import gzip
import os
import random
import socket
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from parts import part, pypi_package

LOOPBACK = "127.0.0.1"
# Per signal: its top-level message, then the repeated fields that lead to its items.
_SIGNALS: dict[str, tuple[Any, str, str, str]] = {
    "traces": (TracesData, "resource_spans", "scope_spans", "spans"),
    "metrics": (MetricsData, "resource_metrics", "scope_metrics", "metrics"),
    "logs": (LogsData, "resource_logs", "scope_logs", "log_records"),
}


def _items(name: str, data: Any) -> list[Any]:
    _, resources, scopes, items = _SIGNALS[name]
    return [
        item
        for resource in getattr(data, resources)
        for scope in getattr(resource, scopes)
        for item in getattr(scope, items)
    ]


@dataclass
class Endpoints:
    grpc_port: int
    http_port: int

    @property
    def grpc(self) -> str:
        return f"http://{LOOPBACK}:{self.grpc_port}"

    @property
    def http(self) -> str:
        """The base URL; requests go to /v1/traces, /v1/metrics and /v1/logs."""
        return f"http://{LOOPBACK}:{self.http_port}"


@dataclass
class Recorder(Endpoints):
    bodies: dict[str, list[bytes]] = field(default_factory=lambda: {s: [] for s in _SIGNALS})

    def data(self, name: str) -> Any:
        """Return all that arrived as one TracesData, MetricsData or LogsData."""
        return _SIGNALS[name][0].FromString(b"".join(self.bodies[name]))

    def items(self, name: str) -> list[Any]:
        """Return the spans, metrics or log records that arrived, as a flat list."""
        return _items(name, self.data(name))

    def wait_for(self, name: str, count: int, timeout: float = 30) -> list[Any]:
        """Return `items(name)` once it has `count`: rotel answers before it forwards."""
        deadline = time.monotonic() + timeout
        while len(items := self.items(name)) < count:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{name}: {len(items)} of {count} arrived")
            time.sleep(0.05)
        return items


def free_ports() -> tuple[int, int]:
    with socket.create_server((LOOPBACK, 0)) as a, socket.create_server((LOOPBACK, 0)) as b:
        return a.getsockname()[1], b.getsockname()[1]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


@contextmanager
def _running(command: list[str], at: Endpoints, **variables: str) -> Iterator[None]:
    """Run a receiver with no terminal and none of the caller's settings or proxies."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command,
            env={"PATH": os.defpath, **variables},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            deadline = time.monotonic() + 30
            while not (is_listening(at.grpc_port) and is_listening(at.http_port)):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start: {log.read().decode()}")
                time.sleep(0.05)
            yield
        finally:
            process.terminate()
            try:
                process.wait(5)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


class Fault(NamedTuple):
    """How one request is answered. The defaults accept it whole."""

    status: int = 200  # or DROPPED
    retry_after: str | None = None
    rejected_share: float = 0  # of an accepted request's spans or metrics
    delay_s: float = 0


DROPPED = 0  # the connection is closed without an answer
HEALTHY, TOO_MANY, UNAVAILABLE = Fault(), Fault(429), Fault(503)
#: Takes "traces" or "metrics". Only one thread calls it at a time.
Script = Callable[[str], Fault]


@contextmanager
def _serving(answer: Callable[[str, bytes], tuple[Fault, bytes]]) -> Iterator[int]:
    """Serve OTLP/HTTP with protobuf bodies. `answer` takes the signal's name and the request."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with suppress(ConnectionError):  # the sender has stopped waiting
                super().handle()

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.headers["Content-Encoding"] == "gzip":
                body = gzip.decompress(body)
            fault, reply = answer(self.path.rpartition("/")[2], body)
            time.sleep(fault.delay_s)
            if fault.status == DROPPED:
                self.close_connection = True
                return
            self.send_response(fault.status)
            self.send_header("Content-Type", "application/x-protobuf")
            self.send_header("Content-Length", str(len(reply)))
            if fault.retry_after:
                self.send_header("Retry-After", fault.retry_after)
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def _points(metric: Any) -> int:
    return len(getattr(metric, metric.WhichOneof("data")).data_points)


@dataclass
class FaultyReceiver:
    """It keeps only counts, so it can run for hours. `script` may be replaced at any time."""

    script: Script
    on_accepted: Callable[[str, list[Any]], object]  # takes the signal, and its spans or metrics
    url: str = ""
    spans: Counter[str] = field(default_factory=Counter)  # accepted, by name
    refused: Counter[str] = field(default_factory=Counter)  # spans that may not come again, by name
    points: Counter[str] = field(default_factory=Counter)  # accepted, by their metric's name
    answers: Counter[tuple[str, int]] = field(default_factory=Counter)  # by signal and status
    lock: threading.Lock = field(default_factory=threading.Lock)  # hold it to iterate over those

    @contextmanager
    def outage(self, fault: Fault = UNAVAILABLE, only: str | None = None) -> Iterator[None]:
        """Answer all requests, or only one signal's, with this fault for a while."""
        script = self.script
        self.script = lambda name: fault if only in (None, name) else script(name)
        try:
            yield
        finally:
            self.script = script

    def answer(self, name: str, body: bytes) -> tuple[Fault, bytes]:
        with self.lock:
            fault = self.script(name)
            self.answers[name, fault.status] += 1
            items = _items(name, _SIGNALS[name][0].FromString(body))
            cut = round(len(items) * fault.rejected_share) if fault.status == 200 else len(items)
            if name == "traces" and fault in COSTLY_FAULTS:
                self.refused.update(span.name for span in items[:cut])
            if fault.status != 200:
                return fault, b""
            self.on_accepted(name, items[cut:])
            if name == "traces":
                self.spans.update(span.name for span in items[cut:])
                reply: Any = trace_service_pb2.ExportTraceServiceResponse()
                reply.partial_success.rejected_spans = cut
            else:
                for metric in items[cut:]:
                    self.points[metric.name] += _points(metric)
                reply = metrics_service_pb2.ExportMetricsServiceResponse()
                reply.partial_success.rejected_data_points = sum(map(_points, items[:cut]))
            return fault, reply.SerializeToString()


@contextmanager
def faulty_receiver(
    script: Script = lambda _name: HEALTHY,
    on_accepted: Callable[[str, list[Any]], object] = lambda _name, _items: None,
) -> Iterator[FaultyReceiver]:
    """A receiver of spans and metrics over `http/protobuf`."""
    receiver = FaultyReceiver(script, on_accepted)
    with _serving(receiver.answer) as port:
        receiver.url = f"http://{LOOPBACK}:{port}"
        yield receiver


#: After these, a sender loses nothing.
PASSING_FAULTS = (*map(Fault, (429, 502, 503, 504, DROPPED)), Fault(delay_s=0.05))
#: After these, OTLP forbids sending the request again.
COSTLY_FAULTS = (*map(Fault, (301, 400, 401, 404, 413, 500)), Fault(rejected_share=0.3))


def random_faults(
    seed: int, share: float, among: tuple[Fault, ...] = PASSING_FAULTS + COSTLY_FAULTS
) -> Script:
    """A script that spoils about this share of the answers."""
    dice = random.Random(seed)
    return lambda _name: dice.choice(among) if dice.random() < share else HEALTHY


def rate_limit(requests: int, seconds: float, refusal: Fault = TOO_MANY) -> Script:
    """A script that accepts so many requests in each stretch of time."""
    used: Counter[float] = Counter()

    def script(_name: str) -> Fault:
        stretch = time.monotonic() // seconds
        if stretch not in used:
            used.clear()
        used[stretch] += 1
        return HEALTHY if used[stretch] <= requests else refusal

    return script


@contextmanager
def rotel() -> Iterator[Recorder]:
    with ExitStack() as stack:
        recorder = Recorder(0, 0)

        def keep(name: str, body: bytes) -> tuple[Fault, bytes]:
            recorder.bodies[name].append(body)
            return HEALTHY, b""

        sink_port = stack.enter_context(_serving(keep))
        recorder.grpc_port, recorder.http_port = free_ports()
        command = [
            str(pypi_package("rotel") / "rotel-agent"),
            "start",
            f"--otlp-grpc-endpoint={LOOPBACK}:{recorder.grpc_port}",
            f"--otlp-http-endpoint={LOOPBACK}:{recorder.http_port}",
            "--exporter=otlp",
            "--disable-batching",  # when it splits a batch, one part loses its resource
            f"--otlp-exporter-endpoint=http://{LOOPBACK}:{sink_port}",
            "--otlp-exporter-protocol=http",
        ]
        python = {"LD_LIBRARY_PATH": str(part("pypi") / "lib")}
        stack.enter_context(_running(command, recorder, **python))
        yield recorder


@contextmanager
def collector() -> Iterator[Endpoints]:
    at = Endpoints(*free_ports())
    command = [
        str(part("otel-tui") / "bin" / "otel-tui"),
        f"--host={LOOPBACK}",  # its default is every interface
        f"--grpc={at.grpc_port}",
        f"--http={at.http_port}",
        "--disable-internal-metrics",
    ]
    with _running(command, at):
        yield at
