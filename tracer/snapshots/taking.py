"""Makes a snapshot from the captures of a folder, which may still be written."""

import dataclasses
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from wavespan import pipeline
from wavespan.analysis.wording import duration_text
from wavespan.capture.archive import Archive
from wavespan.capture.reader import CaptureReader
from wavespan.exporters.options import ExportOptions
from wavespan.schemas.arrow import column, with_column
from wavespan.schemas.errors import InputError
from wavespan.schemas.losses import PRUNED, RING_OVERWRITTEN, UNREADABLE_FILE
from wavespan.schemas.pulse import Pulse
from wavespan.schemas.records import UNFINISHED_KINDS
from wavespan.schemas.records.gpu import Dispatch, Unfinished
from wavespan.schemas.records.host import Marker
from wavespan.schemas.records.run import Ending
from wavespan.schemas.snapshots import REASON_PREFIX, SNAPSHOT_FROM, STOPPED_FOR, STOPPED_NS
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.times import LATEST_TIME_NS
from wavespan.schemas.trace import Events, ProcessTrace, Trace, Window, enclosing
from wavespan.snapshots.earlier_calls import last_collectives, with_calls_in_flight
from wavespan.snapshots.incidents import process_words
from wavespan.stages.select.filters import within


def _up_to(process: ProcessTrace, pulse: Pulse) -> ProcessTrace:
    """A reader ends a running process at its last heartbeat, which is long ago if it is stopped."""
    now, catalogue = pulse.time, process.catalogue.copy()
    if pulse.heartbeat and now - pulse.heartbeat >= STOPPED_NS:
        catalogue.properties[STOPPED_FOR] = str(now - pulse.heartbeat)

    def lengthened(batch: pa.RecordBatch) -> pa.RecordBatch:
        is_open = column(batch, "unfinished") if "unfinished" in batch.schema.names else True
        ends = column(batch, "end")
        return with_column(batch, "end", np.where(is_open, np.maximum(ends, now), ends))

    def changed(events: Events) -> Events:
        read = events.mapped(lengthened, "end", "unfinished").read
        # The reader would pass over a block by the ends that it had.
        return dataclasses.replace(events, read=lambda request: read(request._replace(window=None)))

    kinds = process.events.keys() & {*UNFINISHED_KINDS, Marker}
    events = {**process.events, **{kind: changed(process.events[kind]) for kind in kinds}}
    ending = Ending(max(now, _end_of(process)))
    return ProcessTrace(dataclasses.replace(catalogue, ending=ending), events)


def read_captures(paths: Iterable[Path], from_unix_ns: int | None = None) -> Trace:
    """The captures as they are now, or at least their records from a time on.

    One that cannot be read is named, and stops no other.
    """
    trace, spill = Trace(), Spill()
    for path in paths:
        try:
            first = Archive(path).first_section()
            if first and first.is_converted:
                continue
            recent_ns = None if from_unix_ns is None else time.time_ns() - from_unix_ns
            reader = CaptureReader(path)
            if process := reader.read(spill, recent_ns=recent_ns):
                trace.processes.append(_up_to(process, reader.pulse) if reader.pulse else process)
                trace.files.append(path)
        except (InputError, OSError) as error:
            if not isinstance(error.__cause__ or error, FileNotFoundError):
                trace.input_notes.append(f"Left out: {error}")
                trace.input_losses[UNREADABLE_FILE] += 1
    return trace


def _end_of(process: ProcessTrace) -> int:
    ending, window = process.catalogue.ending, process.window
    return max(ending.time if ending else 0, window.last if window else 0)


def _cut(process: ProcessTrace, first: int, is_whole: bool) -> ProcessTrace:
    """What a ring overwrote before the window is no loss of the snapshot."""
    catalogue = process.catalogue.copy()
    catalogue.properties[SNAPSHOT_FROM] = str(first)
    catalogue.properties |= last_collectives(process, first) if is_whole else {}
    for loss in process.catalogue.losses.values():
        if loss.reason in (RING_OVERWRITTEN, PRUNED) and loss.end < first:
            del catalogue.losses[loss.id]
        elif loss.reason == RING_OVERWRITTEN:
            catalogue.note(
                f"The ring of {process_words(catalogue)} had overwritten records of the first "
                f"{duration_text(loss.end - first)} of the snapshot's window. Raise --ring."
            )
    cut = within(dataclasses.replace(process, catalogue=catalogue), Window(first, LATEST_TIME_NS))
    return with_calls_in_flight(cut, process, first)


def since(trace: Trace, first_by_clock: dict[str, int], is_whole: bool = True) -> Trace:
    """The records from a time on, which is given for each boot id. Other hosts are left out.

    `is_whole` says that no older records were passed over in reading.
    """
    kept = []
    for process in trace.processes:
        first = first_by_clock.get(process.catalogue.process.boot_id)
        if first is not None and _end_of(process) >= first:
            kept.append(_cut(process, first, is_whole))
    return dataclasses.replace(trace, processes=kept)


def last_part(trace: Trace, window_ns: int) -> Trace:
    """Each host's last seconds. With kernels in flight, they count from the last that ended."""
    firsts = {}
    for clock in {process.catalogue.process.boot_id for process in trace.processes}:
        own = [each for each in trace.processes if each.catalogue.process.boot_id == clock]
        moment = max(map(_end_of, own))
        if any(Unfinished in each.events and _end_of(each) >= moment - window_ns for each in own):
            ran = enclosing([e.events[Dispatch].window for e in own if Dispatch in e.events])
            moment = ran.last if ran else moment
        firsts[clock] = max(moment - window_ns, 1)
    return since(trace, firsts)


def reason_note(unix_ns: int, cause: str, text: str) -> str:
    """The note that says when and why."""
    moment = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(unix_ns // 10**9))
    return f"{REASON_PREFIX}{moment} UTC, {cause}. {text}".rstrip()


def write(trace: Trace, path: Path, notes: Sequence[str]) -> None:
    """Write the file, whole or not at all."""
    noted = dataclasses.replace(trace, input_notes=[*notes, *trace.input_notes])
    pipeline.write(pipeline.prepare(noted), path, ExportOptions())
