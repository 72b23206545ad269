"""The native reader of SQLite's pages, against SQLite itself."""

import random
import sqlite3
from contextlib import closing

import pytest

from support.corpus import each_run
from support.records import records
from wavespan.importers.readers.input_file import InputFile
from wavespan.importers.readers.sqlite import query
from wavespan.importers.readers.sqlite.database import open_database
from wavespan.importers.readers.sqlite.pages import NULL, PageReader, StoredColumn
from wavespan.pipeline import gather

EDGES = [
    None,
    0,
    1,
    *(sign * 2**bits + d for bits in range(63) for sign in (1, -1) for d in (0, -1)),
]
KEY = StoredColumn("a", "other", None)
COLUMNS = [StoredColumn("a", "id", None), StoredColumn("a", "n", None), StoredColumn("b", "m", KEY)]
SELECT = "SELECT a.id, n, m FROM a LEFT JOIN b ON b.id = other WHERE a.id BETWEEN ? AND ?"


def database_with(path, page_size=512, then=""):
    dice = random.Random(page_size)
    with closing(sqlite3.connect(path)) as database:
        database.executescript(
            f"PRAGMA page_size = {page_size};"
            "CREATE TABLE a (id INTEGER PRIMARY KEY, words, real, n, other);"
            "CREATE TABLE b (m, id INTEGER PRIMARY KEY);"
        )
        for number in dice.sample(range(-1000, 3000), 2000):
            row = number, "é" * dice.randrange(99), 0.5, dice.choice(EDGES)
            other = dice.choice([None, number + 1])
            database.execute("INSERT INTO a VALUES (?, ?, ?, ?, ?)", (*row, other))
            database.execute("INSERT INTO b VALUES (?, ?)", (dice.choice(EDGES), number))
        database.executescript(f"DELETE FROM a WHERE id % 7 = 0; {then}")
    return InputFile(path, gzipped=False)


@pytest.mark.parametrize("page_size", [512, 4096, 65536])
def test_it_reads_what_sqlite_reads(tmp_path, page_size):
    with open_database(database_with(tmp_path / "a.db", page_size)) as database:
        for first, last in [(-5000, 5000), (-20, 30), (1500, 2**62)]:
            found = PageReader(database, "a", COLUMNS).read(first, last, 2000)
            columns = ([None if v == NULL else v for v in found[c].tolist()] for c in COLUMNS)
            assert list(zip(*columns, strict=True)) == list(database.execute(SELECT, first, last))


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE a SET n = '12' WHERE id % 100 = 1",
        "UPDATE a SET n = 1.5 WHERE id % 100 = 1",
        "UPDATE a SET words = zeroblob(600) WHERE id % 100 = 1",
        "ALTER TABLE a RENAME n TO old; ALTER TABLE a ADD n DEFAULT 5",
    ],
)
def test_it_leaves_the_unusual_to_sqlite(tmp_path, monkeypatch, change):
    monkeypatch.setattr(query, "BATCH_ROWS", 50)
    with open_database(database_with(tmp_path / "a.db", then=change)) as database:
        assert PageReader(database, "a", COLUMNS).read(-5000, 5000, 2000) == {}
        table = query.Query(database, "a")
        batches = table.columns({"n": query.or_none(table.table["n"])})
        expected = database.execute("SELECT CAST(ifnull(n, -1) AS INTEGER) FROM a")
        assert [(n,) for batch in batches for n in batch["n"].tolist()] == list(expected)


def test_it_never_writes_beyond_its_room(tmp_path):
    with open_database(database_with(tmp_path / "a.db")) as database:
        assert PageReader(database, "a", COLUMNS).read(-5000, 5000, 10) == {}


@each_run("rocpd", "rpd", where=lambda run: 0 < run.expected["dispatches"] < 5000)
def test_real_files_read_the_same_either_way(corpus_run, monkeypatch):
    def everything():
        trace = gather([corpus_run.path])
        return {kind: records(trace, kind) for kind in trace.processes[0].events}

    by_sql = everything()
    monkeypatch.setattr(query, "BATCH_ROWS", corpus_run.expected["dispatches"] // 3)
    assert everything() == by_sql


@pytest.mark.parametrize("odd", [None, "(nil)", "0xAB", "0x" + "f" * 16, 1.5])
def test_handles_read_the_same_either_way(tmp_path, monkeypatch, odd):
    written = {"0x0": 0, "0x7f59c1260000": 0x7F59C1260000, "": -1, None: -1, 12: 12}
    written[odd] = {"0xAB": 0xAB, 1.5: 1}.get(odd, -1)
    with closing(sqlite3.connect(tmp_path / "a.db")) as database, database:
        database.execute("CREATE TABLE a (n, handle)")
        database.executemany("INSERT INTO a VALUES ('', ?)", [(each,) for each in written] * 200)
    handle = StoredColumn("a", "handle", None)
    with open_database(InputFile(tmp_path / "a.db", gzipped=False)) as database:
        assert bool(PageReader(database, "a", [handle], [handle]).read(0, 99, 99)) == (not odd)
        for rows in (50, 5000):
            monkeypatch.setattr(query, "BATCH_ROWS", rows)
            table = query.Query(database, "a")
            batches = list(
                table.columns({"n": table.table["n"]}, handles={"h": table.table["handle"]})
            )
            assert [h for batch in batches for h in batch["h"].tolist()] == [
                *written.values()
            ] * 200
            assert not any(batch["n"].any() for batch in batches)
