"""What ran on a GPU during each sampled interval."""

from collections.abc import Iterator, Sequence

import numpy as np

from wavespan.schemas.arrow import Array
from wavespan.schemas.streams.backlog import concatenated, rows_of
from wavespan.schemas.streams.spill import Columns

NOBODY = -1  # the label of work that is no candidate, and of an interval without a sole occupant
_NEVER = np.iinfo(np.int64).max


class Occupants:
    """Reads a GPU's work once, alongside its intervals. Both come by their start.

    The work has `start`, `end` and each of the `labels`, which are numbers.
    """

    def __init__(self, work: Iterator[Columns], labels: Sequence[str]) -> None:
        self._work, self._labels = work, labels
        self._held: list[Columns] = []  # what later intervals need of the work that was read
        self._reach = 0  # the latest end so far
        self._read_until = 0  # the latest start
        self._answered_until = 0  # the latest end of an interval

    def _work_before(self, time: int) -> Iterator[Columns]:
        """With `new`, the moment from which a span adds to the time that the GPU was busy."""
        yield from self._held
        while self._read_until < time and (work := next(self._work, None)) is not None:
            reaches = np.maximum.accumulate(np.append(self._reach, work["end"]))
            self._reach, self._read_until = int(reaches[-1]), int(work["start"][-1])
            yield work | {"new": np.maximum(work["start"], reaches[:-1])}

    def of(self, starts: Array, ends: Array) -> Columns:
        """For intervals that follow those of the last call, with their `start` and `end`.

        Each label is the one that all the interval's work has. With no work, it is that of the
        last to have begun. `busy` is the work's union, `summed` its sum, and `first` and `last`
        are its ends.
        """
        # Only a spoilt file has intervals that overlap. Such a one becomes empty.
        reaches = np.maximum.accumulate(np.append(self._answered_until, ends))
        starts, ends = np.where(starts < reaches[:-1], reaches[1:], starts), reaches[1:]
        size, until = len(starts), int(ends[-1])
        self._answered_until = until
        found: Columns = {name: np.zeros(size, np.int64) for name in ("busy", "summed", "last")}
        found |= {"start": starts, "end": ends, "first": np.full(size, _NEVER)}
        lowest = {name: np.full(size, _NEVER) for name in self._labels}
        highest = {name: np.full(size, NOBODY) for name in self._labels}
        latest = {name: np.full(size, NOBODY) for name in self._labels}
        held: list[Columns] = []
        for work in self._work_before(until):
            firsts = np.searchsorted(ends, work["start"], "right")
            counts = np.maximum(np.searchsorted(starts, work["end"], "left") - firsts, 0)
            # A pair for each span and each interval that it reaches into.
            spans = np.repeat(np.arange(len(counts)), counts)
            places = np.arange(len(spans)) + np.repeat(firsts + counts - np.cumsum(counts), counts)
            began = np.maximum(work["start"][spans], starts[places])
            ended = np.minimum(work["end"][spans], ends[places])
            np.add.at(found["summed"], places, ended - began)
            busy = np.maximum(ended - np.maximum(work["new"][spans], began), 0)
            np.add.at(found["busy"], places, busy)
            np.minimum.at(found["first"], places, began)
            np.maximum.at(found["last"], places, ended)
            before = np.searchsorted(work["start"], starts, "right") - 1
            for name in self._labels:
                np.minimum.at(lowest[name], places, work[name][spans])
                np.maximum.at(highest[name], places, work[name][spans])
                latest[name][before >= 0] = work[name][before[before >= 0]]
            held = [_still_needed(concatenated([*held, work]), until)]
        self._held = held
        for name in self._labels:
            sole = np.where(lowest[name] == highest[name], lowest[name], NOBODY)
            found[name] = np.where(found["first"] == _NEVER, latest[name], sole)
        return found


def _still_needed(work: Columns, time: int) -> Columns:
    """The spans that last beyond a time, and the last to have begun by then."""
    needed = work["end"] > time
    needed[max(int(np.searchsorted(work["start"], time, "right")) - 1, 0)] = True
    return rows_of(work, needed)
