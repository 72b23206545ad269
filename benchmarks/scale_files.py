"""Grows real files of other profilers to at least N dispatches, by repeating them later in time."""

import csv
import gzip
import json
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
    before, after = json.dumps(document).split(json.dumps(_PLACE))
    with path.open("w") as file:
        file.write(before)
        for number, events in enumerate(pieces):
            file.write("," * bool(number) + json.dumps(events)[1:-1])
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
    """Repeats the kernels and the HIP calls, and keeps the other events once."""

    def move(event: Event) -> None:
        event["ts"] += 10**6  # µs; the run takes 0.1 s
        event["args"]["correlation"] += _ID_STEP

    document = _read_json(run)
    events: list[Event] = []
    others: list[Event] = []
    for event in document["traceEvents"]:
        (events if event.get("cat") in ("kernel", "cuda_runtime") else others).append(event)
    document["traceEvents"] = [*others, _PLACE]
    kernels = sum(event["cat"] == "kernel" for event in events)
    _write_json(
        folder / "trace.json", document, _again(events, move, _repeats(dispatches, kernels))
    )


def rpd(run: Path, folder: Path, dispatches: int) -> None:
    ids = ("id", "api_id", "op_id", "api_ptr_id")
    steps = dict.fromkeys(ids, _ID_STEP) | dict.fromkeys(("start", "end"), _PERIOD_NS)
    path = shutil.copyfile(min(run.glob("*.rpd")), folder / "trace.rpd")
    with closing(sqlite3.connect(path)) as database, database:
        (each,) = database.execute("SELECT count(*) FROM rocpd_kernelapi").fetchone()
        for name in ("op", "api", "api_ops", "kernelapi", "copyapi"):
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
