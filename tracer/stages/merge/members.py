"""The processes of all inputs, each with the files that it came from, while they are merged."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.trace import FileSet, ProcessTrace


class Member(NamedTuple):
    """A process, and the sets that gave it records. The first gave it its identity."""

    process: ProcessTrace
    sets: tuple[FileSet, ...]
    passes: tuple["Member", ...] = ()  # that were folded into it, as they were read

    @property
    def files(self) -> FileSet:
        """The first set."""
        return self.sets[0]


def listed(paths: Sequence[Path]) -> str:
    """Files, for a note."""
    return str(paths[0]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")


def take_remarks(catalogue: Catalogue, other: Catalogue) -> None:
    """Add the notes and losses of a process whose records become this one's."""
    for note in other.notes:
        catalogue.note(note)
    for loss in other.losses.values():
        catalogue.count_loss(loss.reason, loss.count, loss.start, loss.end)
