"""The words by which users choose and count records."""

from typing import NamedTuple

from .fields import Record
from .records.driver import KfdEvent, Telemetry
from .records.gpu import Copy, CounterValue, Direction, Dispatch, Unfinished, Untimed
from .records.host import Api, Call, Collective, Marker
from .records.memory import Allocation, Scratch
from .records.sampling import PcSample


class Category(NamedTuple):
    """A kind's category: its one word, or a word for each value of a one-byte field."""

    words: list[str]
    field: str | None = None


CATEGORY_OF_KIND: dict[type[Record], Category] = {
    Dispatch: Category(["kernel"]),
    Unfinished: Category(["kernel"]),
    Untimed: Category(["kernel"]),
    Copy: Category(["fill" if n == Direction.FILL else "copy" for n in range(256)], "direction"),
    Call: Category([Api(n).label if n < len(Api) else "other" for n in range(256)], "api"),
    Collective: Category(["rccl"]),
    Marker: Category(["marker"]),
    Allocation: Category(["allocation"]),
    Scratch: Category(["scratch"]),
    KfdEvent: Category(["kfd"]),
    Telemetry: Category(["telemetry"]),
    PcSample: Category(["pc_sample"]),
    CounterValue: Category(["counter"]),
}

CATEGORIES = tuple(dict.fromkeys(word for each in CATEGORY_OF_KIND.values() for word in each.words))
