"""What to send: the user's flags, joined with the standard variables that limit or sample it."""

import dataclasses
from dataclasses import dataclass

from .options import SendOptions, Signal
from .variables import Variables, variable

_ROOT_SAMPLERS = ("always_on", "always_off", "traceidratio")
_SAMPLERS = (*(f"parentbased_{name}" for name in _ROOT_SAMPLERS), *_ROOT_SAMPLERS)


def _limit(variables: Variables, default: int, *names: str, unit: str) -> int:
    value = variables.number(*names, wanted=f"a number of {unit}")
    return default if value is None else min(int(value), 1 << 30)


def _sampler(variables: Variables) -> tuple[float, bool]:
    """The share of traces to keep, and whether the application decides on its own traces."""
    name = variables.choice("OTEL_TRACES_SAMPLER", among=_SAMPLERS)
    ratio: float | None = None
    if name.endswith("traceidratio"):
        ratio = variables.number("OTEL_TRACES_SAMPLER_ARG", wanted="a number from 0 to 1", most=1)
    elif name.endswith("always_off"):
        ratio = 0.0
    return 1.0 if ratio is None else ratio, name.startswith("parentbased")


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
    exemplars: bool
    metric_interval_ns: int
    warnings: tuple[str, ...] = ()  # about variables that were ignored

    @classmethod
    def of(cls, options: SendOptions) -> "Policy":
        """Read the variables."""
        wanted = {
            Signal.TRACES: not options.metrics_only,
            Signal.METRICS: True,
            Signal.PROFILES: options.profiles,
        }
        variables = Variables()
        ratio, follows_parents = _sampler(variables)
        temporality = variables.choice(
            "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE",
            among=("cumulative", "delta", "lowmemory"),
        )
        exemplars = variables.choice(
            "OTEL_METRICS_EXEMPLAR_FILTER", among=("trace_based", "always_on", "always_off")
        )
        interval_ms = _limit(variables, 0, "OTEL_METRIC_EXPORT_INTERVAL", unit="milliseconds")
        return cls(
            signals=frozenset(signal for signal in Signal if wanted[signal]),
            request_bytes=options.request_bytes,
            min_span_ns=options.min_span_ns,
            sample_ratio=ratio if options.sample_ratio is None else options.sample_ratio,
            keeps_parented=follows_parents and options.sample_ratio is None,
            drops_unsampled=follows_parents,
            command_line=options.command_line,
            attribute_count=_limit(
                variables,
                128,
                "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT",
                "OTEL_ATTRIBUTE_COUNT_LIMIT",
                unit="attributes",
            ),
            attribute_length=_limit(
                variables,
                1 << 30,
                "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT",
                "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT",
                unit="characters",
            ),
            delta_metrics=temporality != "cumulative",
            exemplars=exemplars != "always_off",
            metric_interval_ns=(interval_ms or 10_000) * 10**6,
            warnings=tuple(variables.warnings),
        )

    def for_network(self) -> "Policy":
        """This policy less the signals that the variables turn off. Files ignore those."""
        variables = Variables()
        off = {
            signal
            for signal in self.signals
            if variables.is_true("OTEL_SDK_DISABLED")
            or variable(f"OTEL_{signal.name}_EXPORTER")[1].lower() == "none"
        }
        warnings = (*self.warnings, *variables.warnings)
        return dataclasses.replace(self, signals=self.signals - off, warnings=warnings)

    @property
    def thins_spans(self) -> bool:
        """Whether spans are left out, so that metrics must speak for them."""
        return Signal.TRACES not in self.signals or self.min_span_ns > 0 or self.sample_ratio < 1

    @property
    def text_bytes(self) -> int:
        """The longest name or value. A span has a few, and must fit into a request."""
        return min(1 << 16, self.request_bytes // 8)
