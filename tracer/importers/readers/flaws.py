"""What was wrong in one file, and where."""

from collections import Counter
from dataclasses import dataclass, field

from wavespan.schemas.errors import InputError
from wavespan.schemas.losses import IMPOSSIBLE_TIME, MALFORMED_RECORD, UNREADABLE_VALUE

_LONGEST_KEY = 60


@dataclass
class Flaws:
    """Counts all, and names the first of each sort. No note quotes a value: it may be secret."""

    source: str
    losses: Counter[str] = field(default_factory=Counter)
    broken: InputError | None = None  # why the file was not read to its end
    _firsts: dict[str, str] = field(default_factory=dict)

    def lose(self, reason: str, place: str, cause: str, count: int = 1) -> None:
        """Count a loss."""
        self.losses[reason] += count
        self._firsts.setdefault(reason, f"{self.source}, {place}: {cause}")

    def bad_value(self, place: str, key: str, count: int = 1) -> None:
        """Count values whose records are kept."""
        cause = f"the value of {key[:_LONGEST_KEY]!r} is not valid, which affects nothing else"
        self.lose(UNREADABLE_VALUE, place, cause, count)

    def bad_record(self, place: str, cause: str, count: int = 1) -> None:
        """Count records that are left out."""
        self.lose(MALFORMED_RECORD, place, f"{cause}, so the record is left out", count)

    def bad_times(self, place: str) -> None:
        """Give the place of a record that the builder will count."""
        cause = "its start and end cannot both be true, so the record is left out"
        self.lose(IMPOSSIBLE_TIME, place, cause, 0)

    def notes(self) -> list[str]:
        """A note for each loss."""
        return [
            f"{first}." + (f" The file has {more:,} more such." if more > 0 else "")
            for reason, first in self._firsts.items()
            for more in [self.losses[reason] - 1]
        ]
