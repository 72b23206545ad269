"""Where and how each signal is sent, from the flags and the `OTEL_EXPORTER_OTLP_*` variables."""

import base64
import dataclasses
import importlib.util
import os
import re
from dataclasses import dataclass, field
from urllib.parse import SplitResult, unquote, urlsplit

from wavespan.schemas.errors import InputError

from .options import PROTOCOLS, SendOptions, Signal
from .policy import Policy
from .variables import Variables, variable

_PREFIX = "OTEL_EXPORTER_OTLP_"
_PATHS = {
    Signal.TRACES: "/v1/traces",
    Signal.METRICS: "/v1/metrics",
    Signal.PROFILES: "/v1development/profiles",
}
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9a-z]+")
_GRPC_HEADER_NAME = re.compile(r"[-_.0-9a-z]+(?<!-bin)")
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


@dataclass(frozen=True)
class Routes:
    """All the settings for sending."""

    policy: Policy  # its signals are those that have a destination
    destinations: dict[Signal, Destination]  # spans first
    notes: list[str]
    faults: list[str]  # of the environment; each keeps a signal from being sent

    @classmethod
    def of(cls, options: SendOptions, policy: Policy | None = None) -> "Routes":
        """Only a bad flag raises `InputError`."""
        _check_flags(options)
        policy = policy or Policy.of(options).for_network()
        variables, faults = Variables(), list[str]()
        found, unaddressed = dict[Signal, Destination](), list[str]()
        for signal in (signal for signal in Signal if signal in policy.signals):
            if _may_go(signal, options, policy):
                try:
                    found[signal] = _destination(signal, options, variables)
                except InputError as error:
                    faults.append(str(error))
            else:
                unaddressed.append(
                    f"No {signal.items} are sent, since only another signal has an endpoint. "
                    f"Set {' or '.join(_names(signal, 'ENDPOINT'))}."
                )
        notes = [*policy.warnings, *variables.warnings]
        (notes if found else faults).extend(unaddressed)
        if not policy.signals:
            notes.append("OTEL_* variables turn sending off, so nothing is sent.")
        policy = dataclasses.replace(policy, signals=frozenset(found))
        return cls(policy, found, notes, list(dict.fromkeys(faults)))

    def checked(self) -> "Routes":
        """For the verbs whose only job is to send: a fault raises `InputError`."""
        if self.faults:
            raise InputError(self.faults[0])
        return self


def destinations(options: SendOptions, policy: Policy) -> dict[Signal, Destination]:
    """A destination for each signal that is to be sent, or else `InputError`."""
    return Routes.of(options, policy).checked().destinations


def _names(signal: Signal, setting: str) -> tuple[str, str]:
    return f"{_PREFIX}{signal.name}_{setting}", f"{_PREFIX}{setting}"


def _may_go(signal: Signal, options: SendOptions, policy: Policy) -> bool:
    """Whoever names one signal's endpoint does not mean credentials to go to the default one."""
    if options.endpoint or variable(*_names(signal, "ENDPOINT"))[1]:
        return True
    others = [each.name for each in Signal] + ["LOGS"]
    if not variable(*(f"{_PREFIX}{name}_ENDPOINT" for name in others))[1]:
        return True
    secrets = (*_names(signal, "HEADERS"), *_names(signal, "CLIENT_CERTIFICATE"))
    if options.headers or variable(*secrets)[1]:
        return False
    # Nor the rest, if the spans go elsewhere.
    return not (Signal.TRACES in policy.signals and variable(f"{_PREFIX}TRACES_ENDPOINT")[1])


def _check_flags(options: SendOptions) -> None:
    protocol = options.protocol
    if options.endpoint:
        text = options.endpoint.strip()
        protocol = _protocol(Signal.TRACES, "--endpoint", text, protocol, Variables())
        _url(Signal.TRACES, "--endpoint", text, protocol, Variables())
    if options.protocol == "grpc" or _is_grpc(options.endpoint or ""):
        _require_grpc()
    _flagged_headers(options.headers, protocol)


def _require_grpc() -> None:
    if importlib.util.find_spec("grpc") is None:
        raise InputError(
            "gRPC needs the grpcio package. "
            "Run `pip install 'wavespan[grpc]'`, or use --protocol http/protobuf."
        )


def _file(signal: Signal, setting: str) -> str | None:
    name, path = variable(*_names(signal, setting))
    if path and not (os.path.isfile(path) and os.access(path, os.R_OK)):
        raise InputError(f"cannot read {path}, which {name} names. Set it to a PEM file.")
    return path or None


