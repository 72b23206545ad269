"""Spans that stages compute from the stored ones."""

from dataclasses import dataclass

from ..fields import U16, U32, U64, Category, Event, Text, Time, Track


@dataclass(slots=True, eq=False, repr=False)
class Busy(Event):
    """A stretch in which an agent ran at least one kernel."""

    KIND = 0
    CATEGORY = Category.called("busy", recorded=False)
    NAMED_BY = ""
    TRACK = Track("agent")

    start: Time = 0
    end: Time = 0
    agent: U32 = 0


@dataclass(slots=True, eq=False, repr=False)
class GpuRange(Event):
    """A marker range on one agent: from the first to the last kernel launched inside it."""

    KIND = 0
    CATEGORY = Category.called("gpu_range", recorded=False)
    NAMED_BY = "text"
    TRACK = Track("agent", "ranges")

    start: Time = 0
    end: Time = 0
    marker: U64 = 0
    kernels: U64 = 0
    kernel_ns: U64 = 0  # the sum of their durations
    text: Text = ""
    agent: U32 = 0
    depth: U16 = 0
