"""Field types, and the row layout that a record class implies.

Only the standard library is used here, since the build derives the C++ structs from it.
"""

import dataclasses
import enum
import functools
import operator
import re
import typing
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, TypeVar

_Kind = TypeVar("_Kind", bound=type)
_Result = TypeVar("_Result")


class Scalar(NamedTuple):
    """How one value is stored, under the name that a capture's own schema gives it."""

    name: str
    size: int
    cpp: str


U8 = Annotated[int, Scalar("u8", 1, "std::uint8_t")]
U16 = Annotated[int, Scalar("u16", 2, "std::uint16_t")]
U32 = Annotated[int, Scalar("u32", 4, "std::uint32_t")]
U64 = Annotated[int, Scalar("u64", 8, "std::uint64_t")]
I16 = Annotated[int, Scalar("i16", 2, "std::int16_t")]
I32 = Annotated[int, Scalar("i32", 4, "std::int32_t")]
I64 = Annotated[int, Scalar("i64", 8, "std::int64_t")]
F64 = Annotated[float, Scalar("f64", 8, "double")]
Time = Annotated[int, Scalar("time", 8, "std::int64_t")]  # ns of the host's CLOCK_BOOTTIME
Text = Annotated[str, Scalar("text", 8, "Text")]  # in a row: u32 offset and u32 length
Blob = Annotated[bytes, Scalar("blob", 8, "Text")]


class Choice(enum.IntEnum):
    """A one-byte enumeration. Values are stored, so they are only ever added."""

    @property
    def label(self) -> str:
        """The word that users see."""
        return self.name.lower()

    @classmethod
    def labels(cls) -> list[str]:
        """A label for each possible byte, so that a later release's values still read."""
        known = {member.value: member.label for member in cls}
        return [known.get(value, f"unknown_{value}") for value in range(256)]


class Field(NamedTuple):
    """One column of a record kind, and its place in a raw row."""

    name: str
    scalar: Scalar
    offset: int
    choices: type[Choice] | None


class Record:  # noqa: PLW1641 - records change, so they have no hash
    """Base of all record kinds. Ids are local to a process, and 0 means none or unknown.

    Kinds share its comparison and text, since compiling their own would slow every command's start.
    """

    __slots__ = ()
    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    KIND: ClassVar[int]  # stored in every block, so never reused

    def __eq__(self, other: object) -> bool:
        values = _values_of(type(self))
        return type(other) is type(self) and values(self) == values(other)

    def __repr__(self) -> str:
        fields = (f"{each.name}={getattr(self, each.name)!r}" for each in dataclasses.fields(self))
        return f"{type(self).__name__}({', '.join(fields)})"


class Category(NamedTuple):
    """The word by which users choose and count a kind, or a word for each value of a byte."""

    words: tuple[str, ...]
    field: str | None
    recorded: tuple[str, ...]  # the words that `record --trace` takes

    @classmethod
    def called(cls, word: str, recorded: bool = True) -> "Category":
        """One word for the whole kind."""
        return cls((word,), None, (word,) if recorded else ())


class Track(NamedTuple):
    """Where a kind's spans are drawn."""

    of: Literal["thread", "queue", "agent"]  # the field that says whose track it is
    name: str = ""  # of a track of its own under that; empty to share the owner's


class Event(Record):
    """Base of the kinds that have a `start`, and unless they are instants an `end`."""

    __slots__ = ()
    CATEGORY: ClassVar[Category]
    NAMED_BY: ClassVar[str]  # the field that names a record; empty to use the category
    TRACK: ClassVar[Track | None]  # None if each exporter has its own way to show the kind


def per_kind(compute: Callable[[_Kind], _Result]) -> Callable[[_Kind], _Result]:
    """`functools.cache`, which the type checker does not accept for classes."""
    return typing.cast("Callable[[_Kind], _Result]", functools.cache(compute))


@per_kind
def _values_of(kind: type[Record]) -> Callable[[object], object]:
    return operator.attrgetter(*(each.name for each in dataclasses.fields(kind)))


def kind_name(kind: type[Record]) -> str:
    """`PcSample` is `pc_sample`."""
    return re.sub(r"(?<!^)(?=[A-Z])", "_", kind.__name__).lower()


def _scalar_of(annotation: Any) -> tuple[Scalar, type[Choice] | None]:
    if isinstance(annotation, type) and issubclass(annotation, Choice):
        return typing.get_args(U8)[1], annotation
    return typing.get_args(annotation)[1], None


def _aligned(offset: int, size: int) -> int:
    return -(-offset // size) * size


@per_kind
def fields_of(kind: type[Record]) -> tuple[Field, ...]:
    """The kind's fields in order, each aligned to its own size."""
    placed = []
    offset = 0
    for declared in dataclasses.fields(kind):
        scalar, choices = _scalar_of(declared.type)
        offset = _aligned(offset, scalar.size)
        placed.append(Field(declared.name, scalar, offset, choices))
        offset += scalar.size
    return tuple(placed)


def row_size(kind: type[Record]) -> int:
    """Bytes of one raw row."""
    last = fields_of(kind)[-1]
    return _aligned(last.offset + last.scalar.size, 8)
