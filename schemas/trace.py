"""The model that every reader yields, every stage transforms and every exporter takes."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from .arrow import Array, column
from .catalogue import Catalogue
from .fields import Record
from .streams.few_rows import FewRows


class Window(NamedTuple):
    """A stretch of time, in ns on the process's clock, both ends included."""

    first: int
    last: int

    def overlaps(self, other: "Window") -> bool:
        """Whether the two share a moment."""
        return self.first <= other.last and other.first <= self.last


ALL_TIME = Window(0, (1 << 63) - 1)


class Request(NamedTuple):
    """Hints that let a reader do less. It may still give more columns and more rows."""

    columns: tuple[str, ...] | None = None
    window: Window | None = None

    def plus(self, *names: str) -> "Request":
        """The request of a stage that needs these columns too."""
        if self.columns is None:
            return self
        return Request(tuple(dict.fromkeys((*self.columns, *names))), self.window)


@dataclass(frozen=True)
class Events:
    """One kind's records in one process, which can be read any number of times.

    Batches are never empty. Rows come by `start`, and the longest first among equals, so an
    enclosing span precedes what it encloses. No row ends before it starts.
    """

    read: Callable[[Request], Iterator[pa.RecordBatch]]
    rows: int  # at most this many
    window: Window | None  # holds them all; None if they have no times
    # A quicker way to the same rows. `dataclasses.replace` drops it, as a stage may change them.
    at_once: Callable[[], FewRows] | None = field(default=None, init=False)

    def with_at_once(self, at_once: Callable[[], FewRows] | None) -> "Events":
        """These events with that way to them. Each field must be what `read` gives."""
        events = Events(self.read, self.rows, self.window)
        object.__setattr__(events, "at_once", at_once)
        return events

    def mapped(self, change: Callable[[pa.RecordBatch], pa.RecordBatch], *needs: str) -> "Events":
        """These events with `change`, which reads the columns `needs`, applied to each batch."""

        def read(request: Request) -> Iterator[pa.RecordBatch]:
            changed = map(change, self.read(request.plus(*needs)))
            return (batch for batch in changed if batch.num_rows)

        return dataclasses.replace(self, read=read)


def enclosing(windows: Sequence[Window | None]) -> Window | None:
    """The smallest window that holds all of these."""
    if not (known := list(filter(None, windows))):
        return None
    if len(known) == 1:
        return known[0]
    firsts, lasts = zip(*known, strict=True)
    return Window(min(firsts), max(lasts))


@dataclass(frozen=True)
class ProcessTrace:
    """One process's catalogue and events. It holds no file open between reads."""

    catalogue: Catalogue
    events: Mapping[type[Record], Events] = field(default_factory=dict)

    def batches(
        self, kind: type[Record], columns: Sequence[str] | None = None, window: Window | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Stream a kind's records. `columns` and `window` are hints: see `Request`."""
        if kind not in self.events:
            return iter(())
        return self.events[kind].read(Request(None if columns is None else tuple(columns), window))

    def columns(
        self, kind: type[Record], names: Sequence[str], window: Window | None = None
    ) -> Iterator[dict[str, Array]]:
        """Like `batches`, with just these numeric fields, as arrays that must not be written to."""
        if (events := self.events.get(kind)) is None:
            return
        if events.at_once and not window:
            of_name = events.at_once().column
            yield {name: of_name(name) for name in names}
            return
        for batch in events.read(Request(tuple(names), window)):
            yield {name: column(batch, name) for name in names}

    def with_events(self, kind: type[Record], events: Events) -> "ProcessTrace":
        """This trace with one kind's events added or replaced."""
        return dataclasses.replace(self, events={**self.events, kind: events})

    @functools.cached_property
    def window(self) -> Window | None:
        """From the first start to the last end."""
        return enclosing([events.window for events in self.events.values()])


@dataclass
class Trace:
    """Any number of processes, with what is to be said of the input as a whole."""

    processes: list[ProcessTrace] = field(default_factory=list)
    input_notes: list[str] = field(default_factory=list)
    input_losses: Counter[str] = field(default_factory=Counter)
    files: list[Path] = field(default_factory=list)  # that it was read from

    def extend(self, other: "Trace") -> None:
        """Take in another input's processes, notes and losses."""
        self.processes += other.processes
        self.input_notes += other.input_notes
        self.input_losses += other.input_losses
        self.files += other.files

    def mapped(self, stage: Callable[[ProcessTrace], ProcessTrace]) -> "Trace":
        """This trace with a stage applied to each process."""
        processes = [stage(process) for process in self.processes]
        return Trace(
            processes, list(self.input_notes), Counter(self.input_losses), list(self.files)
        )

    @property
    def notes(self) -> list[str]:
        """All notes, each once."""
        own = (note for process in self.processes for note in process.catalogue.notes)
        return list(dict.fromkeys((*self.input_notes, *own)))

    @property
    def losses(self) -> dict[str, int]:
        """Records dropped or repaired, by reason. Only reasons that occurred are listed."""
        total = Counter(self.input_losses)
        for process in self.processes:
            for loss in process.catalogue.losses.values():
                total[loss.reason] += loss.count
        return dict(sorted((+total).items()))


class TracePart(NamedTuple):
    """Of a trace that is written as several files: the spans that start in a window, and `rest`."""

    window: Window
    rest: Trace  # with the same processes, and the part's readings, losses and notes


@dataclass
class FileSet:
    """What an importer made of files that belong together, before sets are merged."""

    paths: list[Path]
    trace: Trace
    format: int = 0  # its place in the list of importers; 0 is our own
    converted: bool = False  # written by us from another input

    @property
    def foreign(self) -> bool:
        """Whether another profiler wrote it."""
        return self.format > 0
