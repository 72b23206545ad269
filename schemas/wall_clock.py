"""From a process's boot time to Unix time, in integers."""

from collections.abc import Sequence

import numpy as np

from .arrow import Array
from .records.run import Clock

_STEP_NS = 1_000_000  # slewing moves both clocks alike, so a smaller change is jitter of reading


class WallClock:
    """An offset for each stretch between two steps of the wall clock."""

    def __init__(self, clocks: Sequence[Clock]) -> None:
        starts, offsets = [0], [clocks[0].unix - clocks[0].boot if clocks else 0]
        for clock in clocks:
            if abs(clock.unix - clock.boot - offsets[-1]) >= _STEP_NS:
                starts.append(clock.boot)
                offsets.append(clock.unix - clock.boot)
        self._steps = np.array(starts[1:], np.int64)
        self._offsets = np.array(offsets, np.int64)

    @property
    def steps(self) -> int:
        """How often the wall clock was set."""
        return len(self._steps)

    def offsets(self, times: Array) -> Array:
        """What to add to these times. Add one offset to both ends of a span, so that it holds."""
        if not self.steps:
            return np.broadcast_to(self._offsets[0], times.shape)
        return self._offsets[np.searchsorted(self._steps, times, "right")]

    def unix(self, time: int) -> int:
        """One time. Nothing lies before 1970."""
        return max(0, time + int(self._offsets[np.searchsorted(self._steps, time, "right")]))
