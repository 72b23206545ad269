"""Keeps one copy of a process that was read from several formats.

Names prove nothing, since reruns reuse them and people change them. Two copies are the same
process if they share a record whose start and end agree to the nanosecond.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from wavespan.schemas.arrow import column, ends_of
from wavespan.schemas.fields import Record
from wavespan.schemas.records.gpu import Copy, CounterValue, Dispatch
from wavespan.schemas.records.host import Call, Marker
from wavespan.schemas.records.memory import Allocation
from wavespan.schemas.records.sampling import PcSample
from wavespan.schemas.trace import FileSet, ProcessTrace, Trace, Window
from wavespan.stages.clocks.hosts import shift_of

_COMPARED_KINDS = (Dispatch, Copy, Call, Marker, Allocation, PcSample)
_COMPARED_ROWS = 8  # the earliest of each kind


_Copy = tuple[FileSet, ProcessTrace]


def _fingerprints(process: ProcessTrace) -> Iterator[tuple[type[Record], int, int]]:
    for kind in _COMPARED_KINDS:
        batch = next(process.batches(kind, ["start"]), None)
        if batch is not None:
            first = batch.slice(0, _COMPARED_ROWS)
            times = zip(column(first, "start").tolist(), ends_of(first).tolist(), strict=True)
            yield from ((kind, start, end) for start, end in times)


def _same_processes(copies: Sequence[_Copy]) -> list[list[_Copy]]:
    """Partition the copies into groups that are joined by shared records."""
    leaders = list(range(len(copies)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            index = leaders[index]
        return index

    first_seen: dict[tuple[type[Record], int, int], int] = {}
    for index, (_, process) in enumerate(copies):
        for fingerprint in _fingerprints(process):
            leaders[leader(index)] = leader(first_seen.setdefault(fingerprint, index))
    groups: dict[int, list[_Copy]] = {}
    for index, copy in enumerate(copies):
        groups.setdefault(leader(index), []).append(copy)
    return list(groups.values())


def _fullest_format(group: list[_Copy]) -> int:
    def fullness(format: int) -> tuple[int, int]:
        events = [
            item
            for files, process in group
            if files.format == format
            for item in process.events.items()
        ]
        # Some formats hold a counter value per hardware instance, others their sum.
        rows = sum(found.rows for kind, found in events if kind is not CounterValue)
        return len({kind for kind, _ in events}), rows

    return max(sorted({files.format for files, _ in group}), key=fullness)


def _holds(process: ProcessTrace, kind: type[Record], start: int, end: int) -> bool:
    batches = process.batches(kind, ["start"], Window(start, start))
    return any(((column(b, "start") == start) & (ends_of(b) == end)).any() for b in batches)


def _converted_from(copy: ProcessTrace, original: ProcessTrace) -> bool:
    """Whether a process that we wrote is all, or a filtered part, of another."""
    ours, theirs = copy.catalogue.process, original.catalogue.process
    # Merging may have given the copy a host and a rank that the original's format lacks.
    rank = theirs.rank if theirs.rank >= 0 and ours.rank >= 0 else ours.rank
    if ours != replace(theirs, host=theirs.host or ours.host, rank=rank):
        return False
    if copy.catalogue.process.run_id:  # our collector's processes are told apart well enough
        return True
    shift = shift_of(copy.catalogue)
    records = [(kind, start - shift, end - shift) for kind, start, end in _fingerprints(copy)]
    return not records or any(_holds(original, *record) for record in records)


def _doubles(sets: Sequence[FileSet]) -> Iterator[tuple[ProcessTrace, FileSet]]:
    """Each process that is to go, with the files that have it too."""
    copies = [(files, process) for files in sets for process in files.trace.processes]
    originals = [copy for copy in copies if not copy[0].converted]
    for files, process in copies:
        if files.converted:
            origins = (other for other, original in originals if _converted_from(process, original))
            if origin := next(origins, None):
                yield process, origin
    imported = [copy for copy in copies if copy[0].foreign]
    if len({files.format for files, _ in imported}) > 1:
        for group in _same_processes(imported):
            best = _fullest_format(group)
            kept = next(files for files, _ in group if files.format == best)
            yield from ((process, kept) for files, process in group if files.format != best)


def _listed(paths: Sequence[Path]) -> str:
    return str(paths[0]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")


def merged_once(sets: Sequence[FileSet]) -> Trace:
    """The sets as one trace, with a note for each that repeats another."""
    doubles = {id(process): kept for process, kept in _doubles(sets)}
    merged = Trace()
    for files in sets:
        processes = files.trace.processes
        own = [process for process in processes if id(process) not in doubles]
        if len(own) < len(processes):
            kept = next(doubles[id(process)] for process in processes if id(process) in doubles)
            merged.input_notes.append(
                f"Passed over {'part of ' if own else ''}{_listed(files.paths)}: "
                f"the same run is in {_listed(kept.paths)}."
            )
        if own or not processes:
            trace = files.trace
            merged.extend(Trace(own, trace.input_notes, trace.input_losses, files.paths))
        elif not files.converted:  # an earlier output may be written again
            merged.files += files.paths
    merged.files = list(dict.fromkeys(merged.files))
    return merged
