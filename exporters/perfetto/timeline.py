"""Writes the processes of a trace one after another, to one file or to several parts."""

import itertools
from collections.abc import Sequence
from functools import partial

from wavespan.exporters.options import ExportOptions
from wavespan.exporters.presentation.counters import SampledOnce, by_first_sample
from wavespan.exporters.presentation.entries import Tables
from wavespan.exporters.presentation.kinds import Presenter
from wavespan.exporters.presentation.labels import process_label
from wavespan.exporters.presentation.outline import outline_text
from wavespan.schemas.records.gpu import Untimed
from wavespan.schemas.streams.lookup import per_kernel_list
from wavespan.schemas.trace import ProcessTrace, Trace, Window, enclosing

from . import remarks
from .counter_gaps import sampled_times
from .counters import counters, sampled_counters, telemetry
from .identities import TaskIds
from .layout import ProcessTracks
from .outputs import Output, Outputs, TraceFile
from .protos import (
    BUILTIN_CLOCK_BOOTTIME,
    BUILTIN_CLOCK_REALTIME,
    PROCESS_ORDERING_EXPLICIT,
    packet,
)
from .samples import Samples
from .sensors import Drawn, Sensors
from .sequence import PacketSequence
from .slices import Slices
from .stacks import field_declaration

_MOST_INTERNED_BYTES = 16 << 20  # on a sequence that a further process goes on with


def _in_rank_order(processes: list[ProcessTrace]) -> list[ProcessTrace]:
    def place(each: ProcessTrace) -> tuple[bool, int, str, int]:
        process = each.catalogue.process
        return process.rank < 0, process.rank, process.host, process.pid

    return sorted(processes, key=place)


