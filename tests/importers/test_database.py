import gzip
import random
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.records import records
from support.rocpd import T, dispatch, recording, write_tables
from wavespan.importers.readers.column_batch import ColumnBatch
from wavespan.importers.readers.sqlite import query
from wavespan.pipeline import gather
from wavespan.schemas.errors import InputError
from wavespan.schemas.records.gpu import Dispatch


def state_of(folder):
    return folder.stat().st_mtime_ns, {path.name: path.read_bytes() for path in folder.iterdir()}


def starts_without_a_trace_left(folder):
    before = state_of(folder)
    trace = gather([folder])
    assert state_of(folder) == before
    return [row.start for row in records(trace, Dispatch, "start")]


@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
def test_a_killed_writer_gives_what_it_committed_and_its_files_stay(tmp_path, journal):
    (live := tmp_path / "live").mkdir()
    write_tables(live / "a.db", recording())
    insert = "INSERT INTO rocpd_kernel_dispatch (start, end) VALUES (?, ?)"
    with closing(sqlite3.connect(live / "a.db")) as writer:
        writer.executescript(f"PRAGMA journal_mode = {journal}; PRAGMA cache_size = 1")
        with writer:
            writer.execute(insert, (T + 200, T + 201))
        writer.executemany(insert, [(T + 300, T + 301)] * 3000)  # reaches the disk uncommitted
        shutil.copytree(live, tmp_path / "killed")
    assert len(list((tmp_path / "killed").iterdir())) > 1
    assert starts_without_a_trace_left(tmp_path / "killed") == [T + 100, T + 200]


@pytest.mark.parametrize("gzipped", [False, True])
def test_nothing_appears_beside_a_database_in_wal_mode(tmp_path, gzipped):
    path = write_tables(tmp_path / "odd name?mode=rw#%41.db", recording())
    with closing(sqlite3.connect(path)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
    if gzipped:
        path.write_bytes(gzip.compress(path.read_bytes()))
    assert starts_without_a_trace_left(tmp_path) == [T + 100]


@pytest.mark.parametrize("pragma", ["encoding = 'UTF-16be'", "page_size = 65536"])
def test_other_encodings_and_page_sizes_with_tables_beyond_the_head(tmp_path, pragma):
    with closing(sqlite3.connect(tmp_path / "a.db")) as writer:
        writer.executescript(f"PRAGMA {pragma}; CREATE TABLE x AS SELECT zeroblob(200000)")
    write_tables(tmp_path / "a.db", recording())
    assert starts_without_a_trace_left(tmp_path) == [T + 100]


def test_a_view_in_place_of_a_table_is_never_run(tmp_path):
    tables = recording()
    del tables["event"]
    with closing(sqlite3.connect(write_tables(tmp_path / "a.db", tables))) as writer:
        writer.execute("CREATE VIEW rocpd_event AS SELECT 1 AS id, 77 AS stack_id")
    assert records(gather([tmp_path]), Dispatch, "correlation") == [(0,)]


def test_a_cut_database_is_one_clear_error(tmp_path):
    path = write_tables(tmp_path / "a.db", recording())
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(InputError, match=r"a\.db: the database is cut or damaged.*\.recover"):
        gather([path])


def test_a_sound_database_that_sqlite_cannot_read_is_not_to_be_copied_again(tmp_path):
    path = write_tables(tmp_path / "a.db", recording())
    with closing(sqlite3.connect(path)) as writer:
        writer.create_collation("theirs", lambda a, b: 0)
        writer.executescript(
            "DROP TABLE rocpd_string; CREATE TABLE rocpd_string (id COLLATE theirs, string)"
        )
    with pytest.raises(InputError, match=r"cannot read this database \(no such collation") as error:
        gather([path])
    assert "Copy" not in str(error.value)


@pytest.mark.parametrize("batch_rows", [100, 1000])
def test_random_damage_gives_a_trace_or_an_input_error(tmp_path, monkeypatch, batch_rows):
    monkeypatch.setattr(query, "BATCH_ROWS", batch_rows)  # only several batches are read natively
    tables = recording() | {"kernel_dispatch": [dispatch(n) for n in range(1, 300)]}
    path = write_tables(tmp_path / "a.db", tables)
    sound, dice, refused = path.read_bytes(), random.Random(1), 0
    used = [index for index, byte in enumerate(sound) if byte]
    for _ in range(150):
        damaged = bytearray(sound)
        for index in dice.sample(used, 4):
            damaged[index] = dice.randrange(256)
        path.write_bytes(damaged)
        try:
            records(gather([path]), Dispatch, "start", "kernel", "queue")
        except InputError:
            refused += 1
    assert 0 < refused < 150


def test_every_row_comes_once_across_batches_and_gaps_in_the_ids(tmp_path, monkeypatch):
    monkeypatch.setattr(query, "BATCH_ROWS", 70)
    rows = [dispatch(n, id=(n - 200) * (1 + (n > 300) * 2**32)) for n in range(1, 491)]
    write_tables(tmp_path / "a.db", recording() | {"kernel_dispatch": rows})
    assert starts_without_a_trace_left(tmp_path) == [row["start"] for row in rows]


KEYS = st.integers(0, 3) | st.integers(-(2**63), 2**63 - 1)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(KEYS, KEYS), min_size=1))
def test_translating_columns_equals_translating_each_row(pairs):
    asked = []

    def translate(*pair):
        asked.append(pair)
        return hash(pair)

    translated = ColumnBatch(dict(zip("ab", np.array(pairs).T, strict=True))).map(translate, *"ab")
    assert translated.tolist() == list(map(hash, pairs))
    assert sorted(asked) == sorted(set(pairs))
