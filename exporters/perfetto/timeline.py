"""Writes the processes of a trace one after another, each on a packet sequence of its own."""

import itertools
from functools import partial

from wavespan.exporters.options import ExportOptions
from wavespan.exporters.presentation.counters import SampledOnce, by_first_sample
from wavespan.exporters.presentation.labels import process_label
from wavespan.exporters.presentation.outline import outline_text
from wavespan.schemas.records.gpu import Untimed
from wavespan.schemas.trace import ProcessTrace, Trace, Window, enclosing

from . import remarks
from .counter_gaps import sampled_times
from .counters import counters, sampled_counters, telemetry
from .encoder import Encoder
from .focus import Focus
from .identities import TaskIds
from .layout import ProcessTracks
from .protos import (
    BUILTIN_CLOCK_BOOTTIME,
    BUILTIN_CLOCK_REALTIME,
    PROCESS_ORDERING_EXPLICIT,
    packet,
)
from .samples import Samples
from .sensors import Drawn, Sensors
from .sequence import PacketSequence
from .sink import Write
from .slices import KERNELS, Slices
from .stacks import field_declaration
from .tracks import TrackTree


def _in_rank_order(processes: list[ProcessTrace]) -> list[ProcessTrace]:
    def place(each: ProcessTrace) -> tuple[bool, int, str, int]:
        process = each.catalogue.process
        return process.rank < 0, process.rank, process.host, process.pid

    return sorted(processes, key=place)


class Timeline:
    """One output file. After `write`, it knows what there is to tell the user."""

    def __init__(self, trace: Trace, write: Write, options: ExportOptions) -> None:
        self.spans = 0
        self.notes: list[str] = []
        self._trace = trace
        self._write = write
        self._options = options
        self._processes = _in_rank_order(trace.processes)
        self._window = enclosing([each.window for each in trace.processes]) or Window(0, 0)
        kernels = (each.events.get(kind) for each in trace.processes for kind in KERNELS)
        self._focus = Focus(enclosing([each.window for each in kernels if each]) or self._window)
        self._tree = TrackTree(write)
        self._encoder = Encoder(write, self._tree)
        self._ids = TaskIds()
        self._sequences = map(PacketSequence, itertools.count(1))
        self._started_early = 0

    @property
    def counter_values(self) -> int:
        """The points on all counter tracks."""
        return self._encoder.counter_values

    def write(self) -> None:
        """Write everything."""
        self._write_clocks()
        self._write(
            packet(track_descriptor={"uuid": 0, "process_ordering": PROCESS_ORDERING_EXPLICIT})
        )
        if any(each.catalogue.stacks for each in self._processes):
            self._write(field_declaration())
        identities = [each.catalogue.process for each in self._processes]
        several_hosts = len({process.host for process in identities}) > 1
        # Older UIs ignore the order that we ask for, and fall back on the name.
        rank_digits = len(str(max([0, *(process.rank for process in identities)])))
        pids = [self._ids.claim(process.pid) for process in identities]  # before any thread's id
        drawn: list[Drawn] = []
        for place, (each, pid) in enumerate(zip(self._processes, pids, strict=True)):
            process = each.catalogue.process
            name = process_label(process, several_hosts, rank_digits)
            if process.pid not in (0, pid):
                name += f" (pid {process.pid})"
            layout = ProcessTracks(self._tree, self._ids, each.catalogue, pid, name, place)
            self._write_process(each, layout)
            drawn.append((each, layout))
        self._write_readings(drawn)
        self._write_remarks()
        self._write_zoom()
        outline = outline_text([layout.outline() for _, layout in drawn])
        attribute = {"key": "wavespan.outline", "string_value": outline}
        self._write(packet(trace_attributes={"attribute": [attribute]}))  # has to be last

    def _write_clocks(self) -> None:
        """One snapshot lets the UI show wall time. A second could only move that backwards."""
        clocks = next((p.catalogue.clocks for p in self._processes if p.catalogue.clocks), [])
        before = [clock for clock in clocks if clock.boot <= self._window.first]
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
                self._write(packet(clock_snapshot=snapshot))

    def _write_process(self, process: ProcessTrace, layout: ProcessTracks) -> None:
        sequence = next(self._sequences)
        slices = Slices(process, layout, sequence, self._options.group_by, self._focus)
        for streams in slices.groups():
            self._encoder.write(sequence, *streams)
        self.spans += slices.count
        self._started_early += slices.started_early
        self._encoder.write(sequence, counters(process, layout))
        self._encoder.write(sequence, Samples(process, layout, sequence).rows())
        first = (process.window or self._window).first
        if losses := remarks.process_losses(process.catalogue, first):
            self._encoder.write(sequence, [remarks.rows_of(losses, layout.losses())])

    def _write_readings(self, drawn: list[Drawn]) -> None:
        """After all kernels, which decide under which process a GPU's own readings go."""
        sensors, sequence = Sensors(drawn), next(self._sequences)
        for process, layout in drawn:
            self._encoder.write(sequence, telemetry(process, partial(sensors.home, layout)))
        once, layouts = SampledOnce(), {id(process): layout for process, layout in drawn}
        for process in by_first_sample(self._processes):
            home = partial(sensors.home, layouts[id(process)])
            samples = once.batches(process, home)
            self._encoder.write(sequence, sampled_counters(process, samples, home))
        self._encoder.write(sequence, sampled_times(once.sampled))
        self.notes += once.notes()
        if sensors.on_assumption:
            self.notes.append(
                "The input names no host. Its processes are taken to share one, "
                "so each GPU's telemetry has the readings of them all."
            )

    def _write_zoom(self) -> None:
        """The UI opens on the time between these two events, and crops nothing by them."""
        if window := self._focus.window():
            first, last = max(window.first, self._window.first), min(window.last, self._window.last)
            for event, time in (("all_data_sources_started", first), ("tracing_disabled", last)):
                self._write(packet(timestamp=max(time, 0), service_event={event: True}))

    def _write_remarks(self) -> None:
        if self._started_early:
            self.notes.append(
                "Kernels or copies that seem to start before their launch: "
                f"{self._started_early:,}. The GPU's clock differs from the host's. "
                "They keep their times, and their arrows end on an instant."
            )
        untimed = sum(
            batch.num_rows
            for process in self._processes
            for batch in process.batches(Untimed, ["start"])
        )
        if untimed:
            self.notes.append(f"Kernels without times, and so not on the timeline: {untimed:,}.")
        sequence = next(self._sequences)
        for name, drawn in (
            ("Losses", remarks.input_losses(self._trace.input_losses, self._window.first)),
            ("Notes", remarks.notes([*self._trace.notes, *self.notes], *self._window)),
        ):
            if drawn:
                track = self._tree.child(0, name, 0)
                self._encoder.write(sequence, [remarks.rows_of(drawn, track)])
