"""The processes of one set of files, while it is being read."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from wavespan.importers.amd.kernel_names import kernel_named, without_kd
from wavespan.importers.formats.rocprof.csv.columns import OWNER
from wavespan.importers.formats.rocprof.csv.headers import CsvFile
from wavespan.importers.readers.csv.cells import CsvColumn
from wavespan.importers.readers.csv.reader import CsvReader
from wavespan.importers.readers.csv.rows import Rows
from wavespan.schemas.arrow import Array
from wavespan.schemas.builder import ProcessBuilder
from wavespan.schemas.fields import Record
from wavespan.schemas.records.identity import Agent, Device, Kernel, Process, Queue, Stream
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Trace

IMPOSSIBLE = -1
"""In place of the id of an agent whose label makes no sense."""

_AGENT_LABEL = re.compile(r"(agent|gpu|cpu)?[\s_]*([0-9]{1,9})(?:\.0+)?")
_MOST_NODES = 1024  # a larger number is the driver's id


class CsvProcess(ProcessBuilder):
    """A builder that knows how the tables refer to agents, queues, streams and kernels."""

    def __init__(self, process: Process, agents: Mapping[int, Agent], spill: Spill) -> None:
        super().__init__(process, spill)
        self._listed = {node: self.intern(node, agent) for node, agent in agents.items()}
        self._numbered: dict[type[Record], int] = {}

    def _listed_agent(self, word: str | None, number: int, device: Device | None) -> int:
        """`Agent N` counts logical nodes unless an option chose the driver's; `GPU N` GPUs."""
        agents = [self.catalogue.agents[id] for id in self._listed.values()]
        if word in ("gpu", "cpu"):
            found = [a for a in agents if a.device.label == word and a.index == number]
        else:
            logical = self._listed.get(number)
            found = [a for a in agents if a.id == logical] + [a for a in agents if a.node == number]
        return next((agent.id for agent in found if device in (None, agent.device)), 0)

    def agent(self, label: str, device: Device | None = Device.GPU) -> int:
        """The id for a label such as `Agent 2`. `device` is what it must be, if that is known."""
        match = _AGENT_LABEL.fullmatch(label.strip().lower() or "0")
        if not match:
            return IMPOSSIBLE
        word, number = match[1], int(match[2])
        if listed := self._listed_agent(word, number, device):
            return listed
        if word in ("gpu", "cpu"):
            return self.intern((word, number), Agent(device=Device[word.upper()], index=number))
        agent = Agent(device=Device.OTHER if device is None else device, index=number)
        if number >= _MOST_NODES:
            agent.index, agent.driver_id = len(self.catalogue.agents), number
        return self.intern(("unlisted", number), agent)

    def queue(self, agent_label: str, number: int) -> int:
        """The id of an agent's queue, or IMPOSSIBLE."""
        agent = self.agent(agent_label)
        if agent == IMPOSSIBLE:
            return IMPOSSIBLE
        key = agent, number
        return self.id_of(Queue, key) or self.intern(key, Queue(agent=agent, number=number))

    def name(self, text: str) -> int:
        """The id of a function's or counter's name, without the spaces that an editor left."""
        return super().name(text.strip())

    def stream(self, number: int) -> int:
        """The id of a stream."""
        return self.id_of(Stream, number) or self.intern(number, Stream(number=number))

    def kernel(self, name: str, *registers: int) -> int:
        """The id of a kernel. Like-named ones that use different registers are told apart."""
        name = without_kd(name.strip())
        key = name, registers
        return self.id_of(Kernel, key) or self.intern(key, kernel_named(name, *registers))

    def streams(self, file: CsvFile, rows: Rows) -> Array | int:
        """The rows' streams. Number 0 is a stream too, so a table without the column has none."""
        return rows.map(self.stream, "stream") if "streamid" in file.layout.columns else 0

    def next_ids(self, kind: type[Record], count: int) -> Array:
        """Ids for records that have none: from 1, in the file's order."""
        first = self._numbered.get(kind, 1)
        self._numbered[kind] = first + count
        return np.arange(first, first + count, dtype=np.uint64)

    def possible(self, rows: Rows, **ids: Array) -> Rows:
        """The rows with these columns of ids, less and counting those where one is IMPOSSIBLE."""
        good = np.logical_and.reduce([values != IMPOSSIBLE for values in ids.values()])
        kept = Rows(rows.count, {**rows.arrays, **ids}, rows.texts).where(good)
        self.catalogue.count_loss("impossible_value", rows.count - kept.count)
        return kept


class CsvSet:
    """Hands each row to its process."""

    def __init__(self, files: Sequence[CsvFile], template: Process, spill: Spill) -> None:
        self.files, self.spill = files, spill
        self.trace = Trace()  # for notes and losses that belong to no process
        self.agents: dict[str, dict[int, Agent]] = {}  # by guid, and then by logical node
        self.processes: dict[str | int, CsvProcess] = {}  # by guid or pid; 0 if rows have neither
        self._template = template

    def process(self, guid: str = "", pid: int = 0) -> CsvProcess:
        """Rows that name no process belong to the only one that others have named, if any."""
        key = guid or pid
        if not key and len(self.processes) == 1:
            key = next(iter(self.processes))
        if key not in self.processes:
            agents = self.agents.get(guid) or next(iter(self.agents.values()), {})
            self.processes[key] = CsvProcess(self._template, agents, self.spill)
        catalogue = self.processes[key].catalogue
        if pid:
            catalogue.process = dataclasses.replace(catalogue.process, pid=pid)
        return self.processes[key]

    def rows(self, file: CsvFile, columns: Mapping[str, CsvColumn]) -> Iterator[Rows]:
        """Stream a file's rows, with the columns that name their process."""
        table = CsvReader(file, file.layout, {**OWNER, **columns})
        yield from table
        self.trace.extend(Trace([], table.notes, table.losses))

    def owned(
        self, file: CsvFile, columns: Mapping[str, CsvColumn]
    ) -> Iterator[tuple[CsvProcess, Rows]]:
        """Stream a file's rows, process by process."""
        for rows in self.rows(file, columns):
            for owner, own in rows.split(*OWNER):
                yield self.process(*owner), own
