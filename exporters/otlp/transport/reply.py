"""What came of an attempt, and how to read it from a receiver's answer."""

import enum
import functools
from importlib import metadata
from typing import Any, NamedTuple, Protocol

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from ..body import Body

MAX_REPLY_BYTES = 4 << 20


class Verdict(enum.Enum):
    """What to do next."""

    ACCEPTED = enum.auto()  # perhaps in part
    RETRY = enum.auto()
    REJECTED = enum.auto()  # this request; others may pass
    REFUSED = enum.auto()  # no request will pass
    UNSUPPORTED = enum.auto()  # the receiver does not take this signal


class Reply(NamedTuple):
    """The receiver's answer, or the lack of one."""

    verdict: Verdict
    message: str = ""
    cure: str = ""
    rejected: int = 0  # items of an accepted request
    retry_after_s: float = 0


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
SEND_LESS = "Try again later, or send less with --min-span, --sample-ratio or --metrics-only."
SEND_SMALLER = "If the request was too large, lower --request-size."


@functools.cache
def user_agent() -> str:
    """How we introduce ourselves."""
    return f"wavespan/{metadata.version('wavespan')}"


def fields(message: object, number: int) -> list[Any]:
    """A field's values in a serialised message; none if it is not one.

    All signals' responses share their field numbers, and `google.rpc` would be another package.
    """
    if not isinstance(message, bytes):
        return []
    try:
        parsed: Any = UnknownFieldSet(Empty.FromString(message))
    except DecodeError:
        return []
    return [field.data for field in parsed if field.field_number == number]


def integer_field(message: object, number: int) -> int:
    """A field that holds a count, or 0."""
    values = [value for value in fields(message, number) if isinstance(value, int)]
    return values[-1] if values and values[-1] < 1 << 63 else 0


def bytes_field(message: object, number: int) -> bytes:
    """A field that holds text or a message, or nothing."""
    values = [value for value in fields(message, number) if isinstance(value, bytes)]
    return values[-1] if values else b""


def acceptance(response: bytes) -> Reply:
    """Read an `Export...ServiceResponse`."""
    partial_success = bytes_field(response, 1)
    message = bytes_field(partial_success, 2).decode(errors="replace")
    return Reply(Verdict.ACCEPTED, message, rejected=integer_field(partial_success, 1))
