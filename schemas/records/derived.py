"""Spans that stages compute from the stored ones."""

from dataclasses import dataclass

from ..fields import U16, U32, U64, Record, Text, Time


@dataclass(slots=True)
class Busy(Record):
    """A stretch in which an agent ran at least one kernel."""

    KIND = 0
    start: Time = 0
    end: Time = 0
    agent: U32 = 0


@dataclass(slots=True)
class GpuRange(Record):
    """A marker range on one agent: from the first to the last kernel launched inside it."""

    KIND = 0
    start: Time = 0
    end: Time = 0
    marker: U64 = 0
    kernels: U64 = 0
    kernel_ns: U64 = 0  # the sum of their durations
    text: Text = ""
    agent: U32 = 0
    depth: U16 = 0
