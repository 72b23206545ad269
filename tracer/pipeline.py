"""The order of the steps from files to an output. No other module puts stages together.

read, complete, merge          `gather`
demangle, align clocks,
select, add metrics, symbolise `prepare`; `read` and `follow` include it
derive, write                  `write` and `send`
"""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wavespan.exporters import OTLP, Derived, format_of, suffix_of
from wavespan.exporters.options import ExportOptions, ExportReport
from wavespan.importers import read_files
from wavespan.schemas.catalogue import COPIES_FILTERED, FILTERED
from wavespan.schemas.errors import InputError
from wavespan.schemas.fields import Record
from wavespan.schemas.records.gpu import Copy, Dispatch
from wavespan.schemas.records.identity import Process
from wavespan.schemas.streams.recent import RecentReads
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import ProcessTrace, Trace
from wavespan.stages.clocks.align import align_hosts
from wavespan.stages.clocks.anchor import anchor_clocks
from wavespan.stages.complete.correlate import correlate
from wavespan.stages.complete.marker_depth import with_marker_depth
from wavespan.stages.complete.memory_in_use import with_memory_in_use
from wavespan.stages.complete.missed_kernels import with_missed_kernels_noted
from wavespan.stages.complete.outliers import without_outliers
from wavespan.stages.complete.pauses import with_pauses
from wavespan.stages.complete.replays import without_replays
from wavespan.stages.complete.sample_dispatches import with_sample_dispatches
from wavespan.stages.counter_metrics import LiveCounterMetrics, with_counter_metrics
from wavespan.stages.demangle import demangle
from wavespan.stages.derive.attributes import with_counter_attributes, with_sample_attributes
from wavespan.stages.derive.busy import with_busy
from wavespan.stages.derive.gpu_ranges import with_gpu_ranges
from wavespan.stages.derive.labels import with_kernel_labels, with_sample_labels
from wavespan.stages.merge.once import merged_once
from wavespan.stages.merge.places import note_places
from wavespan.stages.owners.operators import LiveOperators, with_operators
from wavespan.stages.owners.steps import with_steps
from wavespan.stages.select.filters import of_ranks, select
from wavespan.stages.select.selection import Selection
from wavespan.stages.select.split import parts, runs, stretches
from wavespan.stages.symbolise import symbolise
from wavespan.stages.symbolise.stacks import FrameNamer, without_stale_notes

if TYPE_CHECKING:
    from wavespan.exporters.otlp.delivery import SendReport
    from wavespan.exporters.otlp.options import SendOptions
    from wavespan.feed import Feed

_Paths = Iterable[str | os.PathLike[str]]

_EVERYTHING = Selection()
_COMPLETING = (
    without_outliers,
    without_replays,
    with_missed_kernels_noted,
    with_pauses,
    correlate,
    with_memory_in_use,
    with_marker_depth,
    with_sample_dispatches,
)
_DERIVING = {
    Derived.KERNEL_LABELS: with_kernel_labels,  # first, as it names the columns that it reads
    Derived.SAMPLE_LABELS: with_sample_labels,
    Derived.SAMPLE_COUNTS: with_sample_attributes,
    Derived.BUSY: with_busy,
    Derived.GPU_RANGES: with_gpu_ranges,
    Derived.COUNTER_VALUES: with_counter_attributes,
}


def complete(process: ProcessTrace, spill: Spill) -> ProcessTrace:
    """Drop what cannot be true, and work out what our own collector would have stored."""
    for stage in _COMPLETING:
        process = stage(process, spill)
    return process


def gather(paths: _Paths, ranks: tuple[int, ...] = ()) -> Trace:
    """Files and folders as one trace, with the times and names that they hold.

    `ranks` is a hint that the others will be left out.
    """
    spill = Spill()
    sets = read_files(map(Path, paths), spill, ranks)
    for each in sets:
        if each.foreign:
            each.trace = each.trace.mapped(lambda process: complete(process, spill))
    note_places(sets)
    return merged_once(sets, spill)


def prepare(
    trace: Trace,
    selection: Selection = _EVERYTHING,
    whole: bool = False,
    operators: Callable[[ProcessTrace], ProcessTrace] = with_operators,
    metrics: Callable[[ProcessTrace], ProcessTrace] = with_counter_metrics,
) -> Trace:
    """Names, wall clocks and rank order, the filters, counters' metrics, what PC samples point at.

    Hosts are aligned only in a `whole` trace: the pieces of a live one would each move differently.
    """

    def rank_order(process: ProcessTrace) -> tuple[bool, int]:
        return process.catalogue.process.rank < 0, process.catalogue.process.rank

    def defined(process: ProcessTrace) -> ProcessTrace:
        catalogue = dataclasses.replace(process.catalogue, definitions=selection.definitions)
        return dataclasses.replace(process, catalogue=catalogue)

    def flagged(process: ProcessTrace) -> ProcessTrace:
        def drops(kind: type[Record], category: str) -> bool:
            return kind in process.events and category not in (selection.categories or [category])

        catalogue = dataclasses.replace(process.catalogue)
        if selection.by_kernel or selection.by_marker or drops(Dispatch, "kernel"):
            catalogue.properties = catalogue.properties | {FILTERED: "1"}
        if drops(Copy, "copy"):
            catalogue.properties = catalogue.properties | {COPIES_FILTERED: "1"}
        return dataclasses.replace(process, catalogue=catalogue)

    trace = dataclasses.replace(trace, processes=sorted(trace.processes, key=rank_order))
    trace = trace.mapped(defined).mapped(demangle).mapped(without_stale_notes)
    if whole:
        trace = align_hosts(trace, selection.sufficient_ranks)
    trace = anchor_clocks(trace, selection.anchor)
    if selection.sufficient_ranks:
        trace = of_ranks(trace, selection.ranks)
    trace = trace.mapped(RecentReads())
    trace = trace.mapped(with_steps).mapped(operators)  # before a filter drops their ranges
    return select(trace.mapped(flagged), selection).mapped(metrics).mapped(symbolise)


