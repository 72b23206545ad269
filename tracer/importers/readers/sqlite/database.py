"""Opens SQLite inputs without touching them or their folders.

Only plain tables are read, by quoted name: a file's own views and triggers never run.
"""

import contextlib
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from wavespan.importers.readers.faults import Faults
from wavespan.importers.readers.input_file import InputFile
from wavespan.importers.readers.values import small, text
from wavespan.schemas.errors import InputError, OutputError
from wavespan.schemas.trace import Trace

_COPY_BYTES = 1 << 20
_TABLES_NAMED = 5
_DAMAGE = ("malformed", "not a database", "corrupt", "decode")  # in SQLite's and Python's messages


def quoted(name: str) -> str:
    """A table's or column's name, harmless in SQL."""
    return '"' + name.replace('"', '""') + '"'


class Database:
    """An open database. Whatever is written goes to SQLite's own temporary file."""

    def __init__(
        self, connection: sqlite3.Connection, whole_file: Path | None, faults: Faults
    ) -> None:
        self.faults = faults
        self._whole_file = whole_file
        self._connection = connection
        self._temporaries = 0
        self._columns: dict[str, list[str]] = {}
        listed = self.execute(
            "SELECT name, sql FROM sqlite_master WHERE type = 'table' AND rootpage"
        )
        self.tables: dict[str, str] = {str(name): str(sql) for name, sql in listed}

    def execute(self, sql: str, *parameters: Any) -> sqlite3.Cursor:
        """Run a statement."""
        return self._connection.execute(sql, parameters)

    def columns(self, table: str) -> list[str]:
        """A table's columns; none if it is missing."""
        if table in self.tables and table not in self._columns:
            described = self.execute(f"PRAGMA table_info({quoted(table)})")
            self._columns[table] = [row[1] for row in described]
        return self._columns.get(table, [])

    def rows(self, table: str, without: tuple[str, ...] = ()) -> Iterator[dict[str, Any]]:
        """Each row by column name; none if the table is missing."""
        if names := [name for name in self.columns(table) if name not in without]:
            for row in self.execute(f"SELECT {', '.join(map(quoted, names))} FROM {quoted(table)}"):
                yield dict(zip(names, row, strict=True))

    def text(self, table: str, number: int, column: str = "string", key: str = "id") -> str:
        """One text by its row's id; empty if there is none."""
        if not {column, key} <= {*self.columns(table), "rowid"}:
            return ""
        select = f"SELECT {quoted(column)} FROM {quoted(table)} WHERE {quoted(key)} = ?"
        return next((text(value) for (value,) in self.execute(select, number)), "")

    def pages_of(self, table: str) -> tuple[Path | None, int]:
        """The file, unless a journal holds some of the data, and the table's root page or 0."""
        select = "SELECT rootpage FROM sqlite_master WHERE type = 'table' AND name = ?"
        roots = (small(root) for (root,) in self.execute(select, table))
        return self._whole_file, next(roots, 0)

    def has_rows(self, table: str) -> bool:
        """Whether the table exists and is not empty."""
        return table in self.tables and any(self.execute(f"SELECT 1 FROM {quoted(table)} LIMIT 1"))

    def temporary(self, select: str, *parameters: Any) -> str:
        """Store a query's result, which has a column `id`, in a table that is indexed by it."""
        self._temporaries += 1
        name = f"wavespan_temporary_{self._temporaries}"
        self.execute(f"CREATE TEMP TABLE {name} AS {select}", *parameters)
        self.execute(f"CREATE INDEX temp.{name}_id ON {name} (id)")
        self.tables[name] = ""
        return name

    def account_for(
        self,
        trace: Trace,
        unknown_tables: Iterable[str],
        otherwise: str = "give the run's CSV or JSON",
    ) -> None:
        """Name the tables that were not understood, unless they are empty.

        If nothing else was read, that or a fault is an error: the run is not known to be empty.
        """
        path, unknown = self.faults.path, list(filter(self.has_rows, unknown_tables))
        names = ", ".join(repr(name[:80]) for name in unknown[:_TABLES_NAMED])
        if not any(process.events for process in trace.processes):
            if unknown:
                raise InputError(
                    f"{path}: wavespan does not understand the table(s) {names}, and the others "
                    f"hold no events. Upgrade wavespan, or {otherwise}."
                )
            if self.faults.first:
                raise InputError(f"{self.faults.first} Use the file as the profiler wrote it.")
        if unknown:
            trace.input_notes.append(f"Passed over the unknown table(s) {names} of {path}.")


def no_room(reason: object) -> OutputError:
    """The error for a temporary file that cannot be written."""
    return OutputError(
        f"cannot write temporary data in {tempfile.gettempdir()}: {reason}. "
        "Set TMPDIR to a folder with more room."
    )


def _journals(path: Path) -> list[Path]:
    """What a writer that was killed, or still runs, has beside the database."""
    beside = (path.with_name(path.name + suffix) for suffix in ("-wal", "-journal"))
    return [journal for journal in beside if journal.is_file() and journal.stat().st_size]


def _copy(file: InputFile, target: Path) -> None:
    with file.open() as opened:
        while data := opened.read(_COPY_BYTES):
            try:
                with target.open("ab") as output:
                    output.write(data)
            except OSError as error:
                raise no_room(error.strerror) from error


@contextlib.contextmanager
def _located(file: InputFile) -> Iterator[tuple[Path, bool]]:
    """What to open, and whether it has a journal.

    SQLite cannot apply a journal without writing, so it gets a copy.
    """
    path = file.path.resolve()
    journals = _journals(path)
    if not file.gzipped and not journals:
        yield path, False
        return
    folder = Path(tempfile.mkdtemp(prefix="wavespan-"))
    try:
        _copy(file, folder / "input")
        for journal in journals:
            suffix = journal.name.removeprefix(path.name)
            _copy(InputFile(journal, gzipped=False), folder / f"input{suffix}")
        yield folder / "input", bool(journals)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _connect(path: Path, writable: bool) -> sqlite3.Connection:
    address = path.as_uri() + ("" if writable else "?mode=ro&immutable=1")
    connection = sqlite3.connect(address, uri=True, isolation_level=None)
    connection.text_factory = text
    return connection


@contextlib.contextmanager
def open_database(file: InputFile) -> Iterator[Database]:
    """The database, with SQLite's errors turned into ours."""
    try:
        with (
            _located(file) as (path, journalled),
            contextlib.closing(_connect(path, journalled)) as link,
        ):
            link.execute("PRAGMA trusted_schema = OFF")
            link.execute("PRAGMA temp_store = FILE")
            yield Database(link, None if journalled else path, Faults(file.path))
    except (sqlite3.Error, UnicodeDecodeError) as error:
        if "disk is full" in str(error):
            raise no_room(error) from error
        if not any(word in str(error) for word in _DAMAGE):
            raise InputError(
                f"{file.path}: SQLite {sqlite3.sqlite_version} cannot read this database "
                f"({error}). Give the run's CSV or JSON instead."
            ) from error
        raise InputError(
            f"{file.path}: the database is cut or damaged ({error}). "
            "Copy it again, or salvage it with the `.recover` command of `sqlite3`."
        ) from error
