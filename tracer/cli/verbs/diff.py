"""`wavespan diff`."""

import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from wavespan.cli.options.inputs import read_trace, selection_options, show_remarks
from wavespan.cli.options.values import DURATION
from wavespan.cli.terminal import say
from wavespan.reports.summary_tables import kernel_column
from wavespan.reports.tables import (
    Column,
    print_csv,
    print_json,
    print_line,
    print_table,
    top_option,
)
from wavespan.reports.wording import duration_text
from wavespan.schemas.errors import InputError
from wavespan.stages.select.selection import Selection

_FIGURE = {"mean": "mean_ns", "median": "p50_ns", "total": "total_ns"}
_COLUMNS = [
    kernel_column(),
    Column("Status", "status", str, text=True),
    Column("A", "before_ns", duration_text),
    Column("B", "after_ns", duration_text),
    Column("Change", "change_percent", "{:+,.1f}%".format),
    Column("Impact", "impact_ns", lambda ns: "+" * (ns > 0) + duration_text(ns), spare=1),
    Column("Calls A", "before_calls", spare=2),
    Column("Calls B", "after_calls", spare=2),
]
_NAMED_IN_FAILURE = 5


def _percent(_ctx: click.Context, _param: click.Parameter, value: str | None) -> float | None:
    if value is None:
        return None
    try:
        percent = float(value.removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0 <= percent < math.inf:
        raise click.BadParameter(f"{value!r} is not a percentage, such as 5.")
    return percent


def _compared(paths: Mapping[str, Path], selection: Selection, by: str) -> dict[str, Any]:
    from wavespan.analysis.comparison import compare
    from wavespan.analysis.copies import copy_rows
    from wavespan.analysis.kernels import kernel_figures
    from wavespan.stages.clocks.hosts import ANCHOR_NOTE

    sides, copying, notes, losses = [], [], [], Counter[str]()
    for side, path in paths.items():
        trace = read_trace([path], selection)
        # Whether a copy shows as a kernel depends on HIP's release, its size and the profiler.
        sides.append([row for row in kernel_figures(trace)[0] if not row["copying"]])
        copying.append(sum(row["total_ns"] for row in copy_rows(trace)))
        if not any(row["total_ns"] for row in sides[-1]):
            raise InputError(f"{path} has no timed kernels to compare. Check it, and the filters.")
        notes += [f"{side}: {note}" for note in trace.notes if not note.startswith(ANCHOR_NOTE)]
        losses.update(trace.losses)
    return compare(sides[0], sides[1], _FIGURE[by]) | {
        "before_copying_ns": copying[0],
        "after_copying_ns": copying[1],
        "losses": dict(losses),
        "notes": notes,
    }


def _failures(comparison: Mapping[str, Any], percent: float, min_total: int, by: str) -> list[str]:
    from wavespan.analysis.comparison import regressions

    failures = [
        f"{kernel_column().show(row['name'])} ({row['change_percent']:+,.1f}%)"
        for row in regressions(comparison, percent, min_total)
    ]
    if by == "total" and comparison["change_percent"] > percent:
        failures.insert(0, f"all kernels together ({comparison['change_percent']:+,.1f}%)")
    elif by != "total" and all(row["change_percent"] is None for row in comparison["kernels"]):
        raise InputError("the runs have no kernel in common. Use --by total to compare their sums.")
    return failures


@click.command()
@click.argument("before", metavar="A", type=click.Path(path_type=Path))
@click.argument("after", metavar="B", type=click.Path(path_type=Path))
@click.option(
    "--by",
    type=click.Choice(list(_FIGURE)),
    default="mean",
    show_default=True,
    help="The time to compare. Only `total` depends on how often a kernel ran.",
)
@click.option(
    "--fail-above",
    metavar="PERCENT",
    callback=_percent,
    help="Exit with status 1 if a kernel got slower by more than this.",
)
@click.option(
    "--min-total",
    type=DURATION,
    default=0,
    help="Let no kernel fail that has less total time than this in both runs.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--csv", "as_csv", is_flag=True, help="Print the kernels as CSV.")
@top_option(20, "Rows in the table; 0 is all.")
@selection_options
def command(
    before: Path,
    after: Path,
    selection: Selection,
    by: str,
    fail_above: float | None,
    min_total: int,
    as_json: bool,
    as_csv: bool,
    top: int,
) -> None:
    """Show which kernels got slower or faster from run A to run B.

    \b
    Examples:
      wavespan diff before after
      wavespan diff baseline.wspan run --fail-above 5 --min-total 1ms
    """
    if as_json and as_csv:
        raise click.UsageError("give either --json or --csv.")
    comparison = _compared({"A": before, "B": after}, selection, by)
    failures = [] if fail_above is None else _failures(comparison, fail_above, min_total, by)
    if as_json:
        print_json({"by": by, "failed": bool(failures), **comparison})
    else:
        if as_csv:
            print_csv(comparison["kernels"])
        else:
            print_line(
                f"Kernel time went from {duration_text(comparison['before_total_ns'])} to "
                f"{duration_text(comparison['after_total_ns'])} "
                f"({comparison['change_percent']:+,.1f}%)."
            )
            if comparison["before_copying_ns"] or comparison["after_copying_ns"]:
                print_line(
                    f"Copies and fills went from {duration_text(comparison['before_copying_ns'])} "
                    f"to {duration_text(comparison['after_copying_ns'])}."
                )
            print_table(f"Kernels, by {by} time", _COLUMNS, comparison["kernels"], top)
        show_remarks(comparison["notes"], comparison["losses"])
    if failures:
        more = len(failures) - _NAMED_IN_FAILURE
        named = ", ".join(failures[:_NAMED_IN_FAILURE]) + (f" and {more} more" if more > 0 else "")
        say(f"slower by more than {fail_above:g}%: {named}")
        raise click.exceptions.Exit(1)
