"""Made-up traces, scripted OTLP receivers on loopback, and decoding of what they got."""

import base64
import contextlib
import gzip
import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from opentelemetry.proto.profiles.v1development.profiles_pb2 import ProfilesData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from wavespan.exporters.otlp.converter import Converter, Outlet
from wavespan.exporters.otlp.options import SendOptions
from wavespan.exporters.otlp.policy import Policy
from wavespan.exporters.otlp.syntax import PROTOBUF
from wavespan.schemas.builder import ProcessBuilder
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.identity import Agent, Kernel, Process, Queue
from wavespan.schemas.records.run import Clock
from wavespan.schemas.trace import Trace

BOOT = 10**15
UNIX = 1_750_000_000_123_456_789  # too many digits for a float
_DATA = {"traces": TracesData, "metrics": MetricsData, "profiles": ProfilesData}


def process_builder(**process):
    """A recorded process. Queues 1 and 2 are on agent 1, and queue 3 on agent 2."""
    facts = {"pid": 7, "name": "app", "host": "node1", "run_id": "r1", "source": "wavespan"}
    builder = ProcessBuilder(Process(**facts | process))
    for record in (
        Clock(BOOT, UNIX),
        Agent(id=1, index=0, gfx="gfx942", pci="0000:0c:00.0"),
        Agent(id=2, index=1, gfx="gfx942", pci="0000:22:00.0"),
        *(Queue(id=n, agent=1 + n // 3, number=10 + n) for n in (1, 2, 3)),
        Kernel(id=1, name="alpha(float*)"),
        Kernel(id=2, name="beta"),
    ):
        builder.catalogue.add(record)
    return builder


def add_kernels(builder, count, first=1, **columns):
    """Kernels of 600 ns, one each microsecond, on each queue in turn."""
    ids = np.arange(first, first + count)
    start = BOOT + 1000 * ids
    values = {"id": ids, "start": start, "end": start + 600, "kernel": 1, "queue": 1 + ids % 3}
    builder.add(Dispatch, count, **values | columns)
    return builder


def trace_of(*builders):
    return Trace([builder.finish() for builder in builders])


def convert(trace, syntax=PROTOBUF, **options):
    """The request bodies by signal, and the converter."""
    policy = Policy.of(SendOptions(**options))
    requests = {signal: [] for signal in policy.signals}
    converter = Converter(
        policy, {s: Outlet(syntax, taken.append) for s, taken in requests.items()}
    )
    converter.convert(trace)
    return {
        s.value: [bytes(each.body) for each in taken] for s, taken in requests.items()
    }, converter


def _base64_ids(entry):
    ids = {key for key in entry if key in ("traceId", "spanId", "parentSpanId", "profileId")}
    return entry | {key: base64.b64encode(bytes.fromhex(entry[key])).decode() for key in ids}


def parse(signal, body):
    """A request in either syntax, through the protobuf library's parsers."""
    if body.startswith(b"{"):
        return ParseDict(json.loads(body.decode(), object_hook=_base64_ids), _DATA[signal]())
    return _DATA[signal].FromString(body)


def attributes(message):
    return {
        each.key: getattr(each.value, each.value.WhichOneof("value")) for each in message.attributes
    }


class Item(NamedTuple):
    """A span or metric with its resource's attributes and its scope's name."""

    message: Any
    resource: dict
    scope: str

    def __getitem__(self, key):
        return attributes(self.message).get(key)


def spans_in(data, category=None):
    spans = [
        Item(span, resource, scope.scope.name)
        for group in data.resource_spans
        for resource in [attributes(group.resource)]
        for scope in group.scope_spans
        for span in scope.spans
    ]
    return [span for span in spans if category in (None, category and span["wavespan.category"])]


def spans_of(bodies, category=None):
    return [span for body in bodies for span in spans_in(parse("traces", body), category)]


def points_of(bodies, name):
    """The data points of a metric, as items."""
    return [
        Item(point, attributes(group.resource), scope.scope.name)
        for body in bodies
        for group in parse("metrics", body).resource_metrics
        for scope in group.scope_metrics
        for metric in scope.metrics
        if metric.name == name
        for point in getattr(metric, metric.WhichOneof("data")).data_points
    ]


class Answer(NamedTuple):
    status: int = 200  # or HANG, or DROP
    body: bytes = b""
    headers: dict = {}  # noqa: RUF012


HANG, DROP = -1, -2


class Received(NamedTuple):
    path: str
    headers: Any
    body: bytes
    status: int
    time: float


@dataclass
class Receiver:
    """`answers` are given in turn, and after them `then(path)`."""

    answers: list
    then: Any
    url: str = ""
    received: list = field(default_factory=list)

    def accepted(self, signal="traces"):
        return [r.body for r in list(self.received) if r.status == 200 and r.path.endswith(signal)]


@contextlib.contextmanager
def http_receiver(*answers, then=lambda path: Answer(), tls=None, port=0):
    receiver, closing = Receiver(list(answers), then), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.headers["Content-Encoding"] == "gzip":
                body = gzip.decompress(body)
            answer = receiver.answers.pop(0) if receiver.answers else receiver.then(self.path)
            request = Received(self.path, self.headers, body, answer.status, time.monotonic())
            receiver.received.append(request)
            if answer.status == HANG:
                closing.wait()
            if answer.status in (HANG, DROP):
                self.close_connection = True
                return
            self.send_response(answer.status)
            headers = {"Content-Type": "application/x-protobuf", "Content-Length": len(answer.body)}
            for name, value in (headers | answer.headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.body)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        receiver.url = f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield receiver
        finally:
            closing.set()
            server.shutdown()
