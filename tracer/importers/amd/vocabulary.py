"""The words that AMD's profilers use, in all their formats and versions, as our values."""

import re

from wavespan.schemas.records.driver import KfdEventType
from wavespan.schemas.records.gpu import Direction
from wavespan.schemas.records.host import Api
from wavespan.schemas.records.memory import MemoryOperation
from wavespan.schemas.records.sampling import InstructionType, StallReason

_APIS = {api.name: api for api in (Api.HIP, Api.HSA, Api.RCCL, Api.ROCDECODE, Api.ROCJPEG)}
_COLLECTIVE = re.compile(
    r"nccl(AllReduce|AllGather|ReduceScatter|Reduce|Broadcast|Bcast|Gather|Scatter"
    r"|AllToAllv?|Send|Recv|AllReduceWithBias)",
    re.IGNORECASE,
)
_INSTRUCTION_TYPES = {
    **InstructionType.__members__,
    "TEX": InstructionType.TEXTURE,
    "NO_INST": InstructionType.NO_INSTRUCTION,
}
_STALL_REASONS = {
    **StallReason.__members__,
    "NO_INSTRUCTION_AVAILABLE": StallReason.NO_INSTRUCTION,
    "BARRIER_WAIT": StallReason.BARRIER,
    "ARBITER_NOT_WIN": StallReason.LOST_ARBITRATION,
    "ARBITER_WIN_EX_STALL": StallReason.PIPE_STALLED,
    "SLEEP_WAIT": StallReason.SLEEP,
}
_KFD_EVENTS = {
    "MIGRAT": KfdEventType.PAGE_MIGRATION,
    "FAULT": KfdEventType.PAGE_FAULT,
    "QUEUE": KfdEventType.QUEUE_EVICTION,
    "UNMAP": KfdEventType.UNMAP,
    "DROPPED": KfdEventType.EVENTS_DROPPED,
}


def is_marker(domain: str) -> bool:
    """Whether a domain, such as `MARKER_CORE_API`, holds the application's own ranges."""
    return domain.upper().startswith(("MARKER", "ROCTX"))


def api_of(domain: str) -> Api:
    """The library of a domain such as `HIP_RUNTIME_API_EXT`."""
    return _APIS.get(domain.upper().partition("_")[0], Api.OTHER)


def is_collective(function: str) -> bool:
    """Whether an RCCL function moves data, which makes its call a `Collective`."""
    return _COLLECTIVE.fullmatch(function) is not None


def direction_of(name: str) -> Direction:
    """For `HOST_TO_DEVICE`, `MEMORY_COPY_HOST_TO_DEVICE` or `CopyHostToDevice`."""
    letters = name.upper().replace("_", "")
    if "FILL" in letters or "MEMSET" in letters:
        return Direction.FILL
    matching = (way for way in Direction if way.name.replace("_", "") in letters)
    return next(matching, Direction.UNKNOWN)


def memory_operation_of(name: str) -> MemoryOperation:
    """For `MEMORY_ALLOCATION_VMEM_FREE`, `SCRATCH_MEMORY_ALLOC` and the like."""
    words = name.upper().split("_")
    virtual = "VMEM" in words
    if words[-1] in ("ALLOC", "ALLOCATE", "REALLOC"):
        return MemoryOperation.VIRTUAL_ALLOCATE if virtual else MemoryOperation.ALLOCATE
    if words[-1] == "FREE":
        return MemoryOperation.VIRTUAL_FREE if virtual else MemoryOperation.FREE
    return MemoryOperation.RECLAIM if words[-1] == "RECLAIM" else MemoryOperation.UNKNOWN


def kfd_event_of(domain: str) -> KfdEventType:
    """For `KFD_PAGE_MIGRATE`, `KFD_EVENT_QUEUE` and the like."""
    matching = (event for word, event in _KFD_EVENTS.items() if word in domain.upper())
    return next(matching, KfdEventType.UNKNOWN)


def instruction_type_of(name: str) -> InstructionType:
    """For `ROCPROFILER_PC_SAMPLING_INSTRUCTION_TYPE_VALU` and the like."""
    return _INSTRUCTION_TYPES.get(name.upper().rpartition("_TYPE_")[2], InstructionType.UNKNOWN)


def stall_reason_of(name: str) -> StallReason:
    """For `..._NOT_ISSUED_REASON_WAITCNT` and the like. It means nothing if the wave issued."""
    return _STALL_REASONS.get(name.upper().rpartition("_REASON_")[2] or "NONE", StallReason.OTHER)


def frames_of(comment: str) -> str:
    """A comment, `FILE:LINE` and then ` -> ` each inlining caller, as `Location.frames`."""
    places = (re.fullmatch(r"(.+):(\d+)", place.strip()) for place in comment.split(" -> "))
    undecoded = comment.startswith("Unrecognized code object")  # ends in `PC:` and an address
    frames = [f"\t{place[1]}\t{place[2]}" for place in places if place and not undecoded]
    return "\n".join(reversed(frames))


def pci_address(domain: int, location: int) -> str:
    """From an agent's `domain` and `location_id`."""
    return f"{domain:04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}.{location & 7}"
