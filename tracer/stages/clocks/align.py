"""Puts the processes of all hosts on the clock of one, and says how well they fit."""

import dataclasses
import enum
import functools
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

from wavespan.schemas.trace import ProcessTrace, Trace
from wavespan.stages.clocks.collective_clock import (
    Offset,
    Series,
    communicators_of,
    offset_between,
    series_of,
)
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


class _HostSeries:
    """One process's side of each series is enough, since the others share its clock."""

    def __init__(self, host: Host) -> None:
        self._processes = host.processes
        self._read: set[int] = set()
        self._firsts: dict[Hashable, tuple[int, Series]] = {}  # with the index of its process

    def _add(self, index: int) -> None:
        if index in self._read:
            return
        self._read.add(index)
        for key, series in series_of(self._processes[index]).items():
            if key not in self._firsts or index < self._firsts[key][0]:
                self._firsts[key] = index, series

    def _found(self, by_order: bool) -> dict[Hashable, Series]:
        return {key: each for key, (_, each) in self._firsts.items() if each.by_order == by_order}

    @functools.cached_property
    def by_ids(self) -> dict[Hashable, Series]:
        """Only a process with a further communicator has its kernels read."""
        for index, process in enumerate(self._processes):
            if not communicators_of(process) <= self._firsts.keys():
                self._add(index)
        return self._found(by_order=False)

    @functools.cached_property
    def by_order(self) -> dict[Hashable, Series]:
        for index in range(len(self._processes)):
            self._add(index)
        return self._found(by_order=True)


@dataclass
class _Placing:
    """`shift` takes the host's times to the reference's clock."""

    host: Host
    method: _Method
    shift: int
    error_ns: int = 0  # known only for collectives

    @functools.cached_property
    def series(self) -> _HostSeries:
        return _HostSeries(self.host)


def _estimated(host: Host, reference: Host) -> _Placing:
    if host is reference:
        return _Placing(host, _Method.REFERENCE, 0)
    if host.wall_offset is not None and reference.wall_offset is not None:
        return _Placing(host, _Method.WALL_CLOCK, host.wall_offset - reference.wall_offset)
    if host.is_presumed:
        return _Placing(host, _Method.SAME_CLOCK, 0)
    return _Placing(host, _Method.COMMON_END, reference.window.last - host.window.last)


def _measured(known: _Placing, other: _Placing, ours: Series, theirs: Series) -> Offset | None:
    offset = offset_between(ours, theirs)
    if not offset:
        return None
    offset = offset._replace(ns=known.shift + offset.ns, error_ns=known.error_ns + offset.error_ns)
    doubtful = ours.by_order and other.method is _Method.WALL_CLOCK
    return None if doubtful and abs(offset.ns - other.shift) > _LARGEST_CORRECTION_NS else offset


def _best_offset(known: _Placing, other: _Placing) -> Offset | None:
    """Collectives are matched by their order only if none match by their ids."""
    for series_in in (attrgetter("series.by_ids"), attrgetter("series.by_order")):
        ours = series_in(known)
        theirs = series_in(other) if ours else {}
        offsets = (_measured(known, other, ours[key], theirs[key]) for key in ours if key in theirs)
        if found := list(filter(None, offsets)):
            return min(found, key=lambda offset: offset.error_ns)
    return None


def _place(other: _Placing, offset: Offset) -> None:
    if not (other.host.is_presumed and abs(offset.ns) <= offset.error_ns):
        other.method, other.shift, other.error_ns = _Method.COLLECTIVES, offset.ns, offset.error_ns


def _refine(reference: _Placing, waiting: Sequence[_Placing]) -> None:
    """Place each host against the reference, or else against one that has been placed so."""
    placed = [reference]
    for known in placed:  # grows meanwhile
        unmatched = []
        for other in waiting:
            if offset := _best_offset(known, other):
                _place(other, offset)
                placed.append(other)
            else:
                unmatched.append(other)
        waiting = unmatched


def _placed_alone(
    reference: _Placing, others: Sequence[_Placing], ranks: Collection[int]
) -> list[_Placing] | None:
    """The hosts of these ranks, placed, if the further hosts have no say in where they go.

    Those have one if they may set the timeline or an anchor, or link a host to the reference.
    """

    def has_a_say(placing: _Placing) -> bool:
        host = placing.host
        may_set_timeline = host.window.first + placing.shift <= _LARGEST_CORRECTION_NS
        lacks_clock = not all(each.catalogue.clocks for each in host.processes if each.window)
        by_wall_clock = placing.method is _Method.WALL_CLOCK
        return may_set_timeline or lacks_clock or host.is_presumed or not by_wall_clock

    if reference.host.is_presumed or any(map(has_a_say, others)):
        return None
    wanted = [
        placing
        for placing in others
        if any(each.catalogue.process.rank in ranks for each in placing.host.processes)
    ]
    offsets = list(filter(None, (_best_offset(reference, placing) for placing in wanted)))
    if len(offsets) < len(wanted):
        return None
    for placing, offset in zip(wanted, offsets, strict=True):
        _place(placing, offset)
    return wanted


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


def align_hosts(trace: Trace, ranks: Collection[int] = ()) -> Trace:
    """A trace of one host is left as it is.

    `ranks` get the times that they have in the whole trace. The other hosts may be left unaligned.
    """
    hosts = hosts_of(trace.processes)
    if len(hosts) < 2:
        return _with_shared_clock_noted(trace)
    reference = min(hosts, key=lambda host: (host.wall_offset is None, host.is_presumed))
    placings = [_estimated(host, reference) for host in hosts]
    timeline = placings[hosts.index(reference)]
    others = [placing for placing in placings if placing is not timeline]
    if ranks and (wanted := _placed_alone(timeline, others, ranks)) is not None:
        placings = [timeline, *wanted]
    else:
        _refine(timeline, others)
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
