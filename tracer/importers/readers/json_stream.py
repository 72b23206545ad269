"""Walks a JSON file of any size, holding one block of records at a time.

The outer containers are stepped through here. An array is cut into blocks, which msgspec decodes.
A record that it refuses goes to the standard library's scanner, and if that fails, to `Repair`.
Fractions become `Decimal`s, never floats.
"""

import codecs
import contextlib
import decimal
import io
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, TypeVar, cast

import msgspec
import numpy as np

from wavespan.importers.readers.faults import Faults
from wavespan.importers.readers.input_file import InputFile
from wavespan.importers.readers.json_repair import AFTER_MEMBER, Repair, decode_at
from wavespan.importers.readers.text import encoding_of, text_of
from wavespan.schemas.errors import InputError

_Element = TypeVar("_Element")

LONGEST_VALUE = 64 << 20  # characters of one record or string; real ones reach about 1 MB
MOST_PARTS = 1 << 18  # of one record, each of which may take 100 bytes of memory
MOST_STRAYS = 1000  # elements in a row that are no records
DEEPEST_NESTING = 100  # real files reach about 10
_READ_BYTES = 1 << 18
_MOST_GROWTH = 2 << 20  # characters by which the window grows at once
_LONGEST_LITERAL = 12  # a syntax error this near the window's end may be a cut `-Infinity`
_LONGEST_REPAIR = 1 << 18  # characters
_LOOK_AHEAD = 1 << 10  # characters, which hold a record's first key or the next member's
# A block doubles while all goes well, and is halved to close in on what msgspec refuses.
_SMALLEST_BLOCK, _FIRST_BLOCK, _LARGEST_BLOCK = 1 << 11, 1 << 15, 1 << 18  # characters
_READ_ALONE = 8  # records in a row, once the smallest block is refused

_SPACE = re.compile(r"[ \t\r\n]*")
_SEPARATOR = re.compile(r"[ \t\r\n]*,?[ \t\r\n]*")
_CUT_NUMBER = re.compile(r"[-+.\deE]+")
_OPENING = re.compile(r'\{\s*("\w{1,40}")|[{["]')
_REFUSALS = (ValueError, RecursionError, decimal.InvalidOperation, msgspec.MsgspecError)
_decode_values = msgspec.json.Decoder(list[Any], float_hook=decimal.Decimal).decode
_decode_nothing = msgspec.json.Decoder(list[msgspec.Raw]).decode


class BrokenOffError(InputError):
    """The file cannot be read beyond some point. What came before it is sound."""


class _InvalidJsonError(BrokenOffError):
    """Unless a repair gets past it."""


def json_start(head: bytes, openings: str = "{[") -> str:
    """The start of a file as text, if it can be a JSON object or array. Otherwise empty."""
    text = text_of(head).lstrip()
    return text if text.startswith(tuple(openings)) else ""


def object_start(head: bytes) -> str:
    """The same, for an object only."""
    return json_start(head, "{")


