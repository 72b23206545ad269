"""Every communication kernel: summed by operation and size, and lined up for matching."""

import functools
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wavespan.analysis.base import ProcessReader, Survey
from wavespan.analysis.devices import Devices
from wavespan.analysis.durations import Durations
from wavespan.analysis.kernels import kernel_name
from wavespan.analysis.spans import Cover
from wavespan.analysis.utilisation import Utilisation
from wavespan.exporters.presentation.kernel_name import name_parts
from wavespan.schemas.arrow import Array
from wavespan.schemas.streams.backlog import Backlog, rows_of
from wavespan.schemas.streams.intervals import groups
from wavespan.schemas.streams.keyed_table import Columns
from wavespan.schemas.streams.masks import is_all
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import ProcessTrace
from wavespan.stages.classes import our_rule
from wavespan.stages.collective_calls import (
    SHAPE,
    WAIT_FOR_ALL,
    CollectiveCalls,
    Exchange,
    exchange_named,
)
from wavespan.stages.framework_collectives import with_framework_collectives
from wavespan.stages.owners.rule import owned

MOST_SIZES = 10_000
Member = tuple[int, int]  # a process's index and a device


class TransferKind(NamedTuple):
    """What a row of `collectives` is about. 0 stands for unknown."""

    operation: int
    elements: int = 0
    bytes: int = 0
    data_type: int = 0
    ranks: int = 0
    kernel: str = ""  # where no call is known


class Lineup(NamedTuple):
    """Collectives that the same ranks go through in the same order."""

    communicator: int  # 0 for all kernels that have none
    numbered: bool  # by `sequence`, and not just by their order


@dataclass
class Attendance:
    """One member's kernels in a lineup: `start`, `end`, `id`, `sequence` and the kind's `slot`."""

    kernels: Backlog
    ranks: int = 0  # of the communicator, if known


@functools.lru_cache(maxsize=1 << 12)
def _by_name(name: str) -> tuple[Exchange, bool]:
    """A kernel's operation, and whether it may wait for all ranks."""
    operation = exchange_named(name_parts(name).function)
    return operation, our_rule(name).in_step and operation in (Exchange.UNKNOWN, *WAIT_FOR_ALL)


def _distinct_columns(table: Array) -> tuple[Array, Array]:
    """Each column's place among the distinct ones in rising order, and one column for each."""
    codes, varying = np.zeros(table.shape[1], np.int64), table[(table != table[:, :1]).any(axis=1)]
    if not len(varying):
        return codes, codes[:1]
    order = np.lexsort(varying[::-1])
    ordered = varying.take(order, axis=1)
    is_new = np.concatenate(([True], (ordered[:, 1:] != ordered[:, :-1]).any(axis=0)))
    codes[order] = is_new.cumsum() - 1
    return codes, order[is_new]


class Transfers(ProcessReader):
    """Draws on the kernels that `Utilisation` has set aside, and reads no dispatch itself."""

    in_step = True

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self.durations = Durations[TransferKind]("rccl_calls", "exposed_ns")
        self.bus_bytes: dict[TransferKind, float] = defaultdict(float)
        self.pooled = False  # whether there were more than `MOST_SIZES`
        self.lineups: dict[Lineup, dict[Member, Attendance]] = defaultdict(dict)
        self._spill = Spill()
        self._utilisation, self._devices = survey.of(Utilisation), survey.of(Devices)
        self._read = 0  # processes

    def add(self, _process: ProcessTrace) -> None:
        while self._read < self._utilisation.finished:
            self._add_process(self._read)
            self._read += 1

    def _add_process(self, index: int) -> None:
        process, uses = self.survey.trace.processes[index], self._utilisation.uses
        seen = sorted(uses.keys() & self._devices.of_agents(process).tolist())
        if not (devices := [each for each in seen if index in uses[each].communicating]):
            return
        # A filter that keeps a kernel may drop its call, which can be much earlier.
        calls = CollectiveCalls(with_framework_collectives(owned(process).ownership.whole))
        for device in devices:
            compute, own = uses[device].hand_over(index)
            computing = Cover(compute)
            for kernels in own:
                alone = kernels["end"] - kernels["fresh"]
                exposed = alone - computing.within(kernels["fresh"], kernels["end"])
                facts = kernels | calls.behind(kernels["collective"]) | {"exposed_ns": exposed}
                self._line_up((index, device), facts, *self._add(process, facts))

    def _kind(self, process: ProcessTrace, kernel: int, *shape: int) -> tuple[TransferKind, bool]:
        """Also whether its name says that it may wait. `kernel` is -1 if its calls are known."""
        if kernel >= 0:
            operation, waits = _by_name(name := kernel_name(process.catalogue, kernel))
            return TransferKind(operation, kernel=name), waits
        kind = TransferKind(*shape)  # type: ignore[arg-type]
        if kind not in self.bus_bytes and len(self.bus_bytes) >= MOST_SIZES:
            self.pooled, kind = True, TransferKind(kind.operation)
        return kind, False

    def _add(self, process: ProcessTrace, facts: Columns) -> tuple[Array, Array]:
        """Return each kernel's slot, and whether it waits for all ranks."""
        kernels = np.where(facts["known"], -1, facts["kernel"].astype(np.int64))
        table = np.array([kernels, *(facts[name] for name in SHAPE)])
        codes, examples = _distinct_columns(table)
        kinds, waits = [], []
        bus_bytes = np.bincount(codes, facts["bus_bytes"]).tolist()
        for example, bus in zip(table[:, examples].T.tolist(), bus_bytes, strict=True):
            kind, by_name = self._kind(process, *example)
            self.bus_bytes[kind] += bus
            kinds.append(kind)
            waits.append(by_name)
        self.durations.add(
            codes,
            kinds.__getitem__,
            facts["end"] - facts["start"],
            rccl_calls=np.where(facts["known"], facts["calls"], 1),
            exposed_ns=facts["exposed_ns"],
        )
        slots = np.array([self.durations.slots[kind] for kind in kinds])
        return slots[codes], facts["waits"] | np.array(waits)[codes]

    def _line_up(self, member: Member, facts: Columns, slots: Array, waits: Array) -> None:
        kernels = {name: facts[name] for name in ("start", "end", "sequence", "ranks")}
        kernels |= {"id": facts["collective"], "slot": slots}
        kernels = kernels if is_all(waits) else rows_of(kernels, waits)
        for communicator, rows in groups(facts["communicator"][waits]):
            own = rows_of(kernels, rows)
            lineup = self.lineups[Lineup(communicator, bool(communicator and own["sequence"][0]))]
            attendance = lineup.setdefault(member, Attendance(Backlog(self._spill)))
            attendance.ranks = max(attendance.ranks, int(own.pop("ranks").max()))
            attendance.kernels.add(own)
            attendance.kernels.flush()
