"""Folds the counter passes of a workload into one process, which has each kernel and counter once.

A GPU has few counter registers, so profilers run the program again for each group of counters.
"""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import Array, column, schema_of, take, with_column
from wavespan.schemas.losses import UNSUPPORTED_RECORD
from wavespan.schemas.passes import JOINED, pass_of
from wavespan.schemas.records.gpu import CounterValue, Dispatch, Untimed
from wavespan.schemas.records.identity import Name
from wavespan.schemas.streams.intervals import groups
from wavespan.schemas.streams.keyed_table import Columns, KeyedTable
from wavespan.schemas.streams.lookup import agent_of_queue, by_id
from wavespan.schemas.streams.ordering import events_of, spilled
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import ProcessTrace
from wavespan.stages.merge.members import Member, take_remarks

_DISPATCH_KINDS = (Dispatch, Untimed)
_TURN_BITS = 40
# It sums up the level that its pass is named after, and so is another counter in each.
_ACCUMULATOR = "SQ_ACCUM_PREV_HIRES"


class _Pass(NamedTuple):
    """One process of one pass."""

    place: int  # among all members
    member: Member
    run: Path
    name: str

    @property
    def dispatches(self) -> int:
        events = self.member.process.events
        return sum(events[kind].rows for kind in _DISPATCH_KINDS if kind in events)


def _turns(process: ProcessTrace, codes: dict[str, int]) -> Iterator[tuple[Array, Columns]]:
    """Dispatches, each under a number that stands for "the Nth of this kernel" in any pass."""
    fields = {"id": "id", "kernel": "kernel", "queue": "queue", "began": "start", "ended": "end"}
    in_launch_order = KeyedTable(
        (column(batch, "id"), {name: column(batch, own) for name, own in fields.items()})
        for kind in _DISPATCH_KINDS
        for batch in process.batches(kind, list(fields.values()))
    )
    kernels = process.catalogue.kernels
    code_of = by_id(kernels, lambda k: codes.setdefault(k.name or k.symbol, len(codes) + 1))
    counts = Counter[int]()
    for page in in_launch_order.pages():
        turns = code_of[page["kernel"]] << _TURN_BITS
        for code, rows in groups(code_of[page["kernel"]]):
            count = len(turns[rows])
            turns[rows] += np.arange(counts[code], counts[code] + count)
            counts[code] += count
        yield turns, page


class _CounterGatherer:
    """Gives the dispatches of one pass the counters that only other passes read."""

    def __init__(self, base: ProcessTrace) -> None:
        self.catalogue = base.catalogue.copy()
        self._codes: dict[str, int] = {}
        self._dispatches = KeyedTable(_turns(base, self._codes))
        self._names = {name.text for name in self.catalogue.names.values()}
        self._last_name = max(self.catalogue.names, default=0)

    def _id_if_new(self, counter: str, pass_name: str) -> int:
        if counter == _ACCUMULATOR and "LEVEL" in pass_name:
            counter = f"{pass_name}_ACCUM"
        if counter in self._names:
            return 0
        self._names.add(counter)
        self._last_name += 1
        self.catalogue.add(Name(self._last_name, counter))
        return self._last_name

    def values_of(self, other: ProcessTrace, pass_name: str) -> Iterator[pa.RecordBatch]:
        """The pass's values of the counters that no earlier one had."""
        take_remarks(self.catalogue, other.catalogue)
        if CounterValue not in other.events:
            return
        name_of = by_id(other.catalogue.names, lambda name: self._id_if_new(name.text, pass_name))
        if not (name_of.any() and self._dispatches):
            return
        turns = KeyedTable((page["id"], {"turn": n}) for n, page in _turns(other, self._codes))
        for given in other.batches(CounterValue) if turns else ():
            batch = take(given, name_of[column(given, "name")] > 0)
            known, found = turns.lookup(column(batch, "dispatch"))
            matched, ours = self._dispatches.lookup(found["turn"])
            for name, values in {
                "name": name_of[column(batch, "name")],
                "dispatch": ours["id"],
                "kernel": ours["kernel"],
                "agent": agent_of_queue(self.catalogue)[ours["queue"]],
                "start": ours["began"],
                "end": ours["ended"],
            }.items():
                batch = with_column(batch, name, values)
            if unmatched := int((~(known & matched)).sum()):
                self.catalogue.count_loss(UNSUPPORTED_RECORD, unmatched)
                self.catalogue.note("Counters of kernels that only some passes ran are left out.")
            yield take(batch, known & matched)