def read(paths: _Paths, selection: Selection = _EVERYTHING) -> Trace:
    """Files and folders as one trace, ready for an analysis, `write` or `send`."""
    return prepare(gather(paths, selection.sufficient_ranks), selection, whole=True)


def derive(trace: Trace, needs: Derived, namer: FrameNamer | None = None) -> Trace:
    """A prepared trace with the computed data that an output needs. Pieces share a `namer`."""
    if Derived.STACK_NAMES in needs:
        trace = trace.mapped(namer or FrameNamer())
    for derived, stage in _DERIVING.items():
        if derived in needs:
            trace = trace.mapped(stage)
    return trace


def follow(
    directory: Path,
    selection: Selection = _EVERYTHING,
    needs: Derived = Derived.NOTHING,
    run_id: str | None = None,
    position: dict[str, Any] | None = None,
) -> "Feed":
    """Follow a folder, or one recording in it, from the start or from a follower's position."""
    from wavespan.capture.follow import Follower
    from wavespan.feed import Feed

    operators = LiveOperators() if Derived.KERNEL_LABELS in needs else with_operators
    metrics, namer = LiveCounterMetrics(), FrameNamer()
    by_feed = Derived.SAMPLE_COUNTS | Derived.COUNTER_VALUES  # they span polls

    def is_wanted(process: Process) -> bool:
        is_of_run = run_id in (None, process.run_id)
        return is_of_run and (not selection.ranks or process.rank in selection.ranks)

    def prepared(piece: Trace) -> Trace:
        of_any_rank = dataclasses.replace(selection, ranks=())
        piece = prepare(piece, of_any_rank, operators=operators, metrics=metrics)
        return derive(piece, needs & ~by_feed, namer)

    follower = Follower(directory, position)
    counts_samples, joins_counters = Derived.SAMPLE_COUNTS in needs, Derived.COUNTER_VALUES in needs
    return Feed(follower, is_wanted, prepared, counts_samples, joins_counters)


def refuse_overwriting(trace: Trace, path: Path) -> None:
    """Raise if `path` is one of the trace's input files, under any name."""
    for file in trace.files if path.exists() else ():
        with contextlib.suppress(OSError):
            if path.samefile(file):
                raise InputError(f"{path} is one of the inputs. Choose another name for -o.")


def _new_notes(derived: Trace, trace: Trace) -> list[str]:
    known = set(trace.notes)
    return [note for note in derived.notes if note not in known]


def _write_file(
    trace: Trace, path: Path, options: ExportOptions, namer: FrameNamer
) -> ExportReport:
    refuse_overwriting(trace, path)
    shown = derive(trace, format_of(path).needs, namer)
    report = format_of(path).export(shown, path, options)
    report.notes += _new_notes(shown, trace)
    return report


def _part_path(path: Path, number: int) -> Path:
    cut = len(path.name) - len(suffix_of(path))
    return path.with_name(f"{path.name[:cut]}.part{number:03}{path.name[cut:]}")


def write(trace: Trace, path: Path, options: ExportOptions) -> ExportReport:
    """Write in the format that the name asks for. The report has only new notes and losses."""
    size, namer = options.part_size, FrameNamer()
    windows = stretches(trace, size) if size and format_of(path).splits else []
    if len(windows) < 2:
        return _write_file(trace, path, options, namer)
    report = ExportReport()
    for stretch, places in runs(trace, windows):
        paths = [_part_path(path, place + 1) for place in places]
        for each in paths:
            refuse_overwriting(trace, each)
        shown = derive(stretch, format_of(path).needs, namer)
        by_path = dict(zip(paths, parts(shown, windows, places), strict=True))
        for written in format_of(path).export_parts(shown, by_path, options):
            report.paths += written.paths
            report.notes += written.notes
            report.losses += written.losses
        report.notes += _new_notes(shown, stretch)
    if (stale := _part_path(path, len(windows) + 1)).exists():
        report.notes.append(f"{stale.name} and any later parts are from an earlier conversion.")
    return report


def send(
    trace: Trace, options: "SendOptions", tell: Callable[[str], None] | None = None
) -> "SendReport":
    """Send over OTLP. Bad settings raise `InputError`; a failure to deliver is reported."""
    from wavespan.exporters.otlp import delivery

    shown = derive(trace, OTLP.needs)
    report = delivery.send(shown, options, tell)
    report.notes += _new_notes(shown, trace)
    return report
