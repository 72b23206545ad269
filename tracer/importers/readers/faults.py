"""What is wrong in a file that can still be read: how much, and where it first occurs."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from wavespan.schemas.arrow import Array
from wavespan.schemas.errors import InputError
from wavespan.schemas.losses import IMPOSSIBLE_TIME, MALFORMED_RECORD, UNREADABLE_VALUE
from wavespan.schemas.trace import Trace

_UNKNOWN = "That value counts as unknown"
_AS_IT_STANDS = "That text is taken as it stands"
_LEFT_OUT = "That record is left out"


def impossible_times(starts: Any, ends: Any) -> Any:
    """Of numbers or arrays. Times that were not collected are both 0, or both below it."""
    return (ends < starts) | ((starts <= 0) & (ends > 0))


class Faults:
    """One file's. `place` is such as `line 7`, and `fault` a clause that says what is wrong."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._firsts: dict[str, str] = {}  # by outcome
        self._counts = Counter[str]()
        self.losses = Counter[str]()
        self.broken: InputError | None = None  # why the file was not read to its end

    def _add(self, outcome: str, place: str, fault: str, count: int) -> None:
        self._firsts.setdefault(outcome, f"{self.path}, {place}: {fault}.")
        self._counts[outcome] += count

    def bad_value(self, place: str, fault: str, count: int = 1) -> None:
        """Count values without which their records are kept."""
        self._add(_UNKNOWN, place, fault, count)
        self.losses[UNREADABLE_VALUE] += count

    def bad_field(self, place: str, name: str, count: int = 1) -> None:
        """The same, without quoting a value that may be a secret."""
        self.bad_value(place, f"the value of {name[:60]!r} is not valid", count)

    def bad_text(self, place: str, name: str) -> None:
        """Count a text that is kept although it is not written as it should be."""
        self._add(_AS_IT_STANDS, place, f"the value of {name[:60]!r} is not valid", 1)
        self.losses[UNREADABLE_VALUE] += 1

    def bad_record(self, place: str, fault: str, count: int = 1) -> None:
        """Count records that are left out."""
        self._add(_LEFT_OUT, place, fault, count)
        self.losses[MALFORMED_RECORD] += count

    def locate(self, reason: str, place: str, fault: str) -> None:
        """Give the place of a loss that the builder counts."""
        self._add(f"It counts as `{reason}`", place, fault, 0)

    def bad_times(self, place: str) -> None:
        """Give the place of `impossible_times`."""
        self.locate(IMPOSSIBLE_TIME, place, "its start and end cannot both be true")

    def check_times(self, starts: Array, ends: Array, place_of: Callable[[int], str]) -> None:
        """The same for a format in which every record has times, so that 0 is impossible too."""
        if (impossible := (starts <= 0) | (ends < starts)).any():
            self.bad_times(place_of(int(impossible.argmax())))

    def has_located(self, reason: str) -> bool:
        """Whether a further place of this loss would go unused."""
        return f"It counts as `{reason}`" in self._firsts

    @property
    def first(self) -> str | None:
        """The file, the place and the fault."""
        return next(iter(self._firsts.values()), None)

    def enter(self, trace: Trace) -> None:
        """Add the losses, and a note for each outcome."""
        trace.input_losses += self.losses
        for outcome, first in self._firsts.items():
            more = f", like {self._counts[outcome] - 1:,} more" * (self._counts[outcome] > 1)
            trace.input_notes.append(f"{first} {outcome}{more}.")
