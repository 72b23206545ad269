"""Where and how each signal is sent, from the flags and the `OTEL_EXPORTER_OTLP_*` variables."""

import base64
import importlib.util
import os
import re
from dataclasses import dataclass, field
from urllib.parse import SplitResult, unquote, urlsplit

from wavespan.schemas.errors import InputError

from .options import PROTOCOLS, Policy, SendOptions, Signal, is_true, number, variable

_PREFIX = "OTEL_EXPORTER_OTLP_"
_PATHS = {
    Signal.TRACES: "/v1/traces",
    Signal.METRICS: "/v1/metrics",
    Signal.PROFILES: "/v1development/profiles",
}
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9a-z]+")
_HEADER_VALUE = re.compile(r"[\t -~]*")


@dataclass(frozen=True)
class Destination:
    """One signal's receiver."""

    signal: Signal
    protocol: str
    url: SplitResult = field(repr=False)  # without user and password; its query may be a secret
    headers: dict[str, str] = field(repr=False)
    timeout_s: float
    gzip: bool
    certificate: str | None  # these three are paths of PEM files
    client_certificate: str | None
    client_key: str | None

    def __str__(self) -> str:
        return self.url._replace(query="", fragment="").geturl()

    def without_secrets(self, text: str) -> str:
        """A receiver's or a library's words, which may quote what was sent."""
        words = [word for value in self.headers.values() for word in (value, *value.split()[1:])]
        for secret in (*words, self.url.query):
            if len(secret) >= 4:
                text = text.replace(secret, "***")
        return text


def destinations(options: SendOptions, policy: Policy) -> dict[Signal, Destination]:
    """A destination for each signal that is to be sent, bar metrics where only spans have one."""
    signals = [signal for signal in Signal if signal in policy.signals]
    general = options.endpoint or variable(f"{_PREFIX}ENDPOINT")[1]
    # Whoever names only the spans' endpoint does not mean metrics and headers to go to localhost.
    if not general and Signal.TRACES in signals and variable(f"{_PREFIX}TRACES_ENDPOINT")[1]:
        signals = [
            signal
            for signal in signals
            if signal is not Signal.METRICS or variable(f"{_PREFIX}METRICS_ENDPOINT")[1]
        ]
    return {signal: _destination(signal, options) for signal in signals}


def _names(signal: Signal, setting: str) -> tuple[str, str]:
    return f"{_PREFIX}{signal.name}_{setting}", f"{_PREFIX}{setting}"


def _choice(signal: Signal, setting: str, choices: tuple[str, ...]) -> str:
    name, value = variable(*_names(signal, setting))
    if value and value.lower() not in choices:
        raise InputError(f"{name} is {value!r}. Set it to one of {', '.join(choices)}.")
    return value.lower() or choices[0]


def _file(signal: Signal, setting: str) -> str | None:
    name, path = variable(*_names(signal, setting))
    if path and not (os.path.isfile(path) and os.access(path, os.R_OK)):
        raise InputError(f"cannot read {path}, which {name} names. Set it to a PEM file.")
    return path or None


def _destination(signal: Signal, options: SendOptions) -> Destination:
    protocol = options.protocol or _choice(signal, "PROTOCOL", PROTOCOLS)
    if protocol == "grpc" and importlib.util.find_spec("grpc") is None:
        raise InputError(
            "gRPC needs the grpcio package. "
            "Run `pip install 'wavespan[grpc]'`, or use --protocol http/protobuf."
        )
    url = _url(signal, options.endpoint, protocol)
    headers = _headers(signal, options.headers)
    if url.username is not None:
        pair = unquote(f"{url.username}:{url.password or ''}").encode(errors="replace")
        headers.setdefault("authorization", f"Basic {base64.b64encode(pair).decode()}")
    client_certificate, client_key = (
        _file(signal, "CLIENT_CERTIFICATE"),
        _file(signal, "CLIENT_KEY"),
    )
    if client_key and not client_certificate:
        raise InputError(f"a client key needs its certificate. Set {_PREFIX}CLIENT_CERTIFICATE.")
    timeout_ms = number(*_names(signal, "TIMEOUT"))
    if timeout_ms is None:
        timeout_ms = 10_000
    return Destination(
        signal=signal,
        protocol=protocol,
        url=url._replace(netloc=url.netloc.rpartition("@")[2]),
        headers=headers,
        timeout_s=min(timeout_ms / 1000 or 86_400, 86_400),  # 0 means no limit
        gzip=_choice(signal, "COMPRESSION", ("none", "gzip")) == "gzip",
        certificate=_file(signal, "CERTIFICATE"),
        client_certificate=client_certificate,
        client_key=client_key,
    )


def _url(signal: Signal, endpoint: str | None, protocol: str) -> SplitResult:
    own, general = _names(signal, "ENDPOINT")
    origin, text = ("--endpoint", endpoint.strip()) if endpoint else variable(own, general)
    example = f"http://localhost:{4317 if protocol == 'grpc' else 4318}"
    text = text or example
    if "://" not in text and protocol == "grpc":
        text = ("http://" if is_true(*_names(signal, "INSECURE")) else "https://") + text
    try:
        url = urlsplit(text)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"\s", text):
        raise InputError(f"{origin} is not an http or https URL. Give one such as {example}.")
    if protocol == "grpc":
        return url._replace(path="")
    if origin == own:
        return url._replace(path=url.path or "/")
    base = url.path.rstrip("/")
    if origin == "--endpoint":
        base = base.removesuffix(_PATHS[Signal.TRACES])  # a common slip, with only one meaning
    return url._replace(path=base + _PATHS[signal])


def _headers(signal: Signal, flags: tuple[str, ...]) -> dict[str, str]:
    origin, listed = variable(*_names(signal, "HEADERS"))
    pairs = [(origin, unquote(pair)) for pair in listed.split(",") if pair.strip()]
    headers = {}
    for origin, pair in (*pairs, *(("--header", flag) for flag in flags)):
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (equals and _HEADER_NAME.fullmatch(name.lower()) and _HEADER_VALUE.fullmatch(value)):
            raise InputError(
                f"{origin} has an entry that is not `name=value` in printable ASCII. "
                "Correct it; it is not shown here, as it may be a secret."
            )
        headers[name.lower()] = value
    return headers
