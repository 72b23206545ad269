"""Splits lines into cells where Arrow's reader cannot, or would be wrong."""

import re
from collections.abc import Sequence

from wavespan.importers.readers.csv.layout import DIGIT, CsvLayout

_TOTALS = ("total", "totals", "grand total", "sum")


class LineSplitter:
    """Knows proper CSV, and rocprofv3's, which puts texts in quotes without escaping theirs."""

    def __init__(self, layout: CsvLayout, needed: int, free_text: int | None) -> None:
        """`needed` is the least number of cells, and `free_text` the place of such a text."""
        self._delimiter = delimiter = layout.delimiter
        self._width, self._needed, self._free_text = len(layout.titles), needed, free_text
        self._titles = layout.titles
        separator = re.escape(delimiter)
        self._cell = re.compile(
            rf' *"([^"]*(?:""[^"]*)*)" *({separator}|\Z)|(?! *")([^{separator}\n]*)({separator}|\Z)'
        )

    def _proper(self, line: str) -> list[str] | None:
        if '"' not in line:
            return line.split(self._delimiter)
        cells, position = [], 0
        while match := self._cell.match(line, position):
            cells.append(match[3] if match[1] is None else match[1].replace('""', '"'))
            if not (match[2] or match[4]):
                return cells
            position = match.end()
        return None

    def _unescaped(self, line: str, place: int) -> list[str] | None:
        """Count cells from both ends: what is left between them is the text."""
        *before, rest = line.split(self._delimiter, place)
        text, *after = rest.rsplit(self._delimiter, self._width - place - 1)
        others = [self._proper(cell) for cell in (*before, *after)]
        quoted = len(text) > 1 and text[0] == text[-1] == '"'
        if not quoted or len(others) != self._width - 1 or None in others:
            return None
        cells = [cell for single in others for cell in single or ()]
        return [*cells[:place], text[1:-1], *cells[place:]]

    def _fits(self, cells: Sequence[str]) -> bool:
        return len(cells) >= self._needed and not "".join(cells[self._width :]).strip()

    def _repeats(self, cells: Sequence[str]) -> bool:
        """Whether the row is a spreadsheet's totals, or the header of a file that was appended."""
        if cells[0].strip(": ").lower() in _TOTALS:
            return "" in cells
        return cells[-1].strip() == self._titles[-1] and cells[1].strip() == self._titles[1]

    def split(self, line: str) -> list[str] | None:
        """The cells; none of a row that holds no data; None if it is not a whole row."""
        cells = self._proper(line)
        if cells is not None and self._fits(cells):
            return cells if DIGIT.search(line) and not self._repeats(cells) else []
        if line.startswith("#") or not line.strip(f' \t"`\x1a{self._delimiter}'):
            return []
        return None if self._free_text is None else self._unescaped(line, self._free_text)

    def may_continue(self, line: str) -> bool:
        """Whether a line that is not a whole row could end inside a text."""
        cells = self._proper(line)
        return '"' in line and (cells is None or line.endswith('"'))