def _folded(passes: Sequence[_Pass], unmatchable: Sequence[_Pass], spill: Spill) -> Member:
    """The first pass with the counters of all."""
    first, *others = passes
    base, gatherer = first.member.process, _CounterGatherer(first.member.process)
    streams = [gatherer.values_of(each.member.process, each.name) for each in others]
    batches = itertools.chain(base.batches(CounterValue), *streams)
    chunks = [chunk for batch in batches for chunk in spilled(batch, spill)]
    members = tuple(each.member for each in (*passes, *unmatchable))
    gatherer.catalogue.note(
        f"The counter passes in {first.run} count as one run, with the events and times of "
        f"{first.name}. The others give only their further counters. To see one, name its files."
    )
    process = ProcessTrace(gatherer.catalogue, base.events)
    if chunks:
        process = process.with_events(
            CounterValue, events_of(chunks, schema_of(CounterValue).names)
        )
    return Member(process, tuple(member.files for member in members), members)


def _work_of(member: Member) -> Hashable:
    """What two passes of one process have in common."""
    catalogue = member.process.catalogue
    return (
        member.files.format,
        catalogue.process.rank,
        catalogue.process.host,
        frozenset(kernel.name or kernel.symbol for kernel in catalogue.kernels.values()),
        frozenset(member.process.events.keys() - {CounterValue, *_DISPATCH_KINDS}),
    )


def _launch_order(each: _Pass) -> tuple[int, str, str, list[int], int]:
    """By pass, the one without counters first, and then in the same order within each."""
    own = each.member.process.catalogue
    gpus = sorted(own.agents[queue.agent].index for queue in own.queues.values() if queue.agent)
    host = each.member.files.paths[0].parent.name
    return len(each.name) * (each.name != "timestamps"), each.name, host, gpus, own.process.pid


def _alike(passes: Sequence[_Pass]) -> Iterator[list[_Pass]]:
    """Each process of the program, in all its passes. The fullest comes first."""
    seen, alike = Counter[Hashable](), defaultdict[Hashable, list[_Pass]](list)
    for each in sorted(passes, key=_launch_order):
        work = _work_of(each.member)
        seen[work, each.name] += 1
        alike[work, seen[work, each.name]].append(each)
    return (sorted(found, key=lambda each: -each.dispatches) for found in alike.values())


def _folded_run(passes: Sequence[_Pass], spill: Spill) -> Iterator[tuple[int, Member]]:
    """The members that stand for one run's passes, with their places."""
    names = {each.name for each in passes}
    joined = next((each for each in passes if each.name == JOINED and each.dispatches), None)
    if len(names) < 2:
        yield from ((each.place, each.member) for each in passes)
    elif joined:
        # The joined table pools the processes, so those of a pass cannot be found in it again.
        sizes = Counter(id(each.member.files) for each in passes)
        others = [each for each in passes if each is not joined]
        whole = [each for each in others if sizes[id(each.member.files)] == 1]
        parts = [each for each in others if sizes[id(each.member.files)] > 1]
        yield joined.place, _folded([joined, *whole], parts, spill)
    else:
        for first, *others in _alike(passes):
            member = _folded([first, *others], (), spill) if others else first.member
            if first.dispatches and len(others) + 1 < len(names):
                member.process.catalogue.note(
                    f"The counter passes in {first.run} did not all record the same kernels and "
                    "categories. Those that differ count as separate runs."
                )
            yield first.place, member


def with_passes_folded(members: Sequence[Member], notes: list[str], spill: Spill) -> list[Member]:
    """Passes are known by the names that their profilers give them."""
    kept, runs = dict[int, Member](), defaultdict[Path, list[_Pass]](list)
    executions = defaultdict[Path, set[str]](set)
    for place, member in enumerate(members):
        its = member.files.foreign and pass_of(Path(os.path.abspath(member.files.paths[0])))
        if its and its.is_of_workload:
            runs[its.run].append(_Pass(place, member, its.run, its.name))
            continue
        kept[place] = member
        if its:
            executions[its.run].add(its.name)
    for passes in runs.values():
        kept.update(_folded_run(passes, spill))
    notes += (
        f"The {len(names)} counter passes in {run} each ran the program anew, so each is a process "
        "of its own and the totals are of them all. To see one run, name its folder."
        for run, names in executions.items()
        if len(names) > 1
    )
    return [kept[place] for place in sorted(kept)]
