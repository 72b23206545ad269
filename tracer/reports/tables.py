"""Rows of figures on standard output: as a table that fits the terminal, as CSV or as JSON."""

import csv
import json
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import click

from wavespan.cli.options import Verb
from wavespan.reports.wording import printable

Rows = Sequence[Mapping[str, Any]]

_PIPED_WIDTH = 160
_NARROWEST_TEXT = 32
_PADDING = 2
_FORMULA_STARTS = ("=", "+", "-", "@")


class Column(NamedTuple):
    """One column of a table. It is left out if no row has a value for it."""

    title: str
    key: str
    show: Callable[[Any], str] = "{:,}".format
    text: bool = False  # left-aligned, and cut if the table is too wide
    spare: int = 0  # if it is too wide, columns with higher numbers go first; 0 stays


def top_option(default: int, explanation: str) -> Callable[[Verb], Verb]:
    """Adds --top, for `print_table`."""
    rows = click.IntRange(min=0)
    return click.option(
        "--top", type=rows, metavar="N", default=default, show_default=True, help=explanation
    )


def _fitted(cells: dict[Column, list[str]], width: int) -> dict[Column, int]:
    """The columns that fit, and their widths. Figures are never cut."""
    from rich.cells import cell_len

    widths = {column: max(map(cell_len, [column.title, *cells[column]])) for column in cells}

    def needed(text_width: int) -> int:
        cut = (min(size, text_width) if column.text else size for column, size in widths.items())
        return sum(cut) + _PADDING * (len(widths) - 1)

    for column in sorted(cells, key=lambda column: -column.spare):
        if column.spare and needed(_NARROWEST_TEXT) > width:
            del widths[column]
    text_width = next((size for size in range(width, 8, -1) if needed(size) <= width), 8)
    return {col: min(size, text_width) if col.text else size for col, size in widths.items()}


def print_table(title: str, columns: Sequence[Column], rows: Rows, top: int = 0) -> None:
    """Print the first `top` rows, or all, and say how many more there are."""
    from rich.cells import cell_len, set_cell_size

    shown = rows[: top or None]
    cells = {
        column: [
            "-" if row[column.key] is None else printable(column.show(row[column.key]))
            for row in shown
        ]
        for column in columns
        if any(row[column.key] is not None for row in shown)
    }
    widths = _fitted(cells, shutil.get_terminal_size((_PIPED_WIDTH, 24)).columns)

    def cell(column: Column, text: str) -> str:
        room = widths[column] - cell_len(text)
        if room < 0:
            # Generated kernels' names often differ only at their ends.
            tail = set_cell_size(text[::-1], (widths[column] - 1) // 2)[::-1]
            return set_cell_size(text, widths[column] - 1 - cell_len(tail)) + "…" + tail
        return text + " " * room if column.text else " " * room + text

    def line(texts: Sequence[str]) -> str:
        return (" " * _PADDING).join(map(cell, widths, texts)).rstrip()

    print_line("\n" + click.style(title, bold=True))
    print_line(click.style(line([column.title for column in widths]), dim=True))
    for texts in zip(*(cells[column] for column in widths), strict=True):
        print_line(line(texts))
    if len(rows) > len(shown):
        print_line(
            click.style(f"and {len(rows) - len(shown):,} more (--top 0 shows all)", dim=True)
        )


def _encodable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "replace").decode(encoding)


def print_line(text: str) -> None:
    """Print text that is already `printable`, whatever the locale can encode."""
    click.echo(_encodable(text))


def _spreadsheet_cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = _encodable(printable(value))
    return "'" + text if text.lstrip().startswith(_FORMULA_STARTS) else text


def print_csv(rows: Rows) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    # Quoted, so that a spreadsheet that splits at semicolons cannot start a cell inside a text.
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    if rows:
        writer.writerow(rows[0].keys())
    writer.writerows(map(_spreadsheet_cell, row.values()) for row in rows)


def print_json(document: Mapping[str, Any]) -> None:
    """Whole, and in ASCII."""
    click.echo(json.dumps(document, indent=2, allow_nan=False))
