"""Reads big SQLite tables as NumPy columns, tolerating missing tables and columns."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from wavespan.importers.database import Database, quoted
from wavespan.schemas.arrow import Array
from wavespan.schemas.ordering import BATCH_ROWS

MISSING = "NULL"
_LAST_ROWID = (1 << 63) - 1

Columns = dict[str, Array]


class Table:
    """A table in a query. Indexing it gives SQL for a column, which is NULL if there is none."""

    def __init__(self, alias: str, columns: list[str]) -> None:
        self._sql = {name: f"{alias}.{quoted(name)}" for name in columns}
        if columns:
            self._sql["rowid"] = f"{alias}.rowid"

    def __getitem__(self, column: str) -> str:
        return self._sql.get(column, MISSING)

    def __contains__(self, column: str) -> bool:
        return column in self._sql


def _numbers(joined: bytes, rows: int, dtype: type[np.generic]) -> Array:
    first = joined[: joined.find(b",") + 1]
    if len(joined) + 1 == len(first) * rows and joined == (first * rows)[:-1]:
        return np.full(rows, np.fromstring(first[:-1], dtype, sep=",")[0])
    return np.fromstring(joined, dtype, rows, sep=",")


class Query:
    """One table's rows, each with the rows that it refers to."""

    def __init__(self, database: Database, table: str) -> None:
        self._database = database
        self._name = table
        self._joins: list[str] = []
        self._conditions: list[str] = []
        self.table = Table("t", database.columns(table))

    def join(self, table: str, key: str, column: str = "id") -> Table:
        """The row of `table` whose `column` equals the SQL `key`."""
        alias = f"j{len(self._joins)}"
        joined = Table(alias, [] if key == MISSING else self._database.columns(table))
        if column not in joined:
            return Table(alias, [])
        self._joins.append(f"LEFT JOIN {quoted(table)} {alias} ON {joined[column]} = {key}")
        return joined

    def where(self, condition: str) -> None:
        """Leave out the rows that do not meet an SQL condition."""
        self._conditions.append(f"({condition})")

    def _statement(self, selected: str, *conditions: str) -> str:
        where = " AND ".join([*self._conditions, *conditions]) or "1"
        joins = " ".join(self._joins)
        return f"SELECT {selected} FROM {quoted(self._name)} t {joins} WHERE {where}"

    def stored(self, expressions: Mapping[str, str]) -> str:
        """A temporary table of these columns, with one row for each value of the first, `id`."""
        if "rowid" not in self.table:
            return ""
        selected = ", ".join(f"{sql} AS {quoted(name)}" for name, sql in expressions.items())
        return self._database.temporary(self._statement(selected) + " GROUP BY 1")

    def rows(self, **expressions: str) -> Iterator[dict[str, Any]]:
        """Row by row, for records that hold text."""
        if "rowid" in self.table:
            for row in self._database.execute(self._statement(", ".join(expressions.values()))):
                yield dict(zip(expressions, row, strict=True))

    def columns(
        self, integers: Mapping[str, str], reals: Mapping[str, str] | None = None
    ) -> Iterator[Columns]:
        """Batch by batch, as int64 or float64. NULL is 0.

        SQLite joins each column into one text and NumPy parses it, which takes a third of the time
        of making a Python object per cell.
        """
        reals = reals or {}
        texts = {
            name: f"CAST(ifnull({sql}, 0) AS INTEGER)"
            for name, sql in integers.items()
            if sql != MISSING
        }
        # Without `quote`, SQLite rounds to 15 digits.
        texts |= {name: f"quote(CAST(ifnull({sql}, 0) AS REAL))" for name, sql in reals.items()}
        selected = ["count(*)", *(f"CAST(group_concat({sql}) AS BLOB)" for sql in texts.values())]
        statement = self._statement(", ".join(selected), "t.rowid BETWEEN ? AND ?")
        for first, last in self._ranges():
            rows, *joined = self._database.execute(statement, first, last).fetchone()
            if rows:
                yield {name: np.zeros(rows, np.int64) for name in integers.keys() - texts} | {
                    # Dropping zero bytes turns a UTF-16 database's digits into ASCII.
                    name: _numbers(
                        text.replace(b"\0", b""), rows, np.float64 if name in reals else np.int64
                    )
                    for name, text in zip(texts, joined, strict=True)
                }

    def _ranges(self) -> Iterator[tuple[int, int]]:
        if not self._database.has_rows(self._name):
            return
        following = (
            f"SELECT rowid FROM {quoted(self._name)} WHERE rowid >= ? "
            f"ORDER BY rowid LIMIT 1 OFFSET {BATCH_ROWS}"
        )
        first = -_LAST_ROWID
        # The ids of a damaged table need not rise.
        while (row := self._database.execute(following, first).fetchone()) and row[0] > first:
            yield first, row[0] - 1
            first = row[0]
        yield first, _LAST_ROWID


def picked(batch: Columns, mask: Array) -> Columns:
    """The rows of a mask."""
    return dict(batch) if mask.all() else {name: column[mask] for name, column in batch.items()}


def translated(translate: Callable[..., int], *keys: Array) -> Array:
    """`translate` of each row's keys. It is called once for each distinct combination."""
    rows = len(keys[0])
    codes = np.zeros(rows, np.int64)
    if not rows:
        return codes
    for key in keys:
        low = int(key.min())
        span = int(key.max()) - low + 1
        if span > rows:
            key, low, span = np.unique(key, return_inverse=True)[1], 0, rows  # noqa: PLW2901
        codes = codes * span + (key - low)
        if codes.max() > 4 * rows:
            codes = np.unique(codes, return_inverse=True)[1]
    example = np.full(codes.max() + 1, -1)
    example[codes] = np.arange(rows)
    used = example >= 0
    results = np.zeros(len(example), np.int64)
    results[used] = list(map(translate, *(key[example[used]].tolist() for key in keys)))
    return results[codes]
