"""Kernel time histograms, busy share and kernels in flight."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from wavespan.exporters.presentation.kernel_label import kernel_label
from wavespan.schemas.arrow import Array, column
from wavespan.schemas.pulse import Pulse
from wavespan.schemas.records.identity import Kernel, Queue
from wavespan.schemas.streams.intervals import Intervals
from wavespan.schemas.trace import Window
from wavespan.schemas.turns import QueueTurns

from ..policy import Policy
from ..run_spans import RunState
from ..spans import SentSpans, grouped
from .histograms import DurationHistograms
from .periodic import PeriodicMetrics
from .writer import Instrument, InstrumentType, MetricWriter

_MOST_SERIES = 2000  # as in the SDKs; further kernels share one series
_REMEMBERED_STRETCHES = 1 << 14
_REMEMBERED_IDS = 1 << 14  # of kernels: a server may make new ones for ever

_BUSY_TIME = Instrument("wavespan.gpu.busy.time", "s", InstrumentType.COUNTER)
_BUSY_SHARE = Instrument("wavespan.gpu.busy", "1")
_IN_FLIGHT = Instrument("wavespan.kernel.in_flight", "{kernel}")
_OLDEST_AGE = Instrument("wavespan.kernel.oldest_age", "s")


class _BusyTime:
    """The length of a union of spans. Live, a long kernel comes after short ones that it covers."""

    def __init__(self, reported_at: int) -> None:
        self.reported_ns = 0  # of the time up to the last report, what was known then
        self._earlier_ns = 0  # of that time, what is known now
        self._later_ns = 0
        self._reported_at, self._forgotten_until = reported_at, 0
        self._known = Intervals.empty()

    def add(self, starts: Array, ends: Array) -> None:
        known_ns, later_ns = self._known.length, self.after(self._reported_at)
        fresh = np.maximum(starts, self._forgotten_until), np.maximum(ends, self._forgotten_until)
        self._known = known = Intervals.union([self._known, fresh])
        added_later_ns = self.after(self._reported_at) - later_ns
        self._later_ns += added_later_ns
        self._earlier_ns += known.length - known_ns - added_later_ns
        if len(known.ends) > _REMEMBERED_STRETCHES:
            self._forgotten_until = int(known.ends[-_REMEMBERED_STRETCHES - 1])
            self._known = Intervals(*(side[-_REMEMBERED_STRETCHES:] for side in known))

    def after(self, time: int) -> int:
        """What lies after `time`, of the stretches that are remembered."""
        return int((self._known.ends - np.maximum(self._known.starts, time)).clip(0).sum())

    def report(self, time: int) -> int:
        """Move `reported_ns` on to `time`. Returns what lies between the last report and then."""
        between_ns = self._later_ns - self.after(time)
        self._later_ns -= between_ns
        self.reported_ns = self._earlier_ns = self._earlier_ns + between_ns
        self._reported_at = time
        return between_ns


def _agent_of(queue: int, writer: MetricWriter) -> int:
    return writer.catalogue.queues.get(queue, Queue()).agent


class KernelMetrics(PeriodicMetrics):
    """Sums up one process's kernels."""

    def __init__(self, policy: Policy, run: RunState, is_live: bool) -> None:
        super().__init__(policy, run, is_live)
        self.in_flight: pa.RecordBatch | None = None  # at the latest pulse
        self._unrecorded = Intervals.empty()
        self._durations = DurationHistograms("kernel", range(3, 10), policy)
        self._busy: dict[int, _BusyTime] = defaultdict(lambda: _BusyTime(self._reported))
        self._labels: dict[int, str] = {}
        self._turns = QueueTurns()

    def observe(self, pulse: Pulse) -> None:
        """Take in what the process is in the middle of."""
        self.in_flight = pulse.in_flight
        if pulse.is_paused or pulse.in_flight is None:  # so a kernel may be running unseen
            self.note_unrecorded(np.array([pulse.time - self._interval_ns]), np.array([pulse.time]))

    def note_unrecorded(self, starts: Array, ends: Array) -> None:
        """In these stretches, a GPU without kernels need not have been idle."""
        known = Intervals.union([self._unrecorded, (starts, ends)], gap=self._interval_ns - 1)
        self._unrecorded = Intervals(*(side[known.ends >= self._reported] for side in known))

    def _is_recorded(self, window: Window) -> bool:
        return not self._unrecorded.touch(np.array([window.first]), np.array([window.last])).any()

    def write_in_flight(self, time: int, writer: MetricWriter) -> None:
        """Write the gauges of each GPU on which the process has had a queue."""
        if self.in_flight is None:
            return
        counts, oldest = Counter[int](), dict[int, int]()
        for agent, count, since in self._waiting(writer):
            counts[agent] += count
            oldest[agent] = min(since, oldest.get(agent, time))
        for agent in self._agents(writer) if self._is_recorded(Window(time, time)) else counts:
            writer.write_reading(agent, _IN_FLIGHT, time, counts[agent])
            writer.write_reading(agent, _OLDEST_AGE, time, (time - oldest.get(agent, time)) / 1e9)

    def _agents(self, writer: MetricWriter) -> list[int]:
        idle = writer.catalogue.queues.values() if self.in_flight is not None else ()
        return sorted({*self._busy, *(queue.agent for queue in idle)})

    def _waiting(self, writer: MetricWriter) -> Iterator[tuple[int, int, int]]:
        """For each queue with kernels in flight: its agent, how many, and since when it waits."""
        for head in () if self.in_flight is None else self._turns.heads(self.in_flight):
            yield _agent_of(head.queue, writer), head.kernels, head.since

    def _series(self, agent: int, kernel: int, writer: MetricWriter) -> tuple[int, str]:
        if kernel not in self._labels:
            known = writer.catalogue.kernels.get(kernel, Kernel())
            self._labels[kernel] = kernel_label(known.name or known.symbol)
        series, taken = (agent, self._labels[kernel]), self._durations.series
        return series if series in taken or len(taken) < _MOST_SERIES else (agent, "")

    def _add(
        self, batch: pa.RecordBatch, sent: SentSpans | None, rows: slice, writer: MetricWriter
    ) -> None:
        starts, ends = column(batch, "start"), column(batch, "end")
        if len(self._labels) > _REMEMBERED_IDS:
            self._labels.clear()
        self._turns.add(batch.slice(rows.start, rows.stop - rows.start))
        agents = np.zeros(batch.num_rows, np.int64)
        chosen = np.arange(rows.start, rows.stop)
        for queue, members in grouped(column(batch, "queue"), chosen):
            agents[members] = _agent_of(queue, writer)
        for agent, of_agent in grouped(agents, chosen):
            self._busy[agent].add(starts[of_agent], ends[of_agent])
            for kernel, members in grouped(column(batch, "kernel"), of_agent):
                series = self._series(agent, kernel, writer)
                self._durations.add(series, batch, sent, members, writer)

    def _write(self, interval: Window, summed: Window, writer: MetricWriter) -> None:
        self._durations.write(summed, writer)
        time, running_since = interval.last, dict[int, int]()
        for agent, _, since in self._waiting(writer):
            running_since[agent] = min(max(since, interval.first), running_since.get(agent, time))
        for agent in self._agents(writer):
            busy = self._busy[agent]
            before_ns, between_ns = busy.reported_ns, busy.report(time)
            summed_ns = busy.reported_ns - before_ns if self._delta else busy.reported_ns
            writer.write_sum(agent, _BUSY_TIME, summed, summed_ns / 1e9)
            if not self._is_recorded(interval):
                continue
            # A kernel in flight counts in the share, but only its true times enter the counter.
            since = running_since.get(agent, time)
            running_ns = time - since - (busy.after(since) - busy.after(time))
            share = min(1.0, (between_ns + running_ns) / (time - interval.first))
            writer.write_reading(agent, _BUSY_SHARE, time, share)
