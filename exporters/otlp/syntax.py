"""OTLP's two encodings, for the few messages that are not encoded natively."""

import base64
import json
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from wavespan.exporters.wire import varint

from .body import Body, Piece

_ID_KEYS = ("traceId", "spanId", "parentSpanId", "profileId")
_LENGTH_DELIMITED = 2


class Syntax(Protocol):
    """Joins encoded messages without parsing them again. An encoding is a list of pieces."""

    is_json: bool

    def encode(self, message: Message) -> bytes:
        """A whole message."""

    def element(self, message: Message) -> bytes:
        """A span or metric, as the native encoder writes them: ready to follow another."""

    def span_name(self, name: str) -> bytes:
        """A span's name, as a fragment for the native encoder."""

    def span_attribute(self, key: str, value: object) -> bytes:
        """One of a span's attributes, as a fragment."""

    def attribute_key(self, key: str) -> bytes:
        """What precedes an attribute's value."""

    def scope(self, scope: bytes, items: str, elements: Sequence[Piece]) -> list[Piece]:
        """An element such as `ScopeSpans`, if `items` is `spans`."""

    def resource(self, resource: bytes, items: str, scopes: Sequence[Piece]) -> list[Piece]:
        """An element such as `ResourceSpans`."""

    def request(self, items: str, resources: Sequence[Piece]) -> Body:
        """A request, which is also a `TracesData` or `MetricsData`."""


def _field(number: int, pieces: Sequence[Piece]) -> list[Piece]:
    return [varint(number << 3 | _LENGTH_DELIMITED) + varint(sum(map(len, pieces))), *pieces]


class _Protobuf:
    """In every signal, field 1 describes a level and field 2 lists what is below it."""

    is_json = False

    def encode(self, message: Message) -> bytes:
        return message.SerializeToString()

    def element(self, message: Message) -> bytes:
        return b"".join(_field(2, [self.encode(message)]))

    def span_name(self, name: str) -> bytes:
        return self.encode(Span(name=name))

    def span_attribute(self, key: str, value: object) -> bytes:
        return self.encode(Span(attributes=[KeyValue(key=key, value=_any_value(value))]))

    def attribute_key(self, key: str) -> bytes:
        return self.encode(KeyValue(key=key))

    def scope(self, scope: bytes, items: str, elements: Sequence[Piece]) -> list[Piece]:
        return _field(2, [*_field(1, [scope]), *elements])

    def resource(self, resource: bytes, items: str, scopes: Sequence[Piece]) -> list[Piece]:
        return _field(1, [*_field(1, [resource]), *scopes])

    def request(self, items: str, resources: Sequence[Piece]) -> Body:
        return Body(resources)


def _with_hex_ids(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_hex_ids(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: base64.b64decode(item).hex() if key in _ID_KEYS else _with_hex_ids(item)
        for key, item in value.items()
    }


def _json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def _array(key: str, elements: Sequence[Piece]) -> list[Piece]:
    return [f'"{key}":['.encode(), elements[0][1:], *elements[1:], b"]}"]


class _Json:
    """Each element begins with a comma, which the first of an array loses."""

    is_json = True

    def encode(self, message: Message) -> bytes:
        return _json(_with_hex_ids(MessageToDict(message, use_integers_for_enums=True)))

    def element(self, message: Message) -> bytes:
        return b"," + self.encode(message)

    def span_name(self, name: str) -> bytes:
        return b',"name":' + _json(name)

    def span_attribute(self, key: str, value: object) -> bytes:
        return self.element(KeyValue(key=key, value=_any_value(value)))

    def attribute_key(self, key: str) -> bytes:
        return b',{"key":%b,"value":{' % _json(key)

    def scope(self, scope: bytes, items: str, elements: Sequence[Piece]) -> list[Piece]:
        return [b',{"scope":%b,' % scope, *_array(items, elements)]

    def resource(self, resource: bytes, items: str, scopes: Sequence[Piece]) -> list[Piece]:
        return [b',{"resource":%b,' % resource, *_array(f"scope{items.title()}", scopes)]

    def request(self, items: str, resources: Sequence[Piece]) -> Body:
        return Body([b"{", *_array(f"resource{items.title()}", resources)])


PROTOBUF: Syntax = _Protobuf()
JSON: Syntax = _Json()


def fitted(text: str, most_bytes: int = 1 << 12) -> str:
    """Text that protobuf takes, shortened if it must be."""
    encoded = text.encode(errors="backslashreplace")
    if len(encoded) <= most_bytes:
        return encoded.decode()
    return encoded[:most_bytes].decode(errors="ignore") + "…"


def _any_value(value: object) -> AnyValue:
    if isinstance(value, bool):
        return AnyValue(bool_value=value)
    if isinstance(value, int) and -(1 << 63) <= value < 1 << 63:
        return AnyValue(int_value=value)
    if isinstance(value, float):
        return AnyValue(double_value=value)
    return AnyValue(string_value=str(value))


def _fitted_value(value: object) -> object:
    return fitted(value) if isinstance(value, str) else value


def key_values(attributes: Mapping[str, object]) -> list[KeyValue]:
    """Attributes as messages. Those that are None or empty are left out."""
    return [
        KeyValue(key=fitted(key), value=_any_value(_fitted_value(value)))
        for key, value in attributes.items()
        if value is not None and value != ""
    ]
