"""Grow a rocpd database to N kernel dispatches by repeating it later in time.

The source is copied whole. Its dispatches are then appended again and again,
each with its event row and with the API region that
launched it (the region with the same stack id) and that region's arguments.
Copies, allocations, counters and all other regions are not repeated.

Each repeated record loses up to 250 ns at either end (a fixed pseudo-random
sequence), so that the repeats are not bit-identical. The order of kernels still
repeats exactly, which flatters any compressor: take compression ratios from
real traces, not from these.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

DISPATCH = "rocpd_kernel_dispatch"
GAP_NS = 10_000


def noise(salt: int) -> str:
    """SQL for a repeatable value in 0..250 from the repeat number and row id."""
    x = f"((r.n * 7919 + t.id * 104729 + {salt}) % 1000003)"
    return f'(t."end" - t.start > 1000) * ({x} * {x} % 1000003 % 251)'


def _grow(db: sqlite3.Connection, total: int) -> None:
    def one(sql: str) -> int:
        return db.execute(sql).fetchone()[0] or 0

    tables = [r[0] for r in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
    suffixes = [t[len(DISPATCH) :] for t in tables if t.startswith(DISPATCH)]
    if len(suffixes) != 1:
        raise ValueError(f"expected one kernel dispatch table, found {len(suffixes)}")
    dispatch, event, region, arg = (
        f'"rocpd_{name}{suffixes[0]}"' for name in ("kernel_dispatch", "event", "region", "arg")
    )
    have = one(f"SELECT count(*) FROM {dispatch}")
    if not 0 < have <= total:
        raise ValueError(f"the source has {have} dispatches; it needs 1 to {total}")

    # The pattern. `pos` is a dispatch's place in it, so the last repeat can stop early.
    db.executescript(f"""
        CREATE TEMP TABLE pat_dispatch AS
            SELECT *, row_number() OVER (ORDER BY id) - 1 AS pos FROM {dispatch} ORDER BY id;
        CREATE TEMP TABLE launch AS
            SELECT e.stack_id, min(d.pos) AS pos
            FROM pat_dispatch d JOIN {event} e ON e.id = d.event_id
            WHERE e.stack_id != 0 GROUP BY e.stack_id;
        CREATE TEMP TABLE pat_region AS
            SELECT g.*, l.pos FROM {region} g JOIN {event} e ON e.id = g.event_id
            JOIN launch l ON l.stack_id = e.stack_id ORDER BY g.id;
        CREATE TEMP TABLE used AS
            SELECT event_id, min(pos) AS pos, row_number() OVER (ORDER BY event_id) AS slot
            FROM (SELECT event_id, pos FROM pat_dispatch
                  UNION ALL SELECT event_id, pos FROM pat_region)
            WHERE event_id IS NOT NULL GROUP BY event_id;
        CREATE UNIQUE INDEX temp.used_by_event ON used (event_id);
        CREATE TEMP TABLE pat_event AS
            SELECT e.*, u.pos, u.slot FROM {event} e JOIN used u ON u.event_id = e.id ORDER BY e.id;
        CREATE TEMP TABLE pat_arg AS
            SELECT a.*, u.pos FROM {arg} a JOIN used u ON u.event_id = a.event_id ORDER BY a.id;
        CREATE TEMP TABLE repeats (n INTEGER PRIMARY KEY);
    """)
    repeats = (total - 1) // have
    db.executemany("INSERT INTO repeats VALUES (?)", ((n + 1,) for n in range(repeats)))

    # Repeats begin after everything in the source has ended, and follow one another closely.
    spans = '(SELECT start, "end" FROM pat_dispatch UNION ALL SELECT start, "end" FROM pat_region)'
    first = one(f"SELECT min(start) FROM {spans}")
    period = one(f'SELECT max("end") FROM {spans}') - first + GAP_NS
    last = max(
        one(f'SELECT max("end") FROM "rocpd_{name}{suffixes[0]}"')
        for name in ("kernel_dispatch", "region", "memory_copy", "memory_allocate")
    )
    shift = f"{last + GAP_NS - first} + (r.n - 1) * {period}"
    times = {
        "start": f"t.start + {shift} + {noise(1)}",
        "end": f't."end" + {shift} - {noise(500009)}',
    }
    last_event, events = one(f"SELECT max(id) FROM {event}"), one("SELECT count(*) FROM used")
    event_base = f"{last_event} + (r.n - 1) * {events}"
    event_id = {"event_id": f"{event_base} + (SELECT slot FROM used WHERE event_id = t.event_id)"}
    stack_step = one(f"SELECT max(stack_id) FROM {event}")
    dispatch_step = one(f"SELECT max(dispatch_id) FROM {dispatch}")

    def append(table: str, pattern: str, changed: dict[str, str]) -> None:
        columns = [r[1] for r in db.execute(f"PRAGMA table_info({table})")]
        values = ", ".join({"id": "NULL", **changed}.get(c, f't."{c}"') for c in columns)
        db.execute(
            f"INSERT INTO {table} SELECT {values} FROM repeats r CROSS JOIN {pattern} t "
            f"WHERE r.n * {have} + t.pos < {total}"
        )

    append(
        event,
        "pat_event",
        {
            "id": f"{event_base} + t.slot",
            "stack_id": f"t.stack_id + (t.stack_id != 0) * r.n * {stack_step}",
        },
    )
    append(
        dispatch,
        "pat_dispatch",
        {
            **times,
            **event_id,
            "dispatch_id": f"t.dispatch_id + r.n * {dispatch_step}",
        },
    )
    append(region, "pat_region", {**times, **event_id})
    append(arg, "pat_arg", event_id)
    for column in ("end", "fini"):
        db.execute(
            f'UPDATE "rocpd_info_process{suffixes[0]}" SET "{column}" = max("{column}", ?)',
            (last + repeats * period + GAP_NS,),
        )
    db.commit()


def write(source: Path, output: Path, dispatches: int) -> None:
    """Create `output` from a single-process database, which is only read."""
    original = sqlite3.connect(f"{source.resolve().as_uri()}?immutable=1", uri=True)
    with closing(original), closing(sqlite3.connect(output)) as db:
        original.backup(db)
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")
        _grow(db, dispatches)
