"""A capture's own description of its records."""

import functools
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import zstandard

from ..errors import InputError
from ..fields import Record, fields_of
from ..records import STORED_KINDS
from .blocks import DamageError
from .description import FORMAT_VERSION, describe_kinds
from .table import TYPE_CODES

_MOST_DESCRIPTION_BYTES = 1 << 20
_KIND_OF_ID = {kind.KIND: kind for kind in STORED_KINDS}


class StoredField(NamedTuple):
    """A field's place in a packed block and in a raw row."""

    position: int  # among the stored fields
    scalar: str
    offset: int
    width: int


@dataclass(frozen=True, eq=False)
class KindLayout:
    """How one capture stores a kind that we know. Fields that we do not know are left out."""

    kind: type[Record]
    row_bytes: int
    fields: dict[str, StoredField]
    is_assumed: bool = False  # so an older release's block may lack the last fields

    @functools.cached_property
    def texts(self) -> dict[str, StoredField]:
        """The fields that refer to a heap."""
        return {name: f for name, f in self.fields.items() if f.scalar not in TYPE_CODES}

    @property
    def pending_id(self) -> str | None:
        """The 64-bit field that marks a pending slot as in use, if it has one."""
        name = "id" if "id" in self.fields else "correlation"
        return name if name in self.fields and self.fields[name].scalar == "u64" else None


def _kind_layout(stored: dict[str, Any]) -> KindLayout:
    kind, row_bytes = _KIND_OF_ID[stored["id"]], stored["size"]
    ours = {field.name: field.scalar for field in fields_of(kind)}
    fields = {}
    for position, (name, scalar, offset) in enumerate(stored["fields"]):
        if name in ours and ours[name].name == scalar:
            if not (type(offset) is type(row_bytes) is int and 0 <= offset < row_bytes < 1 << 12):
                raise ValueError(name)
            if offset + ours[name].size > row_bytes:
                raise ValueError(name)
            fields[name] = StoredField(position, scalar, offset, ours[name].size)
    if not fields or {"start", "end"} & ours.keys() - fields.keys():
        raise ValueError(stored["id"])
    return KindLayout(kind, row_bytes, fields)


@dataclass(frozen=True)
class Layout:
    """What opens a section."""

    description: dict[str, Any]
    kinds: dict[int, KindLayout]  # by id

    @classmethod
    def of(cls, description: dict[str, Any]) -> "Layout":
        """The kinds in the description that this release knows."""
        known: Iterable[dict[str, Any]] = (
            k for k in description["kinds"] if k["id"] in _KIND_OF_ID
        )
        return cls(description, {stored["id"]: _kind_layout(stored) for stored in known})

    @classmethod
    def current(cls) -> "Layout":
        """The layout that this release writes."""
        return cls.of(describe_kinds())

    @classmethod
    def assumed(cls) -> "Layout":
        """For a section whose description is lost. Ours fits, as fields are only ever appended."""
        ours = cls.current()
        kinds = {number: replace(each, is_assumed=True) for number, each in ours.kinds.items()}
        return cls(ours.description, kinds)

    @classmethod
    def parse(cls, content: memoryview, packed: bool, file_name: str) -> "Layout":
        """Read the payload of a section's first block."""
        try:
            layout = _layout_in(bytes(content[:_MOST_DESCRIPTION_BYTES]), packed)
            if (version := layout.description["version"]) > FORMAT_VERSION:
                raise InputError(
                    f"{file_name} has format version {version}, and this wavespan "
                    f"reads up to {FORMAT_VERSION}. Upgrade wavespan."
                )
            return layout
        except (ValueError, TypeError, KeyError, RecursionError, zstandard.ZstdError) as error:
            raise DamageError("its description is unreadable") from error


@functools.lru_cache(maxsize=4)  # a job's processes, and a server's workers, share one description
def _layout_in(stored: bytes, packed: bool) -> Layout:
    if packed:
        stored = zstandard.ZstdDecompressor().stream_reader(stored).read(_MOST_DESCRIPTION_BYTES)
    description = json.loads(stored)
    is_newer = description["version"] > FORMAT_VERSION
    return Layout(description, {}) if is_newer else Layout.of(description)
