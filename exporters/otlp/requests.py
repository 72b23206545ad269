"""Packs encoded spans or metrics into requests of a bounded, uncompressed size."""

from collections.abc import Callable
from typing import NamedTuple

from google.protobuf.message import Message

from .body import Body, Piece
from .syntax import Syntax

_FRAMING_BYTES = 96  # around a resource and a scope, in either syntax


class ExportRequest(NamedTuple):
    """An export request, and the number of spans, points or profiles in it."""

    body: Body
    items: int


def discard(_request: ExportRequest) -> None:
    """Takes the requests of a signal that is only to be counted."""


class Origin(NamedTuple):
    """An encoded resource and scope."""

    resource: bytes
    scope: bytes


class RequestPacker:
    """Collects elements under their origins, and hands on each request when it is full."""

    def __init__(
        self, items: str, syntax: Syntax, most_bytes: int, take: Callable[[ExportRequest], None]
    ) -> None:
        """`items` is `spans` or `metrics`."""
        self.syntax = syntax
        self.discards = take is discard  # so encoding can be skipped
        self._items = items
        self._most_bytes = most_bytes
        self._take = take
        self._elements: dict[bytes, dict[bytes, list[Piece]]] = {}
        self._bytes = 0
        self._count = 0

    def room(self, origin: Origin) -> int:
        """Bytes of elements that the current request still takes."""
        return self._most_bytes - self._bytes - self._header_bytes(origin)

    def add(self, origin: Origin, elements: Piece, count: int) -> None:
        """Add elements that stay together. If they exceed a request, they get their own."""
        if len(elements) > self.room(origin):
            self.flush()
        self._bytes += self._header_bytes(origin) + len(elements)
        self._count += count
        self._elements.setdefault(origin.resource, {}).setdefault(origin.scope, []).append(elements)

    def add_message(self, origin: Origin, message: Message, count: int = 1) -> None:
        """Add a span, or a metric with `count` points."""
        self.add(origin, self.syntax.element(message), count)

    def flush(self) -> None:
        """Hand on the current request, unless it is empty."""
        if not self._elements:
            return
        syntax, items = self.syntax, self._items
        resources = []
        for resource, scopes in self._elements.items():
            pieces = [
                piece for scope in scopes for piece in syntax.scope(scope, items, scopes[scope])
            ]
            resources += syntax.resource(resource, items, pieces)
        request = ExportRequest(syntax.request(items, resources), self._count)
        self._elements, self._bytes, self._count = {}, 0, 0
        self._take(request)

    def _header_bytes(self, origin: Origin) -> int:
        scopes = self._elements.get(origin.resource)
        if scopes is None:
            return _FRAMING_BYTES + len(origin.resource) + len(origin.scope)
        return 0 if origin.scope in scopes else _FRAMING_BYTES + len(origin.scope)
