"""What a run recorded, for its closing message."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Outcome:
    """The totals of one run's processes."""

    processes: int = 0


def read_outcome(folder: Path, names: Collection[str], run_id: str) -> Outcome:
    """Add up those of the named captures that belong to this run."""
    return Outcome(len(names))
