"""What all tables of an `.rpd` file share: its strings and its processes."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from wavespan.importers.builder import ImportBuilder
from wavespan.importers.readers.column_batch import ColumnBatch
from wavespan.importers.readers.sqlite.database import Database
from wavespan.importers.readers.values import small
from wavespan.schemas.arrow import Array
from wavespan.schemas.records.identity import Process
from wavespan.schemas.streams.spill import Spill

_SESSION_BITS = 32  # each process's ids are offset by a multiple of 2^32


class RpdFile:
    """An open file, and the processes that have been found in it."""

    def __init__(self, database: Database, spill: Spill) -> None:
        self.database = database
        self.faults = database.faults
        self.string = functools.lru_cache(1 << 14)(functools.partial(database.text, "rocpd_string"))
        self.processes: dict[int, ImportBuilder] = {}
        self._spill = spill
        self._pid_of_session: dict[int, int] = {}
        self._active: set[int] = set()

    def by_process(self, batch: ColumnBatch) -> Iterator[tuple[ImportBuilder, ColumnBatch]]:
        """The rows of each `pid`. The other processes' rows leave memory."""
        pids = sorted(pid for (pid,) in batch.distinct("pid"))
        for pid in self._active.difference(pids):
            self.processes[pid].flush()
        self._active = set(pids)
        for pid in pids:
            if pid not in self.processes:
                self.processes[pid] = ImportBuilder(Process(small(pid), source="rpd"), self._spill)
            yield self.processes[pid], batch.where(batch["pid"] == pid)

    def note_sessions(self, pids: Array, row_ids: Array) -> Array:
        """Learn whose ids these are. Returns the pids, with the id's owner in place of -1."""
        pairs = ColumnBatch({"session": row_ids >> _SESSION_BITS, "pid": pids})
        lacking = False
        for session, pid in pairs.distinct("session", "pid"):
            if pid == -1:
                lacking = True
            else:
                self._pid_of_session.setdefault(session, pid)
        return np.where(pids == -1, self.owners(row_ids), pids) if lacking else pids

    def owners(self, row_ids: Array) -> Array:
        """The pids for rows that name none."""
        first = next(iter(self.processes), 0)
        sessions = ColumnBatch({"session": row_ids >> _SESSION_BITS})
        return sessions.map(lambda session: self._pid_of_session.get(session, first), "session")

    def by_string(self, fact: Callable[[str], int], ids: Array) -> Array:
        """A fact of each row's string."""
        return ColumnBatch({"id": ids}).map(lambda number: fact(self.string(number)), "id")

    def check_times(self, table: str, rows: ColumnBatch) -> None:
        """Name the first row whose times cannot be true."""
        ids = rows["id"]
        self.faults.check_times(rows["start"], rows["end"], lambda at: f"row {ids[at]} of {table}")

    def bounded(self, table: str, column: str, values: Array, ids: Array, highest: int) -> Array:
        """A column with 0 for what is negative or too high, which is counted."""
        bad = values.view(np.uint64) > highest
        if count := int(np.count_nonzero(bad)):
            self.faults.bad_field(f"row {ids[bad.argmax()]} of {table}", column, count)
            return np.where(bad, 0, values)
        return values
