"""The words by which users choose and count records."""

from .fields import Record
from .records.driver import KfdEvent, Telemetry
from .records.gpu import Copy, CounterValue, Dispatch, Unfinished, Untimed
from .records.host import Api, Call, Collective, Marker
from .records.memory import Allocation, Scratch
from .records.sampling import PcSample

CATEGORY_OF_KIND: dict[type[Record], str] = {
    Dispatch: "kernel",
    Unfinished: "kernel",
    Untimed: "kernel",
    Copy: "copy",
    Marker: "marker",
    Collective: "rccl",
    Allocation: "allocation",
    Scratch: "scratch",
    KfdEvent: "kfd",
    Telemetry: "telemetry",
    PcSample: "pc_sample",
    CounterValue: "counter",
}
"""`Call` is missing: each call's category is the label of its `api`."""

CATEGORIES = tuple(dict.fromkeys([*CATEGORY_OF_KIND.values(), *(api.label for api in Api)]))


def categories_of(kind: type[Record]) -> list[str]:
    """The categories that a kind's records can have. A derived kind has none."""
    if kind is Call:
        return [api.label for api in Api]
    return [CATEGORY_OF_KIND[kind]] if kind in CATEGORY_OF_KIND else []
