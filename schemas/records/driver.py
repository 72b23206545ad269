"""What the kernel driver reports."""

from dataclasses import dataclass

from ..fields import F64, I32, U32, U64, Category, Choice, Event, Text, Time, Track


class KfdEventType(Choice):
    """What the driver reported."""

    UNKNOWN = 0
    PAGE_MIGRATION = 1
    PAGE_FAULT = 2
    QUEUE_EVICTION = 3
    QUEUE_RESCHEDULED = 4
    UNMAP = 5
    EVENTS_DROPPED = 6
    VM_FAULT = 7
    THERMAL_THROTTLE = 8
    RESET_BEGIN = 9
    RESET_END = 10
    PROCESS_START = 11
    PROCESS_END = 12


class Pairing(Choice):
    """Whether both halves of an event were seen."""

    WHOLE = 0
    NO_END = 1
    NO_START = 2


@dataclass(slots=True, eq=False, repr=False)
class KfdEvent(Event):
    """A driver event. An instant, or one half without the other, has `end` equal to `start`.

    One that was under way when its process was killed runs to the capture's last time.
    """

    KIND = 52
    CATEGORY = Category.called("kfd")
    NAMED_BY = "event"
    TRACK = Track("agent", "driver")

    start: Time = 0
    end: Time = 0
    id: U64 = 0
    address: U64 = 0  # in bytes
    bytes: U64 = 0
    trigger: Text = ""  # such as `prefetch` or `write`
    detail: Text = ""
    agent: U32 = 0  # that reported it
    source: U32 = 0  # agent; 0 is host memory
    destination: U32 = 0  # agent; 0 is host memory
    error: I32 = 0  # negative errno
    event: KfdEventType = KfdEventType.UNKNOWN
    pairing: Pairing = Pairing.WHOLE


class Metric(Choice):
    """What was read from a GPU. Shares run from 0 to 1; the rest are in bytes, W, °C and Hz."""

    UNKNOWN = 0
    BUSY = 1
    MEMORY_BUSY = 2
    VRAM_USED = 3
    VRAM_TOTAL = 4
    GTT_USED = 5
    GTT_TOTAL = 6
    POWER = 7
    POWER_CAP = 8
    TEMPERATURE_EDGE = 9
    TEMPERATURE_JUNCTION = 10
    TEMPERATURE_MEMORY = 11
    SHADER_CLOCK = 12
    MEMORY_CLOCK = 13


@dataclass(slots=True, eq=False, repr=False)
class Telemetry(Event):
    """One reading of a GPU's sensor."""

    KIND = 53
    CATEGORY = Category.called("telemetry")
    NAMED_BY = "metric"
    TRACK = None

    start: Time = 0
    value: F64 = 0.0
    agent: U32 = 0
    metric: Metric = Metric.UNKNOWN
