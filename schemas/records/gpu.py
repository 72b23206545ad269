"""Work on the GPU."""

from dataclasses import dataclass
from typing import ClassVar

from ..fields import F64, U8, U16, U32, U64, Category, Choice, Event, Time, Track


class Direction(Choice):
    """Where a copy reads and writes."""

    UNKNOWN = 0
    HOST_TO_HOST = 1
    HOST_TO_DEVICE = 2
    DEVICE_TO_HOST = 3
    DEVICE_TO_DEVICE = 4
    FILL = 5


@dataclass(slots=True, eq=False, repr=False)
class Dispatch(Event):
    """One execution of a kernel."""

    KIND = 32
    CATEGORY = Category.called("kernel")
    NAMED_BY = "kernel"
    TRACK: ClassVar[Track | None] = Track("queue")

    start: Time = 0
    end: Time = 0
    id: U64 = 0
    correlation: U64 = 0  # of the call that launched it
    collective: U64 = 0  # correlation of the collective that it carries out
    launch: Time = 0  # when that call began, or else when it was submitted; 0 if unknown
    trace_high: U64 = 0  # W3C trace id at launch: its first 8 bytes, as a big-endian number
    trace_low: U64 = 0  # its last 8 bytes
    parent_span: U64 = 0  # W3C span id at launch
    kernel: U32 = 0
    queue: U32 = 0
    thread: U32 = 0  # that launched it
    stream: U32 = 0
    ordinal: U32 = 0  # its place among its call's `operations`, from 1; 0 if it has no arrow
    grid_x: U32 = 0  # in work-items
    grid_y: U32 = 0
    grid_z: U32 = 0
    lds: U32 = 0  # bytes per workgroup, dynamic ones included
    scratch: U32 = 0  # bytes per work-item
    workgroup_x: U16 = 0
    workgroup_y: U16 = 0
    workgroup_z: U16 = 0
    direction: Direction = Direction.UNKNOWN  # of the call, if that copies or fills
    call_bytes: U64 = 0  # of that whole call, and so the same in each of its kernels; 0 if unknown
    stack: U32 = 0  # from which it was launched; 0 without `--stacks`
    perhaps_ended: U8 = 0  # 1 only in an `unfinished` from before the recording, if that is unknown


@dataclass(slots=True, eq=False, repr=False)
class Unfinished(Dispatch):
    """A dispatch still in flight: it runs from its submission to the capture's last time.

    One without a `launch` is older than the recording, and its `start` is when it was found.
    """

    KIND = 33


@dataclass(slots=True, eq=False, repr=False)
class Untimed(Dispatch):
    """A dispatch whose input gives no times. `start` and `end` are 0."""

    KIND = 34
    TRACK = None


@dataclass(slots=True, eq=False, repr=False)
class Copy(Event):
    """A memory copy or fill that did not run as a kernel."""

    KIND = 35
    CATEGORY = Category(
        tuple("fill" if n == Direction.FILL else "copy" for n in range(256)), "direction", ("copy",)
    )
    NAMED_BY = "direction"
    TRACK = Track("agent", "copies")

    start: Time = 0
    end: Time = 0
    id: U64 = 0
    correlation: U64 = 0  # of the call that caused it
    launch: Time = 0  # when that call began, or else when it was submitted; 0 if unknown
    trace_high: U64 = 0  # as in `dispatch`
    trace_low: U64 = 0
    parent_span: U64 = 0
    bytes: U64 = 0  # 0 if unknown
    agent: U32 = 0  # under which it is shown: the GPU involved, or the source if both are
    source: U32 = 0  # agent
    destination: U32 = 0  # agent
    thread: U32 = 0
    stream: U32 = 0
    ordinal: U32 = 0  # as in `dispatch`
    direction: Direction = Direction.UNKNOWN


@dataclass(slots=True, eq=False, repr=False)
class CounterValue(Event):
    """A hardware counter's value for one dispatch."""

    KIND = 36
    CATEGORY = Category.called("counter")
    NAMED_BY = "name"
    TRACK = None

    start: Time = 0  # the dispatch's; 0 if it is untimed
    end: Time = 0
    dispatch: U64 = 0
    value: F64 = 0.0  # where the input has one per hardware instance, their sum is meant
    name: U32 = 0
    kernel: U32 = 0
    agent: U32 = 0
    derived: U8 = 0  # 1 for a metric that a stage added; such rows are never stored
    largest: F64 = 0.0  # the value of the largest hardware instance; 0 if unknown
    weight: F64 = 0.0  # of a derived ratio in a mean: its denominator; else 0


@dataclass(slots=True, eq=False, repr=False)
class CounterSample(Event):
    """What a hardware counter counted on a whole GPU, between two reads."""

    KIND = 37
    CATEGORY = Category.called("counter_sample")
    NAMED_BY = "name"
    TRACK = None

    start: Time = 0  # the same, like `end`, for all counters of one interval
    end: Time = 0
    value: F64 = 0.0  # the increase, summed over all hardware instances
    largest: F64 = 0.0  # the increase of the largest instance; 0 for a derived metric
    weight: F64 = 0.0  # as in `counter_value`
    name: U32 = 0
    agent: U32 = 0
    derived: U8 = 0  # as in `counter_value`
