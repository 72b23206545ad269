"""What to send: the user's flags, and the standard variables that limit or sample it."""

import dataclasses
import enum
import math
import os
from dataclasses import dataclass, field

from wavespan.schemas.errors import InputError

PROTOCOLS = ("http/protobuf", "grpc", "http/json")
REQUEST_BYTES = 1_000_000  # passes nginx's default limit, and gRPC's 4 MiB with room to spare


class Signal(enum.Enum):
    """A kind of telemetry. Each has its own endpoint and settings."""

    TRACES = "traces"
    METRICS = "metrics"
    PROFILES = "profiles"

    @property
    def items(self) -> str:
        """What its requests hold, in the plural."""
        return {"traces": "spans", "metrics": "data points", "profiles": "profiles"}[self.value]


@dataclass(frozen=True)
class SendOptions:
    """The flags of `send`. Where one is None, the standard variable holds."""

    endpoint: str | None = field(default=None, repr=False)
    protocol: str | None = None
    headers: tuple[str, ...] = field(default=(), repr=False)  # each `name=value`
    request_bytes: int = REQUEST_BYTES
    min_span_ns: int = 0
    sample_ratio: float | None = None
    metrics_only: bool = False
    profiles: bool = False
    command_line: bool = False


def variable(*names: str) -> tuple[str, str]:
    """The name and value of the first of these variables that is set. Empty means unset."""
    for name in names:
        if value := os.environ.get(name, "").strip():
            return name, value
    return names[-1], ""


def number(*names: str, most: float = math.inf) -> float | None:
    """The first of these variables that is set, as a number from 0 to `most`."""
    name, text = variable(*names)
    if not text:
        return None
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not (math.isfinite(value) and 0 <= value <= most):
        wanted = "0 or more" if most == math.inf else f"from 0 to {most:g}"
        raise InputError(f"{name} is {text!r}. Set it to a number, {wanted}.")
    return value


def is_true(*names: str) -> bool:
    """OpenTelemetry knows no other spelling than `true`."""
    return variable(*names)[1].lower() == "true"


def _limit(default: int, *names: str) -> int:
    value = number(*names)
    return default if value is None else min(int(value), 1 << 30)


def _sampler() -> tuple[float, bool]:
    """The share of traces to keep, and whether the application decides on its own traces."""
    name = variable("OTEL_TRACES_SAMPLER")[1].lower()
    ratio: float | None = None
    if name.endswith("traceidratio"):
        ratio = number("OTEL_TRACES_SAMPLER_ARG", most=1)
    elif name.endswith("always_off"):
        ratio = 0.0
    return 1.0 if ratio is None else ratio, not name or name.startswith("parentbased")


@dataclass(frozen=True)
class Policy:
    """The flags and variables that decide what requests hold."""

    signals: frozenset[Signal]
    request_bytes: int
    min_span_ns: int
    sample_ratio: float
    keeps_parented: bool  # the application has sampled its own traces already
    drops_unsampled: bool  # what was launched under a span that the application does not send
    command_line: bool
    attribute_count: int
    attribute_length: int  # in characters
    delta_metrics: bool
    metric_interval_ns: int

    @classmethod
    def of(cls, options: SendOptions) -> "Policy":
        """Read the variables, and refuse those that make no sense."""
        wanted = {
            Signal.TRACES: not options.metrics_only,
            Signal.METRICS: True,
            Signal.PROFILES: options.profiles,
        }
        ratio, follows_parents = _sampler()
        temporality = variable("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE")[1].lower()
        return cls(
            signals=frozenset(signal for signal in Signal if wanted[signal]),
            request_bytes=options.request_bytes,
            min_span_ns=options.min_span_ns,
            sample_ratio=ratio if options.sample_ratio is None else options.sample_ratio,
            keeps_parented=follows_parents and options.sample_ratio is None,
            drops_unsampled=follows_parents,
            command_line=options.command_line,
            attribute_count=_limit(
                128, "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_COUNT_LIMIT"
            ),
            attribute_length=_limit(
                1 << 30,
                "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT",
                "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT",
            ),
            delta_metrics=temporality in ("delta", "lowmemory"),
            metric_interval_ns=(_limit(0, "OTEL_METRIC_EXPORT_INTERVAL") or 10_000) * 10**6,
        )

    def for_network(self) -> "Policy":
        """This policy less the signals that the variables turn off. Files ignore those."""
        off = {
            signal
            for signal in self.signals
            if is_true("OTEL_SDK_DISABLED")
            or variable(f"OTEL_{signal.name}_EXPORTER")[1].lower() == "none"
        }
        return dataclasses.replace(self, signals=self.signals - off)

    @property
    def thins_spans(self) -> bool:
        """Whether spans are left out, so that metrics must speak for them."""
        return Signal.TRACES not in self.signals or self.min_span_ns > 0 or self.sample_ratio < 1

    @property
    def text_bytes(self) -> int:
        """The longest name or value. A span has a few, and must fit into a request."""
        return min(1 << 16, self.request_bytes // 8)
