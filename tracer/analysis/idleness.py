"""All the idle time of each GPU: by cause, by the sort of gap, and by the call the host was in."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from wavespan.analysis.causes import CAUSES, EVIDENCE, Causes, HostCalls, runtime_calls
from wavespan.analysis.columns import Row
from wavespan.analysis.devices import Devices
from wavespan.analysis.durations import Sums
from wavespan.analysis.spans import Cover
from wavespan.schemas.arrow import Array
from wavespan.schemas.records.host import Call
from wavespan.schemas.streams.backlog import Backlog, rows_of
from wavespan.schemas.streams.intervals import groups
from wavespan.schemas.streams.keyed_table import Columns
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import ProcessTrace

SORTS = ("short", "long", "pause", "start_up")
LONG_NS, PAUSE_NS = 10**6, 10**8
_START_UP = SORTS.index("start_up")


def sorts_of(lengths: Array, starting_up: int) -> Array:
    """Each gap's place in `SORTS`. The first `starting_up` come before the GPU's first kernel."""
    sorts = (lengths >= LONG_NS).view(np.uint8) + (lengths >= PAUSE_NS).view(np.uint8)
    sorts[:starting_up] = _START_UP
    return np.asarray(sorts)


@dataclass
class IdleTime:
    """Some gaps together."""

    gaps: int = 0
    unlaunched_ns: int = 0  # in which the next work is not known to have been launched
    by_cause: Counter[str] = field(default_factory=Counter)
    by_call: Counter[str] = field(default_factory=Counter)  # of `unlaunched_ns`

    @classmethod
    def of_all(cls, parts: Iterable["IdleTime"]) -> "IdleTime":
        whole = cls()
        for part in parts:
            whole.gaps += part.gaps
            whole.unlaunched_ns += part.unlaunched_ns
            whole.by_cause += part.by_cause
            whole.by_call += part.by_call
        return whole

    def figures(self) -> Row:
        """A call is named if it took at least a quarter of the time before the launches."""
        call, ns = max(self.by_call.items(), key=lambda item: item[::-1], default=(None, 0))
        named = ns and 4 * ns >= self.unlaunched_ns
        return {
            "idle_ns": self.by_cause.total(),
            "gaps": self.gaps,
            "idle_by_cause": {cause: self.by_cause[cause] for cause in CAUSES},
            "call": call if named else None,
            "call_ns": min(ns, self.unlaunched_ns) if named else None,  # threads may overlap
        }


class Idleness:
    """Takes gaps, as `Causes` does, each with its `sort`.

    Where other records must be read to explain them, they wait on disk until someone asks.
    """

    def __init__(self, processes: list[ProcessTrace], devices: Devices) -> None:
        self._processes, self._devices, self._spill = processes, devices, Spill()
        self._times: dict[tuple[int, int], IdleTime] = defaultdict(IdleTime)  # by device and sort
        self._waiting: dict[int, dict[int, Backlog]] = defaultdict(self._backlogs)
        self._plain: dict[int, Causes] = {}

    def _backlogs(self) -> dict[int, Backlog]:
        return defaultdict(lambda: Backlog(self._spill))

    def _causes(self, calls: HostCalls, device: int) -> Causes:
        return Causes(calls, self._devices.of_agents(calls.process) == device)

    def add(self, device: int, index: int, gaps: Columns) -> None:
        """The next gaps of a device that the process of this index ended. Some may be empty."""
        process = self._processes[index]
        if any(kind in process.events for kind in EVIDENCE):
            backlog = self._waiting[index][device]
            backlog.add(rows_of(gaps, (gaps["end"] > gaps["start"]).nonzero()[0]))
            backlog.flush()
            return
        if index not in self._plain:
            self._plain[index] = self._causes(HostCalls(process), device)
        self._count(device, self._plain[index], gaps)

    def _count(self, device: int, causes: Causes, gaps: Columns) -> Array:
        parts, launched = causes.split(gaps)
        values = [gaps["end"] > gaps["start"], launched - gaps["start"], *parts.values()]
        sums = {0: [int(each.sum()) for each in values]}
        # Nearly all gaps are short, so it is quicker to take the others from the sum of all.
        rare = gaps["sort"].nonzero()[0]
        for sort, own in groups(gaps["sort"][rare]):
            sums[sort] = [int(each[rare[own]].sum()) for each in values]
            sums[0] = [whole - part for whole, part in zip(sums[0], sums[sort], strict=True)]
        for sort, (count, unlaunched_ns, *by_cause) in sums.items():
            time = self._times[device, sort]
            time.gaps += count
            time.unlaunched_ns += unlaunched_ns
            time.by_cause.update(dict(zip(parts, by_cause, strict=True)))
        return launched

    def _explain(self, process: ProcessTrace, waiting: dict[int, Backlog]) -> None:
        calls, covers = HostCalls(process), dict[tuple[int, int], Cover]()
        for device, backlog in waiting.items():
            causes, unlaunched = self._causes(calls, device), self._backlogs()
            for gaps in backlog:
                spans = {"start": gaps["start"], "end": self._count(device, causes, gaps)}
                late = (spans["end"] > spans["start"]).nonzero()[0]
                for sort, rows in groups(gaps["sort"][late]) if Call in process.events else ():
                    unlaunched[sort].add(rows_of(spans, late[rows]))
            covers |= {(device, sort): Cover(spans) for sort, spans in unlaunched.items()}
        self._name_calls(process, {key: cover for key, cover in covers.items() if cover})

    def _name_calls(self, process: ProcessTrace, covers: dict[tuple[int, int], Cover]) -> None:
        sums, seen = {key: Sums() for key in covers}, set[int]()
        for calls in runtime_calls(process, None) if covers else ():
            seen.update(np.bincount(calls["name"]).nonzero()[0].tolist())
            for key, cover in covers.items():
                sums[key].add(calls["name"], cover.within(calls["start"], calls["end"]))
        for key, by_name in sums.items():
            for name in seen & process.catalogue.names.keys():
                self._times[key].by_call[process.catalogue.names[name].text] += by_name[name]

    def explain(self) -> None:
        """Those that wait. None of their processes may have further gaps."""
        while self._waiting:
            index, waiting = self._waiting.popitem()
            self._explain(self._processes[index], waiting)

    def of_device(self, device: int) -> dict[str, IdleTime]:
        """By sort."""
        self.explain()
        return {name: self._times[device, sort] for sort, name in enumerate(SORTS)}
