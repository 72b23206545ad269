"""Streams a table's rows.

Arrow parses each block of lines. A block that it refuses, or may have misread, is parsed again line
by line: that is slower, knows more spellings, and can name the line that is wrong.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from wavespan.importers.readers.column_batch import ColumnBatch
from wavespan.importers.readers.csv.cells import BLANK_TIME, CsvColumn, Holds, integer, real
from wavespan.importers.readers.csv.layout import CsvLayout, simplified
from wavespan.importers.readers.csv.lines import LineSplitter
from wavespan.importers.readers.faults import Faults, impossible_times
from wavespan.importers.readers.input_file import InputFile
from wavespan.importers.readers.text import as_utf8
from wavespan.schemas.arrow import column
from wavespan.schemas.errors import InputError
from wavespan.schemas.losses import COUNTER_WITHOUT_VALUE, CUT_LINE, IMPOSSIBLE_TIME

LONGEST_LINE_BYTES = 16 << 20
MOST_LINES_IN_A_ROW = 200
_BLOCK_BYTES = 2 << 20
_TEXTS = (Holds.TEXT, Holds.FREE_TEXT)
_BLANKS = {Holds.TIME: BLANK_TIME, Holds.REAL: math.nan}
_ARROW_TYPES = {
    Holds.REAL: pa.float64(),
    **dict.fromkeys(_TEXTS, pa.dictionary(pa.int32(), pa.binary())),
}
CURE = "Use the file as the profiler wrote it, or correct that line."


def _decoded(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


class CsvReader:
    """One file. What could not be read of it gathers in `faults`."""

    def __init__(
        self, file: InputFile, layout: CsvLayout, columns: Mapping[str, CsvColumn]
    ) -> None:
        self.faults = Faults(file.path)
        self._file, self._layout, self._columns = file, layout, columns
        self._places: dict[str, int] = {}
        for name, wanted in columns.items():
            places = (layout.columns.get(simplified(title)) for title in wanted.titles)
            if (place := next((at for at in places if at is not None), None)) is not None:
                self._places[name] = place
            elif wanted.required:
                raise self._error(layout.header_line, f"the column {wanted.titles[0]} is missing")
        free = (at for name, at in self._places.items() if columns[name].holds is Holds.FREE_TEXT)
        self._splitter = LineSplitter(layout, max(self._places.values()) + 1, next(free, None))
        self._times = [name for name in ("start", "end") if name in self._places]
        self._line = layout.header_line + 1  # the next to be parsed

    def _error(self, line: int, fault: str) -> InputError:
        return InputError(f"{self._file.path}, line {line}: {fault}. {CURE}")

    def _blocks(self) -> Iterator[bytes]:
        """The file as UTF-8, in pieces that end anywhere."""
        with self._file.open() as opened:
            utf8 = as_utf8(opened)
            while data := utf8.read(_BLOCK_BYTES):
                yield data if self._layout.newline == "\n" else data.replace(b"\r", b"\n")

    def __iter__(self) -> Iterator[ColumnBatch]:
        rest, skipped = b"", self._layout.header_line
        for block in self._blocks():
            data = rest + block
            if skipped:  # the header lies in the first block
                data, skipped = b"".join(data.split(b"\n", skipped)[skipped:]), 0
            if len(data) > LONGEST_LINE_BYTES and b"\n" not in data[len(rest) : LONGEST_LINE_BYTES]:
                limit = LONGEST_LINE_BYTES >> 20
                raise self._error(self._line, f"it is longer than the limit of {limit} MiB")
            whole = data.rfind(b"\n") + 1
            rest = data[whole:]
            if rows := self._parse_fast(data, whole):
                self._line += int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
            else:
                rows, unfinished = self._parse_lines(_decoded(data[:whole]))
                rest = unfinished.encode() + rest
            yield from self._completed(rows)
        if rest:
            yield from self._completed(self._parse_last(_decoded(rest)))

    def _parse_fast(self, data: bytes, length: int) -> ColumnBatch | None:
        if data.isspace():
            return self._rows([])
        if self._layout.padded or not length:
            return None
        types = {
            str(place): _ARROW_TYPES.get(self._columns[name].holds, pa.uint64())
            for name, place in self._places.items()
        }
        names = list(map(str, range(len(self._layout.titles))))
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(pa.py_buffer(data).slice(0, length)),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=length, column_names=names),
                pyarrow.csv.ParseOptions(delimiter=self._layout.delimiter),
                pyarrow.csv.ConvertOptions(
                    column_types=types, include_columns=list(types), null_values=[]
                ),
            )
        except pa.ArrowInvalid:
            return None
        batches = table.to_batches()
        if len(batches) != 1:
            return None
        arrays, texts = {}, {}
        for name, place in self._places.items():
            values = batches[0].column(str(place))
            if self._columns[name].holds not in _TEXTS:
                arrays[name] = column(batches[0], str(place))
                continue
            arrays[name] = np.frombuffer(values.indices.buffers()[1], np.int32, len(values))
            texts[name] = list(map(_decoded, values.dictionary.to_pylist()))
            if any('"' in text for text in texts[name]):
                return None  # perhaps not escaped, in which case Arrow has dropped some
        for name in arrays:
            if self._columns[name].holds is Holds.TIME:
                arrays[name] = np.maximum(arrays[name].view(np.int64), 0)
        rows = ColumnBatch(arrays, texts)
        return None if self._has_fault(rows) else rows

    def _has_fault(self, rows: ColumnBatch) -> bool:
        """Whether the rows have a fault that Arrow lets pass, and whose line is to be named."""
        for name in self._places:
            wanted = self._columns[name]
            if wanted.spelling and not all(map(wanted.spelling.fullmatch, rows.texts[name])):
                return True
            if wanted.holds is Holds.ID and int(rows[name].max(initial=0)) >> wanted.bits:
                return True
        if len(self._times) < 2 or self.faults.has_located(IMPOSSIBLE_TIME):
            return False
        return bool(impossible_times(rows["start"], rows["end"]).any())

    def _value(self, name: str, cell: str) -> Any:
        """A cell's value. A `ValueError` says why there is none."""
        wanted = self._columns[name]
        if wanted.holds in _TEXTS:
            if wanted.spelling and not wanted.spelling.fullmatch(cell):
                raise ValueError("is in no known form")
            return cell.strip() if self._layout.padded else cell
        if wanted.holds is Holds.REAL:
            return real(cell, self._layout.delimiter)
        plain = cell.isascii() and cell.isdigit() and len(cell) < 40
        value = int(cell) if plain else integer(cell, self._layout.delimiter)
        if wanted.holds is Holds.TIME:
            return BLANK_TIME if value is None else value if 0 <= value < 1 << 63 else 0
        if value and not 0 <= value < 1 << (wanted.bits if wanted.holds is Holds.ID else 64):
            raise ValueError("is out of range")
        return value or 0

    def _record(self, cells: list[str]) -> dict[str, Any]:
        """A row's values. Without one of its times, the other is of no use."""
        values, place, timed = {}, f"line {self._line}", True
        for name, at in self._places.items():
            try:
                values[name] = self._value(name, cells[at])
            except ValueError as error:
                fault = f"{self._layout.titles[at]} {cells[at][:40]!r} {error}"
                holds, timed = self._columns[name].holds, timed and name not in self._times
                values[name] = cells[at] if holds in _TEXTS else _BLANKS.get(holds, 0)
                if holds is Holds.REAL and name not in self._times:
                    self.faults.locate(COUNTER_WITHOUT_VALUE, place, fault)
                else:
                    self.faults.bad_value(place, fault)
        blank = [name for name in self._times if not values[name] > BLANK_TIME]  # or NaN
        if blank and len(blank) < len(self._times):
            if timed:
                title = self._layout.titles[self._places[blank[0]]]
                self.faults.bad_value(place, f"{title} has no value")
            values |= dict.fromkeys(self._times, BLANK_TIME)
        if len(self._times) == 2 and impossible_times(values["start"], values["end"]):
            self.faults.bad_times(place)
        return values

    def _leave_out(self, lines: int) -> None:
        fault = f"it does not have the header's {len(self._layout.titles)} columns"
        self.faults.bad_record(f"line {self._line}", fault)
        self._line += lines

    def _parse_lines(self, text: str) -> tuple[ColumnBatch, str]:
        """The rows, and the lines of a last one that goes on in the next block."""
        records, begun = [], list[str]()
        for line in (each.rstrip("\r") for each in text.split("\n")[:-1]):
            if begun and self._splitter.split(line):  # a broken row would swallow this whole one
                self._leave_out(len(begun))
                begun = []
            begun.append(line)
            row = "\n".join(begun)
            if (cells := self._splitter.split(row)) is not None:
                records += [self._record(cells)] if cells else []
                self._line += len(begun)
                begun = []
            elif len(begun) >= MOST_LINES_IN_A_ROW or not self._splitter.may_continue(row):
                self._leave_out(len(begun))
                begun = []
        return self._rows(records), "".join(f"{line}\n" for line in begun)

    def _parse_last(self, text: str) -> ColumnBatch:
        """A last row without a line end is whole if it looks so, and else was cut."""
        cells = self._splitter.split(text.rstrip("\r"))
        if cells is not None and "\0" not in text and not self._ends_early(cells):
            return self._rows([self._record(cells)] if cells else [])
        self.faults.losses[CUT_LINE] += 1
        fault = "the file ends in the middle of this row, which is left out"
        self.faults.locate(CUT_LINE, f"line {self._line}", fault)
        return self._rows([])

    def _ends_early(self, cells: list[str]) -> bool:
        """Whether the last cell is only the start of a value: empty, or short for a time."""
        times = [at for name, at in self._places.items() if self._columns[name].holds is Holds.TIME]
        last = len(cells) - 1
        if last in times:
            return any(len(cells[last]) < len(cells[at]) for at in times if cells[at].isdigit())
        return last in self._places.values() and not cells[last]

    def _rows(self, records: list[dict[str, Any]]) -> ColumnBatch:
        arrays, texts = {}, {}
        for name in self._places:
            values, holds = [record[name] for record in records], self._columns[name].holds
            if holds in _TEXTS:
                codes: dict[str, int] = {}
                values = [codes.setdefault(value, len(codes)) for value in values]
                texts[name] = list(codes)
            dtype = {Holds.TIME: np.int64, Holds.REAL: np.float64}.get(holds, np.uint64)
            arrays[name] = np.array(values, dtype)
        return ColumnBatch(arrays, texts)

    def _completed(self, rows: ColumnBatch) -> Iterator[ColumnBatch]:
        """Add the columns that the file lacks, and clear sizes too big for their fields."""
        for name, wanted in self._columns.items():
            if name not in self._places:
                rows[name] = np.full(rows.count, _BLANKS.get(wanted.holds, 0))
                if wanted.holds in _TEXTS:
                    rows.texts[name] = [""]
            elif wanted.holds is Holds.TEXT:  # spaces that an editor left
                rows.texts[name] = [text.strip() for text in rows.texts[name]]
            elif wanted.bits < 64 and rows.count and int(rows[name].max()) >> wanted.bits:
                rows[name] = rows[name] * (rows[name] < 1 << wanted.bits)
        if rows.count:
            yield rows
