"""One process's tables in a rocpd database, behind one face for all schema versions."""

import functools
import re
from collections.abc import Iterator, Mapping

import numpy as np

from wavespan.importers.formats.rocprof.sdk.builder import SdkBuilder, program_name
from wavespan.importers.readers.column_batch import ColumnBatch
from wavespan.importers.readers.faults import impossible_times
from wavespan.importers.readers.sqlite.database import Database, quoted
from wavespan.importers.readers.sqlite.query import MISSING, Query, TableAlias, whole
from wavespan.importers.readers.values import Fields, fields, integer, small, text
from wavespan.schemas import launchers
from wavespan.schemas.arrow import NUMPY_TYPES
from wavespan.schemas.fields import Record, fields_of
from wavespan.schemas.records.identity import Process, Thread
from wavespan.schemas.streams.spill import Spill

_ANCHOR_TABLE = re.compile(r"rocpd_(?:kernel_dispatch|info_process)(.*)", re.DOTALL)
_UNREAD_TABLES = ("graph_launch", "hip_event")
_KNOWN_TABLE = re.compile(
    r"rocpd_(info_|metadata|string|track|timestamp|event|arg|region|sample|pmc_event|memory_copy"
    r"|memory_allocate|kernel_dispatch|gpu_pc_sample|blob_event|disassembly_data|graph_launch"
    r"|hip_event|call_stack|line_info)"
)
_SIZES = ("grid_", "workgroup_", "lds", "scratch", "bytes")
_TIMED_TABLES = ("kernel_dispatch", "region", "memory_copy", "memory_allocate")


class EventQuery(Query):
    """A table of events. Schema 4 moves their times and places into tables of their own."""

    def __init__(self, tables: "ProcessTables", name: str) -> None:
        super().__init__(tables.database, tables.table(name))
        self._tables, self._table_name = tables, tables.table(name)
        if tables.shared_by is not None:
            self.where(f"{self.place('pid')} = {tables.shared_by}")

    def linked(self, name: str, key: str) -> TableAlias:
        """The row of one of the process's tables that the SQL `key` refers to."""
        return self.join(self._tables.table(name), key)

    @functools.cached_property
    def event(self) -> TableAlias:
        """Its row in `event`, whose `stack_id` is what other formats call the correlation id."""
        return self.linked("event", self.table["event_id"])

    @functools.cached_property
    def _track(self) -> TableAlias:
        return self.linked("track", self.table["track_id"])

    def place(self, column: str) -> str:
        """SQL for `pid`, `tid`, `agent_id`, `queue_id` or `stream_id`."""
        return self.table[column] if column in self.table else self._track[column]

    def time(self, column: str) -> str:
        """SQL for `start`, `end` or `timestamp`."""
        if column in self.table:
            return self.table[column]
        return self.linked("timestamp", self.table[f"{column}_id"])["value"]

    def span(self) -> dict[str, str]:
        """SQL for the fields that most records have. A row of `sample` is an instant."""
        start = self.time("start")
        if start == MISSING:
            start = end = self.time("timestamp")
        else:
            end = self.time("end")
        return {
            "start": start,
            "end": end,
            "thread": self.place("tid"),
            "correlation": self.event["stack_id"],
        }

    def _place_of_first(self, condition: str) -> str:
        """The table and the first row that meets an SQL condition, for a note."""
        rows = self.rows(row=f"min(CASE WHEN {condition} THEN {self.table['rowid']} END)")
        return f"table {self._table_name}, row {next(rows)['row']}"

    def checked(self, kind: type[Record], wanted: Mapping[str, str]) -> Iterator[ColumnBatch]:
        """`columns`, with 0 for sizes that do not fit the kind. Faults are noted with their row."""
        faults, places = self._tables.database.faults, functools.cache(self._place_of_first)
        limits = {
            field.name: min(np.iinfo(NUMPY_TYPES[field.scalar.name]).max, 2**63 - 1)
            for field in fields_of(kind)
            if field.name in wanted and field.name.startswith(_SIZES)
        }
        for batch in self.columns(wanted):
            for name, most in limits.items():
                bad = (batch[name] < 0) | (batch[name] > most)
                if bad.any():
                    place = places(f"{whole(wanted[name])} NOT BETWEEN 0 AND {most}")
                    fault = f"{name} {batch[name][bad][0]} is out of range"
                    faults.bad_value(place, fault, int(bad.sum()))
                    batch[name] = batch[name] * ~bad
            if impossible_times(batch["start"], batch["end"]).any():
                start, end = whole(wanted["start"]), whole(wanted["end"])
                faults.bad_times(places(f"{end} < {start} OR {start} <= 0 AND {end} > 0"))
            yield batch