class JsonStream:
    """A position in a JSON text. A member or element that the caller does not read is skipped."""

    def __init__(self, opened: BinaryIO, faults: Faults) -> None:
        self.faults = faults
        self._path = faults.path
        self._texts = self._decoded(opened)
        self._window = ""
        self._at = 0
        self._passed = 0  # characters before the window
        self._lines = 0  # line ends up to the window's end
        self._key: str | None = None  # of the member that was entered last

    @property
    def position(self) -> int:
        """How many characters have been read."""
        return self._passed + self._at

    def members(self) -> Iterator[str]:
        """Stop at the value of each of an object's members."""
        outermost = self._key is None
        for _ in self._entries("{", "}"):
            key = self._valid_value()[0]
            if not self.peek():
                raise self._cut()
            if not isinstance(key, str) or self.peek() != ":":
                raise self._fault("a key and a colon were expected")
            self._at += 1
            self.peek()
            before, self._key = self.position, key
            yield key
            if self.position == before:
                with contextlib.nullcontext() if outermost else self._uncounted():
                    self._skip()

    def elements(self) -> Iterator[None]:
        """Stop at each of an array's elements."""
        for _ in self._entries("[", "]"):
            before = self.position
            yield
            if self.position == before:
                self._skip_element()

    def value(self) -> Any:
        """Parse a member's value whole. An invalid one is counted, and given as None or text."""
        try:
            value, length = self._valid_value()
        except _InvalidJsonError as error:
            return self._repaired(error, lambda repair: repair.member(0, self._key or ""))
        self._at -= length
        self._hold(length + _LOOK_AHEAD)
        if AFTER_MEMBER.match(self._window, self._at + length):
            self._at += length
            return value
        fault = self._fault("a comma was expected", self._at + length)
        return self._repaired(fault, lambda repair: repair.member(0, self._key or ""))

    def element(self, resume: re.Pattern[str] | None = None) -> Any:
        """Parse an array's element whole.

        With `resume`, which matches an element's start, one beyond repair is given as None.
        """
        try:
            return self._valid_value()[0]
        except _InvalidJsonError as error:
            self._hold(_LONGEST_REPAIR)
            following = resume and resume.search(self._window, self._at + 1)
            end = following.start() if following else None
            try:
                return self._repaired(error, lambda repair: repair.record(0), end)
            except _InvalidJsonError:
                if end is None:
                    raise
                self._at = end
                return None

    def blocks(
        self, decode: Callable[[str], list[_Element]], read_alone: Callable[[], list[_Element]]
    ) -> Iterator[list[_Element]]:
        """An array's elements: many at a time as `decode` gives them, or else one by one."""
        size, alone = _FIRST_BLOCK, 0
        for _ in self._entries("[", "]"):
            while not alone and not (block := self._block(decode, size)):
                size //= 2
                if size < _SMALLEST_BLOCK:
                    size, alone = _FIRST_BLOCK, _READ_ALONE
            if alone:
                alone -= 1
                yield read_alone()
            else:
                size = min(2 * size, _LARGEST_BLOCK)
                yield block

    def values(self) -> Iterator[Any]:
        """Parse each of an array's records or texts."""
        for block in self.blocks(_decode_values, lambda: [self.element()]):
            if len(block) > MOST_STRAYS and not any(isinstance(v, dict | str) for v in block):
                raise self.refusal(f"{self._key} has over {MOST_STRAYS:,} bare values in a row")
            yield from block

    def count(self, depth: int = 0) -> int:
        """Pass an array, and say how many elements it has."""

        def pass_one() -> list[Any]:
            self._skip_element(depth + 1)
            return [None]

        with self._uncounted():
            return sum(map(len, self.blocks(_decode_nothing, pass_one)))

    def peek(self) -> str:
        """The next character that is not white space; empty at the end of the file."""
        while True:
            self._pass(_SPACE)
            if self._at < len(self._window) or not self._extend():
                return self._window[self._at : self._at + 1]

    def has(self, opening: str, key: str) -> bool:
        """Whether the member's value is an array, or an object. Else it is counted, unless null."""
        if (first := self.peek()) not in (opening, "n", ""):
            self.faults.bad_field(self._place(self._at), key)
        return first == opening

    def expect_end(self) -> None:
        """Make sure that nothing follows, such as a second trace."""
        if self.peek() in ("{", "["):
            raise BrokenOffError(
                f"{self._path}, {self._place(self._at)}: more follows the end of the trace. "
                "Give each trace a file of its own."
            )
        if self.peek():
            raise self._fault("more follows the end of the trace")

    def refusal(self, cause: str) -> InputError:
        """The error for what is here, which cannot be part of a trace."""
        return InputError(
            f"{self._path}, {self._place(self._at)}: {cause}, which no profiler writes. "
            "Check that it is the right file."
        )

    def _block(self, decode: Callable[[str], list[_Element]], size: int) -> list[_Element]:
        """Up to `size` characters of elements, or none.

        The cut is a guess: a comma before what begins as this element does. It is right if the
        text up to there is a valid array, since no other place leaves all brackets and quotes shut.
        """
        self._hold(size + _LOOK_AHEAD)
        opening = _OPENING.match(self._window, self._at)
        start = "" if not opening else rf"\{{\s*{opening[1]}" if opening[1] else f"\\{opening[0]}"
        following = re.compile(rf",\s*{start}")
        cut = following.search(self._window, self._at + size * 3 // 4, self._at + size)
        if not cut:
            return []
        try:
            block = decode(f"[{self._window[self._at : cut.start()]}]")
        except _REFUSALS:
            return []
        self._at = cut.start()
        return block

    def _valid_value(self) -> tuple[Any, int]:
        """Parse the next value whole. Also gives its length."""
        while True:
            try:
                value, end = decode_at(self._window, self._at)
            except json.JSONDecodeError as error:
                at_edge = error.pos > len(self._window) - _LONGEST_LITERAL
                if not at_edge and not error.msg.startswith("Unterminated string"):
                    raise self._fault(error.msg.lower().removesuffix(" at"), error.pos) from None
                if self._window.count(",", self._at) > MOST_PARTS:
                    raise self.refusal(f"one value has over {MOST_PARTS:,} parts") from None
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
                    length, self._at = end - self._at, end
                    return value, length

    def _repaired(
        self, fault: InputError, read: Callable[[Repair], tuple[Any, int]], end: int | None = None
    ) -> Any:
        if end is None:
            self._hold(_LONGEST_REPAIR)
            end = self._at + _LONGEST_REPAIR
        repair = Repair(self._window[self._at : end])
        try:
            value, length = read(repair)
        except _REFUSALS:
            raise fault from None
        for index, key, is_text in repair.invalid:
            count = self.faults.bad_text if is_text else self.faults.bad_field
            count(self._place(self._at + index), key)
        self._at += length
        return value

    @contextlib.contextmanager
    def _uncounted(self) -> Iterator[None]:
        """For what is not read, or not in this pass over the file."""
        faults, self.faults = self.faults, Faults(self._path)
        try:
            yield
        finally:
            self.faults = faults

    def _pass(self, pattern: re.Pattern[str]) -> None:
        self._at = cast("re.Match[str]", pattern.match(self._window, self._at)).end()

    def _entries(self, opening: str, closing: str) -> Iterator[None]:
        """Commas are not insisted on: profilers leave both stray and missing ones."""
        first = self.peek()
        if first != opening:
            if first in ("{", "[") or self._valid_value()[0] is not None:
                raise self.refusal(f"{self._key or 'the trace'} does not begin with '{opening}'")
            return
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
        """Pass a member's value. One that is long is taken apart."""
        first = self.peek()
        if depth > DEEPEST_NESTING:
            raise self._too_deep()
        if first not in ("{", "[") or self._is_short():
            self.value()
        else:
            self._take_apart(depth)

    def _skip_element(self, depth: int = 0) -> None:
        if self.peek() not in ("{", "[") or self._is_short():
            self.element()
        else:
            self._take_apart(depth)

    def _is_short(self) -> bool:
        """Whether the container here ends, or shows that it is invalid, within a small block."""
        self._hold(_FIRST_BLOCK)
        start = self._window[self._at : self._at + _FIRST_BLOCK]
        try:
            decode_at(start)
        except json.JSONDecodeError as error:
            inside = error.pos < _FIRST_BLOCK - _LONGEST_LITERAL
            return inside and not error.msg.startswith("Unterminated string")
        except _REFUSALS:
            return False
        return True

    def _take_apart(self, depth: int) -> None:
        if depth > DEEPEST_NESTING:
            raise self._too_deep()
        if self.peek() == "[":
            self.count(depth)
        else:
            for _ in self.members():
                self._skip(depth + 1)

    def _decoded(self, opened: BinaryIO) -> Iterator[str]:
        def pieces() -> Iterator[bytes]:
            with contextlib.suppress(EOFError):  # cut gzip data, of which `read1` loses nothing
                while piece := cast("io.BufferedIOBase", opened).read1(_READ_BYTES):
                    yield piece

        encoding = encoding_of(opened)
        for text in codecs.iterdecode(pieces(), encoding, "replace"):
            # Several times as fast as `str.count`.
            self._lines += int(np.count_nonzero(np.frombuffer(text.encode(), "u1") == ord("\n")))
            yield text

    def _hold(self, size: int) -> None:
        """Have this many characters in the window, unless the file ends before."""
        while len(self._window) - self._at < size and self._extend():
            pass

    def _extend(self) -> bool:
        """Drop what has been read from the window, and add about as much as is left."""
        held = len(self._window) - self._at
        more, wanted = [], min(held, _MOST_GROWTH, LONGEST_VALUE - held)
        for text in self._texts:
            more.append(text)
            if (wanted := wanted - len(text)) <= 0:
                break
        if not more:
            return False
        self._passed += self._at
        self._window, self._at = "".join([self._window[self._at :], *more]), 0
        if held >= LONGEST_VALUE:
            raise self.refusal(f"one value is longer than {LONGEST_VALUE >> 20} MiB")
        return True

    def _place(self, index: int) -> str:
        line = self._lines - self._window.count("\n", index) + 1
        return f"line {line} (character {self._passed + index + 1})"

    def _cut(self) -> BrokenOffError:
        # A file that looks whole may only have an invalid value just before its end.
        looks_whole = self._window[-_LOOK_AHEAD:].rstrip().endswith(("}", "]"))
        return (_InvalidJsonError if looks_whole else BrokenOffError)(
            f"{self._path} is cut short at {self._place(len(self._window))}. "
            "Copy it again, or let the profiler finish writing it."
        )

    def _fault(self, cause: str, index: int | None = None) -> BrokenOffError:
        """Only a hole points to a bad copy. Anything else was written so."""
        index = self._at if index is None else index
        hole = "\0" in self._window[self._at : index + 1]
        return _InvalidJsonError(
            f"{self._path} is damaged at {self._place(index)}: {cause}. "
            + ("Copy it again." if hole else "Correct the JSON there, or record it again.")
        )

    def _too_deep(self) -> InputError:
        return self.refusal(f"it nests deeper than {DEEPEST_NESTING} levels")


def walk(
    file: InputFile, visit: Callable[[JsonStream], None], faults: Faults | None = None
) -> Faults:
    """Have `visit` read the file. Returns what was wrong with it, added to any `faults`."""
    faults = faults or Faults(file.path)
    with file.open() as opened:
        stream = JsonStream(opened, faults)
        try:
            visit(stream)
            stream.expect_end()
        except BrokenOffError as error:
            faults.broken = error
    return faults
