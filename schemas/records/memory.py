"""Memory coming and going."""

from dataclasses import dataclass

from ..fields import I64, U32, U64, Category, Choice, Event, Time, Track


class MemoryOperation(Choice):
    """What happened to the memory."""

    UNKNOWN = 0
    ALLOCATE = 1
    FREE = 2
    VIRTUAL_ALLOCATE = 3
    VIRTUAL_FREE = 4
    RECLAIM = 5


@dataclass(slots=True, eq=False, repr=False)
class Allocation(Event):
    """An allocation or release through the runtime."""

    KIND = 48
    CATEGORY = Category.called("allocation")
    NAMED_BY = "operation"
    TRACK = Track("thread")

    start: Time = 0
    end: Time = 0
    correlation: U64 = 0  # of the enclosing call
    address: U64 = 0  # or the handle, for virtual memory
    bytes: U64 = 0
    in_use: I64 = -1  # bytes that the process holds on the agent afterwards; -1 if unknown
    agent: U32 = 0
    thread: U32 = 0
    operation: MemoryOperation = MemoryOperation.UNKNOWN


@dataclass(slots=True, eq=False, repr=False)
class Scratch(Event):
    """The runtime growing or releasing a queue's scratch memory, while the queue waits."""

    KIND = 49
    CATEGORY = Category.called("scratch")
    NAMED_BY = "operation"
    TRACK = Track("agent", "scratch")

    start: Time = 0
    end: Time = 0
    bytes: U64 = 0
    in_use: I64 = -1  # scratch bytes on the agent afterwards; -1 if unknown
    agent: U32 = 0
    queue: U32 = 0
    thread: U32 = 0
    flags: U32 = 0  # the runtime's: 1 is used once, 2 is the alternate pool
    operation: MemoryOperation = MemoryOperation.UNKNOWN
