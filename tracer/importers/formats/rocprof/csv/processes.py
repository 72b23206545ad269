"""The processes of one set of files, while it is being read."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from wavespan.importers.builder import ImportBuilder
from wavespan.importers.formats.rocprof.csv.columns import OWNER
from wavespan.importers.formats.rocprof.csv.compute import is_joined
from wavespan.importers.formats.rocprof.csv.headers import CsvFile
from wavespan.importers.readers.column_batch import ColumnBatch
from wavespan.importers.readers.csv.cells import CsvColumn
from wavespan.importers.readers.csv.reader import CURE, CsvReader
from wavespan.schemas.records.identity import Agent, Process
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Trace


def _owner_columns(file: CsvFile) -> Mapping[str, CsvColumn]:
    if is_joined(file):  # each pass was another process
        return {name: column._replace(titles=()) for name, column in OWNER.items()}
    if {"pid", "processid"} <= file.layout.columns.keys():  # `rocpd convert` of ROCm 7.0
        return {**OWNER, "guid": OWNER["guid"]._replace(titles=("Guid", "Pid"))}
    return OWNER


class CsvSet:
    """Hands each row to its process."""

    def __init__(self, files: Sequence[CsvFile], template: Process, spill: Spill) -> None:
        self.files, self.spill = files, spill
        self.trace = Trace()  # for notes and losses that belong to no process
        self.refusals: list[str] = []  # any of which explains it if the set gives no events
        self.agents: dict[str, dict[int, Agent]] = {}  # by guid, and then by logical node
        # By guid or pid; 0 if rows have neither.
        self.processes: dict[str | int, ImportBuilder] = {}
        self._template = template

    def _known(self, guid: str, pid: int) -> str | int | None:
        """Rows that name no process belong to the only one that others have named, if any."""
        if not guid and not pid:
            return next(iter(self.processes)) if len(self.processes) == 1 else None
        pids = {each.catalogue.process.pid: key for key, each in self.processes.items()}
        return None if guid else pids.get(pid)

    def process(self, guid: str = "", pid: int = 0) -> ImportBuilder:
        """The process that rows name by either or both."""
        key = self._known(guid, pid)
        if key is None:
            key = guid or pid
        if key not in self.processes:
            agents = self.agents.get(guid) or next(iter(self.agents.values()), {})
            self.processes[key] = ImportBuilder(self._template, self.spill)
            for logical_node, agent in agents.items():
                self.processes[key].intern(logical_node, agent)
        catalogue = self.processes[key].catalogue
        if pid:
            catalogue.process = dataclasses.replace(catalogue.process, pid=pid)
        return self.processes[key]

    def rows(self, file: CsvFile, columns: Mapping[str, CsvColumn]) -> Iterator[ColumnBatch]:
        """Stream a file's rows, with the columns that name their process."""
        table = CsvReader(file, file.layout, {**_owner_columns(file), **columns})
        yield from table
        table.faults.enter(self.trace)
        if table.faults.first:
            self.refusals.append(f"{table.faults.first} {CURE}")

    def _by_thread(self, rows: ColumnBatch) -> Iterator[tuple[ImportBuilder, ColumnBatch]]:
        """Rows that name no process, when there are several."""
        builders = list(self.processes.values())

        def place(thread: int) -> int:
            owners = (at for at, each in enumerate(builders) if thread in each.catalogue.threads)
            return next(owners, -1)

        rows["owner"] = rows.map(place, "thread")
        for (at,), own in rows.split("owner"):
            yield builders[at] if at >= 0 else self.process(), own

    def owned(
        self, file: CsvFile, columns: Mapping[str, CsvColumn]
    ) -> Iterator[tuple[ImportBuilder, ColumnBatch]]:
        """Stream a file's rows, process by process."""
        for rows in self.rows(file, columns):
            for owner, own in sorted(rows.split(*OWNER), key=lambda part: not any(part[0])):
                if not any(owner) and len(self.processes) > 1 and "thread" in columns:
                    yield from self._by_thread(own)
                else:
                    yield self.process(*owner), own
