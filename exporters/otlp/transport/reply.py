"""What came of an attempt, and how to read it from a receiver's answer."""

import enum
import functools
import importlib
import json
from importlib import metadata
from typing import Any, NamedTuple, Protocol

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status

from ..body import Body
from ..options import Signal

MAX_REPLY_BYTES = 4 << 20
SERVICES = {  # each signal's package and service in OTLP's definitions
    Signal.TRACES: ("opentelemetry.proto.collector.trace.v1", "TraceService"),
    Signal.METRICS: ("opentelemetry.proto.collector.metrics.v1", "MetricsService"),
    Signal.PROFILES: ("opentelemetry.proto.collector.profiles.v1development", "ProfilesService"),
}


class Verdict(enum.Enum):
    """What to do next."""

    ACCEPTED = enum.auto()  # perhaps in part
    RETRY = enum.auto()
    # After each of these, OTLP forbids sending the request again.
    REJECTED = enum.auto()  # for what it holds; others may pass
    FAILED = enum.auto()  # through a fault of the receiver
    REFUSED = enum.auto()  # as any other would be, with these settings
    UNSUPPORTED = enum.auto()  # the receiver does not take this signal


class Reply(NamedTuple):
    """The receiver's answer, or the lack of one."""

    verdict: Verdict
    message: str = ""
    cure: str = ""
    rejected: int = 0  # items of an accepted request
    retry_after_s: float | None = None  # not None if the receiver asks us to slow down


class Transport(Protocol):
    """A connection to one signal's receiver."""

    def send(self, body: Body) -> Reply:
        """Try once, within the destination's timeout."""

    def close(self) -> None:
        """Drop the connection."""


CHECK_ADDRESS = "Check that a collector listens there, or choose another --endpoint or --protocol."
CHECK_HEADERS = "Check the credentials in OTEL_EXPORTER_OTLP_HEADERS or --header."
CHECK_CERTIFICATES = (
    "Check the endpoint's scheme, OTEL_EXPORTER_OTLP_CERTIFICATE, and the client's certificate."
)
SEE_LOG = "See the collector's log."
SEND_LESS = "Try again later, or send less with --min-span, --sample-ratio or --metrics-only."
SEND_SMALLER = "If the request was too large, lower --request-size."
_UNREADABLE = "something that is not valid OTLP, so it may have rejected more than is counted"


@functools.cache
def user_agent() -> str:
    """How we introduce ourselves."""
    return f"wavespan/{metadata.version('wavespan')}"


def _response_class(signal: Signal) -> Any:
    package, service = SERVICES[signal]
    module = f"{package}.{service.removesuffix('Service').lower()}_service_pb2"
    return getattr(importlib.import_module(module), f"Export{service}Response")


def _parse(body: bytes, response: Any) -> None:
    """By content, since not every receiver labels its answer."""
    try:
        json_format.ParseDict(json.loads(body), response, ignore_unknown_fields=True)
    except ValueError:
        response.ParseFromString(body)


def acceptance(signal: Signal, body: bytes) -> Reply:
    """Read the signal's `Export...ServiceResponse`."""
    if not body:
        return Reply(Verdict.ACCEPTED)
    response = _response_class(signal)()
    try:
        _parse(body, response)
    except (DecodeError, json_format.Error, RecursionError, TypeError):
        response.partial_success.error_message = _UNREADABLE
    partial = response.partial_success
    rejected = getattr(partial, "rejected_" + signal.items.replace(" ", "_"))
    return Reply(Verdict.ACCEPTED, partial.error_message, rejected=max(rejected, 0))


def status_in(body: bytes) -> Status:
    """The `Status` that explains a failure, or an empty one."""
    try:
        return Status.FromString(body)
    except DecodeError:
        return Status()
