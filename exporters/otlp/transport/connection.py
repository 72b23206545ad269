"""One kept HTTP connection. urllib3 opens it and `http.client` parses the answers.

If `http.client` also sent each request and parsed each answer, sending a trace would take about
a sixth more CPU. With urllib3's pools it would take more still.
"""

import contextlib
import http.client
import io
import math
import socket
import time
import zlib
from collections.abc import Sequence
from email.message import Message
from typing import Any, NamedTuple

from urllib3.connection import HTTPConnection

from ..body import Piece
from .reply import MAX_REPLY_BYTES

_READ_BYTES = 1 << 14  # a whole TLS record


class HttpAnswer(NamedTuple):
    """With as much of its body as came in time: the status has settled the request's fate."""

    status: int
    headers: Message
    body: bytes


class _Incoming(io.RawIOBase):
    """What `HTTPResponse` takes for a socket: bytes that have come, and then further ones."""

    def __init__(self, first: bytes, connection: "KeptConnection") -> None:
        self.needed_more = False
        self._unread, self._connection = first, connection

    def makefile(self, _mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._unread:
            self.needed_more, self._unread = True, self._connection.receive()
        given, self._unread = self._unread[: len(buffer)], self._unread[len(buffer) :]
        buffer[: len(given)] = given
        return len(given)


def _body_of(response: http.client.HTTPResponse) -> tuple[bytes, bool]:
    """As much as can be read, and whether that is all."""
    body, is_whole = b"", False
    with contextlib.suppress(http.client.HTTPException, OSError, ValueError):
        while len(body) < MAX_REPLY_BYTES and (piece := response.read1(1 << 16)):
            body += piece
        is_whole = len(body) < MAX_REPLY_BYTES and not response.length
    if response.getheader("content-encoding") == "gzip":
        with contextlib.suppress(zlib.error):
            body = zlib.decompressobj(wbits=31).decompress(body, MAX_REPLY_BYTES)
    return body, is_whole


class KeptConnection:
    """Used by one thread at a time. It connects at its first request."""

    def __init__(self, connection: HTTPConnection) -> None:
        self._connection = connection
        self._deadline = 0.0  # on the monotonic clock
        self._last: tuple[bytes, HttpAnswer] | None = None  # that came in one piece

    @property
    def is_open(self) -> bool:
        """False once either side has closed it."""
        return self._connection.is_connected

    def exchange(self, request: Sequence[Piece], deadline: float) -> HttpAnswer:
        """Send a request's bytes, and read the answer."""
        self._deadline = deadline
        if self._connection.is_closed:
            self._connection.connect()
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # it may have said why
            self._send(list(request))
        first = self.receive()
        if self._last and self._last[0] == first:  # mostly only the date changes
            return self._last[1]
        incoming: Any = _Incoming(first, self)
        with http.client.HTTPResponse(incoming, method="POST") as response:
            response.begin()
            body, is_whole = _body_of(response)
        answer = HttpAnswer(response.status, response.headers, body)
        if response.will_close or not is_whole:
            self.close()
        elif not incoming.needed_more:
            self._last = first, answer
        return answer

    def receive(self) -> bytes:
        """The next bytes, or none at the end."""
        return bytes(self._socket().recv(_READ_BYTES))

    def close(self) -> None:
        """Hang up."""
        self._connection.close()

    def _socket(self) -> Any:
        """With the time that is left, in tenths of a second, as each change is a system call."""
        left_s = math.ceil((self._deadline - time.monotonic()) * 10) / 10
        if left_s <= 0:
            raise TimeoutError
        own: Any = self._connection.sock
        if own.gettimeout() != left_s:
            own.settimeout(left_s)
        return own

    def _send(self, pieces: list[Piece]) -> None:
        if type(self._connection.sock) is not socket.socket:  # TLS cannot gather pieces
            self._socket().sendall(b"".join(pieces))
            return
        while pieces:
            sent = self._socket().sendmsg(pieces)
            while pieces and sent >= len(pieces[0]):
                sent -= len(pieces.pop(0))
            if sent:
                pieces[0] = memoryview(pieces[0])[sent:]