def _destination(signal: Signal, options: SendOptions, variables: Variables) -> Destination:
    origin, text = variable(*_names(signal, "ENDPOINT"))
    if options.endpoint:
        origin, text = "--endpoint", options.endpoint.strip()
    protocol = _protocol(signal, origin, text, options.protocol, variables)
    if protocol == "grpc":
        _require_grpc()
    url = _url(signal, origin, text, protocol, variables)
    headers = _listed_headers(signal, protocol, variables)
    headers |= _flagged_headers(options.headers, protocol)
    if url.username is not None:
        pair = unquote(f"{url.username}:{url.password or ''}").encode(errors="replace")
        headers.setdefault("authorization", f"Basic {base64.b64encode(pair).decode()}")
    client_certificate, client_key = (
        _file(signal, "CLIENT_CERTIFICATE"),
        _file(signal, "CLIENT_KEY"),
    )
    if client_key and not client_certificate:
        raise InputError(f"a client key needs its certificate. Set {_PREFIX}CLIENT_CERTIFICATE.")
    return Destination(
        signal=signal,
        protocol=protocol,
        url=url._replace(netloc=url.netloc.rpartition("@")[2]),
        headers=headers,
        timeout_s=_timeout_s(signal, variables),
        gzip=variables.choice(*_names(signal, "COMPRESSION"), among=("none", "gzip")) == "gzip",
        certificate=_file(signal, "CERTIFICATE"),
        client_certificate=client_certificate,
        client_key=client_key,
    )


def _timeout_s(signal: Signal, variables: Variables) -> float:
    names = _names(signal, "TIMEOUT")
    timeout_ms = variables.number(*names, wanted="a number of milliseconds")
    if timeout_ms is None:
        return 10
    if 0 < timeout_ms < 1000:
        variables.warn(
            f"{variable(*names)[0]} allows each request only {timeout_ms:g} ms. The variable is in "
            "milliseconds, although Python's SDK reads it as seconds."
        )
    return min(timeout_ms / 1000 or 86_400, 86_400)  # 0 means no limit


def _is_grpc(endpoint: str) -> bool:
    return endpoint.strip().lower().startswith("grpc://")


def _protocol(
    signal: Signal, origin: str, endpoint: str, flag: str | None, variables: Variables
) -> str:
    if not _is_grpc(endpoint):
        return flag or variables.choice(*_names(signal, "PROTOCOL"), among=PROTOCOLS)
    if flag not in (None, "grpc"):
        raise InputError(f"{origin} begins with grpc://. Change it, or leave out --protocol.")
    return "grpc"


def _url(
    signal: Signal, origin: str, text: str, protocol: str, variables: Variables
) -> SplitResult:
    example = f"http://localhost:{4317 if protocol == 'grpc' else 4318}"
    text = text or example
    if protocol == "grpc" and ("://" not in text or _is_grpc(text)):
        scheme = "http" if variables.is_true(*_names(signal, "INSECURE")) else "https"
        text = f"{scheme}://{text.split('://', 1)[-1]}"
    try:
        url = urlsplit(text)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable or " " in text or not text.isprintable():
        raise InputError(f"{origin} is not an http, https or grpc URL. Give one such as {example}.")
    if protocol == "grpc":
        return url._replace(path="")
    if origin == _names(signal, "ENDPOINT")[0]:
        return url._replace(path=url.path or "/")
    base = url.path.rstrip("/")
    if origin == "--endpoint":
        base = base.removesuffix(_PATHS[Signal.TRACES])  # a common slip, with only one meaning
    return url._replace(path=base + _PATHS[signal])


def _header(origin: str, pair: str, protocol: str | None) -> tuple[str, str]:
    name, equals, value = (part.strip() for part in pair.partition("="))
    if not (equals and _HEADER_NAME.fullmatch(name.lower()) and _HEADER_VALUE.fullmatch(value)):
        raise InputError(
            f"{origin} has an entry that is not `name=value` in printable ASCII. "
            "Correct it; it is not shown here, as it may be a secret."
        )
    if protocol == "grpc" and ("\t" in value or not _GRPC_HEADER_NAME.fullmatch(name.lower())):
        raise InputError(
            f"{origin} has an entry that gRPC does not take. A name may have only letters, digits, "
            "`-`, `_` and `.`, and must not end in `-bin`. A value may have no tab."
        )
    return name.lower(), value


def _flagged_headers(flags: tuple[str, ...], protocol: str | None) -> dict[str, str]:
    return dict(_header("--header", flag, protocol) for flag in flags)


def _listed_headers(signal: Signal, protocol: str, variables: Variables) -> dict[str, str]:
    origin, listed = variable(*_names(signal, "HEADERS"))
    headers: dict[str, str] = {}
    for pair in filter(str.strip, listed.split(",")):
        try:
            headers.update([_header(origin, unquote(pair), protocol)])
        except InputError as error:
            variables.warn(f"{error} That entry is ignored.")
    return headers
