"""Finds a table's encoding, delimiter and header in the start of a file."""

import codecs
import csv
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

DIGIT = re.compile("[0-9]")
"""Every row of data has one; a row of units or of dashes has none."""

_MOST_TITLE_LINES = 50
_DELIMITERS = ",;\t|"
_MARKED_ENCODINGS = {  # UTF-32's mark begins like UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def simplified(name: str) -> str:
    """`Start_Timestamp`, `start timestamp` and `START-TIMESTAMP` are all `starttimestamp`."""
    return re.sub(r"[\W_]", "", name).lower()


@dataclass(frozen=True)
class CsvLayout:
    """How a table is written."""

    encoding: str
    newline: str
    delimiter: str
    header_line: int  # from 1
    titles: tuple[str, ...]  # as written
    columns: dict[str, int]  # the first place of each simplified title
    padded: bool  # with spaces around its cells
    first_lines: tuple[str, ...]  # of data

    def first_cells(self, title: str) -> Iterator[str]:
        """A column's cells in the first rows, by its simplified title."""
        place = self.columns[title]
        rows = (_cells(line, self.delimiter) for line in self.first_lines)
        return (row[place] for row in rows if place < len(row))


def _encoding(head: bytes) -> str:
    for mark, encoding in _MARKED_ENCODINGS.items():
        if head.startswith(mark):
            return encoding
    if head[1:8:2] == bytes(4):
        return "utf-16-le"
    return "utf-16-be" if head[0:8:2] == bytes(4) else "utf-8"


def _cells(line: str, delimiter: str) -> tuple[str, ...]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return ()
    return tuple(cell.strip() for cell in cells)


def find_layout(head: bytes, is_header: Callable[[Collection[str]], object]) -> CsvLayout | None:
    """The layout of the first line whose simplified titles `is_header` accepts."""
    encoding = _encoding(head)
    text = head.decode(encoding, "replace").removeprefix("\ufeff")
    newline = "\n" if "\n" in text else "\r"
    lines = [line.rstrip("\r") for line in text.split(newline)[: 2 * _MOST_TITLE_LINES]]
    for number, line in enumerate(lines[:_MOST_TITLE_LINES], 1):
        if "{" in line or "\0" in line:
            continue  # JSON or binary data, which may well hold our titles
        delimiter = max(_DELIMITERS, key=line.count)
        titles = _cells(line, delimiter)
        columns = {simplified(title): place for place, title in reversed(list(enumerate(titles)))}
        if is_header(columns):
            padded = f"{delimiter} " in line or f" {delimiter}" in line
            data = tuple(filter(DIGIT.search, lines[number:]))
            return CsvLayout(encoding, newline, delimiter, number, titles, columns, padded, data)
    return None
