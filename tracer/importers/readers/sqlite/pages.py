"""A short cut for big SQLite tables: integer columns read natively, straight from their pages.

Whatever it declines is left to SQLite.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from wavespan.importers.readers.sqlite.database import Database, quoted
from wavespan.schemas.arrow import Array
from wavespan.schemas.native import ffi, library

NULL = -(1 << 63)
_MOST_SPREAD = 16  # rows of a joined table that are read for each one that is wanted


class StoredColumn(NamedTuple):
    """Where the value of an SQL expression is stored."""

    table: str
    name: str
    key: "StoredColumn | None"  # holds the row's id; None in the table that is scanned


class PageReader:
    """Reads one table's columns, and those that it refers to by id."""

    def __init__(
        self,
        database: Database,
        table: str,
        columns: Iterable[StoredColumn],
        handles: Collection[StoredColumn] = (),
    ) -> None:
        self._database = database
        self._handles = {(column.table, column.name) for column in handles}
        self._names: dict[tuple[str, StoredColumn | None], set[str]] = defaultdict(set)
        self._names[table, None] = set()
        for column in columns:
            self._want(column)

    def _want(self, column: StoredColumn) -> None:
        if column.key:  # first, so that each table is read after the one that refers to it
            self._want(column.key)
        self._names[column.table, column.key].add(column.name)

    def read(self, first: int, last: int, most: int) -> dict[StoredColumn, Array]:
        """The columns that can be read in this way, for the rows with these ids."""
        found: dict[StoredColumn, Array] = {}
        for (table, key), names in self._names.items():
            if key is None:
                columns = self._scan(table, names, first, last, most)
            else:
                columns = self._look_up(table, names, found[key]) if key in found else {}
            found |= {StoredColumn(table, name, key): values for name, values in columns.items()}
        return found

    def _look_up(self, table: str, names: set[str], keys: Array) -> dict[str, Array]:
        given = keys[keys != NULL]
        if not len(given) or self._layout(table)[1] != "id":
            return {}
        first, last = int(given.min()), int(given.max())
        columns = self._scan(
            table, names, first, last, min(last - first + 1, _MOST_SPREAD * len(keys))
        )
        if not columns:
            return {}
        ids = columns["rowid"]
        rows = np.searchsorted(ids, keys).clip(max=len(ids) - 1)
        present = ids[rows] == keys
        return {name: np.where(present, values[rows], NULL) for name, values in columns.items()}

    def _layout(self, table: str) -> tuple[dict[str, int], str]:
        """Each stored column's place, and the name of the column that stands for the rowid."""
        described = list(self._database.execute(f"PRAGMA table_xinfo({quoted(table)})"))
        keys = [name for _, name, _, _, _, key, _ in described if key]
        # A primary key that is not the rowid has an index of its own.
        indexes = self._database.execute(f"PRAGMA index_list({quoted(table)})")
        alias = keys[0] if keys and not any(index[3] == "pk" for index in indexes) else ""
        if any(hidden for *_, hidden in described):
            return {}, alias
        return {name: place for place, name, *_ in described if name != alias}, alias

    def _scan(
        self, table: str, names: set[str], first: int, last: int, most: int
    ) -> dict[str, Array]:
        path, root = self._database.pages_of(table)
        places, alias = self._layout(table)
        wanted = sorted(names & places.keys(), key=places.__getitem__)
        if not path or not root:
            return {}
        values = np.empty((len(wanted) + 1, most), np.int64)
        order = ffi.new("uint32_t[]", [places[name] for name in wanted])
        handles = sum(1 << at for at, name in enumerate(wanted) if (table, name) in self._handles)
        output = ffi.from_buffer("int64_t[]", values.data)
        with path.open("rb", buffering=0) as file:
            request = (
                file.fileno(),
                root,
                first,
                last,
                len(wanted),
                order,
                handles,
                NULL,
                most,
                output,
            )
            rows = library().ws_sqlite_read(ffi.new("WsSqliteRead*", request))
        if rows <= 0:
            return {}
        return dict(zip(["rowid", *wanted], values[:, :rows], strict=True)) | {
            alias: values[0, :rows]
        }