class ProcessTables:
    """A set of tables, and the process that is built from it."""

    def __init__(
        self, database: Database, names: dict[str, str], row: Fields, shared: bool, spill: Spill
    ) -> None:
        self.database = database
        self._names = names
        self.shared_by = small(row.get("id")) if shared else None  # if others are in them too
        self._threads: dict[int, int] = {}
        self.process = SdkBuilder(self._process_of(row), spill)
        self._describe()

    def table(self, name: str) -> str:
        """The full name of a table; empty if there is none."""
        return self._names.get(name, "")

    def rows(self, name: str, without: tuple[str, ...] = ()) -> Iterator[Fields]:
        """The rows of a small table."""
        return self.database.rows(self.table(name), without)

    def has_rows(self, name: str) -> bool:
        """Whether the table exists and is not empty."""
        return self.database.has_rows(self.table(name))

    @property
    def version(self) -> str:
        """Of the schema."""
        tagged = (row for row in self.rows("metadata") if row.get("tag") == "schema_version")
        return next((text(row.get("value"))[:20] for row in tagged), "(unknown)")

    def has_times(self) -> bool:
        """Whether the times are in a place that is known."""
        return all(
            EventQuery(self, name).time("start") != MISSING
            for name in _TIMED_TABLES
            if self.has_rows(name)
        )

    def string(self, number: int, table: str = "string", column: str = "string") -> str:
        """A text by its id."""
        return self.database.text(self.table(table), number, column)

    def thread(self, number: int) -> int:
        """The operating system's id for a thread that records refer to."""
        return self._threads.get(number, number)

    def stream(self, number: int) -> int:
        """The id of a stream; -1 stands for none."""
        return self.process.stream(number) if number >= 0 else 0

    def _process_of(self, row: Fields) -> Process:
        nodes = list(self.rows("info_node"))
        own = [node for node in nodes if node.get("id") == row.get("nid")] or nodes or [{}]
        # The environment may hold secrets. Nothing but this one number is taken from it.
        environment = fields(row.get("environment"))
        ranks = (small(environment.get(name), -1) for name in launchers.RANK)
        return Process(
            pid=small(row.get("pid")),
            parent_pid=small(row.get("ppid")),
            rank=next((rank for rank in ranks if rank >= 0), -1),
            name=program_name(text(row.get("command"))),
            command=text(row.get("command")),
            host=text(own[0].get("hostname")),
            source="rocpd",
        )

    def _describe(self) -> None:
        self.process.add_each(self.rows("info_agent"), self._describe_agent)
        self.process.add_each(self.rows("info_thread"), self._describe_thread)
        # Only samples need a symbol's address, which is among its bulky `extdata`.
        without = () if self.has_rows("gpu_pc_sample") else ("extdata",)
        self.process.add_each(self.rows("info_kernel_symbol", without), self._describe_symbol)
        for name in _UNREAD_TABLES:
            events = EventQuery(self, name)
            for row in events.rows(count="count(*)"):
                self.process.count_unsupported(name, row["count"])

    def _describe_agent(self, row: Fields) -> None:
        details = fields(row.get("extdata"))
        given = {key: value for key, value in row.items() if value is not None and key != "uuid"}
        self.process.describe_agent(integer(row["id"]), {**details, **given})

    def _describe_thread(self, row: Fields) -> None:
        thread = self._threads[integer(row["id"])] = small(row.get("tid"), small(row["id"]))
        if row.get("name") and self.shared_by in (None, row.get("pid")):
            self.process.catalogue.add(Thread(thread, text(row["name"])))

    def _describe_symbol(self, row: Fields) -> None:
        symbol = {**fields(row.get("extdata")), **row}
        self.process.describe_symbol(integer(row["id"]), symbol, text(row.get("display_name")))


def _rows_of_guid(database: Database, table: str, guid: str) -> str:
    columns = database.columns(table)
    if "guid" not in columns or "id" not in columns:
        return table
    listed = ", ".join(map(quoted, columns))
    return database.temporary(f"SELECT {listed} FROM {quoted(table)} WHERE guid = ?", guid)


def is_unknown(table: str) -> bool:
    """Whether a table is rocpd's, and neither read nor known to hold no events."""
    return table.startswith("rocpd_") and not _KNOWN_TABLE.match(table)


def _table_sets(database: Database) -> Iterator[dict[str, str]]:
    """Merging keeps each process's tables under its suffix, or pools their rows by `guid`."""
    anchors = filter(None, map(_ANCHOR_TABLE.fullmatch, database.tables))
    for suffix in dict.fromkeys(anchor[1] for anchor in anchors):
        tables = {
            name.removeprefix("rocpd_").removesuffix(suffix): name
            for name in database.tables
            if name.startswith("rocpd_") and name.endswith(suffix)
        }
        processes = database.rows(tables.get("info_process", ""))
        guids = dict.fromkeys(text(row.get("guid")) for row in processes)
        if len(guids) < 2:
            yield tables
            continue
        for guid in guids:
            yield {name: _rows_of_guid(database, table, guid) for name, table in tables.items()}


def processes_in(database: Database, spill: Spill) -> Iterator[ProcessTables]:
    """One for each process."""
    for names in _table_sets(database):
        rows = list(database.rows(names.get("info_process", ""))) or [{}]
        for row in rows:
            yield ProcessTables(database, names, row, len(rows) > 1, spill)
