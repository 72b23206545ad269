"""Walks a JSON file of any size, holding one record at a time.

The outer containers are stepped through here. Each record goes whole to the standard library's C
scanner, so no Python code runs per token. Fractions become `Decimal`s, never floats.
"""

import codecs
import contextlib
import decimal
import itertools
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

from wavespan.importers.readers.input_file import InputFile
from wavespan.importers.readers.text import as_utf8, text_of
from wavespan.schemas.errors import InputError

LONGEST_VALUE = 64 << 20  # characters of one record or string; real ones reach about 1 MB
DEEPEST_NESTING = 100  # real files reach about 10
_READ_BYTES = 1 << 20
_PIECE_BYTES = 1 << 13  # the piece in which gzip data breaks off is lost
_LONGEST_LITERAL = 12  # a syntax error this near the window's end may be a cut `-Infinity`

_SPACE = re.compile(r"[ \t\r\n]*")
_SEPARATOR = re.compile(r"[ \t\r\n]*,?[ \t\r\n]*")
_CUT_NUMBER = re.compile(r"[-+.\deE]+")
_decode = json.JSONDecoder(parse_float=decimal.Decimal, strict=False).raw_decode


class BrokenOffError(InputError):
    """The file cannot be read beyond some point. What came before it is sound."""


def _pieces(opened: BinaryIO) -> Iterator[bytes]:
    with contextlib.suppress(EOFError):  # cut gzip data
        utf8 = as_utf8(opened)
        while piece := utf8.read(_PIECE_BYTES):
            yield piece


def object_start(head: bytes) -> str:
    """The start of a file as text, if it can be a JSON object. Otherwise empty."""
    text = text_of(head).lstrip()
    return text if text.startswith("{") else ""


class JsonStream:
    """A position in a JSON text. A member or element that the caller does not read is skipped."""

    def __init__(self, path: Path, opened: BinaryIO) -> None:
        self._path = path
        self._texts = codecs.iterdecode(_pieces(opened), "utf-8-sig", "replace")
        self._window = ""
        self._at = 0
        self._passed = 0  # characters before the window
        self._passed_lines = 0

    def members(self) -> Iterator[str]:
        """Stop at the value of each of an object's members."""
        for _ in self._entries("{", "}"):
            key = self.value()
            if not self.peek():
                raise self._cut()
            if not isinstance(key, str) or self.peek() != ":":
                raise self._fault("a key and a colon were expected")
            self._at += 1
            self.peek()
            before = self._position
            yield key
            if self._position == before:
                self._skip()

    def elements(self) -> Iterator[None]:
        """Stop at each of an array's elements."""
        for _ in self._entries("[", "]"):
            before = self._position
            yield
            if self._position == before:
                self._skip()

    def values(self, resume: re.Pattern[str] | None = None) -> Iterator[Any]:
        """Parse each of an array's elements.

        With `resume`, which matches an element's start, a damaged element is given as None.
        """
        for _ in self._entries("[", "]"):
            try:
                value = self.value()
            except BrokenOffError:
                found = resume and resume.search(self._window, self._at + 1)
                if resume and not found and self._extend():
                    found = resume.search(self._window, self._at + 1)
                if not found:
                    raise
                value, self._at = None, found.start()
            yield value

    def value(self) -> Any:
        """Parse the next value whole."""
        while True:
            try:
                value, end = _decode(self._window, self._at)
            except json.JSONDecodeError as error:
                at_edge = error.pos > len(self._window) - _LONGEST_LITERAL
                if not at_edge and not error.msg.startswith("Unterminated string"):
                    raise self._fault(error.msg.lower().removesuffix(" at"), error.pos) from None
                if not self._extend():
                    raise self._cut() from None
            except RecursionError:
                raise self._too_deep() from None
            except (ValueError, decimal.InvalidOperation):
                raise self._fault("a number is too long") from None
            else:
                # A number at the window's end may go on.
                if end < len(self._window) - _LONGEST_LITERAL or not self._extend():
                    if _CUT_NUMBER.fullmatch(self._window, self._at):
                        raise self._cut()
                    self._at = end
                    return value

    def peek(self) -> str:
        """The next character that is not white space; empty at the end of the file."""
        while True:
            self._pass(_SPACE)
            if self._at < len(self._window) or not self._extend():
                return self._window[self._at : self._at + 1]

    def expect_end(self) -> None:
        """Make sure that nothing follows, such as a second trace."""
        if self.peek():
            raise self._fault("more follows the end of the trace")

    @property
    def _position(self) -> int:
        return self._passed + self._at

    def _pass(self, pattern: re.Pattern[str]) -> None:
        self._at = cast("re.Match[str]", pattern.match(self._window, self._at)).end()

    def _entries(self, opening: str, closing: str) -> Iterator[None]:
        """Commas are not insisted on: profilers leave both stray and missing ones."""
        first = self.peek()
        if first != opening:
            if self.value() is None:
                return
            raise self._fault(f"'{opening}' was expected")
        self._at += 1
        while True:
            self._pass(_SEPARATOR)
            following = self._window[self._at : self._at + 1] or self.peek()
            if following == closing:
                self._at += 1
                return
            if not following:
                raise self._cut()
            if following != ",":
                yield

    def _skip(self, depth: int = 0) -> None:
        """Pass a value. Only one that reaches beyond the window is taken apart."""
        first = self.peek()
        if first not in ("{", "["):
            self.value()
            return
        if depth > DEEPEST_NESTING:
            raise self._too_deep()
        try:
            self._at = _decode(self._window, self._at)[1]
        except (ValueError, RecursionError, decimal.InvalidOperation):
            for _ in self.members() if first == "{" else self.elements():
                self._skip(depth + 1)

    def _extend(self) -> bool:
        """Drop what has been read from the window, and at least double the rest."""
        held = len(self._window) - self._at
        size = max(min(held, LONGEST_VALUE - held), _READ_BYTES)
        more = "".join(itertools.islice(self._texts, -(-size // _PIECE_BYTES)))
        if not more:
            return False
        if held >= LONGEST_VALUE:
            raise self._refusal(f"one value is longer than {LONGEST_VALUE >> 20} MiB")
        self._passed += self._at
        self._passed_lines += self._window.count("\n", 0, self._at)
        self._window, self._at = self._window[self._at :] + more, 0
        return True

    def _place(self, index: int) -> str:
        line = self._passed_lines + self._window.count("\n", 0, index) + 1
        return f"line {line} (character {self._passed + index + 1})"

    def _cut(self) -> BrokenOffError:
        return BrokenOffError(
            f"{self._path} is cut short at {self._place(len(self._window))}. "
            "Copy it again, or let the profiler finish writing it."
        )

    def _fault(self, cause: str, index: int | None = None) -> BrokenOffError:
        place = self._place(self._at if index is None else index)
        return BrokenOffError(f"{self._path} is damaged at {place}: {cause}. Copy it again.")

    def _too_deep(self) -> InputError:
        return self._refusal(f"it nests deeper than {DEEPEST_NESTING} levels")

    def _refusal(self, cause: str) -> InputError:
        return InputError(
            f"{self._path}, {self._place(self._at)}: {cause}, which no profiler writes. "
            "Check that it is the right file."
        )


def walk(file: InputFile, visit: Callable[[JsonStream], None]) -> BrokenOffError | None:
    """Have `visit` read the file. If it breaks off, the reason is returned."""
    with file.open() as opened:
        stream = JsonStream(file.path, opened)
        try:
            visit(stream)
            stream.expect_end()
        except BrokenOffError as error:
            return error
    return None
