"""What an analysis is, and how analyses share their work."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

from wavespan.analysis.columns import Column, Row, View
from wavespan.analysis.durations import Durations
from wavespan.schemas.streams.recent import decode_ahead, held_together
from wavespan.schemas.trace import ProcessTrace, Trace, Window, enclosing

_Made = TypeVar("_Made")


class Survey:
    """One trace, and all that has been worked out from it so far."""

    def __init__(self, trace: Trace, by_grid: bool = False) -> None:
        self.trace = trace
        self.by_grid = by_grid  # whether each launch shape of a kernel gets a row
        self.window = enclosing([process.window for process in trace.processes]) or Window(0, 0)
        self._made: dict[object, object] = {}
        self._in_step: list[ProcessReader] | None = None  # while they are being made

    def of(self, make: Callable[["Survey"], _Made]) -> _Made:
        """An analysis that has had every process, or anything else made from a survey: once."""
        if make not in self._made:
            made = self._made[make] = make(self)
            if isinstance(made, ProcessReader) and made.in_step and self._in_step is not None:
                self._in_step.append(made)
            elif isinstance(made, ProcessReader):
                for process in self.trace.processes:
                    made.add(process)
        return cast(_Made, self._made[make])

    def read_in_step(
        self, wanted: Iterable[type["ProcessReader"]], all_kinds: bool = False
    ) -> None:
        """Give a process to all readers that allow it, and then the next, so it is decoded once.

        `all_kinds` says that they read every kind of record.
        """
        readers: list[ProcessReader] = []
        self._in_step = readers
        for each in wanted:
            if each.in_step:
                self.of(each)
        self._in_step = None
        for group in held_together(self.trace.processes):
            if all_kinds and len(group) > 1:
                decode_ahead(group)
            for made in readers:
                for process in group:
                    made.add(process)


class ProcessReader:
    """Is given each process of a survey, in their order.

    One that is `in_step` may get a process before other such readers have had the later ones. Those
    that it asked the survey for when it was made have had that process. It may ask for no others.
    """

    in_step = False

    def __init__(self, survey: Survey) -> None:
        self.survey = survey

    def add(self, process: ProcessTrace) -> None:
        """Read a process. An analysis that only draws on `survey.of` has nothing to read."""


class Analysis(ProcessReader):
    """One list of the summary."""

    name: str  # its key in JSON, its `--section` and its module
    title: str
    columns: Sequence[Column]
    ranked = True  # see `View`
    timed: Sequence[str] = ()  # keys that stay zero in a row whose dispatches are all untimed

    def rows(self) -> list[Row]:
        """Plain data, ready for JSON. Each has the same keys, which may be more than `columns`."""
        raise NotImplementedError

    @functools.cached_property
    def result(self) -> list[Row]:
        """`rows`, worked out once."""
        return self.rows()

    def extras(self) -> Row:
        """Further keys of the summary's JSON, for figures that are no row's."""
        return {}

    def more_views(self) -> list[View]:
        """Further tables, which follow its own."""
        return []

    def views(self) -> list[View]:
        """Its tables, of which the first says the most."""
        return [View(self.title, self.columns, self.result, self.ranked), *self.more_views()]

    def lacking(self) -> str | None:
        """Where the input has no data for it, a sentence that says what to record."""
        return None

    def notes(self) -> list[str]:
        """What the rows cannot show."""
        return []

    def worth_showing(self) -> bool:
        """Whether to show it to a person who did not ask for it."""
        return bool(self.result)


class Grouping(Analysis):
    """A row of statistics for each key that `add` gives to `durations`, the largest total first."""

    by: Sequence[str]  # what rows call the key; with several names, keys are tuples
    sums: Sequence[str] = ()

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self.durations = Durations[Any](*self.sums)

    def rows(self) -> list[Row]:
        return [
            dict(zip(self.by, key if len(self.by) > 1 else [key], strict=True)) | row
            for key, row in self.durations.rows().items()
        ]
