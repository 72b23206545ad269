"""The flags of every verb that sends. Importing this loads nothing heavy."""

import enum
from dataclasses import dataclass, field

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