class Timeline:
    """The spans of a trace, and what else each file's own trace has."""

    def __init__(self, trace: Trace, files: Sequence[TraceFile], options: ExportOptions) -> None:
        self._options = options
        self._processes = _in_rank_order(trace.processes)
        self._window = enclosing([each.window for each in trace.processes]) or Window(0, 0)
        self._outputs = Outputs(trace, files)
        self._ids = TaskIds()
        self._sequences = map(PacketSequence, itertools.count(1))
        self._of_spans = next(self._sequences)  # processes share it, and so their kernels' names
        self._kernel_tables = per_kernel_list(lambda _: Tables())

    def write(self) -> list[Output]:
        """Write everything. The outputs then know what there is to tell the user."""
        for output in self._outputs.all:
            self._write_opening(output)
        identities = [each.catalogue.process for each in self._processes]
        several_hosts = len({process.host for process in identities}) > 1
        # Older UIs ignore the order that we ask for, and fall back on the name.
        rank_digits = len(str(max([0, *(process.rank for process in identities)])))
        pids = [self._ids.claim(process.pid) for process in identities]  # before any thread's id
        tree, layouts = self._outputs.tree, []
        for place, (each, pid) in enumerate(zip(self._processes, pids, strict=True)):
            process = each.catalogue.process
            name = process_label(process, several_hosts, rank_digits)
            if process.pid not in (0, pid):
                name += f" (pid {process.pid})"
            layouts.append(ProcessTracks(tree, self._ids, each.catalogue, pid, name, place))
            self._write_spans(each, layouts[-1])
        tree.flush()
        for output in self._outputs.all:
            drawn = list(zip(_in_rank_order(output.trace.processes), layouts, strict=True))
            for whole, own in zip(self._processes, drawn, strict=True):
                self._write_own(output, *own, (whole.window or self._window).first)
            self._write_readings(output, drawn)
            self._write_remarks(output)
            tree.flush()
            _write_zoom(output)
            outline = outline_text([layout.outline(output.tracks) for layout in layouts])
            attribute = {"key": "wavespan.outline", "string_value": outline}
            output.write(packet(trace_attributes={"attribute": [attribute]}))  # has to be last
        return self._outputs.all

    def _write_opening(self, output: Output) -> None:
        """One snapshot lets the UI show wall time. A second could only move that backwards."""
        first = max(self._window.first, output.starts.first)
        clocks = next((p.catalogue.clocks for p in self._processes if p.catalogue.clocks), [])
        before = [clock for clock in clocks if clock.boot <= first]
        for clock in before[-1:] or clocks[:1]:
            readings = {
                BUILTIN_CLOCK_BOOTTIME: clock.boot,
                BUILTIN_CLOCK_REALTIME: clock.unix,
            }
            if min(readings.values()) >= 0:
                snapshot = {
                    "primary_trace_clock": BUILTIN_CLOCK_BOOTTIME,
                    "clocks": [{"clock_id": key, "timestamp": ns} for key, ns in readings.items()],
                }
                output.write(packet(clock_snapshot=snapshot))
        output.write(
            packet(track_descriptor={"uuid": 0, "process_ordering": PROCESS_ORDERING_EXPLICIT})
        )
        if any(each.catalogue.stacks for each in self._processes):
            output.write(field_declaration())

    def _write_spans(self, process: ProcessTrace, layout: ProcessTracks) -> None:
        if self._of_spans.interned_bytes > _MOST_INTERNED_BYTES:
            self._of_spans = next(self._sequences)
        self._of_spans.begin_process()
        presenter = Presenter(process.catalogue, self._kernel_tables(process.catalogue))
        group_by = self._options.group_by
        slices = Slices(process, layout, self._of_spans, group_by, self._outputs, presenter)
        for streams in slices.groups():
            self._outputs.write(self._of_spans, *streams)

    def _write_own(
        self, output: Output, process: ProcessTrace, layout: ProcessTracks, first: int
    ) -> None:
        """A process's counters, samples and losses. Its records begin at `first`."""
        in_part = output.starts.first <= first <= output.starts.last
        losses = remarks.process_losses(
            process.catalogue, first if in_part else output.window.first
        )
        if not (process.events or losses):
            return
        sequence = next(self._sequences)
        self._outputs.write(sequence, counters(process, layout), to=output)
        samples = Samples(process, layout, sequence, output.tracks)
        self._outputs.write(sequence, samples.rows(), to=output)
        if losses:
            self._outputs.write(sequence, [remarks.rows_of(losses, layout.losses())], to=output)

    def _write_readings(self, output: Output, drawn: list[Drawn]) -> None:
        """After all kernels, which decide under which process a GPU's own readings go."""
        if not any(process.events for process, _ in drawn):
            return
        sensors = Sensors(drawn)
        write = partial(self._outputs.write, next(self._sequences), to=output)
        for process, layout in drawn:
            write(telemetry(process, partial(sensors.home, layout)))
        once, layouts = SampledOnce(), {id(process): layout for process, layout in drawn}
        for process in by_first_sample(process for process, _ in drawn):
            home = partial(sensors.home, layouts[id(process)])
            write(sampled_counters(process, once.batches(process, home), home))
        write(sampled_times(once.sampled))
        output.notes += once.notes()
        if sensors.on_assumption:
            output.notes.append(
                "The input names no host. Its processes are taken to share one, "
                "so each GPU's telemetry has the readings of them all."
            )

    def _write_remarks(self, output: Output) -> None:
        if output.started_early:
            output.notes.append(
                "Kernels or copies that seem to start before their launch: "
                f"{output.started_early:,}. The GPU's clock differs from the host's. "
                "They keep their times, and their arrows end on an instant."
            )
        untimed = sum(
            batch.num_rows
            for process in output.trace.processes
            for batch in process.batches(Untimed, ["start"])
        )
        if untimed:
            output.notes.append(f"Kernels without times, and so not on the timeline: {untimed:,}.")
        sequence = next(self._sequences)
        for name, drawn in (
            ("Losses", remarks.input_losses(output.trace.input_losses, output.window.first)),
            ("Notes", remarks.notes([*output.trace.notes, *output.notes], *output.window)),
        ):
            if drawn:
                track = self._outputs.tree.child(0, name, 0)
                self._outputs.write(sequence, [remarks.rows_of(drawn, track)], to=output)


def _write_zoom(output: Output) -> None:
    """The UI opens on the time between these two events, and crops nothing by them."""
    if window := output.focus.window():
        first, last = max(window.first, output.window.first), min(window.last, output.window.last)
        for event, time in (("all_data_sources_started", first), ("tracing_disabled", last)):
            output.write(packet(timestamp=max(time, 0), service_event={event: True}))
