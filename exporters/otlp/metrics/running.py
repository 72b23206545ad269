"""The metrics that sum up a process as it runs."""

from collections.abc import Callable, Mapping
from typing import ClassVar

import pyarrow as pa

from wavespan.schemas.arrow import batch_of, column
from wavespan.schemas.fields import Event
from wavespan.schemas.pulse import Pulse
from wavespan.schemas.records.gpu import Dispatch, Unfinished
from wavespan.schemas.records.host import Marker
from wavespan.schemas.records.pauses import Unrecorded
from wavespan.schemas.trace import ProcessTrace, Window, enclosing

from ..policy import Policy
from ..run_spans import RunState
from ..spans import SentSpans
from .kernels import KernelMetrics
from .periodic import PeriodicMetrics, round_time
from .ranges import RangeMetrics
from .writer import Instrument, InstrumentType, MetricWriter

_LOSSES = Instrument("wavespan.losses", "{record}", InstrumentType.COUNTER)
_LEFT_OUT = Instrument("wavespan.spans.left_out", "{span}", InstrumentType.COUNTER)


class RunningMetrics:
    """They speak for all records, also for those whose spans are left out."""

    COLUMNS: ClassVar[dict[type[Event], tuple[str, ...]]] = {
        Dispatch: ("start", "end", "id", "kernel", "queue"),
        Marker: ("start", "end", "text", "style", "unfinished"),
    }

    def __init__(self, policy: Policy, run: RunState, is_live: bool) -> None:
        self._policy, self._run, self._is_live = policy, run, is_live
        self._kernels = KernelMetrics(policy, run, is_live)
        self._of_kind: dict[type[Event], PeriodicMetrics] = {
            Dispatch: self._kernels,
            Marker: RangeMetrics(policy, run, is_live),
        }
        self._seen: Window | None = None
        self._counted_at, self._due = run.reported_until, 0

    def watcher(
        self, process: ProcessTrace, pulse: Pulse | None, writer: MetricWriter
    ) -> Callable[[type[Event], pa.RecordBatch, SentSpans | None], None]:
        """The function that takes in the batches of this stretch."""
        self._seen = enclosing([self._seen, process.window])
        for batch in process.batches(Unrecorded, ("start", "end")):
            self._kernels.note_unrecorded(column(batch, "start"), column(batch, "end"))
        if pulse:
            self._kernels.observe(pulse)
        else:
            self._kernels.in_flight = None

        def watch(kind: type[Event], batch: pa.RecordBatch, sent: SentSpans | None) -> None:
            if kind in self._of_kind:
                self._of_kind[kind].add(batch, sent, writer)

        return watch

    def is_due(self, pulse: Pulse) -> bool:
        """Whether `tick` has something to write."""
        periodic = () if pulse.is_behind else self._of_kind.values()
        return pulse.time >= self._due or any(each.is_due(pulse.time) for each in periodic)

    def tick(self, pulse: Pulse, losses: Mapping[str, int], writer: MetricWriter) -> None:
        """Write what is due. With records unread, only gauges and losses can be up to date."""
        self._kernels.observe(pulse)
        for each in () if pulse.is_behind else self._of_kind.values():
            each.advance(pulse.time, writer)
        if pulse.time >= self._due:
            interval_ns = self._policy.metric_interval_ns
            self._due = round_time(pulse.time, interval_ns, writer) + interval_ns
            self._write_state(pulse.time, losses, writer)

    def finish(self, losses: Mapping[str, int], writer: MetricWriter) -> None:
        """Write the last points. If the process has ended, so must any alert on its gauges."""
        ending = writer.catalogue.ending
        has_gauges = self._is_live and ending and writer.catalogue.knows_in_flight
        self._kernels.in_flight = batch_of(Unfinished, []) if has_gauges else None
        for each in self._of_kind.values():
            each.finish(writer)
        if time := max(self._seen.last if self._seen else 0, ending.time if ending else 0):
            self._write_state(max(time, self._counted_at + 1), losses, writer)

    def _write_state(self, time: int, losses: Mapping[str, int], writer: MetricWriter) -> None:
        self._kernels.write_in_flight(time, writer)
        self._seen = seen = enclosing([self._seen, Window(time, time)])
        assert seen
        delta = self._policy.delta_metrics
        window = Window((delta and self._counted_at) or seen.first, time)
        for instrument, counts in ((_LOSSES, losses), (_LEFT_OUT, self._run.left_out)):
            reported = self._run.reported.setdefault(instrument.name, {})
            for reason, count in counts.items():
                before = reported.get(reason, 0)
                reported[reason] = total = max(count, before)
                value = total - before if delta else total
                writer.write_sum(0, instrument, window, value, {"wavespan.reason": reason})
        self._counted_at = time
        self._run.reported_until = max(self._run.reported_until, time)
