"""Reads a JSON value around its invalid parts.

Kineto pastes values into its output as they are. So a text may hold bare quotes or backslashes, a
value may be missing, and a number may be `inf`.
"""

import decimal
import json
import re
from typing import Any

decode_at = json.JSONDecoder(parse_float=decimal.Decimal, strict=False).raw_decode
"""The valid value at an index, and its end. Fractions become `Decimal`s, never floats."""

_KEY = r'"[^"\n]{0,200}"\s*:'
AFTER_MEMBER = re.compile(rf'\s*(?:,[\s,]*(?:["}}]|\Z)|}}|\Z|{_KEY})')
"""What can follow the value of an object's member."""

_MEMBER = re.compile(r'[\s,]*(?:}|"([^"\n]{0,200})"\s*:\s*)')
_OBJECTS = re.compile(r"\[\s*{")
_ELEMENT = re.compile(r"[\s,]*(\])?")
_END = rf"(?=,\s*{_KEY}|}}\s*(?:[,\]}}]|\Z))"
_TEXT_END, _OTHER_END = re.compile(rf'"\s*{_END}'), re.compile(_END)


class Repair:
    """One attempt, on a text that holds the value. Its methods raise `ValueError` if they fail."""

    def __init__(self, text: str) -> None:
        self._text = text
        # Where each invalid value begins, its key, and whether it is a text, and so is kept.
        self.invalid: list[tuple[int, str, bool]] = []

    def member(self, at: int, key: str) -> tuple[Any, int]:
        """A member's value and its end. Invalid text is taken as it stands, all else as None."""
        try:
            value, end = decode_at(self._text, at)
            if AFTER_MEMBER.match(self._text, end):
                return value, end
        except json.JSONDecodeError:
            pass
        if self._text.startswith("{", at):
            return self.record(at)
        if _OBJECTS.match(self._text, at):
            return self._records(at + 1)
        quoted = self._text.startswith('"', at)
        end = self._end(at + 1, _TEXT_END) if quoted else self._end(at, _OTHER_END)
        if "\0" in self._text[at:end]:  # a hole, behind which another record may go on
            raise ValueError
        self.invalid.append((at, key, quoted))
        return self._text[at:end].rstrip()[1:-1] if quoted else None, end

    def record(self, at: int) -> tuple[dict[str, Any], int]:
        """An object, and its end."""
        if not self._text.startswith("{", at):
            raise ValueError
        members: dict[str, Any] = {}
        at += 1
        # A key that comes twice shows that two records have run together.
        while (found := _MEMBER.match(self._text, at)) and found[1] not in members:
            if found[1] is None:
                return members, found.end()
            members[found[1]], at = self.member(found.end(), found[1])
        raise ValueError

    def _records(self, at: int) -> tuple[list[Any], int]:
        elements = []
        while (found := _ELEMENT.match(self._text, at)) and not found[1]:
            element, at = self.record(found.end())
            elements.append(element)
        return elements, self._text.index("]", at) + 1

    def _end(self, at: int, ending: re.Pattern[str]) -> int:
        """The first possible end that is not inside some JSON which the value itself holds."""
        while found := ending.search(self._text, at):
            try:
                at = decode_at(self._text, self._text.index("{", at, found.start()))[1]
            except ValueError:
                return found.end()
        raise ValueError
