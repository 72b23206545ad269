"""OTLP/gRPC. Requests are encoded already, so the calls pass bytes."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any

os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # it would log each failed handshake

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo

from ..body import Body
from ..destination import Destination
from . import reply
from .proxy import is_direct
from .reply import Reply, Verdict

_FAILURES = {
    **dict.fromkeys(("CANCELLED", "ABORTED", "DATA_LOSS"), (Verdict.RETRY, reply.SEND_LESS)),
    **dict.fromkeys(("UNAVAILABLE", "DEADLINE_EXCEEDED"), (Verdict.RETRY, reply.CHECK_ADDRESS)),
    **dict.fromkeys(
        ("UNAUTHENTICATED", "PERMISSION_DENIED"), (Verdict.REFUSED, reply.CHECK_HEADERS)
    ),
    "INVALID_ARGUMENT": (Verdict.REJECTED, reply.SEE_LOG),
    "OUT_OF_RANGE": (Verdict.RETRY, reply.SEND_SMALLER),
    "RESOURCE_EXHAUSTED": (Verdict.REJECTED, reply.SEND_SMALLER),
    "UNIMPLEMENTED": (Verdict.UNSUPPORTED, reply.CHECK_ADDRESS),
}
_USE_HTTP = "That port speaks HTTP. Use --protocol http/protobuf, or the gRPC port, usually 4317."
_CHECK_TLS = (
    f"{reply.CHECK_CERTIFICATES} For a collector without TLS, begin the endpoint with http:// or "
    "set OTEL_EXPORTER_OTLP_INSECURE=true."
)


class GrpcTransport:
    """Calls `Export` over one channel."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._channel = _channel(destination)
        service = ".".join(reply.SERVICES[destination.signal])
        self._export: Any = self._channel.unary_unary(f"/{service}/Export")

    def send(self, body: Body) -> Reply:
        """Try once, within the destination's timeout."""
        try:
            response = self._export(
                bytes(body),
                timeout=self._destination.timeout_s,
                metadata=tuple(self._destination.headers.items()),
            )
        except grpc.RpcError as error:
            return _failure(error)
        except ValueError:
            return Reply(Verdict.RETRY, "the channel was closed")
        return reply.acceptance(self._destination.signal, response)

    def close(self) -> None:
        """Drop the channel, which ends the calls on it."""
        self._channel.close()


def _channel(destination: Destination) -> grpc.Channel:
    options = [
        ("grpc.primary_user_agent", reply.user_agent()),
        ("grpc.max_receive_message_length", reply.MAX_REPLY_BYTES),
        # Left alone it waits up to two minutes to reconnect, and fails our retries meanwhile.
        ("grpc.initial_reconnect_backoff_ms", 250),
        ("grpc.max_reconnect_backoff_ms", 1000),
        ("grpc.enable_http_proxy", int(not is_direct(destination.url))),
    ]
    compression = grpc.Compression.Gzip if destination.gzip else None
    url = destination.url
    if url.scheme == "http":
        target = url.netloc if url.port else f"{url.netloc}:80"
        return grpc.insecure_channel(target, options, compression)
    key = destination.client_key or destination.client_certificate
    paths = (destination.certificate, key, destination.client_certificate)
    contents = (Path(path).read_bytes() if path else None for path in paths)
    return grpc.secure_channel(
        url.netloc, grpc.ssl_channel_credentials(*contents), options, compression
    )


def _retry_delay_s(error: Any) -> float | None:
    """The delay of the `RetryInfo` among the details of the error's `google.rpc.Status`."""
    trailers, info = dict(error.trailing_metadata() or ()), RetryInfo()
    with contextlib.suppress(DecodeError):
        for detail in reply.status_in(trailers.get("grpc-status-details-bin", b"")).details:
            if detail.Unpack(info):
                return float(info.retry_delay.seconds + info.retry_delay.nanos / 1e9)
    return None


def _failure(error: Any) -> Reply:
    code, details, delay_s = error.code().name, error.details() or "", _retry_delay_s(error)
    verdict, cure = _FAILURES.get(code, (Verdict.FAILED, reply.SEE_LOG))
    if code == "RESOURCE_EXHAUSTED" and delay_s is not None:
        verdict, cure = Verdict.RETRY, reply.SEND_LESS
    elif code == "UNAVAILABLE" and re.search(r"\b(ssl|tls)", details, re.IGNORECASE):
        cure = _CHECK_TLS
    elif code == "UNAVAILABLE" and re.search("http1.x server|Failed parsing HTTP/2", details):
        cure = _USE_HTTP
    return Reply(verdict, f"{code} ({details})", cure, retry_after_s=delay_s)
