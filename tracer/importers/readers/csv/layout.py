"""Finds a table's line end, delimiter and header in the start of a file."""

import csv
import functools
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from wavespan.importers.readers.text import text_of

DIGIT = re.compile("[0-9]")
"""Every row of data has one; a row of units or of dashes has none."""

_MOST_TITLE_LINES = 50
_FIRST_LINES = 2 * _MOST_TITLE_LINES
_DELIMITERS = ",;\t|"


def simplified(name: str) -> str:
    """`Start_Timestamp`, `start timestamp` and `START-TIMESTAMP` are all `starttimestamp`."""
    return re.sub(r"[\W_]", "", name).lower()


@dataclass(frozen=True)
class CsvLayout:
    """How a table is written."""

    newline: str
    delimiter: str
    header_line: int  # from 1
    titles: tuple[str, ...]  # as written
    columns: dict[str, int]  # the first place of each simplified title
    padded: bool  # with spaces around its cells
    first_lines: tuple[str, ...]  # of data

    @functools.cached_property
    def _first_rows(self) -> list[tuple[str, ...]]:
        return [_cells(line, self.delimiter) for line in self.first_lines]

    def first_cells(self, title: str) -> Iterator[str]:
        """A column's cells in the first rows, by its simplified title."""
        place = self.columns[title]
        return (row[place] for row in self._first_rows if place < len(row))


def _cells(line: str, delimiter: str) -> tuple[str, ...]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return ()
    return tuple(cell.strip() for cell in cells)


def find_layout(head: bytes, is_header: Callable[[Collection[str]], object]) -> CsvLayout | None:
    """The layout of the first line whose simplified titles `is_header` accepts."""
    text = text_of(head)
    newline = "\n" if "\n" in text else "\r"
    lines = [line.rstrip("\r") for line in text.split(newline, _FIRST_LINES)[:_FIRST_LINES]]
    for number, line in enumerate(lines[:_MOST_TITLE_LINES], 1):
        if "{" in line or "\0" in line:
            continue  # JSON or binary data, which may well hold our titles
        delimiter = max(_DELIMITERS, key=line.count)
        titles = _cells(line, delimiter)
        columns = {simplified(title): place for place, title in reversed(list(enumerate(titles)))}
        if is_header(columns):
            padded = f"{delimiter} " in line or f" {delimiter}" in line
            data = tuple(filter(DIGIT.search, lines[number:]))
            return CsvLayout(newline, delimiter, number, titles, columns, padded, data)
    return None
