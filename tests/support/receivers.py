"""Real OTLP receivers, on free loopback ports, with their own telemetry off.

rotel is an independent collector. It decodes each request and forwards it, encoded anew, to a
sink here, so a test reads back what a third party understood.

`collector()` runs otel-tui, which embeds the OpenTelemetry Collector's own receiver. It has the
Collector's limits, status codes and JSON parser, but nothing can be read back from it.
"""

from __future__ import annotations

import gzip
import os
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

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
        _, resources, scopes, items = _SIGNALS[name]
        return [
            item
            for resource in getattr(self.data(name), resources)
            for scope in getattr(resource, scopes)
            for item in getattr(scope, items)
        ]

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


@contextmanager
def _sink(bodies: dict[str, list[bytes]]) -> Iterator[int]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.headers["Content-Encoding"] == "gzip":
                body = gzip.decompress(body)
            bodies[self.path.removeprefix("/v1/")].append(body)
            self.send_response(200)
            self.send_header("Content-Type", "application/x-protobuf")
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextmanager
def rotel() -> Iterator[Recorder]:
    with ExitStack() as stack:
        recorder = Recorder(0, 0)
        sink_port = stack.enter_context(_sink(recorder.bodies))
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
