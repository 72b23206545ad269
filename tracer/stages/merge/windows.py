"""Joins the files that a profiler wrote for one process, each time that it was started again."""

import dataclasses
import itertools
import os
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import Array, column, with_column
from wavespan.schemas.builder import ProcessBuilder
from wavespan.schemas.catalogue import TABLE_OF_FIELD, Catalogue
from wavespan.schemas.fields import Record, fields_of
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.pauses import Unrecorded
from wavespan.schemas.streams.lookup import by_id
from wavespan.schemas.trace import Events, ProcessTrace, Request, Window, enclosing
from wavespan.stages.merge.members import Member, listed, take_remarks

# Each comes after those that its entries refer to.
_TABLES = ("agents", "streams", "names", "code_objects", "queues", "kernels", "locations")
_SERIES_OF_FIELD = {"correlation": "call", "collective": "call", "dispatch": "dispatch"}


def _references(kind: type[Record]) -> dict[str, str]:
    """The fields that refer to a table whose ids differ from file to file."""
    numbers = (field.name for field in fields_of(kind) if field.scalar.name == "u32")
    return {name: TABLE_OF_FIELD[name] for name in numbers if TABLE_OF_FIELD.get(name) in _TABLES}


def _series(kind: type[Record]) -> dict[str, str]:
    """The fields that number events, each with the series that its numbers are from."""
    known = _SERIES_OF_FIELD | {"id": "dispatch" if issubclass(kind, Dispatch) else kind.__name__}
    return {field.name: known[field.name] for field in fields_of(kind) if field.name in known}


class _JoinedIds:
    """Moves the ids of one file after another into one catalogue."""

    def __init__(self, first: Catalogue) -> None:
        self.catalogue = Catalogue(first.process, dict(first.properties), clocks=list(first.clocks))
        self._known: dict[Hashable, int] = {}
        self._highest: dict[str, int] = defaultdict(int)  # by series

    def _entered(self, table: str, entry: Record, ids: dict[str, Array]) -> int:
        values = {field.name: getattr(entry, field.name) for field in fields_of(type(entry))}
        values |= {
            name: int(ids[of][values[name]]) for name, of in _references(type(entry)).items()
        }
        key = table, *(values | {"id": 0}).values()
        if key not in self._known:
            self._known[key] = len(getattr(self.catalogue, table)) + 1
            self.catalogue.add(type(entry)(**values | {"id": self._known[key]}))
        return self._known[key]

    def _offsets(self, process: ProcessTrace) -> dict[str, int]:
        """What to add to each series. Numbers that go on rising stay as they are."""
        used: dict[str, Window | None] = {}
        for kind in process.events:
            series = _series(kind)
            for batch in process.batches(kind, list(series)) if series else ():
                for name, of in series.items():
                    numbers = column(batch, name)
                    if numbers.any():
                        bounds = Window(int(numbers[numbers > 0].min()), int(numbers.max()))
                        used[of] = enclosing([used.get(of), bounds])
        offsets = {}
        for of, (lowest, highest) in ((of, bounds) for of, bounds in used.items() if bounds):
            offsets[of] = max(self._highest[of] + 1 - lowest, 0) % 2**64
            self._highest[of] = highest + offsets[of]
        return offsets

    def events_of(self, process: ProcessTrace) -> dict[type[Record], Events]:
        """The process's events, with the joined catalogue's ids."""
        self.catalogue.threads = process.catalogue.threads | self.catalogue.threads
        take_remarks(self.catalogue, process.catalogue)
        ids: dict[str, Array] = {}
        for table in _TABLES:
            entries = getattr(process.catalogue, table)
            entered = {key: self._entered(table, entry, ids) for key, entry in entries.items()}
            ids[table] = by_id(entered, int)
        offsets = self._offsets(process)

        def renumbered(kind: type[Record], events: Events) -> Events:
            references, series = _references(kind), _series(kind)

            def change(batch: pa.RecordBatch) -> pa.RecordBatch:
                for name in references.keys() & batch.schema.names:
                    batch = with_column(batch, name, ids[references[name]][column(batch, name)])
                for name in series.keys() & batch.schema.names:
                    numbers, offset = column(batch, name), np.uint64(offsets.get(series[name], 0))
                    batch = with_column(batch, name, numbers + offset * (numbers > 0))
                return batch

            return events.mapped(change)

        return {kind: renumbered(kind, events) for kind, events in process.events.items()}


def _in_turn(parts: Sequence[Events]) -> Events:
    """Events that follow one another."""

    def read(request: Request) -> Iterator[pa.RecordBatch]:
        return itertools.chain.from_iterable(part.read(request) for part in parts)

    windows = [part.window for part in parts]
    return Events(read, sum(part.rows for part in parts), enclosing(windows))


def _joined(members: Sequence[Member], windows: Sequence[Window]) -> Member:
    ids = _JoinedIds(members[0].process.catalogue)
    own, parts = ids.catalogue.process, defaultdict[type[Record], list[Events]](list)
    for index, member in enumerate(members):
        if index:
            pause = ProcessBuilder(own)
            thread = own.pid if own.pid in ids.catalogue.threads else 0
            pause.append(Unrecorded(windows[index - 1].last, windows[index].first, thread))
            parts[Unrecorded] += pause.finish().events.values()
        for kind, events in ids.events_of(member.process).items():
            parts[kind].append(events)
    paths = [member.files.paths[0] for member in members]
    ids.catalogue.note(
        f"{listed(paths)} are taken for windows of one process. The time between them was not "
        "recorded, and counts neither as busy nor as idle."
    )
    joined = {kind: _in_turn(each) for kind, each in parts.items()}
    return Member(ProcessTrace(ids.catalogue, joined), sum((each.sets for each in members), ()))


def _identity(member: Member) -> Hashable:
    """Containers reuse pids and host names, so only files of one folder are joined."""
    catalogue = member.process.catalogue
    folder = os.path.dirname(os.path.abspath(member.files.paths[0]))
    wall_offsets = tuple(clock.unix - clock.boot for clock in catalogue.clocks)
    return dataclasses.astuple(catalogue.process), folder, wall_offsets


def with_windows_joined(members: Sequence[Member]) -> list[Member]:
    """Imported processes are one if they agree in all that names them, and never overlap.

    Only PyTorch's profiler writes windows. Its files are the only ones with a wall clock, too.
    """
    alike: dict[Hashable, list[tuple[Window, int]]] = defaultdict(list)
    for index, (process, (files, *_), _) in enumerate(members):
        catalogue = process.catalogue
        if files.foreign and catalogue.clocks and catalogue.process.pid and process.window:
            alike[_identity(members[index])].append((process.window, index))
    kept = dict(enumerate(members))
    for found in alike.values():
        windows, indices = zip(*sorted(found), strict=True)
        if len(found) > 1 and all(a.last < b.first for a, b in itertools.pairwise(windows)):
            kept[min(indices)] = _joined([kept.pop(index) for index in indices], windows)
    return [kept[index] for index in sorted(kept)]
