"""Ways to spoil data that keep enough of its shape to get past a reader's first checks."""

import dataclasses
import re
import sqlite3
from contextlib import closing

from wavespan.importers.readers.sqlite.database import quoted
from wavespan.schemas.arrow import NUMPY_TYPES
from wavespan.schemas.fields import fields_of

_EDGES = sorted(
    {2**bit + step for bit in (0, 1, 7, 8, 16, 24, 31, 32, 53, 62, 63, 64) for step in (-1, 0)}
)
_REALS = [0.0, -1.5, 1e-320, 1e308, float("inf"), float("-inf"), float("nan")]
_TEXTS = [
    b"",
    b"\0",
    b'"',
    b"\\",
    b"\n",
    b"\t",
    b"\xff",
    b"\xed\xa0\x80",
    b"_Z",
    b"_ZN9",
    b"<",
    b"(",
    b"::",
    b"-1",
]
_LITERALS = [
    b"null",
    b"true",
    b"[]",
    b"{}",
    b'""',
    b'"x"',
    b"[[0]]",
    b"1e999",
    b"NaN",
    b"-0.5",
    b"0x1f",
    b'"\\ud800"',
]
_TOKEN = re.compile(rb'"[^"\n]*"|-?\d[\d.]*|\[[^][]{0,200}\]|\{[^{}]{0,200}\}')


def some(dice):
    """A range of mostly one or two rounds."""
    return range(dice.choice((1, 1, 2, 3, 8, 30)))


def integer(dice, near=0):
    edge = dice.choice(_EDGES)
    return dice.choice((edge, edge, -edge, near + edge, near - edge, dice.randrange(12)))


def text(dice):
    pieces = [dice.choice((*_TEXTS, dice.randbytes(3), b"name")) for _ in some(dice)]
    return b"".join(pieces) * dice.choice((1, 1, 1, 40, 3000))


def overwritten(dice, data, places=None):
    """The bytes with some replaced, near `places` if those are given."""
    changed = bytearray(data)
    for _ in some(dice) if data else ():
        at = dice.choice(places or range(len(data)))
        width = dice.choice((1, 1, 2, 4, 8))
        value = dice.choice((integer(dice), changed[at] ^ 1 << dice.randrange(8))) % 256**width
        new = value.to_bytes(width, dice.choice(("little", "big")))[: len(data) - at]
        changed[at : at + len(new)] = new
    return bytes(changed)


def spliced(dice, data):
    """The bytes cut short, or with a stretch removed, doubled or overwritten."""
    first, last = sorted(dice.randrange(len(data) + 1) for _ in range(2))
    return dice.choice(
        (
            data[:last],
            data[:first] + data[last:],
            data[:last] + data[first:],
            overwritten(dice, data),
        )
    )


def retyped(dice, data):
    """CSV or JSON with some of its values replaced."""
    for _ in range(dice.choice((1, 3, 10, 40))):
        if token := _TOKEN.search(data, dice.randrange(len(data) + 1)):
            near = int(token[0]) if token[0].isdigit() and len(token[0]) < 30 else 0
            number = str(integer(dice, near)).encode()
            new = dice.choice((number, number, dice.choice(_LITERALS), b'"%s"' % text(dice)))
            if dice.random() < 0.2:
                data = data.replace(token[0], new[:40], 5000)
            else:
                data = data[: token.start()] + new + data[token.end() :]
    return data


def with_odd_fields(dice, record):
    """The record with any values that its fields can store."""
    changes = {}
    for field in dice.choices(fields_of(type(record)), k=dice.choice((1, 1, 2, 5))):
        dtype = NUMPY_TYPES.get(field.scalar.name)
        if dtype is None:
            is_text = field.scalar.name == "text"
            changes[field.name] = text(dice).decode(errors="replace") if is_text else text(dice)
        elif dtype.kind == "f":
            changes[field.name] = dice.choice(_REALS)
        else:
            stored = integer(dice, getattr(record, field.name)) % 256**dtype.itemsize
            as_bytes = stored.to_bytes(dtype.itemsize, "little")
            changes[field.name] = int.from_bytes(as_bytes, "little", signed=dtype.kind == "i")
    return dataclasses.replace(record, **changes)


def edit_database(dice, path):
    """Give some cells other values, of any type, and empty or drop some tables."""
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript("PRAGMA ignore_check_constraints = 1; PRAGMA synchronous = 0")
        names = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        tables = [quoted(name) for (name,) in names]
        filled = [t for t in tables if database.execute(f"SELECT 1 FROM {t}").fetchone()]
        for table in (dice.choice(filled) for _ in some(dice)):
            columns = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            number = max(-(2**63), min(integer(dice), 2**63 - 1))
            literal = dice.choice(_LITERALS).decode()
            value = dice.choice((number, number, None, dice.choice(_REALS), text(dice), literal))
            column = quoted(dice.choice(columns or ["gone"]))
            rows = f"rowid % {dice.choice((1, 2, 50))} = 0 OR rowid = 1"
            update = f"UPDATE OR IGNORE {table} SET {column} = :value WHERE {rows}"
            others = (f"DELETE FROM {table} WHERE {rows}", f"DROP TABLE {table}")
            try:
                database.execute(dice.choice((*[update] * 12, *others)), {"value": value})
            except sqlite3.Error:
                continue  # such as a text for a key
