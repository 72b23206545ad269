"""What one GPU did, gathered from its work as that comes by start."""

import dataclasses

import numpy as np

from wavespan.analysis.coverage import Coverage
from wavespan.analysis.kernels import COMMUNICATION, COMPUTE, COPYING
from wavespan.analysis.recorded import Watch
from wavespan.schemas.arrow import Array
from wavespan.schemas.streams.backlog import Backlog, rows_of
from wavespan.schemas.streams.intervals import groups
from wavespan.schemas.streams.keyed_table import Columns
from wavespan.schemas.streams.masks import is_any
from wavespan.schemas.streams.spill import Spill


class GpuUse:
    """`kernels` are all dispatches, and `work` has the other copies and fills besides."""

    def __init__(self, watch: Watch | None, has_copies: bool, spill: Spill) -> None:
        self.compute, self.communication, self.copying = Coverage(), Coverage(), Coverage()
        self.not_copying, self.kernels = Coverage(), Coverage()
        self.work = Coverage() if has_copies else self.kernels
        # For `Transfers`: each process's communication kernels, and the compute that may hide them.
        self.communicating: dict[int, Backlog] = {}
        self._computing = Backlog(spill)
        self._watch, self._spill = watch, spill

    def gaps(self, coverage: Coverage, work: Columns) -> Columns:
        """Add work to a coverage. Return the gap before each row, as `Causes` takes them."""
        ids, pauses = work["correlation"], coverage.add(work["start"], work["end"], self._watch)
        same_call = np.concatenate(([ids[0] == coverage.last_call], ids[1:] == ids[:-1]))
        coverage.last_call = int(ids[-1])
        spans = {"start": work["start"] - pauses, "end": work["start"]}
        return spans | {"launch": work["launch"], "correlation": ids, "same_call": same_call}

    def hand_over(self, index: int) -> tuple[Backlog, Backlog]:
        """The compute, and a process's communication. What no other process needs is let go."""
        both = self._computing, self.communicating.pop(index)
        if not self.communicating:
            self._computing = Backlog(self._spill)
        return both

    def add_by_purpose(self, dispatches: Columns) -> None:
        purposes, starts, ends = (dispatches[name] for name in ("purpose", "start", "end"))
        computing, communicating = purposes == COMPUTE, purposes == COMMUNICATION
        if is_any(communicating) or self.communication.reach > starts[0]:
            self._set_aside(dispatches, computing, communicating.nonzero()[0])
        self.compute.add_some(starts, ends, computing)
        self.copying.add_some(starts, ends, purposes == COPYING)
        self.communication.add_some(starts, ends, communicating)
        if self.communication.spans:
            self.not_copying.add_some(starts, ends, purposes != COPYING)
        else:
            self.not_copying = dataclasses.replace(self.compute)

    def _set_aside(self, dispatches: Columns, computing: Array, communicating: Array) -> None:
        """A kernel is `fresh` from when the communication before it has ended."""
        starts, ends = dispatches["start"], dispatches["end"]
        self._computing.add(
            {
                # Earlier batches may not have been kept, so what they still cover comes first.
                "start": np.concatenate((starts[:1], starts[computing])),
                "end": np.concatenate(([max(starts[0], self.compute.reach)], ends[computing])),
            }
        )
        self._computing.flush()
        names = ("start", "end", "kernel", "collective")
        kernels = {name: dispatches[name][communicating] for name in names}
        reach = np.maximum.accumulate(np.concatenate(([self.communication.reach], kernels["end"])))
        kernels["fresh"] = np.minimum(np.maximum(reach[:-1], kernels["start"]), kernels["end"])
        for index, rows in groups(dispatches["process"][communicating]):
            backlog = self.communicating.setdefault(index, Backlog(self._spill))
            backlog.add(rows_of(kernels, rows))
            backlog.flush()
