"""The columns that a reader can ask for, and the spellings that their cells may have."""

import enum
import math
import re
from decimal import Decimal
from typing import NamedTuple

BLANK_TIME = -1
_EXACT_IN_A_DOUBLE = 1 << 53
_BLANKS = {"", "-", "na", "n/a", "#n/a", "nan", "-nan", "none", "null"}
_HEXADECIMAL = re.compile(r"0x[0-9a-f]{1,32}")
_PLAIN = re.compile(r"[-+]?[0-9]{1,40}")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}([., '\u00a0\u202f\u2019])[0-9]{3}(\1[0-9]{3}){0,9}")
_ZERO_FRACTION = re.compile(r"(.+)([.,])0+")
_SCIENTIFIC = re.compile(r"[-+]?[0-9]([.,][0-9]{1,40})?e[-+]?[0-9]{1,3}")


class Holds(enum.Enum):
    """What a column holds, and so what stands for a value that is blank or unreadable."""

    TIME = enum.auto()  # integer ns; BLANK_TIME, or 0 if it is out of range
    ID = enum.auto()  # 0
    SIZE = enum.auto()  # 0, also for a true size that is too large for its field
    REAL = enum.auto()  # NaN
    TEXT = enum.auto()
    FREE_TEXT = enum.auto()  # may hold quotes that are not escaped


class CsvColumn(NamedTuple):
    """A column to read. If the file lacks it, and it is not required, all its cells are blank."""

    titles: tuple[str, ...]  # the first that the file has
    holds: Holds
    bits: int = 64
    required: bool = False
    spelling: re.Pattern[str] | None = None  # of a text; one that differs counts as unreadable


def _ungrouped(text: str, delimiter: str) -> str:
    """The digits of a number that is written in groups of three; any other text as it is."""
    grouped = _GROUPED.fullmatch(text)
    if not grouped:
        return text
    if not grouped[2] and grouped[1] in ".," and grouped[1] != delimiter:
        raise ValueError("could be a decimal or have a thousands separator")
    return text.replace(grouped[1], "")


def integer(cell: str, delimiter: str) -> int | None:
    """The exact value, or None if it is blank. A `ValueError` says why there is none."""
    text = cell.strip().lower().removeprefix("'").replace("\u2212", "-")
    if text in _BLANKS:
        return None
    if _HEXADECIMAL.fullmatch(text):
        return int(text, 16)
    if _SCIENTIFIC.fullmatch(text):
        value = Decimal(text.replace(",", "."))
        if int(value.as_tuple().exponent) > 0 or value >= _EXACT_IN_A_DOUBLE:
            raise ValueError("has lost digits, as numbers do in a spreadsheet")
        text = f"{value:f}"
    text = _ungrouped(text, delimiter)
    if _PLAIN.fullmatch(text):
        return int(text)
    whole = _ZERO_FRACTION.fullmatch(text)
    digits = _ungrouped(whole[1], "," if whole[2] == "." else ".") if whole else ""
    if not _PLAIN.fullmatch(digits):
        raise ValueError("is not a whole number")
    if int(digits) > _EXACT_IN_A_DOUBLE:
        raise ValueError("has lost digits by being saved as a decimal")
    return int(digits)


def real(cell: str, delimiter: str) -> float:
    """The value, with a decimal point or comma. A `ValueError` says why there is none."""
    text = re.sub(r"[\s'\u2019]", "", cell).lower().replace("\u2212", "-")
    if text in _BLANKS:
        return math.nan
    if "," in text and "." in text:
        text = text.replace("," if text.rindex(",") < text.rindex(".") else ".", "")
    elif "," in text or text.count(".") > 1:
        text = _ungrouped(text, delimiter)
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError("is not a number") from None
