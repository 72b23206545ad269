"""Kernel filters, from Python's syntax, which every verb takes, to the collector's ECMAScript."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wavespan.launch.environment import COLLECTOR, loadable_path

_TOKEN = re.compile(
    r"""
      (?P<comment> \(\?\#[^)]*\) )
    | (?P<flags> \(\?[aiLmsux]+\) )
    | (?P<unknown> \(\?(?:<[=!]|P=|[(>]) | \\(?![0-7]{3})[1-9] )
    | (?P<lookahead> \(\?[=!] )
    | (?P<group> \( (?:\?P<\w+> | \?(?P<on>[aiLmsux]*)(?:-(?P<off>[imsx]+))?: )? )
    | (?P<repeat> (?:[*+?] | \{(?:\d+|\d*,\d*)\}) (?P<manner>[?+])? )
    | (?P<anchor> [$^] | \\[AZzbB] )
    | (?P<punctuation> [|)] )
    | \[\^?\]?(?:\\.|[^]])*\] | \\(?:x..|u.{4}|U.{8}|N\{.*?\}|[0-7]{1,3}|.) | .
    """,
    re.VERBOSE | re.DOTALL,
)
_VERBOSE_GAP = re.compile(r"(?:[ \t\n\r\v\f]+|#.*)*")
_BEYOND_ASCII = re.compile(r"[^\0-\x7f]|(?<!\\)(?:\\\\)*\\(?:x[89a-fA-F]|[uUN]|[23][0-7]{2})")
_ASCII = [chr(code) for code in range(1, 128)]
_ANCHORS = {r"\A": "^", r"\Z": "$", r"\z": "$"}


class UnusableFilter(Exception):
    """The collector cannot apply it. The message reads well after `it `."""


@dataclass
class _Group:
    flags: set[str]
    looks_ahead: bool = False  # from a place other than the name's start


def _escaped(character: str) -> str:
    if not character.isprintable():
        return f"\\x{ord(character):02x}"
    return f"\\{character}" if character in r"\^$.|?*+()[]{}" else character


def _listed(characters: Sequence[str]) -> str:
    """The inside of a character class."""
    parts = []
    for _, places in itertools.groupby(enumerate(characters), lambda pair: ord(pair[1]) - pair[0]):
        run = [r"\-" if each == "-" else _escaped(each) for _, each in places]
        parts.append(f"{run[0]}-{run[-1]}" if len(run) > 2 else "".join(run))
    return "".join(parts)


def _one_character(atom: str, flags: set[str]) -> str:
    """Python itself says which characters the atom matches."""
    if atom in (".", r"\d", r"\D", r"\s", r"\S", r"\w", r"\W"):
        return atom
    if _BEYOND_ASCII.search(atom):
        if len(atom) > 1 or "i" in flags:
            raise UnusableFilter(
                f"has {atom}, but outside ASCII the collector knows only plain characters"
            )
        return f"(?:{atom})"  # it has several bytes
    matches = re.compile(atom, re.IGNORECASE if "i" in flags else 0).fullmatch
    inside = [each for each in _ASCII if matches(each)]
    outside = [each for each in _ASCII if each not in inside]
    if matches("\N{SNOWMAN}"):
        return f"[^{_listed(outside)}]"
    return _escaped(inside[0]) if len(inside) == 1 else f"[{_listed(inside)}]"


def _pieces(pattern: str) -> Iterator[str]:
    groups, position, at_start = [_Group(set())], 0, False
    while True:
        group = groups[-1]
        if "x" in group.flags and (gap := _VERBOSE_GAP.match(pattern, position)):
            position = gap.end()
        if not (token := _TOKEN.match(pattern, position)):
            return
        text, position = token[0], token.end()
        if token["unknown"] or token["manner"] == "+":
            raise UnusableFilter(
                f"has {text}, but the collector knows no look-behind, back-reference, condition, "
                "atomic group or possessive repeat"
            )
        if token["flags"]:
            group.flags |= set(text[2:-1])
        elif token["lookahead"]:
            groups.append(_Group(group.flags, group.looks_ahead or not at_start))
            yield text
        elif token["group"]:
            flags = group.flags.union(token["on"] or "").difference(token["off"] or "")
            groups.append(_Group(flags, group.looks_ahead))
            yield "(?:"
        elif token["repeat"]:
            yield text.replace("{,", "{0,")
        elif token["anchor"]:
            if group.looks_ahead and _ANCHORS.get(text, text) != "$":  # libstdc++ gets it wrong
                raise UnusableFilter(f"has {text} in a look-ahead that does not follow ^")
            yield _ANCHORS.get(text, text)
        elif token["punctuation"]:
            if text == ")":
                groups.pop()
            yield text
        elif not token["comment"]:
            yield _one_character(text, group.flags)
        at_start = text in ("^", r"\A")


def selects(native_filter: str, symbol: str) -> bool:
    """Ask the collector's own engine."""
    import ctypes

    reason = ctypes.create_string_buffer(1024)
    answer: int = ctypes.CDLL(str(loadable_path(COLLECTOR))).wavespan_python_try_filter(
        os.fsencode(native_filter), os.fsencode(symbol), reason, ctypes.c_size_t(len(reason))
    )
    if answer < 0:
        raise UnusableFilter(os.fsdecode(reason.value).removeprefix("WAVESPAN_KERNEL_INCLUDE "))
    return bool(answer)


def for_collector(patterns: Sequence[str]) -> str:
    """One filter that matches where any of these valid patterns does. There is at least one."""
    each = ["".join(_pieces(pattern)) or "(?:)" for pattern in patterns]
    joined = each[0] if len(each) == 1 else "|".join(f"(?:{one})" for one in each)
    selects(joined, "")
    return joined
