"""The processes of one set of files, while it is being read."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from wavespan.importers.builder import ImportBuilder
from wavespan.importers.formats.rocprof.csv.columns import OWNER
from wavespan.importers.formats.rocprof.csv.headers import CsvFile
from wavespan.importers.readers.column_batch import ColumnBatch
from wavespan.importers.readers.csv.cells import CsvColumn
from wavespan.importers.readers.csv.reader import CsvReader
from wavespan.schemas.records.identity import Agent, Process
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Trace


class CsvSet:
    """Hands each row to its process."""

    def __init__(self, files: Sequence[CsvFile], template: Process, spill: Spill) -> None:
        self.files, self.spill = files, spill
        self.trace = Trace()  # for notes and losses that belong to no process
        self.agents: dict[str, dict[int, Agent]] = {}  # by guid, and then by logical node
        # By guid or pid; 0 if rows have neither.
        self.processes: dict[str | int, ImportBuilder] = {}
        self._template = template

    def process(self, guid: str = "", pid: int = 0) -> ImportBuilder:
        """Rows that name no process belong to the only one that others have named, if any."""
        key = guid or pid
        if not key and len(self.processes) == 1:
            key = next(iter(self.processes))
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
        table = CsvReader(file, file.layout, {**OWNER, **columns})
        yield from table
        self.trace.extend(Trace([], table.notes, table.losses))

    def owned(
        self, file: CsvFile, columns: Mapping[str, CsvColumn]
    ) -> Iterator[tuple[ImportBuilder, ColumnBatch]]:
        """Stream a file's rows, process by process."""
        for rows in self.rows(file, columns):
            for owner, own in rows.split(*OWNER):
                yield self.process(*owner), own
