"""How the recording itself went."""

from dataclasses import dataclass

from ..fields import I64, U64, Record, Text, Time


@dataclass(slots=True, eq=False, repr=False)
class Clock(Record):
    """One moment on both clocks. It holds until the next."""

    KIND = 11
    boot: Time = 0
    unix: I64 = 0  # ns of CLOCK_REALTIME


@dataclass(slots=True, eq=False, repr=False)
class Loss(Record):
    """Records that were dropped or repaired for one reason. Each is counted once."""

    KIND = 12
    id: U64 = 0
    count: U64 = 0
    start: Time = 0  # of the first record affected; 0 if unknown
    end: Time = 0  # of the last
    reason: Text = ""  # in snake case


@dataclass(slots=True, eq=False, repr=False)
class Note(Record):
    """An assumption or a limit that the reader of the trace should know."""

    KIND = 13
    text: Text = ""


@dataclass(slots=True, eq=False, repr=False)
class Ending(Record):
    """The last moment at which the process is known to have been recording."""

    KIND = 14
    time: Time = 0
    orderly: U64 = 0  # 1 if the process ended with nothing cut off; 0 if it was killed or runs
