"""All record kinds. A field's trailing comment is its entry on the format page."""

from ..fields import Record
from .derived import Busy, GpuRange
from .driver import KfdEvent, Telemetry
from .gpu import Copy, CounterValue, Dispatch, Unfinished, Untimed
from .host import Call, Collective, Marker
from .identity import (
    Agent,
    CodeObject,
    Kernel,
    Location,
    Name,
    Process,
    Property,
    Queue,
    Stream,
    Thread,
)
from .memory import Allocation, Scratch
from .run import Clock, Ending, Loss, Note
from .sampling import PcSample

CATALOGUE_KINDS: tuple[type[Record], ...] = (
    Process,
    Property,
    Thread,
    Agent,
    Queue,
    Stream,
    Kernel,
    CodeObject,
    Name,
    Location,
    Clock,
    Loss,
    Note,
    Ending,
)
"""Few enough to hold in memory. A later record with the same id replaces the earlier one."""

EVENT_KINDS: tuple[type[Record], ...] = (
    Dispatch,
    Unfinished,
    Untimed,
    Copy,
    CounterValue,
    Call,
    Collective,
    Marker,
    Allocation,
    Scratch,
    KfdEvent,
    Telemetry,
    PcSample,
)
"""Streamed as Arrow batches. Each has `start`, and all but the instants have `end`."""

DERIVED_KINDS: tuple[type[Record], ...] = (Busy, GpuRange)
"""Streamed like events, but computed by stages and never stored."""

STORED_KINDS = CATALOGUE_KINDS + EVENT_KINDS
