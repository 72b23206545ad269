"""Kernel time histograms and busy share, which speak for all kernels when spans are left out."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from opentelemetry.proto.metrics.v1.metrics_pb2 import HistogramDataPoint, NumberDataPoint

from wavespan.exporters.presentation.kernel_label import kernel_label
from wavespan.schemas.arrow import Array, column
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.identity import Kernel, Queue
from wavespan.schemas.trace import ProcessTrace

from .metrics import Instrument, InstrumentType, MetricWriter
from .options import Policy
from .spans import grouped

_BOUNDS_NS = np.array([step * 10**power for power in range(3, 10) for step in (1, 2, 5)])
_MOST_SERIES = 2000  # as in the SDKs; further kernels share one series
_REMEMBERED_STRETCHES = 1 << 14

_DURATION = Instrument("wavespan.kernel.duration", "s", InstrumentType.HISTOGRAM)
_BUSY_TIME = Instrument("wavespan.gpu.busy.time", "s", InstrumentType.COUNTER)
_BUSY_SHARE = Instrument("wavespan.gpu.busy", "1")


@dataclass
class _Histogram:
    buckets: Array = field(default_factory=lambda: np.zeros(len(_BOUNDS_NS) + 1, np.int64))
    total_ns: int = 0
    shortest_ns: int = 1 << 62
    longest_ns: int = 0

    def add(self, durations: Array) -> None:
        self.buckets += np.bincount(_BOUNDS_NS.searchsorted(durations), minlength=len(self.buckets))
        self.total_ns += int(durations.sum())
        self.shortest_ns = min(self.shortest_ns, int(durations.min()))
        self.longest_ns = max(self.longest_ns, int(durations.max()))


class _BusyTime:
    """The length of a union of spans. Live, a long kernel comes after short ones that it covers."""

    def __init__(self) -> None:
        self.total_ns = 0
        self.reported_ns = 0
        self._starts = self._ends = np.zeros(0, np.int64)
        self._forgotten_until = 0

    def add(self, starts: Array, ends: Array) -> None:
        known_ns = int((self._ends - self._starts).sum())
        starts = np.maximum(np.concatenate((self._starts, starts)), self._forgotten_until)
        ends = np.maximum(np.concatenate((self._ends, ends)), self._forgotten_until)
        order = np.argsort(starts, kind="stable")
        starts, reach = starts[order], np.maximum.accumulate(ends[order])
        gaps = starts[1:] > reach[:-1]
        starts, ends = starts[np.append(True, gaps)], reach[np.append(gaps, True)]
        self.total_ns += int((ends - starts).sum()) - known_ns
        if len(ends) > _REMEMBERED_STRETCHES:
            self._forgotten_until = int(ends[-_REMEMBERED_STRETCHES - 1])
        self._starts, self._ends = starts[-_REMEMBERED_STRETCHES:], ends[-_REMEMBERED_STRETCHES:]

    def until(self, time: int) -> int:
        """The total, less what lies after `time`."""
        return self.total_ns - int((self._ends - np.maximum(self._starts, time)).clip(0).sum())


class KernelMetrics:
    """Sums up one process's kernels, and reports at intervals of the trace's own time."""

    def __init__(self, policy: Policy) -> None:
        self._interval_ns, self._delta = policy.metric_interval_ns, policy.delta_metrics
        self._histograms: dict[tuple[int, str], _Histogram] = defaultdict(_Histogram)
        self._busy: dict[int, _BusyTime] = defaultdict(_BusyTime)
        self._labels: dict[int, str] = {}
        self._began = self._reported = self._reach = 0
        self._is_stale = False

    def add(self, process: ProcessTrace, writer: MetricWriter) -> None:
        """Take in more kernels, and report each interval that they complete."""
        for batch in process.batches(Dispatch, ("start", "end", "kernel", "queue")):
            starts, done = column(batch, "start"), 0
            if not self._began:
                self._began = self._reported = int(starts[0])
            while done < batch.num_rows:
                due = self._reported + self._interval_ns
                before = int(np.searchsorted(starts, due))
                if before > done:
                    self._add(batch.slice(done, before - done), writer)
                    done = before
                else:
                    # Idle intervals are reported as one.
                    idle = 0 if self._is_stale else (int(starts[done]) - due) // self._interval_ns
                    self._report(writer, due + idle * self._interval_ns)

    def report(self, writer: MetricWriter) -> None:
        """Report up to the end of the last kernel, unless that has been done."""
        if self._is_stale or self._reach > self._reported:
            self._report(writer, max(self._reach, self._reported + 1))

    def _label(self, kernel: int, writer: MetricWriter) -> str:
        if kernel not in self._labels:
            known = writer.catalogue.kernels.get(kernel, Kernel())
            self._labels[kernel] = kernel_label(known.name or known.symbol)
        return self._labels[kernel]

    def _add(self, batch: pa.RecordBatch, writer: MetricWriter) -> None:
        starts, ends = column(batch, "start"), column(batch, "end")
        queues, places = np.unique(column(batch, "queue"), return_inverse=True)
        agents = [writer.catalogue.queues.get(queue, Queue()).agent for queue in queues.tolist()]
        durations = ends - starts
        for agent, of_agent in grouped(np.array(agents)[places], np.arange(batch.num_rows)):
            self._busy[agent].add(starts[of_agent], ends[of_agent])
            for kernel, rows in grouped(column(batch, "kernel"), of_agent):
                series = (agent, self._label(kernel, writer))
                if series not in self._histograms and len(self._histograms) >= _MOST_SERIES:
                    series = (agent, "")
                self._histograms[series].add(durations[rows])
        self._reach = max(self._reach, int(ends.max()))
        self._is_stale = True

    def _report(self, writer: MetricWriter, time: int) -> None:
        since = self._reported if self._delta else self._began
        times = (writer.clock.unix(since), writer.clock.unix(time))
        self._report_histograms(writer, min(times), times[1])
        for agent, busy in self._busy.items():
            busy_ns = busy.until(time)
            added_ns, busy.reported_ns = busy_ns - busy.reported_ns, busy_ns
            point = NumberDataPoint(
                attributes=writer.attributes(agent, {}),
                start_time_unix_nano=min(times),
                time_unix_nano=times[1],
                as_double=(added_ns if self._delta else busy_ns) / 1e9,
            )
            writer.write(agent, _BUSY_TIME, [point], self._delta)
            share = min(1.0, added_ns / (time - self._reported))
            writer.write_readings(agent, _BUSY_SHARE, np.array([time]), np.array([share]))
        self._reported, self._is_stale = time, False

    def _report_histograms(self, writer: MetricWriter, since_unix: int, unix: int) -> None:
        points = defaultdict(list)
        for (agent, label), histogram in self._histograms.items():
            series = {"wavespan.kernel": label} if label else {"otel.metric.overflow": True}
            point = HistogramDataPoint(
                attributes=writer.attributes(agent, series),
                start_time_unix_nano=since_unix,
                time_unix_nano=unix,
                count=int(histogram.buckets.sum()),
                sum=histogram.total_ns / 1e9,
                min=histogram.shortest_ns / 1e9,
                max=histogram.longest_ns / 1e9,
                bucket_counts=histogram.buckets.tolist(),
                explicit_bounds=(_BOUNDS_NS / 1e9).tolist(),
            )
            points[agent].append(point)
        for agent, of_agent in points.items():
            for first in range(0, len(of_agent), 32):  # about 32 KB in JSON
                writer.write(agent, _DURATION, of_agent[first : first + 32], self._delta)
        if self._delta:
            self._histograms.clear()
