"""Which processes share a clock, and moving a process onto another clock."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from wavespan.schemas.arrow import Array, column, to_arrow
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.fields import Record, fields_of, per_kind
from wavespan.schemas.records.run import Clock
from wavespan.schemas.streams.few_rows import FewRows
from wavespan.schemas.trace import Events, ProcessTrace, Request, Window, enclosing

ANCHOR_NOTE = "The input has no wall clock. Anchor:"

# Properties of a process. A `.wspan` keeps them, so that it is not aligned twice.
FOLDER = "input.folder"  # where it lay, if it names no host and others lay elsewhere
TIMELINE = "clock.timeline"  # the key of the host whose clock it was moved onto
SHIFT = "clock.shift_ns"  # what was added to its times

_MINUTE_NS = 60 * 10**9


def shift_of(catalogue: Catalogue) -> int:
    """What has been added to the times that the process recorded."""
    try:
        return int(catalogue.properties.get(SHIFT, 0))
    except ValueError:
        return 0


def _wall_offset(process: ProcessTrace) -> int | None:
    """Unix time less the process's time at its first event, unless that is only an anchor."""
    catalogue = process.catalogue
    if not catalogue.clocks or any(note.startswith(ANCHOR_NOTE) for note in catalogue.notes):
        return None
    first = process.window.first if process.window else 0
    clock = [catalogue.clocks[0], *(each for each in catalogue.clocks if each.boot <= first)][-1]
    return clock.unix - clock.boot


@dataclass
class Host:
    """Processes on one clock, of which at least one has times."""

    key: str
    processes: list[ProcessTrace]
    window: Window

    @property
    def wall_offset(self) -> int | None:
        """What turns its times into Unix times, if it recorded that."""
        offsets = (_wall_offset(process) for process in self.processes if process.window)
        return next((offset for offset in offsets if offset is not None), None)

    @property
    def is_presumed(self) -> bool:
        """Whether nothing but a folder, at most, sets it apart from the others."""
        return self.key.startswith("folder ")

    @property
    def name(self) -> str:
        """For the notes."""
        catalogue = self.processes[0].catalogue
        process = catalogue.process
        owner = f"rank {process.rank}" if process.rank >= 0 else f"process {process.pid}"
        return process.host or catalogue.properties.get(FOLDER) or f"the host of {owner}"


def _key(process: ProcessTrace, boot_ids: dict[str, str]) -> str:
    catalogue, own = process.catalogue, process.catalogue.process
    if TIMELINE in catalogue.properties:
        return catalogue.properties[TIMELINE]
    if not own.boot_id and (offset := _wall_offset(process)) is not None:
        return f"wall {own.host} {offset // _MINUTE_NS}"  # PyTorch counts from a base of its own
    if boot_id := own.boot_id or boot_ids.get(own.host):
        return f"boot {boot_id}"  # containers differ in name, but not in their clock
    return f"host {own.host}" if own.host else f"folder {catalogue.properties.get(FOLDER, '')}"


def hosts_of(processes: Sequence[ProcessTrace]) -> list[Host]:
    """The hosts, in the order of their first processes."""
    identities = [process.catalogue.process for process in processes]
    boot_ids = {own.host: own.boot_id for own in identities if own.host and own.boot_id}
    members: dict[str, list[ProcessTrace]] = {}
    for process in processes:
        members.setdefault(_key(process, boot_ids), []).append(process)
    return [
        Host(key, together, window)
        for key, together in members.items()
        if (window := enclosing([process.window for process in together]))
    ]


@per_kind
def _time_fields(kind: type[Record]) -> list[str]:
    return [field.name for field in fields_of(kind) if field.scalar.name == "time"]


def _shifted(times: Array, ns: int) -> Array:
    shifted = times + ns
    if times[times.argmin()] <= 0:
        shifted[times <= 0] = 0
    return shifted


def _shifted_events(kind: type[Record], events: Events, ns: int) -> Events:
    def at_once(decode: Callable[[], FewRows]) -> FewRows:
        rows = decode()
        return rows.replaced({name: _shifted(rows.column(name), ns) for name in _time_fields(kind)})

    def read(request: Request) -> Iterator[pa.RecordBatch]:
        if asked := request.window:
            # Rows without times stay at 0, where a request for them must still find them.
            moved = Window(asked.first - ns, asked.last - ns) if asked.first else None
            request = request._replace(window=moved)
        for batch in events.read(request):
            changed, schema = batch, batch.schema
            for name in _time_fields(kind):
                if (place := schema.get_field_index(name)) >= 0:
                    shifted = _shifted(column(batch, name), ns)
                    changed = changed.set_column(place, name, to_arrow(shifted))
            yield changed

    window = events.window and Window(events.window.first + ns, events.window.last + ns)
    quicker = events.at_once and functools.partial(at_once, events.at_once)
    return Events(read, events.rows, window).with_at_once(quicker)


def moved(process: ProcessTrace, timeline: Host, ns: int) -> ProcessTrace:
    """The process with `ns` added to every time. Durations and Unix times stay as they are."""
    catalogue = process.catalogue.copy()
    catalogue.properties |= {TIMELINE: timeline.key, SHIFT: str(shift_of(catalogue) + ns)}
    catalogue.clocks = [Clock(clock.boot + ns, clock.unix) for clock in catalogue.clocks]
    for loss in process.catalogue.losses.values():
        start, end = (time and time + ns for time in (loss.start, loss.end))
        catalogue.add(dataclasses.replace(loss, start=start, end=end))
    if (ending := catalogue.ending) and ending.time:
        catalogue.add(dataclasses.replace(ending, time=ending.time + ns))
    if not ns:
        return dataclasses.replace(process, catalogue=catalogue)
    events = {kind: _shifted_events(kind, each, ns) for kind, each in process.events.items()}
    return ProcessTrace(catalogue, events)
