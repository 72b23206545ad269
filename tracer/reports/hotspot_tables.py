"""Hot spots as a person reads them."""

import itertools
import linecache
import os
from collections.abc import Mapping, Sequence
from typing import Any

import click

from wavespan.reports.summary_tables import kernel_column
from wavespan.reports.tables import Column, Rows, print_line, print_table
from wavespan.reports.wording import counted, printable

_HOT_SHARE = 0.05
_FIGURES = (Column("Samples", "samples"), Column("Share", "share", "{:.1%}".format))
_STALL = Column("Main stall", "stall", str, text=True, spare=2)
_PLACE = Column("Line", "place", str, text=True)

# For each: the report's list, the table's title and its columns.
VIEWS = {
    "kernel": ("kernels", "Kernels", (*_FIGURES, kernel_column(key="kernel"), _STALL)),
    "line": (
        "lines",
        "Lines",
        (
            *_FIGURES,
            _PLACE,
            kernel_column("Function", "function", spare=3),
            kernel_column(key="kernel"),
            _STALL,
        ),
    ),
    "instruction": (
        "instructions",
        "Instructions",
        (
            *_FIGURES,
            Column("Instruction", "instruction", str, text=True),
            kernel_column(key="kernel"),
            Column("Offset", "offset", "+{:#x}".format),
            _PLACE._replace(spare=1),
            _STALL,
        ),
    ),
    "stall": (
        "stall_reasons",
        "Stall reasons",
        (*_FIGURES, Column("Reason", "reason", str, text=True)),
    ),
}
_AGENT_COLUMNS = (
    Column("Samples", "samples"),
    Column("GPU", "name", str, text=True),
    Column("Rank", "rank", str),
    Column("Pid", "pid", str),
    Column("Sampling", "sampling", str, text=True),
)
_WHY_EMPTY = {
    "line": "No sample has a source line.",
    "stall": "No sample has a stall reason. Those take --pc-sampling-method stochastic.",
}


def _place(frame: Mapping[str, Any]) -> str | None:
    if not frame.get("file"):
        return None
    from wavespan.exporters.presentation.samples import Frame

    return Frame(file=frame["file"], line=frame["line"] or 0).place


def _main_stall(row: Mapping[str, Any]) -> str | None:
    reason = next(iter(row.get("stalls", ())), None)
    return reason and f"{reason} {row['stalls'][reason] / row['samples']:.0%}"


def print_hotspots(report: Mapping[str, Any], views: Sequence[str], top: int) -> None:
    """The chosen tables, or all that have rows."""
    print_line(counted(report["samples"], "PC sample"))
    if report["agents"] and not views:
        print_table("GPUs", _AGENT_COLUMNS, report["agents"], top)
    for view in dict.fromkeys(views or VIEWS):
        key, title, columns = VIEWS[view]
        if rows := [
            {**row, "place": _place(row), "stall": _main_stall(row)} for row in report[key]
        ]:
            print_table(title, columns, rows, top)
        elif views and report["samples"]:
            print_line(_WHY_EMPTY[view])


def _heading(frames: Rows) -> str:
    """The chain of calls, and the innermost line's text if the file is at hand."""
    from wavespan.exporters.presentation.kernel_label import kernel_label

    steps = (
        " ".join(filter(None, (kernel_label(f["function"]) if f["function"] else "", _place(f))))
        for f in frames
    )
    file, line = frames[-1]["file"], frames[-1]["line"]
    text = linecache.getline(file, line).strip() if line and os.path.isfile(file or "") else ""
    return " > ".join(steps) + (f"    {text}" if text else "")


def print_listing(rows: Rows) -> None:
    """One kernel's instructions, under their source lines."""
    total = sum(row["samples"] for row in rows)
    print_line(click.style(f"{printable(rows[0]['kernel'])}: {total:,} PC samples", bold=True))
    width = len(f"{total:,}")
    for frames, group in itertools.groupby(rows, lambda row: row["frames"]):
        print_line(click.style(printable(_heading(frames)), fg="cyan"))
        for row in group:
            figures = f"{row['samples']:{width},} {row['share']:6.1%}" if row["samples"] else ""
            where = f"{row['address']:#x}" if row["address"] else ""
            where = where if row["offset"] is None else f"+{row['offset']:#x}"
            text = f"  {figures:{width + 7}}  {where:>7}  {row['instruction'] or '':48}"
            line = printable(f"{text}  {_main_stall(row) or ''}".rstrip())
            print_line(click.style(line, fg="red") if row["share"] >= _HOT_SHARE else line)
