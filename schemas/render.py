"""What derives from the record kinds: the C++ header, a list of categories and their page."""

import inspect
import json
import re

from . import categories
from .fields import Choice, Event, Field, Record, fields_of, kind_name, row_size
from .records import DERIVED_KINDS, STORED_KINDS
from .wspan.description import describe_kinds

_HEADER_START = """\
// Generated from schemas/ by schemas/generate.py.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace wavespan::schema {

// Bytes in the heap that accompanies a row.
struct Text {
  std::uint32_t offset = 0;
  std::uint32_t length = 0;
};
"""


def _choices() -> list[type[Choice]]:
    used = (field.choices for kind in STORED_KINDS for field in fields_of(kind))
    return [choices for choices in dict.fromkeys(used) if choices]


def _cpp_constant(word: str) -> str:
    return "k" + word.title().replace("_", "")


def _cpp_enum(choices: type[Choice]) -> str:
    members = "".join(f"  {_cpp_constant(m.name)} = {m.value},\n" for m in choices)
    return f"enum class {choices.__name__} : std::uint8_t {{\n{members}}};\n"


def _cpp_member(kind: type[Record], field: Field) -> str:
    default = getattr(kind(), field.name)
    value = str(default) if default and not field.choices else ""
    cpp_type = field.choices.__name__ if field.choices else field.scalar.cpp
    return f"  {cpp_type} {field.name}{{{value}}};\n"


def _cpp_struct(kind: type[Record]) -> str:
    name, fields = kind.__name__, fields_of(kind)
    body = f"  static constexpr std::uint16_t kKind = {kind.KIND};\n"
    if kind.__base__ and kind.__base__ not in (Record, Event):
        return f"struct {name} : {kind.__base__.__name__} {{\n{body}}};\n"
    # Explicit padding, so that no stray byte of the application's stack reaches a capture.
    used = 0
    for field in fields:
        if field.offset > used:
            body += f"  std::uint8_t padding_{used}[{field.offset - used}]{{}};\n"
        body += _cpp_member(kind, field)
        used = field.offset + field.scalar.size
    if row_size(kind) > used:
        body += f"  std::uint8_t padding_{used}[{row_size(kind) - used}]{{}};\n"
    checks = f"static_assert(sizeof({name}) == {row_size(kind)});\n" + "".join(
        f"static_assert(offsetof({name}, {field.name}) == {field.offset});\n" for field in fields
    )
    return f"struct {name} {{\n{body}}};\n{checks}"


def _cpp_categories() -> str:
    bits = {word: 1 << place for place, word in enumerate(categories.RECORDED)}
    bits["default"] = sum(bits[word] for word in categories.DEFAULT)
    bits["all"] = sum(bits[word] for word in categories.ALL)
    names = ", ".join(map(json.dumps, categories.RECORDED))
    return (
        "namespace wavespan::category {\n"
        + "".join(
            f"inline constexpr std::uint32_t {_cpp_constant(word)} = {mask:#x};\n"
            for word, mask in bits.items()
        )
        + f"inline constexpr std::array<std::string_view, {len(categories.RECORDED)}> "
        f"kNames{{{names}}};  // by bit\n"
        "}  // namespace wavespan::category\n"
    )


def cpp_header() -> str:
    """A struct per stored kind, and the description that a capture carries of them."""
    description = json.dumps(describe_kinds(), separators=(",", ":"))
    return "\n".join(
        [
            _HEADER_START,
            *map(_cpp_enum, _choices()),
            *map(_cpp_struct, STORED_KINDS),
            f'inline constexpr char kDescription[] = R"json({description})json";\n',
            "}  // namespace wavespan::schema\n",
            _cpp_categories(),
        ]
    )


def python_categories() -> str:
    """A module for `record`, whose start would take a third longer if it imported the kinds."""
    return (
        "# Generated from schemas/ by schemas/generate.py.\n"
        f"DEFAULT_CATEGORIES: tuple[str, ...] = {categories.DEFAULT!r}\n"
        f"ALL_CATEGORIES: tuple[str, ...] = {categories.ALL!r}\n"
    )


def _table(kind: type[Record]) -> str:
    title = f"### `{kind_name(kind)}` (kind {kind.KIND})\n\n{inspect.getdoc(kind)}"
    if kind.__base__ and kind.__base__ not in (Record, Event):
        return f"{title} Its fields are those of `{kind_name(kind.__base__)}`.\n"
    comments = dict(re.findall(r"^    (\w+): .*  # (.*)$", inspect.getsource(kind), re.MULTILINE))
    lines = [title, "", "| Field | Type | Meaning |", "|---|---|---|"]
    for field in fields_of(kind):
        values = ", ".join(f"{member.value} `{member.label}`" for member in field.choices or ())
        meaning = "; ".join(filter(None, [comments.get(field.name), values]))
        lines.append(f"| `{field.name}` | {field.scalar.name} | {meaning} |")
    return "\n".join(lines) + "\n"


def markdown_tables() -> str:
    """The reference page of the stored kinds."""
    derived = " and ".join(f"`{kind_name(kind)}`" for kind in DERIVED_KINDS)
    start = (
        "# Record kinds\n\n"
        "<!-- Generated: python schemas/generate.py tables docs/record-kinds.md -->\n\n"
        "The records of a [capture](capture-format.md). Ids are local to a process, and 0 means\n"
        "none or unknown. A `time` is in ns of the host's `CLOCK_BOOTTIME`. The kinds\n"
        f"{derived} are computed on reading and never stored.\n"
    )
    return "\n".join([start, *map(_table, STORED_KINDS)])
