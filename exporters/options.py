"""What the user can choose about an output, and what an exporter tells them afterwards."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class ExportOptions:
    """Each exporter reads the options that concern it."""

    group_by: Literal["queue", "stream"] = "queue"
    command_line: bool = False  # pass the program's arguments on to OTLP; they may hold secrets
    part_size: int | None = None  # a Perfetto trace of more records is written in parts


@dataclass
class ExportReport:
    """The files written, and the assumptions and repairs that writing them took."""

    paths: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    losses: Counter[str] = field(default_factory=Counter)
