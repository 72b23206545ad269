"""OTLP/HTTP, with protobuf or JSON bodies."""

import contextlib
import gzip
import json
import ssl
import time
import urllib.request
from collections import deque
from collections.abc import Callable
from http.client import BadStatusLine, HTTPException
from typing import NamedTuple
from urllib.parse import SplitResult, unquote

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection, ProxyConfig
from urllib3.exceptions import HTTPError, NewConnectionError, SSLError
from urllib3.util import Url, parse_url

from wavespan.schemas.errors import InputError

from ..body import Body
from ..destination import Destination
from ..options import Signal
from . import reply
from .connection import HttpAnswer, KeptConnection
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
_PORTS = {"http": 80, "https": 443}
_LONGEST_RETRY_AFTER_S = 86_400
_USE_GRPC = "Add --protocol grpc, or use the collector's HTTP port, usually 4318."


class HttpTransport:
    """Posts requests over kept connections."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        is_json = destination.protocol == "http/json"
        self._route = _route(destination)
        headers = {
            "accept-encoding": "identity",
            "user-agent": reply.user_agent(),
            **self._route.headers,
            **destination.headers,
            "content-type": "application/json" if is_json else "application/x-protobuf",
            **({"content-encoding": "gzip"} if destination.gzip else {}),
        }
        headers.pop("content-length", None)
        lines = [f"POST {self._route.target} HTTP/1.1", *map(": ".join, headers.items())]
        self._head = "\r\n".join([*lines, "content-length: "]).encode()
        self._idle: deque[KeptConnection] = deque()
        self._is_closed = False

    def send(self, body: Body) -> Reply:
        """Try once, within the destination's timeout."""
        if self._destination.gzip:
            body = Body([gzip.compress(bytes(body), compresslevel=1, mtime=0)])
        request = [b"%b%d\r\n\r\n" % (self._head, body.size), *body.pieces]
        connection, timeout_s = self._connection(), self._destination.timeout_s
        try:
            answer = connection.exchange(request, time.monotonic() + timeout_s)
        except (HTTPError, HTTPException, OSError) as error:
            connection.close()
            return _failure(error, timeout_s)
        self._idle.append(connection)
        if self._is_closed:
            self.close()
        return _read_reply(self._destination.signal, answer)

    def close(self) -> None:
        """Drop the connections."""
        self._is_closed = True
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _connection(self) -> KeptConnection:
        with contextlib.suppress(IndexError):
            while not (kept := self._idle.pop()).is_open:
                kept.close()
            return kept
        return KeptConnection(self._route.connection())


class _Route(NamedTuple):
    """The way to a receiver, and what each request has to say of it."""

    connection: Callable[[], HTTPConnection]
    target: str
    headers: dict[str, str]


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


def _proxy_for(url: SplitResult) -> Url | None:
    proxy = urllib.request.getproxies().get(url.scheme)
    if not proxy or is_direct(url):
        return None
    with contextlib.suppress(HTTPError, ValueError):
        address = parse_url(proxy if "://" in proxy else f"http://{proxy}")
        if address.scheme in _PORTS and address.host:
            return address
    raise InputError(
        f"{url.scheme.upper()}_PROXY is not an HTTP proxy's URL. "
        f"Correct it, or add {url.hostname} to NO_PROXY."
    )


def _address(url: Url) -> tuple[str, int]:
    return (url.host or "").strip("[]"), url.port or _PORTS[url.scheme or "http"]


def _route(destination: Destination) -> _Route:
    try:
        url = parse_url(destination.url.geturl())._replace(fragment=None)
    except HTTPError:
        raise InputError(f"{destination} is not a valid URL. {reply.CHECK_ADDRESS}") from None
    proxy, timeout_s = _proxy_for(destination.url), destination.timeout_s
    tls = _tls_context(destination) if url.scheme == "https" else None
    host = {"host": (url.netloc or "").removesuffix(f":{_PORTS[url.scheme or 'http']}")}
    secret = proxy and proxy.auth and unquote(proxy.auth)
    credentials = urllib3.make_headers(proxy_basic_auth=secret) if secret else {}

    def connection() -> HTTPConnection:
        peer = proxy or url
        if not (proxy and tls):
            if peer.scheme == "http":
                return HTTPConnection(*_address(peer), timeout=timeout_s)
            return HTTPSConnection(*_address(peer), timeout=timeout_s, ssl_context=tls)
        settings = ProxyConfig(None, False, None, None)
        tunnel = HTTPSConnection(
            *_address(proxy), timeout=timeout_s, ssl_context=tls, proxy=proxy, proxy_config=settings
        )
        tunnel.set_tunnel(url.host or "", _address(url)[1], credentials, proxy.scheme or "http")
        return tunnel

    if proxy and not tls:
        return _Route(connection, url.url, host | credentials)
    return _Route(connection, url.request_uri, host)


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


def _retry_after_s(answer: HttpAnswer) -> float | None:
    with contextlib.suppress(HTTPError, ValueError, OverflowError):
        asked_s = urllib3.Retry().parse_retry_after(answer.headers.get("retry-after", ""))
        return min(asked_s, _LONGEST_RETRY_AFTER_S)
    return 0 if answer.status == 429 else None


def _detail(media: str, body: bytes) -> str:
    """What the body says of a failure."""
    if "protobuf" in media:
        return str(reply.status_in(body).message)
    if "json" in media:
        with contextlib.suppress(ValueError, RecursionError, LookupError, TypeError):
            return str(json.loads(body)["message"])
        return ""
    return "" if "html" in media else body.decode(errors="replace").strip()


def _read_reply(signal: Signal, answer: HttpAnswer) -> Reply:
    media, body = answer.headers.get("content-type", ""), answer.body
    if 200 <= answer.status < 300:
        if body and "html" in media:
            return Reply(Verdict.REFUSED, "it answered with a web page", reply.CHECK_ADDRESS)
        return reply.acceptance(signal, body)
    verdict, cure = _FAILURES.get(answer.status, (Verdict.FAILED, reply.SEE_LOG))
    detail = _detail(media, body)
    message = f"HTTP {answer.status}" + (f" ({detail})" if detail else "")
    return Reply(verdict, message, cure, 0, _retry_after_s(answer))
