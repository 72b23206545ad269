"""OTLP/HTTP, with protobuf or JSON bodies."""

import contextlib
import gzip
import json
import ssl
import time
import urllib.request
from http.client import BadStatusLine
from typing import Any
from urllib.parse import unquote

import urllib3
from urllib3.exceptions import HTTPError, NewConnectionError, SSLError

from wavespan.schemas.errors import InputError

from ..body import Body
from ..destination import Destination
from ..options import Signal
from . import reply
from .proxy import is_direct
from .reply import Reply, Verdict

_FAILURES = {
    **dict.fromkeys((429, 502, 503, 504), (Verdict.RETRY, reply.SEND_LESS)),
    **dict.fromkeys((401, 403, 407), (Verdict.REFUSED, reply.CHECK_HEADERS)),
    **dict.fromkeys((404, 405, 501), (Verdict.UNSUPPORTED, reply.CHECK_ADDRESS)),
    **dict.fromkeys((400, 413), (Verdict.REJECTED, reply.SEND_SMALLER)),
    # A redirect is not followed: it would carry the headers to wherever it points.
    **dict.fromkeys(range(300, 400), (Verdict.REFUSED, "Give the final address as --endpoint.")),
    415: (Verdict.REFUSED, "Choose another --protocol."),
}
_LONGEST_RETRY_AFTER_S = 86_400
_USE_GRPC = "Add --protocol grpc, or use the collector's HTTP port, usually 4318."


class HttpTransport:
    """Posts requests over kept connections."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        is_json = destination.protocol == "http/json"
        self._headers = {
            "user-agent": reply.user_agent(),
            **destination.headers,
            "content-type": "application/json" if is_json else "application/x-protobuf",
            **({"content-encoding": "gzip"} if destination.gzip else {}),
        }
        self._pool = _pool(destination)

    def send(self, body: Body) -> Reply:
        """Try once, within the destination's timeout."""
        if self._destination.gzip:
            body = Body([gzip.compress(bytes(body), compresslevel=1, mtime=0)])
        timeout_s = self._destination.timeout_s
        deadline = time.monotonic() + timeout_s
        try:
            response = self._pool.urlopen(
                "POST",
                self._destination.url.geturl(),
                body=body.pieces,
                headers={**self._headers, "content-length": str(body.size)},
                timeout=urllib3.Timeout(total=timeout_s),
                retries=False,
                redirect=False,
                preload_content=False,
            )
        except (HTTPError, OSError) as error:
            return _failure(error, timeout_s)
        return _read_reply(self._destination.signal, response, _read_body(response, deadline))

    def close(self) -> None:
        """Drop the connections."""
        self._pool.clear()


def _tls_context(destination: Destination) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=destination.certificate)
        if destination.client_certificate:
            # With a password given, OpenSSL does not ask the terminal for one.
            context.load_cert_chain(destination.client_certificate, destination.client_key, "")
    except OSError as error:
        raise InputError(
            f"cannot use the TLS files for {destination}: {error}. OTEL_EXPORTER_OTLP_CERTIFICATE, "
            "_CLIENT_CERTIFICATE and _CLIENT_KEY must name unencrypted PEM files."
        ) from error
    return context


def _pool(destination: Destination) -> urllib3.PoolManager:
    url, host = destination.url, destination.url.hostname or ""
    settings: dict[str, Any] = {"maxsize": 8}
    if url.scheme == "https":
        settings["ssl_context"] = _tls_context(destination)
    proxy = urllib.request.getproxies().get(url.scheme)
    if not proxy or is_direct(url):
        return urllib3.PoolManager(**settings)
    try:
        address = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
        headers = urllib3.make_headers(proxy_basic_auth=address.auth and unquote(address.auth))
        return urllib3.ProxyManager(address.url, proxy_headers=headers, **settings)
    except (HTTPError, ValueError):
        raise InputError(
            f"{url.scheme.upper()}_PROXY is not an HTTP proxy's URL. "
            f"Correct it, or add {host} to NO_PROXY."
        ) from None


def _failure(error: BaseException, timeout_s: float) -> Reply:
    cause = error.__cause__ or next(
        (part for part in error.args if isinstance(part, BaseException)), error
    )
    if isinstance(cause, TimeoutError):
        return Reply(Verdict.RETRY, f"no answer within {timeout_s:g} s", reply.CHECK_ADDRESS)
    words = getattr(cause, "strerror", None) or str(cause)
    if isinstance(cause, ssl.SSLError) or isinstance(error, SSLError):
        dropped = isinstance(cause, ssl.SSLEOFError | ssl.SSLZeroReturnError)
        return Reply(Verdict.RETRY if dropped else Verdict.REFUSED, words, reply.CHECK_CERTIFICATES)
    if isinstance(error, NewConnectionError):
        return Reply(Verdict.RETRY, words, reply.CHECK_ADDRESS)
    if isinstance(cause, BadStatusLine) and words[3:4] == "\x04":  # HTTP/2's SETTINGS frame
        return Reply(Verdict.REFUSED, "that port speaks gRPC", _USE_GRPC)
    # The Collector's gRPC port just hangs up.
    cure = f"{reply.CHECK_ADDRESS} A gRPC port, usually 4317, needs --protocol grpc."
    return Reply(Verdict.RETRY, f"the connection failed ({words})", cure)


def _read_body(response: urllib3.BaseHTTPResponse, deadline: float) -> bytes:
    """As much as comes in time. The status has settled the request's fate already."""
    body = bytearray()
    with contextlib.suppress(HTTPError, OSError):
        while len(body) < reply.MAX_REPLY_BYTES and time.monotonic() < deadline:
            if not (piece := response.read1(1 << 16)):
                response.release_conn()
                return bytes(body)
            body += piece
    response.close()
    return bytes(body)


def _retry_after_s(response: urllib3.BaseHTTPResponse) -> float | None:
    with contextlib.suppress(KeyError, HTTPError, ValueError, OverflowError):
        asked_s = urllib3.Retry().parse_retry_after(response.headers["retry-after"])
        return min(asked_s, _LONGEST_RETRY_AFTER_S)
    return 0 if response.status == 429 else None


def _detail(media: str, body: bytes) -> str:
    """What the body says of a failure."""
    if "protobuf" in media:
        return str(reply.status_in(body).message)
    if "json" in media:
        with contextlib.suppress(ValueError, RecursionError, LookupError, TypeError):
            return str(json.loads(body)["message"])
        return ""
    return "" if "html" in media else body.decode(errors="replace").strip()


def _read_reply(signal: Signal, response: urllib3.BaseHTTPResponse, body: bytes) -> Reply:
    media = response.headers.get("content-type", "")
    if 200 <= response.status < 300:
        if body and "html" in media:
            return Reply(Verdict.REFUSED, "it answered with a web page", reply.CHECK_ADDRESS)
        return reply.acceptance(signal, body)
    verdict, cure = _FAILURES.get(response.status, (Verdict.FAILED, reply.SEE_LOG))
    detail = _detail(media, body)
    message = f"HTTP {response.status}" + (f" ({detail})" if detail else "")
    return Reply(verdict, message, cure, 0, _retry_after_s(response))
