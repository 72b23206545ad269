"""Turns processes into requests, for a file or a collector."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from wavespan.schemas.losses import TEXT_SHORTENED
from wavespan.schemas.records.gpu import Untimed
from wavespan.schemas.records.sampling import PcSample
from wavespan.schemas.trace import ProcessTrace, Trace, Window, enclosing
from wavespan.schemas.wall_clock import WallClock

from .identity import Identity
from .kernel_metrics import KernelMetrics
from .metrics import MetricWriter, write_memory_in_use, write_telemetry
from .options import Policy, Signal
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

    kernels: KernelMetrics
    run: RunState = field(default_factory=RunState)
    window: Window | None = None
    twin: int = 0
    is_live: bool = False  # then there are always metrics: the run's span comes late or not at all


def _count(process: ProcessTrace, kinds: Sequence[type]) -> int:
    return sum(batch.num_rows for kind in kinds for batch in process.batches(kind, ("start",)))


class Converter:
    """Call `add` for each stretch of a process, and then `end`; or `convert` for a whole trace."""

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
            progress = Progress(KernelMetrics(self.policy), twin=lookalikes[looks])
            losses = {} if lookalikes else trace.input_losses
            lookalikes[looks] += 1
            self.add(process, progress)
            self.end(process, progress, trace.input_notes, losses)
        self.flush()

    def add(self, process: ProcessTrace, progress: Progress) -> None:
        """Convert the events that `process` holds."""
        progress.window = enclosing([progress.window, process.window])
        if spans := self._process_spans(process, progress):
            spans.add_events()
            self.left_out += spans.left_out
            self.losses += Counter({TEXT_SHORTENED: spans.shortened})
        else:
            left_out = Counter(metrics_only=_count(process, SENT_KINDS))
            self.left_out += left_out
            progress.run.left_out += left_out
        if writer := self._writer(process):
            write_telemetry(process, writer)
            write_memory_in_use(process, writer)
            if self.policy.thins_spans or progress.is_live:
                progress.kernels.add(process, writer)
        if self._profiles and PcSample in process.events:
            from .profiles import write_profiles

            write_profiles(process, self._profiles.syntax, self.policy, self._profiles.take)

    def report(
        self, process: ProcessTrace, progress: Progress, losses: Mapping[str, int] | None = None
    ) -> None:
        """Write the metrics that sum up the process so far."""
        writer = self._writer(process)
        if writer and progress.window and (self.policy.thins_spans or progress.is_live):
            progress.kernels.report(writer)
            lost = Counter(Trace([process]).losses) + Counter(losses)
            writer.write_counts(lost, progress.run.left_out, *progress.window)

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
