"""Histograms of durations, each with an exemplar: its longest span that was sent."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from opentelemetry.proto.metrics.v1.metrics_pb2 import Exemplar, HistogramDataPoint

from wavespan.schemas.arrow import Array, column
from wavespan.schemas.trace import Window

from ..policy import Policy
from ..spans import SentSpans
from .writer import Instrument, InstrumentType, MetricWriter

_POINTS_AT_ONCE = 32  # about 40 KB in JSON


@dataclass
class _Histogram:
    buckets: Array
    total_ns: int = 0
    shortest_ns: int = 1 << 62
    longest_ns: int = 0
    exemplar: Exemplar | None = None  # since the last point

    def offer(self, duration_ns: int, unix: int, sent: SentSpans, row: int) -> None:
        if self.exemplar is None or duration_ns / 1e9 > self.exemplar.as_double:
            high, low, span = (int(each[row]).to_bytes(8, "big") for each in sent.ids)
            self.exemplar = Exemplar(
                time_unix_nano=unix, as_double=duration_ns / 1e9, trace_id=high + low, span_id=span
            )


class DurationHistograms:
    """The metric `wavespan.THING.duration`, with a series for each agent and label.

    The empty label is OpenTelemetry's overflow series.
    """

    def __init__(self, thing: str, powers: range, policy: Policy) -> None:
        """Buckets end at 1, 2 and 5 times ten to each of these `powers`, in ns."""
        self._key, self._policy = f"wavespan.{thing}", policy
        self._instrument = Instrument(f"{self._key}.duration", "s", InstrumentType.HISTOGRAM)
        self._bounds_ns = np.array([step * 10**power for power in powers for step in (1, 2, 5)])
        self.series: dict[tuple[int, str], _Histogram] = defaultdict(
            lambda: _Histogram(np.zeros(len(self._bounds_ns) + 1, np.int64))
        )

    def add(
        self,
        series: tuple[int, str],
        batch: pa.RecordBatch,
        sent: SentSpans | None,
        rows: Array,
        writer: MetricWriter,
    ) -> None:
        """Count these rows of a batch."""
        ends = column(batch, "end")[rows]
        histogram, durations = self.series[series], ends - column(batch, "start")[rows]
        places = self._bounds_ns.searchsorted(durations)
        histogram.buckets += np.bincount(places, minlength=len(histogram.buckets))
        histogram.total_ns += int(durations.sum())
        histogram.shortest_ns = min(histogram.shortest_ns, int(durations.min()))
        histogram.longest_ns = max(histogram.longest_ns, int(durations.max()))
        if sent and self._policy.exemplars and (kept := sent.kept[rows]).any():
            best = np.where(kept, durations, -1).argmax()
            unix = writer.clock.unix(int(ends[best]))
            histogram.offer(int(durations[best]), unix, sent, rows[best])

    def write(self, summed: Window, writer: MetricWriter) -> None:
        """Write a point for each series."""
        since, time = writer.unix_window(summed)
        points = defaultdict(list)
        for (agent, label), histogram in self.series.items():
            attributes = {self._key: label} if label else {"otel.metric.overflow": True}
            point = HistogramDataPoint(
                attributes=writer.attributes(agent, attributes),
                start_time_unix_nano=since,
                time_unix_nano=time,
                count=int(histogram.buckets.sum()),
                sum=histogram.total_ns / 1e9,
                min=histogram.shortest_ns / 1e9,
                max=histogram.longest_ns / 1e9,
                bucket_counts=histogram.buckets.tolist(),
                explicit_bounds=(self._bounds_ns / 1e9).tolist(),
                exemplars=[histogram.exemplar] if histogram.exemplar else [],
            )
            histogram.exemplar = None
            points[agent].append(point)
        for agent, of_agent in points.items():
            for first in range(0, len(of_agent), _POINTS_AT_ONCE):
                writer.write(agent, self._instrument, of_agent[first : first + _POINTS_AT_ONCE])
        if self._policy.delta_metrics:
            self.series.clear()
