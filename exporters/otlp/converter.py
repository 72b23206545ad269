"""Turns processes into requests, for a file or a collector."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from wavespan.schemas.losses import TEXT_SHORTENED
from wavespan.schemas.pulse import Pulse
from wavespan.schemas.records.gpu import CounterSample, Untimed
from wavespan.schemas.records.sampling import PcSample
from wavespan.schemas.trace import ProcessTrace, Trace, Window
from wavespan.schemas.wall_clock import WallClock

from .identity import Identity
from .metrics.counters import CounterMetrics
from .metrics.readings import write_memory_in_use, write_telemetry
from .metrics.running import RunningMetrics
from .metrics.writer import MetricWriter
from .options import Signal
from .policy import Policy
from .requests import ExportRequest, RequestPacker
from .run_spans import RunState
from .spans import SENT_KINDS, ProcessSpans
from .syntax import Syntax


class Outlet(NamedTuple):
    """Where one signal's requests go."""

    syntax: Syntax
    take: Callable[[ExportRequest], None]


@dataclass
class Progress:
    """What must be kept of a process between the stretches in which it is converted."""

    run: RunState
    metrics: RunningMetrics | None
    counters: CounterMetrics
    twin: int = 0


def _count(process: ProcessTrace, kinds: Sequence[type]) -> int:
    return sum(batch.num_rows for kind in kinds for batch in process.batches(kind, ("start",)))


def _ignore(*_arguments: object) -> None:
    pass


def _lost(process: ProcessTrace, further: Mapping[str, int] | None) -> Counter[str]:
    return Counter(Trace([process]).losses) + Counter(further)


class Converter:
    """Call `convert` for a whole trace; or `begin`, `add` for each stretch of a process, `end`."""

    def __init__(self, policy: Policy, outlets: Mapping[Signal, Outlet]) -> None:
        self.policy = policy
        self.notes: dict[str, None] = {}
        self.losses: Counter[str] = Counter()
        self.left_out: Counter[str] = Counter()
        self._profiles = outlets.get(Signal.PROFILES)
        self._spans, self._metrics = (
            RequestPacker(items, outlet.syntax, policy.request_bytes, outlet.take)
            if (outlet := outlets.get(signal))
            else None
            for signal, items in ((Signal.TRACES, "spans"), (Signal.METRICS, "metrics"))
        )

    def convert(self, trace: Trace) -> None:
        """Convert all of a trace. What concerns the input as a whole goes on its first run."""
        lookalikes: Counter[tuple[str, Window | None]] = Counter()
        for process in trace.processes:
            looks = (process.catalogue.key, process.window)
            progress = self.begin(RunState(), twin=lookalikes[looks])
            losses = {} if lookalikes else trace.input_losses
            lookalikes[looks] += 1
            self.add(process, progress)
            self.end(process, progress, trace.input_notes, losses)
        self.flush()

    def begin(self, run: RunState, is_live: bool = False, twin: int = 0) -> Progress:
        """Take up a process. A live one always has metrics: its run's span comes late or never."""
        has_metrics = self._metrics and (is_live or self.policy.thins_spans)
        metrics = RunningMetrics(self.policy, run, is_live) if has_metrics else None
        return Progress(run, metrics, CounterMetrics(self.policy, run, is_live), twin)

    def add(self, process: ProcessTrace, progress: Progress, pulse: Pulse | None = None) -> None:
        """Convert the events that `process` holds, which were read just after `pulse`."""
        writer, metrics = self._writer(process), progress.metrics
        watch = metrics.watcher(process, pulse, writer) if metrics and writer else _ignore
        if spans := self._process_spans(process, progress):
            spans.add_events(watch)
            self.left_out += spans.left_out
            self.losses += Counter({TEXT_SHORTENED: spans.shortened})
        else:
            left_out = Counter(metrics_only=_count(process, SENT_KINDS))
            self.left_out += left_out
            progress.run.left_out += left_out
            for kind, columns in RunningMetrics.COLUMNS.items():
                for batch in process.batches(kind, columns):
                    watch(kind, batch, None)
        if writer:
            write_telemetry(process, writer)
            write_memory_in_use(process, writer)
            for batch in process.batches(CounterSample):
                progress.counters.add(batch, None, writer)
        if self._profiles and PcSample in process.events:
            from .profiles import write_profiles

            write_profiles(process, self._profiles.syntax, self.policy, self._profiles.take)

    def tick(
        self,
        process: ProcessTrace,
        progress: Progress,
        pulse: Pulse,
        losses: Mapping[str, int] | None = None,
    ) -> None:
        """Write the metrics that the wall clock has made due, with or without records."""
        if (
            progress.metrics
            and progress.metrics.is_due(pulse)
            and (writer := self._writer(process))
        ):
            progress.metrics.tick(pulse, _lost(process, losses), writer)
        if progress.counters.is_awaited(pulse) and (writer := self._writer(process)):
            progress.counters.advance(pulse.time, writer)

    def report(
        self, process: ProcessTrace, progress: Progress, losses: Mapping[str, int] | None = None
    ) -> None:
        """Write what the metrics have not yet told, because no more is to come."""
        if writer := self._writer(process):
            progress.counters.finish(writer)
            if progress.metrics:
                progress.metrics.finish(_lost(process, losses), writer)

    def end(
        self,
        process: ProcessTrace,
        progress: Progress,
        notes: Sequence[str] = (),
        losses: Mapping[str, int] | None = None,
    ) -> None:
        """Write the run's span, with these further notes and losses, and the last metrics."""
        own_notes = self._notes_on(process)
        self.notes |= dict.fromkeys(own_notes)
        if spans := self._process_spans(process, progress):
            spans.end([*notes, *own_notes], losses or {})
        self.report(process, progress, losses)

    def flush(self) -> None:
        """Hand on the requests that are not yet full."""
        for packer in filter(None, (self._spans, self._metrics)):
            packer.flush()

    def _process_spans(self, process: ProcessTrace, progress: Progress) -> ProcessSpans | None:
        if not self._spans:
            return None
        identity = Identity(process, progress.twin)
        return ProcessSpans(process, identity, progress.run, self._spans, self.policy)

    def _writer(self, process: ProcessTrace) -> MetricWriter | None:
        if not self._metrics:
            return None
        return MetricWriter(process.catalogue, self._metrics, self.policy)

    def _notes_on(self, process: ProcessTrace) -> list[str]:
        notes = []
        if untimed := _count(process, [Untimed]):
            notes.append(
                f"{untimed:,} dispatches have no times, so they and their counters make no spans; "
                "`wavespan summary` shows them."
            )
        if WallClock(process.catalogue.clocks).steps:
            notes.append(
                "The wall clock was set during the run. Spans keep their durations, and take their "
                "time from the clock as it was at their launch."
            )
        return notes
