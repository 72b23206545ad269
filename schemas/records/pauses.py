"""Time in which a process ran, and its profiler did not record."""

from dataclasses import dataclass

from ..fields import U32, Category, Event, Time, Track


@dataclass(slots=True, eq=False, repr=False)
class Unrecorded(Event):
    """A pause between two stretches of recording. What was launched in it is unknown."""

    KIND = 57
    CATEGORY = Category.called("unrecorded", recorded=False)
    NAMED_BY = ""
    TRACK = Track("thread", "not recorded")

    start: Time = 0
    end: Time = 0
    thread: U32 = 0  # that resumed the recording
