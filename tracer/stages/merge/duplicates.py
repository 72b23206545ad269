"""Keeps one copy of a process that several inputs hold, in whole or in part.

Names and pids prove nothing, since reruns reuse them and merging tools change them. Two copies are
the same process if their records agree to the nanosecond wherever both have some.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np

from wavespan.schemas.arrow import column
from wavespan.schemas.fields import Record
from wavespan.schemas.ranks import RANK_FROM_LABEL
from wavespan.schemas.records.gpu import Copy, CounterValue, Dispatch, Untimed
from wavespan.schemas.records.host import Call, Marker
from wavespan.schemas.records.memory import Allocation
from wavespan.schemas.records.sampling import PcSample
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import ProcessTrace, Window, enclosing
from wavespan.stages.merge.fingerprints import (
    Fingerprints,
    agree,
    has_more_meanwhile,
    name_hashes,
    remainder,
)
from wavespan.stages.merge.members import Member, listed

_TELLING_KINDS = (Dispatch, Copy, Call, Marker, Allocation, PcSample)  # the most telling first
_PROBES = 8  # the earliest records of a process, which are looked for in the others


def _telling_kind(*processes: ProcessTrace) -> type[Record] | None:
    shared = (kind for kind in _TELLING_KINDS if all(kind in each.events for each in processes))
    return next(shared, None)


def _sharing_records(processes: dict[int, ProcessTrace]) -> dict[int, set[int]]:
    """For each process, those in which it begins or that begin in it."""
    probes: dict[type[Record], dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
    windows: dict[type[Record], Window | None] = {}
    for index, process in processes.items():
        if kind := _telling_kind(process):
            keys, window = Fingerprints(process, kind).first(_PROBES)
            windows[kind] = enclosing([windows.get(kind), window])
            for key in keys.tolist():
                probes[kind][key].add(index)
    sharing: dict[int, set[int]] = defaultdict(set)
    for kind, owners in probes.items():
        wanted = np.array(list(owners), np.int64)
        for index, process in processes.items():
            for keys in Fingerprints(process, kind).within(windows[kind]):
                found = keys[np.isin(keys, wanted)].tolist()
                for owner in set().union(*(owners[key] for key in found)):
                    sharing[index].add(owner)
                    sharing[owner].add(index)
    return sharing


def _untimed_content(process: ProcessTrace) -> Hashable:
    """Without times, only the pid and the counters can tell two runs apart."""
    digest, counters = 0, np.asarray(name_hashes(process.catalogue, "name"), np.uint64)
    for batch in process.batches(CounterValue, ["dispatch", "name", "value"]):
        counter = counters[column(batch, "name")]
        bits = column(batch, "value").view(np.uint64) ^ counter
        digest += int(((bits ^ bits >> 32) * (2 * (column(batch, "dispatch") + counter) + 1)).sum())
    names = frozenset(kernel.symbol or kernel.name for kernel in process.catalogue.kernels.values())
    dispatches = sum(len(batch) for batch in process.batches(Untimed, ["kernel"]))
    own = process.catalogue.process
    return own.pid, own.rank, names, dispatches, digest % 2**64


def _suspects(members: Sequence[Member]) -> dict[int, set[int]]:
    """For each member, the few that could be the same process."""
    imported: dict[int, ProcessTrace] = {}
    twins: dict[Hashable, set[int]] = defaultdict(set)
    for index, (process, *_) in enumerate(members):
        if process.catalogue.is_recorded:
            twins[process.catalogue.key].add(index)
        elif process.window:
            imported[index] = process
        elif process.events:
            twins[_untimed_content(process)].add(index)
        elif process.catalogue.process.pid:
            twins[dataclasses.astuple(process.catalogue.process)].add(index)
    suspects = _sharing_records(imported) if len(imported) > 1 else defaultdict(set)
    for index, member in enumerate(members):
        if member.files.converted and not member.process.window:  # filters may have left nothing
            own = member.process.catalogue.process
            originals = (n for n, m in enumerate(members) if m.process.catalogue.process == own)
            suspects[index].update(originals)
    for indices in twins.values():
        for index in indices:
            suspects[index] |= indices
    return suspects


def _rank_of(member: Member, suspects: Sequence[Member]) -> int:
    """The rank that sets it apart from its suspects, or -1."""
    process, rank = member.process, member.process.catalogue.process.rank
    if RANK_FROM_LABEL in process.catalogue.properties:
        # Labels count only where the times cannot tell the processes of their file apart.
        in_step = any(other.files is member.files and other is not member for other in suspects)
        return rank if in_step else -1
    # A merged trace may have the header of one of its ranks. If it holds another too, it has none.
    for other, *_ in suspects if rank >= 0 else ():
        kind = _telling_kind(process, other)
        ranked = other.catalogue.process.rank not in (-1, rank)
        larger = kind and ranked and has_more_meanwhile(process, other, kind)
        if kind and larger and agree(other, process, kind):
            return -1
    return rank


def _is_same(copy: Member, kept: Member) -> bool:
    """Whether a suspect is the same process, rather than one that looks like it."""
    if copy.process.catalogue.is_recorded:
        return True
    if copy.files is kept.files:  # its profiler has told them apart
        return False
    if not copy.process.window:
        return True
    kind = _telling_kind(copy.process, kept.process)
    return kind is not None and agree(copy.process, kept.process, kind)


def _precedence(member: Member, rank: int) -> tuple[int, ...]:
    """The original, the fullest and the best described copy comes first."""
    process, files = member.process, member.files
    # Some formats hold a counter value per hardware instance, others their sum.
    rows = sum(events.rows for kind, events in process.events.items() if kind is not CounterValue)
    ending = process.catalogue.ending
    return (
        files.converted,
        -len(member.passes),
        -(ending.time if ending else 0),
        -len(process.events),
        rank < 0,
        -rows,
        files.format,
        len(files.trace.processes),
        not process.catalogue.clocks,
        len(str(files.paths[0])),
    )


def _rest(copy: ProcessTrace, kept: ProcessTrace, spill: Spill) -> ProcessTrace | None:
    """What a copy adds to the one that is kept, if anything."""
    own, kind = copy.catalogue.process, _telling_kind(copy)
    if kind and own.source != kept.catalogue.process.source:
        # Formats sort and round the lesser records each in its own way.
        telling = dataclasses.replace(copy, events={kind: copy.events[kind]})
        if not remainder(telling, kept, spill).events:
            return None
    rest = remainder(copy, kept, spill)
    return rest if rest.window else None


def without_repeats(members: Sequence[Member], notes: list[str], spill: Spill) -> list[Member]:
    """The members less the records that others hold too. Each file that repeats gets a note."""
    if len(members) < 2:
        return list(members)
    # A copy of a counter pass has that pass's times, which the folded process no longer shows.
    known = [*members, *(each for member in members for each in member.passes)]
    owners = [*range(len(members)), *(n for n, each in enumerate(members) for _ in each.passes)]
    suspects, kept = _suspects(known), dict[int, Member]()
    originals: dict[int, dict[Path, None]] = defaultdict(dict)  # by the repeating set's identity
    ranks = [
        _rank_of(member, [known[other] for other in suspects[index]])
        for index, member in enumerate(known)
    ]

    def rest_of(index: int) -> ProcessTrace | None:
        copy = known[index]
        rest: ProcessTrace | None = copy.process
        for other in sorted(n for n in suspects[index] if owners[n] in kept):
            one_rank = len({ranks[index], ranks[other]} - {-1}) < 2
            if rest and one_rank and _is_same(copy, known[other]):
                rest = _rest(rest, known[other].process, spill)
                originals[id(copy.files)] |= dict.fromkeys(known[other].files.paths)
        return rest

    for index in sorted(range(len(members)), key=lambda n: _precedence(members[n], ranks[n])):
        passes = [n for n in range(len(members), len(known)) if owners[n] == index]
        if (not passes or any(map(rest_of, passes))) and (rest := rest_of(index)):
            kept[index] = members[index]._replace(process=rest)
    used = {id(member.files) for member in kept.values()}
    for key, files in {id(member.files): member.files for member in members}.items():
        if key in originals:
            notes.append(
                f"Passed over {'part of ' if key in used else ''}{listed(files.paths)}: "
                f"the same run is in {listed(list(originals[key]))}."
            )
    return [kept[index] for index in sorted(kept)]
