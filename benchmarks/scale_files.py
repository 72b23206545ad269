"""Grows real files of other profilers to at least N dispatches, by repeating them later in time."""

import csv
import gzip
import json
import re
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

Event = dict[str, Any]

_PERIOD_NS = 1000 * 10**9  # longer than any of the runs
_ID_STEP = 10**6  # above any id in them
_PLACE = "the repeated events"
_COMPACT = (",", ":")  # as rocprofv3 writes
_MOVED_NUMBER = re.compile(
    r'(?:(?<="ts": )|(?<="id": )|(?<="correlation": )|(?<="External id": ))(\d+)'
)


def _repeats(dispatches: int, each: int) -> range:
    return range(-(-dispatches // each))


def rocprofv3_csv(run: Path, folder: Path, dispatches: int) -> None:
    shutil.copy(next(run.glob("*_agent_info.csv")), folder)
    source = next(run.glob("*_kernel_trace.csv.gz"))
    with gzip.open(source, "rt", newline="") as file:
        header, *rows = csv.reader(file)
    steps = dict.fromkeys(("Start_Timestamp", "End_Timestamp"), _PERIOD_NS)
    steps |= dict.fromkeys(("Dispatch_Id", "Correlation_Id"), _ID_STEP)
    step_by_column = {header.index(name): step for name, step in steps.items()}
    with (folder / source.stem).open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        for _ in _repeats(dispatches, len(rows)):
            writer.writerows(rows)
            for row in rows:
                for column, step in step_by_column.items():
                    row[column] = str(int(row[column]) + step)


def _read_json(run: Path) -> Any:
    with gzip.open(next(run.glob("*.json.gz"))) as file:
        return json.load(file)


def _write_json(path: Path, document: Any, pieces: Iterator[list[Event]]) -> None:
    """Write the document, with the events of `pieces` where it has `_PLACE`."""
    before, after = json.dumps(document, separators=_COMPACT).split(json.dumps(_PLACE))
    with path.open("w") as file:
        file.write(before)
        for number, events in enumerate(pieces):
            file.write("," * bool(number) + json.dumps(events, separators=_COMPACT)[1:-1])
        file.write(after)


def _again(
    events: list[Event], move: Callable[[Event], None], repeats: range
) -> Iterator[list[Event]]:
    for _ in repeats:
        yield events
        for event in events:
            move(event)


def rocprofv3_json(run: Path, folder: Path, dispatches: int) -> None:
    def move(event: Event) -> None:
        event["start_timestamp"] += _PERIOD_NS
        event["end_timestamp"] += _PERIOD_NS
        event["correlation_id"]["internal"] += _ID_STEP
        event["dispatch_info"]["dispatch_id"] += _ID_STEP

    document = _read_json(run)
    records = document["rocprofiler-sdk-tool"][0]["buffer_records"]
    events, records["kernel_dispatch"] = records["kernel_dispatch"], [_PLACE]
    pieces = _again(events, move, _repeats(dispatches, len(events)))
    _write_json(folder / "1_results.json", document, pieces)


def pytorch(run: Path, folder: Path, dispatches: int) -> None:
    """Repeats all events, in Kineto's own text. Ids and times (µs; a run is 0.1 s) move alike."""
    with gzip.open(next(run.glob("*.json.gz")), "rt") as source:
        before, opening, rest = source.read().partition('"traceEvents": [')
    events, closing, after = rest.rpartition("]")
    pieces = _MOVED_NUMBER.split(events.rstrip())
    numbers = list(map(int, pieces[1::2]))
    with (folder / "trace.json").open("w") as file:
        file.write(before + opening)
        for repeat in _repeats(dispatches, events.count('"cat": "kernel"')):
            pieces[1::2] = (str(number + repeat * _ID_STEP) for number in numbers)
            file.write("," * bool(repeat) + "".join(pieces))
        file.write(closing + after)


def rpd(run: Path, folder: Path, dispatches: int) -> None:
    ids = ("id", "api_id", "op_id", "api_ptr_id")
    steps = dict.fromkeys(ids, _ID_STEP) | dict.fromkeys(("start", "end"), _PERIOD_NS)
    path = shutil.copyfile(min(run.glob("*.rpd")), folder / "trace.rpd")
    with closing(sqlite3.connect(path)) as database, database:
        (each,) = database.execute("SELECT count(*) FROM rocpd_kernelapi").fetchone()
        for name in ("op", "api", "api_ops", "kernelapi", "copyapi", "monitor"):
            table = f"rocpd_{name}"
            columns = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(
                f'"{column}" + :n * {steps[column]}' if column in steps else f'"{column}"'
                for column in columns
            )
            database.executemany(
                f"INSERT INTO {table} SELECT {values} FROM {table} WHERE rowid < {_ID_STEP}",
                ({"n": n} for n in _repeats(dispatches, each)[1:]),
            )
