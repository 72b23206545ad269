"""Calls, markers and driver events. All are in `region`, or in `sample` if they have no length."""

import functools

import numpy as np

from wavespan.importers.amd.functions import SIZE_ARGUMENTS, api_of_function, marker_style_of
from wavespan.importers.amd.vocabulary import api_of, is_collective, is_marker
from wavespan.importers.formats.rocprof.rocpd.tables import EventQuery, ProcessTables
from wavespan.importers.formats.rocprof.sdk.kfd import kfd_event, unwrapped
from wavespan.importers.readers.sqlite.query import Query
from wavespan.importers.readers.values import Fields, fields, integer, text
from wavespan.schemas.records.host import Call, Collective, Marker

_CALL, _MARKER, _KFD = range(3)


def _sort_of(category: str) -> int:
    if is_marker(category.removeprefix("rocm_")):
        return _MARKER
    return _KFD if "KFD" in category.upper() else _CALL


def _sizes(tables: ProcessTables) -> str:
    """A table of the calls' bytes, by event."""
    arguments = Query(tables.database, tables.table("arg"))
    row = arguments.table
    arguments.where(f"{row['name']} IN {SIZE_ARGUMENTS}")
    arguments.where(f"CAST({row['value']} AS INTEGER) > 0")
    return arguments.stored({"id": row["event_id"], "bytes": row["value"]})


class _HostTable:
    def __init__(self, tables: ProcessTables, table: str) -> None:
        self._tables = tables
        self._process = tables.process
        self._table = table
        self._string = functools.lru_cache(4096)(tables.string)

    def _category(self, number: int) -> str:
        if self._tables.table("info_category"):
            return self._string(number, "info_category", "name")
        return self._string(number)

    def _query(self) -> tuple[EventQuery, dict[str, str]]:
        events = EventQuery(self._tables, self._table)
        wanted = {"name": events.place("name_id"), "category": events.event["category_id"]}
        return events, events.span() | wanted

    def _function(self, name: int, category: int) -> int:
        return self._process.name(self._string(name) or self._category(category))

    def _api(self, name: int, category: int) -> int:
        domain = self._category(category).removeprefix("rocm_")  # rocprof-sys writes the prefix
        return api_of(domain) or api_of_function(self._string(name))

    def add_calls(self, sizes: str) -> set[int]:
        """Add the calls, and return the categories of the other rows."""
        events, wanted = self._query()
        wanted["bytes"] = events.join(sizes, events.table["event_id"])["bytes"]
        others: set[int] = set()
        for rows in events.checked(Call, wanted):
            calls = rows.map(lambda n: _sort_of(self._category(n)), "category") == _CALL
            others.update(np.unique(rows["category"][~calls]).tolist())
            batch = rows.where(calls)
            moves = batch.map(lambda n: is_collective(self._string(n)), "name") != 0
            batch["api"] = batch.map(self._api, "name", "category")
            batch["name"] = batch.map(self._function, "name", "category")
            batch.translate("thread", self._tables.thread)
            self._process.add_columns(Call, batch.where(~moves))
            self._process.add_columns(Collective, batch.where(moves))
        return others

    def add_others(self, categories: set[int]) -> None:
        """Add the rows of these categories, whose details are JSON."""
        events, wanted = self._query()
        events.where(f"{wanted['category']} IN ({', '.join(map(str, categories))})")
        wanted["name"] = events.linked("string", wanted["name"])["string"]
        self._process.add_each(events.rows(**wanted, data=events.event["extdata"]), self._add_other)

    def _add_other(self, row: Fields) -> None:
        start, end = integer(row["start"]), integer(row["end"])
        name, data = text(row["name"]), fields(row["data"])
        category = self._category(row["category"])
        if _sort_of(category) == _KFD:
            operation = name if "KFD_" in name else category
            self._process.append(kfd_event(self._process, operation, start, end, unwrapped(data)))
            return
        function, message = name, text(data.get("message")) or name
        if message.startswith("roctx") and not function.startswith(("roctx", "MARKER")):
            function, message = message, function  # as schema 4 has them
        self._process.append(
            Marker(
                start=start,
                end=end,
                id=integer(row["correlation"]),
                text=message,
                thread=self._tables.thread(integer(row["thread"])),
                style=marker_style_of(function),
            )
        )


def add_host_events(tables: ProcessTables) -> None:
    """Add all that happened on the host."""
    sizes = _sizes(tables)
    for name in ("region", "sample"):
        table = _HostTable(tables, name)
        if others := table.add_calls(sizes):
            table.add_others(others)
