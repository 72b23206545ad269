"""Cuts a stream of records into intervals, and reports at the end of each."""

import abc

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import column
from wavespan.schemas.trace import Window

from ..policy import Policy
from ..run_spans import RunState
from ..spans import SentSpans
from .writer import MetricWriter


def round_time(time: int, interval_ns: int, writer: MetricWriter) -> int:
    """The last time up to `time` at which the wall clock showed a whole number of intervals."""
    return time - writer.clock.unix(time) % interval_ns


class PeriodicMetrics(abc.ABC):
    """An interval ends when a record starts after it, or when the wall clock passes it.

    Live, the intervals of all processes end together, at round times.
    """

    def __init__(self, policy: Policy, run: RunState, is_live: bool) -> None:
        self._interval_ns, self._delta = policy.metric_interval_ns, policy.delta_metrics
        self._run, self._is_live = run, is_live
        self._resumed_at = run.reported_until  # no point may precede an earlier sender's
        self._began = self._reported = self._due = self._reach = 0
        self._is_stale = False

    @abc.abstractmethod
    def _add(
        self, batch: pa.RecordBatch, sent: SentSpans | None, rows: slice, writer: MetricWriter
    ) -> None:
        """Take in these rows, which start before the interval ends."""

    @abc.abstractmethod
    def _write(self, interval: Window, summed: Window, writer: MetricWriter) -> None:
        """Write an interval's points. Sums are of `summed`, which the temporality decides."""

    def add(self, batch: pa.RecordBatch, sent: SentSpans | None, writer: MetricWriter) -> None:
        """Take in more records, and report each interval that they complete."""
        starts, done = column(batch, "start"), 0
        self._begin(int(starts[0]), writer)
        while done < batch.num_rows:
            before = int(np.searchsorted(starts, self._due))
            if before > done:
                self._add(batch, sent, slice(done, before), writer)
                self._reach = max(self._reach, int(column(batch, "end")[done:before].max()))
                self._is_stale, done = True, before
            elif self._is_stale:
                self._report(self._due, writer)
            else:
                self.advance(int(starts[done]), writer)

    def is_due(self, time: int) -> bool:
        """Whether `advance` has something to do."""
        return time >= self._due

    def advance(self, time: int, writer: MetricWriter) -> None:
        """Report the intervals that have ended by `time`, as one."""
        self._begin(time, writer)
        if self.is_due(time):
            self._report(time - (time - self._due) % self._interval_ns, writer)

    def finish(self, writer: MetricWriter) -> None:
        """Report up to the end of the last record, unless that has been done."""
        if self._is_stale or self._reach > self._reported:
            self._report(max(self._reach, self._reported + 1), writer)

    def _begin(self, time: int, writer: MetricWriter) -> None:
        if not self._began:
            self._began = self._reported = time = max(time, self._resumed_at)
            first = round_time(time, self._interval_ns, writer) if self._is_live else time
            self._due = first + self._interval_ns

    def _report(self, time: int, writer: MetricWriter) -> None:
        since = self._reported if self._delta else self._began
        self._write(Window(self._reported, time), Window(since, time), writer)
        self._reported, self._due, self._is_stale = time, time + self._interval_ns, False
        self._run.reported_until = max(self._run.reported_until, time)
