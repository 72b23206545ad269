"""The driver's events, from the fields that rocprofiler-sdk gives them."""

import re
from typing import Any

from wavespan.importers.formats.rocprof.sdk.builder import SdkBuilder
from wavespan.importers.readers.values import Fields, integer
from wavespan.schemas.records.driver import KfdEvent, KfdEventType, Pairing

# The rest of an operation's name is its trigger.
_OPERATION = re.compile(
    r"(?:ROCPROFILER_)?KFD_(EVENT_)?"
    r"(PAGE_MIGRATE|PAGE_FAULT|QUEUE_RESTORE_RESCHEDULED|QUEUE|UNMAP_FROM_GPU|DROPPED_EVENTS)_?(.*)"
)
_EVENTS = {
    "PAGE_MIGRATE": KfdEventType.PAGE_MIGRATION,
    "PAGE_FAULT": KfdEventType.PAGE_FAULT,
    "QUEUE_RESTORE_RESCHEDULED": KfdEventType.QUEUE_RESCHEDULED,
    "QUEUE": KfdEventType.QUEUE_EVICTION,
    "UNMAP_FROM_GPU": KfdEventType.UNMAP,
    "DROPPED_EVENTS": KfdEventType.EVENTS_DROPPED,
}
_PAIRED = (KfdEventType.PAGE_MIGRATION, KfdEventType.PAGE_FAULT, KfdEventType.QUEUE_EVICTION)
_TELLING_FIELDS = {
    "src_agent": KfdEventType.PAGE_MIGRATION,
    "src_agent_id": KfdEventType.PAGE_MIGRATION,
    "start_address": KfdEventType.UNMAP,
    "address": KfdEventType.PAGE_FAULT,
    "count": KfdEventType.EVENTS_DROPPED,
    "agent_id": KfdEventType.QUEUE_EVICTION,
}


def unwrapped(record: Fields) -> Fields:
    """A record with the fields of the variant that it holds beside its own."""
    flat: dict[str, Any] = dict(record)
    for wrapper in ("kfd", "record", "data"):
        if isinstance(inner := flat.get(wrapper), dict):
            flat |= inner
    return flat


def kfd_event(process: SdkBuilder, operation: str, start: int, end: int, data: Fields) -> KfdEvent:
    """Where the operation has no name, the event is told by its fields."""

    def agent(name: str) -> int:
        return process.agent(integer(data.get(name, data.get(f"{name}_id")), -1))

    if named := _OPERATION.fullmatch(operation):
        half, event, trigger = bool(named[1]), _EVENTS[named[2]], named[3].lower()
    else:
        told = (event for field, event in _TELLING_FIELDS.items() if field in data)
        half, event, trigger = start == end, next(told, KfdEventType.UNKNOWN), ""
    pairing = Pairing.WHOLE
    if half and event in _PAIRED:
        pairing = Pairing.NO_START if trigger.startswith(("end", "restore")) else Pairing.NO_END
    address = integer(data.get("start_address", data.get("address")))
    source, destination = agent("src_agent"), agent("dst_agent")
    return KfdEvent(
        start=start,
        end=end,
        address=address,
        bytes=max(integer(data.get("end_address")) - address, 0),
        trigger=trigger.removeprefix("evict_"),
        detail=f"{integer(data['count'])} events" if "count" in data else "",
        agent=agent("agent") or process.copy_agent(source, destination),
        source=process.gpu_only(source),
        destination=process.gpu_only(destination),
        error=-abs(integer(data.get("error_code"))),
        event=event,
        pairing=pairing,
    )
