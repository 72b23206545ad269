"""HTTP as receivers and proxies speak it, all on loopback."""

import base64
import contextlib
import gzip
import select
import socket
import socketserver
import ssl
import threading
import time

import pytest
import trustme
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from support.otlp import http_receiver
from support.waiting import eventually
from wavespan.exporters.otlp.body import Body
from wavespan.exporters.otlp.destination import Routes
from wavespan.exporters.otlp.options import SendOptions, Signal
from wavespan.exporters.otlp.transport import over_http
from wavespan.exporters.otlp.transport.reply import Verdict

PARTLY = ExportTraceServiceResponse(partial_success={"rejected_spans": 3}).SerializeToString()
OK = b"HTTP/1.1 200 OK\r\n"
EMPTY = OK + b"Content-Length: 0\r\n\r\n"
BODY = Body([b"spans"])


def sized(body, headers=b""):
    return OK + headers + b"Content-Length: %d\r\n\r\n" % len(body) + body


def transport_to(url):
    destination = Routes.of(SendOptions(url, "http/protobuf")).destinations[Signal.TRACES]
    return contextlib.closing(over_http.HttpTransport(destination))


@contextlib.contextmanager
def serving(handle, tls=None):
    """Gives the port of a server that calls `handle(socket)` for each connection."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), lambda peer, *_: handle(peer)) as server:
        server.daemon_threads = True
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@contextlib.contextmanager
def scripted(*answers):
    """An answer is the pieces that are sent one by one, where None hangs up."""
    left, peers = list(answers), []

    def handle(peer):
        peers.append(peer)
        while left and peer.recv(1 << 16):
            for piece in left.pop(0):
                if piece is None:
                    return
                with contextlib.suppress(OSError):
                    peer.sendall(piece)
                time.sleep(0.02)

    with serving(handle) as port, transport_to(f"http://127.0.0.1:{port}") as transport:
        yield transport, peers


@pytest.mark.parametrize(
    ("pieces", "connections"),
    [
        ([sized(PARTLY)], 1),
        ([sized(PARTLY)[:9], sized(PARTLY)[9:-1], PARTLY[-1:]], 1),
        ([OK + b"Transfer-Encoding: chunked\r\n\r\n4\r\n" + PARTLY, b"\r\n0\r\n\r\n"], 1),
        ([b"HTTP/1.1 100 Continue\r\n\r\n", sized(PARTLY)], 1),
        ([sized(gzip.compress(PARTLY), b"Content-Encoding: gzip\r\n")], 1),
        ([sized(PARTLY, b"Connection: close\r\n"), None], 3),
        ([b"HTTP/1.0 200 OK\r\n\r\n", PARTLY, None], 3),
    ],
)
def test_each_answer_is_read_to_its_end_and_no_further(pieces, connections):
    with scripted(pieces, pieces, [EMPTY]) as (transport, peers):
        replies = [transport.send(BODY) for _ in range(3)]
    assert {each.verdict for each in replies} == {Verdict.ACCEPTED}
    assert [each.rejected for each in replies] == [3, 3, 0]
    assert len(peers) == connections


def test_answers_that_only_begin_alike_are_told_apart():
    head = sized(PARTLY)[:-1]
    with scripted([head, b"\x03"], [head, b"\x05"]) as (transport, _):
        assert [transport.send(BODY).rejected for _ in range(2)] == [3, 5]


def test_a_connection_that_the_receiver_has_closed_costs_no_attempt():
    with scripted([EMPTY, None], [EMPTY]) as (transport, peers):
        transport.send(BODY)
        eventually(lambda: peers[0].fileno() < 0)
        assert transport.send(BODY).verdict is Verdict.ACCEPTED


def test_an_answer_that_drips_ends_with_the_timeout(otlp_env):
    otlp_env(TIMEOUT=200)
    with scripted([OK, *[b"x"] * 500]) as (transport, _):
        assert transport.send(BODY).message == "no answer within 0.2 s"


def test_a_refusal_that_comes_before_the_request_is_read():
    refusal = b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n"
    with scripted([refusal, None]) as (transport, _):
        assert transport.send(Body([bytes(32 << 20)])).message == "HTTP 413"


def test_pieces_that_exceed_the_sockets_buffer_arrive_in_order():
    body = Body([b"a", memoryview(bytes(range(251)) * 50_000), b"b", memoryview(b"c" * 99)])
    with http_receiver() as receiver, transport_to(receiver.url) as transport:
        transport.send(body)
    assert receiver.accepted() == [bytes(body)]
    assert receiver.received[0].headers["host"] == receiver.url.removeprefix("http://")


@pytest.mark.parametrize("proxy_scheme", ["http", "https"])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_through_a_proxy(scheme, proxy_scheme, tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "authority")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority"))
    monkeypatch.setattr(over_http, "is_direct", lambda _url: False)
    heads = []

    def relay(client):
        heads.append(client.recv(1 << 16))
        with socket.create_connection(("127.0.0.1", port)) as server, contextlib.suppress(OSError):
            if heads[-1].startswith(b"CONNECT"):
                client.sendall(OK + b"\r\n")
            else:
                server.sendall(heads[-1])
            while data := (source := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                (server if source is client else client).sendall(data)

    with (
        http_receiver(tls=tls if scheme == "https" else None) as receiver,
        serving(relay, tls if proxy_scheme == "https" else None) as proxy_port,
    ):
        port = int(receiver.url.rpartition(":")[2])
        monkeypatch.setenv(f"{scheme}_proxy", f"{proxy_scheme}://me:p%40ss@127.0.0.1:{proxy_port}")
        with transport_to(receiver.url) as transport:
            assert [transport.send(BODY).verdict for _ in range(2)] == [Verdict.ACCEPTED] * 2
    (head,) = heads
    asked = f"CONNECT 127.0.0.1:{port} " if scheme == "https" else f"POST {receiver.url}/v1/traces "
    assert head.startswith(asked.encode())
    assert b"proxy-authorization: Basic " + base64.b64encode(b"me:p@ss") in head
    assert receiver.accepted() == [b"spans"] * 2
    if scheme == "https":
        assert "proxy-authorization" not in receiver.received[0].headers
