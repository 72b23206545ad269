"""Puts the processes of all hosts on the clock of one, and says how well they fit."""

import dataclasses
import enum
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from wavespan.schemas.trace import ProcessTrace, Trace
from wavespan.stages.clocks.collective_clock import Offset, Series, offset_between, series_of
from wavespan.stages.clocks.hosts import Host, hosts_of, moved

# Kernels that match only in number, and put two wall clocks further apart, are another job's.
_LARGEST_CORRECTION_NS = 60 * 10**9
_HOSTS_NAMED = 3


class _Method(enum.Enum):
    REFERENCE = enum.auto()
    COLLECTIVES = enum.auto()
    WALL_CLOCK = enum.auto()
    COMMON_END = enum.auto()
    SAME_CLOCK = enum.auto()


@dataclass
class _Placing:
    """`shift` takes the host's times to the reference's clock."""

    host: Host
    method: _Method
    shift: int
    error_ns: int = 0  # known only for collectives


def _estimated(host: Host, reference: Host) -> _Placing:
    if host is reference:
        return _Placing(host, _Method.REFERENCE, 0)
    if host.wall_offset is not None and reference.wall_offset is not None:
        return _Placing(host, _Method.WALL_CLOCK, host.wall_offset - reference.wall_offset)
    if host.is_presumed:
        return _Placing(host, _Method.SAME_CLOCK, 0)
    return _Placing(host, _Method.COMMON_END, reference.window.last - host.window.last)


def _all_series(host: Host) -> dict[Hashable, Series]:
    """One process's side is enough, since the others share its clock."""
    return {
        key: series
        for process in reversed(host.processes)
        for key, series in series_of(process).items()
    }


def _measured(known: _Placing, other: _Placing, ours: Series, theirs: Series) -> Offset | None:
    offset = offset_between(ours, theirs)
    if not offset:
        return None
    offset = offset._replace(ns=known.shift + offset.ns, error_ns=known.error_ns + offset.error_ns)
    doubtful = ours.by_order and other.method is _Method.WALL_CLOCK
    return None if doubtful and abs(offset.ns - other.shift) > _LARGEST_CORRECTION_NS else offset


def _refine(reference: _Placing, others: Sequence[_Placing]) -> None:
    """Place each host against the reference, or else against one that has been placed so."""
    first = _all_series(reference.host)
    waiting = [(placing, _all_series(placing.host)) for placing in others] if first else []
    placed = [(reference, first)]
    for known, ours in placed:  # grows meanwhile
        unmatched = []
        for other, theirs in waiting:
            shared = [key for key in ours if key in theirs]
            offsets = [_measured(known, other, ours[key], theirs[key]) for key in shared]
            by_ids = [o for o, key in zip(offsets, shared, strict=True) if not ours[key].by_order]
            found = list(filter(None, by_ids)) or list(filter(None, offsets))
            if not found:
                unmatched.append((other, theirs))
                continue
            best = min(found, key=lambda offset: offset.error_ns)
            if not (other.host.is_presumed and abs(best.ns) <= best.error_ns):
                other.method, other.shift = _Method.COLLECTIVES, best.ns
                other.error_ns = best.error_ns
            placed.append((other, theirs))
        waiting = unmatched


def _names(placings: Sequence[_Placing]) -> str:
    names = ", ".join(placing.host.name for placing in placings[:_HOSTS_NAMED])
    more = len(placings) - _HOSTS_NAMED
    return f"{names} and {more:,} more" if more > 0 else names


def _notes(placings: Sequence[_Placing], timeline: Host) -> Iterator[str]:
    yield f"Times are on the clock of {timeline.name}."
    error_us = -(-max(placing.error_ns for placing in placings) // 1000)
    for method, text in {
        _Method.COLLECTIVES: "Aligned by matching collectives, with an error of at most "
        f"{error_us:,} µs: {{}}.",
        _Method.WALL_CLOCK: "Aligned by wall clock, as no collectives match: {}. The error is that "
        "of the hosts' time service: typically under 10 ms with NTP, and under 10 µs with PTP.",
        _Method.COMMON_END: "Aligned by their last events, as there is no wall clock and no "
        "collectives match: {}. The error is unknown: it is how far apart they really ended.",
        _Method.SAME_CLOCK: "Not aligned, as their files name no host and no collectives show "
        "another clock: {}.",
    }.items():
        if some := [placing for placing in placings if placing.method is method]:
            yield text.format(_names(some))


def _on_timeline(process: ProcessTrace, placing: _Placing, timeline: _Placing) -> ProcessTrace:
    process = moved(process, timeline.host, placing.shift - timeline.shift)
    catalogue, wall_offset = process.catalogue, timeline.host.wall_offset
    if placing.method is _Method.COLLECTIVES and placing.host.wall_offset is None:
        lenders = (each.catalogue.clocks for each in timeline.host.processes)
        catalogue.clocks = [] if wall_offset is None else list(next(filter(None, lenders)))
    if placing.host.is_presumed and placing.method is not _Method.SAME_CLOCK:
        # Like hosts have GPUs with equal addresses, which only the host's name tells apart.
        catalogue.add(dataclasses.replace(catalogue.process, host=placing.host.name))
    return process


def _with_shared_clock_noted(trace: Trace) -> Trace:
    identities = [process.catalogue.process for process in trace.processes]
    if len({own.host for own in identities}) < 2 or len({own.boot_id for own in identities}) > 1:
        return trace
    note = "The hosts have one boot id, as containers do. They share a clock, and align exactly."
    notes = [note] if identities[0].boot_id else []
    return dataclasses.replace(trace, input_notes=[*trace.input_notes, *notes])


def align_hosts(trace: Trace) -> Trace:
    """A trace of one host is left as it is."""
    hosts = hosts_of(trace.processes)
    if len(hosts) < 2:
        return _with_shared_clock_noted(trace)
    reference = min(hosts, key=lambda host: (host.wall_offset is None, host.is_presumed))
    placings = [_estimated(host, reference) for host in hosts]
    timeline = placings[hosts.index(reference)]
    _refine(timeline, [placing for placing in placings if placing is not timeline])
    apart = any(placing.method is _Method.COLLECTIVES for placing in placings)
    if reference.is_presumed and not apart:
        return trace
    if any(placing.host.window.first + placing.shift <= 0 for placing in placings):
        timeline = min(placings, key=lambda placing: placing.shift)  # the first to boot
    aligned: dict[int, ProcessTrace] = {}
    for placing in placings:
        for process in placing.host.processes:
            aligned[id(process)] = _on_timeline(process, placing, timeline)
    result = trace.mapped(lambda process: aligned.get(id(process), process))
    result.input_notes += _notes(placings, timeline.host)
    return result
