"""The part of a process's trace that is small enough to hold in memory."""

import itertools
from dataclasses import dataclass, field
from typing import Any

from .definitions import Definitions
from .fields import Record
from .records.identity import (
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
from .records.run import Clock, Ending, Loss, Note
from .records.stacks import Frame, Module, Stack

_TABLES: dict[type[Record], str] = {
    Thread: "threads",
    Agent: "agents",
    Queue: "queues",
    Stream: "streams",
    Kernel: "kernels",
    CodeObject: "code_objects",
    Name: "names",
    Location: "locations",
    Stack: "stacks",
    Frame: "frames",
    Module: "modules",
    Loss: "losses",
}
# The catalogue's table that a field of this name refers to, in any kind.
TABLE_OF_FIELD = {
    "kernel": "kernels",
    "queue": "queues",
    "stream": "streams",
    "thread": "threads",
    "agent": "agents",
    "source": "agents",
    "destination": "agents",
    "name": "names",
    "detail": "names",
    "location": "locations",
    "code_object": "code_objects",
    "stack": "stacks",
}
FILTERED = "kernels_filtered"  # a property, which the collector sets too
COPIES_FILTERED = "copies_filtered"  # a property: there were copies, and `--category` dropped them
SHARED_GPUS = "gpus_shared"  # a property: the ids of agents that a rank left out by `--rank` used
# Properties that say how the collector read hardware counters.
COUNTERS_ASKED = "counters"  # the names that the user gave, as a comma list
COUNTER_PASSES = "counter_passes"  # the most groups that took turns on any GPU
SERIALISED = "serialised"  # kernels ran one at a time, so their overlap and gaps are not their own
_CONTAINERS = (dict, list)
_HIGHEST_COUNT = 2**64 - 1  # that a capture can store


@dataclass
class Catalogue:
    """What a process's events refer to, by id.

    It is complete before any event is read. Ids other than threads' are small and dense, so that
    they can index an array. Readers give every id that an event uses an entry, bar 0.
    """

    process: Process = field(default_factory=Process)
    properties: dict[str, str] = field(default_factory=dict)
    threads: dict[int, Thread] = field(default_factory=dict)
    agents: dict[int, Agent] = field(default_factory=dict)
    queues: dict[int, Queue] = field(default_factory=dict)
    streams: dict[int, Stream] = field(default_factory=dict)
    kernels: dict[int, Kernel] = field(default_factory=dict)
    code_objects: dict[int, CodeObject] = field(default_factory=dict)
    names: dict[int, Name] = field(default_factory=dict)
    locations: dict[int, Location] = field(default_factory=dict)
    stacks: dict[int, Stack] = field(default_factory=dict)
    frames: dict[int, Frame] = field(default_factory=dict)
    modules: dict[int, Module] = field(default_factory=dict)
    losses: dict[int, Loss] = field(default_factory=dict)
    clocks: list[Clock] = field(default_factory=list)  # by boot time; empty if the input has none
    notes: list[str] = field(default_factory=list)
    ending: Ending | None = None  # only our own collector gives one
    definitions: Definitions = field(default_factory=Definitions)
    cuts: tuple[
        int, ...
    ] = ()  # ns at which the output's next part begins; nothing derived spans one

    @property
    def is_recorded(self) -> bool:
        """Whether our own collector recorded the process."""
        return self.process.source == "wavespan" and bool(self.clocks)

    @property
    def is_forked_worker(self) -> bool:
        """Whether it was forked from a process that uses a GPU, and so recorded only markers."""
        return "forked_worker" in self.properties

    @property
    def is_filtered(self) -> bool:
        """Whether a filter left out kernels between those that it kept."""
        return FILTERED in self.properties

    @property
    def categories(self) -> list[str]:
        """Those that the collector was asked to record."""
        return self.properties.get("categories", "").split(",")

    @property
    def knows_in_flight(self) -> bool:
        """Whether a capture without unfinished kernels means that there are none."""
        return "kernel" in self.categories and self.properties.get("source") != "hip"

    @property
    def key(self) -> str:
        """Differs between any two recorded processes, even with one pid and host name."""
        import hashlib  # it loads OpenSSL, which `record` has no use for

        own, began = self.process, self.clocks[0].unix if self.is_recorded else 0
        facts = (own.host, own.boot_id, own.pid, own.rank, own.run_id, began)
        return hashlib.blake2b(ascii(facts).encode(), digest_size=8).hexdigest()

    def table_of(self, kind: type[Record]) -> dict[int, Record]:
        """The entries of a kind that has ids."""
        table: dict[int, Record] = getattr(self, _TABLES[kind])
        return table

    def add(self, record: Record) -> None:
        """Enter a record of any catalogue kind, in place of an earlier one with its id."""
        if table := _TABLES.get(type(record)):
            getattr(self, table)[getattr(record, "id")] = record  # noqa: B009
        elif isinstance(record, Process):
            self.process = record
        elif isinstance(record, Property):
            self.properties[record.key] = record.value
        elif isinstance(record, Clock):
            self.clocks.append(record)
        elif isinstance(record, Note):
            self.note(record.text)
        else:
            assert isinstance(record, Ending)
            self.ending = record

    def records(self) -> list[Record]:
        """Everything that `add` would need to make this catalogue again."""
        return [
            self.process,
            *(Property(key, value) for key, value in self.properties.items()),
            *(record for table in _TABLES.values() for record in getattr(self, table).values()),
            *self.clocks,
            *(Note(text) for text in self.notes),
            *([self.ending] if self.ending else []),
        ]

    def copy(self) -> "Catalogue":
        """A catalogue that a stage can add to, or replace entries in, without touching this one."""
        fields: dict[str, Any] = {
            name: value.copy() if isinstance(value, _CONTAINERS) else value
            for name, value in vars(self).items()
        }
        return Catalogue(**fields)

    def note(self, text: str) -> None:
        """Tell the user of an assumption, once."""
        if text not in self.notes:
            self.notes.append(text)

    def count_loss(self, reason: str, count: int = 1, start: int = 0, end: int = 0) -> None:
        """Count records that were dropped or repaired, between `start` and `end` if known."""
        if count <= 0:
            return
        same = (loss for loss in self.losses.values() if loss.reason == reason)
        free_ids = (key for key in itertools.count(1) if key not in self.losses)
        old = next(same, None) or Loss(id=next(free_ids))
        first = min(start or old.start, old.start or start)
        total = min(old.count + count, _HIGHEST_COUNT)
        self.add(Loss(old.id, total, first, max(old.end, end, start), reason))
