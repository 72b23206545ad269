"""How much time a queue's or a GPU's work covers, and the gaps that it leaves."""

from dataclasses import dataclass

import numpy as np

from wavespan.analysis.columns import Row
from wavespan.analysis.recorded import Watch
from wavespan.schemas.arrow import Array


@dataclass
class Coverage:
    """The length of the union of spans that come in start order."""

    spans: int = 0
    untimed: int = 0
    covered: int = 0
    idle: int = 0
    first: int = 0
    reach: int = 0
    last_call: int = 0  # the correlation id of the latest span

    def add(self, starts: Array, ends: Array, watch: Watch | None = None) -> Array:
        """Take in spans, and return the time before each that is known to be idle."""
        if not len(starts):
            return starts
        if not self.spans:
            self.first = self.reach = int(starts[0])
        reach = np.concatenate(([self.reach], ends))
        pauses = starts - reach[:-1]
        if pauses[pauses.argmin()] < 0:  # most work runs one piece after another
            reach = np.maximum.accumulate(reach)
            pauses = np.maximum(starts - reach[:-1], 0)
        idle, last = int(np.add.reduce(pauses)), int(reach[-1])
        self.covered += last - self.reach - idle
        self.reach = last
        self.spans += len(starts)
        if watch and not watch.is_whole:
            pauses = watch.known(reach[:-1], pauses)
            idle = int(pauses.sum())
        self.idle += idle
        return np.asarray(pauses)

    def add_some(self, starts: Array, ends: Array, wanted: Array) -> None:
        """Take in the spans that a mask picks."""
        if (count := np.count_nonzero(wanted)) == len(wanted):
            self.add(starts, ends)
        elif count:
            rows = wanted.nonzero()[0]
            self.add(starts.take(rows), ends.take(rows))

    def figures(self) -> Row:
        """Idle time counts from the first start to the last end of each recorded stretch."""
        span = self.covered + self.idle
        return {
            "dispatches": self.spans + self.untimed,
            "busy_ns": self.covered,
            "idle_ns": self.idle,
            "busy_share": self.covered / span if span else None,
        }
