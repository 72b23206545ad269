"""What the user asks to see of an input. Importing this loads nothing heavy."""

from dataclasses import dataclass, field
from typing import Literal

from wavespan.schemas.definitions import ClassRule, Definitions

Anchor = int | Literal["now"] | None
"""The first event's Unix ns; or the last event is now; or it is when the input was written."""


@dataclass(frozen=True)
class Selection:
    """Filters, all of which a record must pass. The default keeps everything."""

    kernel_include: tuple[str, ...] = ()  # regular expressions, searched in name and symbol
    kernel_exclude: tuple[str, ...] = ()
    from_ns: int | None = None  # after the first event
    to_ns: int | None = None
    last_ns: int | None = None  # before the end
    marker: str | None = None  # a range's whole text
    categories: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()
    anchor: Anchor = None  # for inputs without a wall clock
    # Not in the repr, by which `batch` knows what earlier releases have sent.
    trace_id: int | None = field(default=None, repr=False)
    marker_regex: str | None = field(default=None, repr=False)  # searched in a range's text
    step: str | None = field(default=None, repr=False)
    classes: tuple[ClassRule, ...] = field(default=(), repr=False)

    @property
    def by_kernel(self) -> bool:
        """Whether it filters kernels by name."""
        return bool(self.kernel_include or self.kernel_exclude)

    @property
    def by_marker(self) -> bool:
        """Whether it keeps only some ranges."""
        return self.marker is not None or self.marker_regex is not None

    @property
    def sufficient_ranks(self) -> tuple[int, ...]:
        """`ranks`, unless a filter takes its times from the whole input."""
        by_time = (self.from_ns, self.to_ns, self.last_ns, self.trace_id)
        return self.ranks if all(each is None for each in by_time) else ()

    @property
    def definitions(self) -> Definitions:
        """These keep every record, and only say what to call it."""
        return Definitions(self.step, self.classes)
