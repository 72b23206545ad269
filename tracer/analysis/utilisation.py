"""When each GPU and queue was busy, and the longest stretches in which a GPU was not."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wavespan.analysis.base import Survey
from wavespan.analysis.columns import Column, Row
from wavespan.analysis.devices import Devices
from wavespan.analysis.kernels import COMMUNICATION, COMPUTE, COPYING, with_purpose
from wavespan.analysis.recorded import Watch, watches
from wavespan.schemas.arrow import Array, column
from wavespan.schemas.records.gpu import Dispatch, Untimed
from wavespan.schemas.streams.intervals import groups
from wavespan.schemas.streams.lookup import agent_of_queue

GAPS_KEPT = 10
USE = (
    Column("Kernels", "dispatches", "count", spare=1),
    Column("Busy", "busy_ns", "duration"),
    Column("Idle", "idle_ns", "duration"),
    Column("Busy %", "busy_share", "share"),
)

_Columns = dict[str, Array]
Gap = dict[str, int]  # the `pause` before a dispatch, and its columns


@dataclass
class _Coverage:
    """The length of the union of spans that come in start order."""

    spans: int = 0
    untimed: int = 0
    covered: int = 0
    idle: int = 0
    reach: int = 0

    def add(self, starts: Array, ends: Array, watch: Watch | None = None) -> Array:
        """Take in spans, and return the time before each that is known to be idle."""
        if not len(starts):
            return starts
        if not self.spans:
            self.reach = int(starts[0])
        reach = np.maximum.accumulate(np.concatenate(([self.reach], ends)))
        pauses = np.maximum(starts - reach[:-1], 0)
        self.covered += int(reach[-1]) - self.reach - int(pauses.sum())
        self.reach = int(reach[-1])
        self.spans += len(starts)
        if watch:
            pauses = watch.known(reach[:-1], pauses)
        self.idle += int(pauses.sum())
        return np.asarray(pauses)

    def figures(self) -> Row:
        """Idle time counts from the first start to the last end of each recorded stretch."""
        span = self.covered + self.idle
        return {
            "dispatches": self.spans + self.untimed,
            "busy_ns": self.covered,
            "idle_ns": self.idle,
            "busy_share": self.covered / span if span else None,
        }


def _rows(columns: _Columns, rows: Array | slice) -> _Columns:
    return {name: values[rows] for name, values in columns.items()}


def _interleaved(streams: list[tuple[int, Iterator[_Columns]]]) -> Iterator[_Columns]:
    """Merge streams, given with their first times, holding at most a batch of each."""
    if len(streams) == 1:
        yield from streams[0][1]
        return
    waiting = [(first, index, stream) for index, (first, stream) in enumerate(streams)]
    heapq.heapify(waiting)
    held: list[_Columns] = []
    while waiting:
        _, index, stream = heapq.heappop(waiting)
        if (batch := next(stream, None)) is not None:
            held.append(batch)
            heapq.heappush(waiting, (int(batch["start"][-1]), index, stream))
        watermark = waiting[0][0] if waiting else np.iinfo(np.int64).max
        cuts = [(part, int(np.searchsorted(part["start"], watermark, "right"))) for part in held]
        ready = [_rows(part, slice(cut)) for part, cut in cuts if cut]
        held = [_rows(part, slice(cut, None)) for part, cut in cuts if cut < len(part["start"])]
        if ready:
            joined = {name: np.concatenate([part[name] for part in ready]) for name in ready[0]}
            yield _rows(joined, np.argsort(joined["start"], kind="stable"))


class Utilisation:
    """Reads a trace's dispatches once. Processes that share a GPU are read side by side."""

    def __init__(self, survey: Survey) -> None:
        self._processes, devices = survey.trace.processes, survey.of(Devices)
        self._device_of_queue = [
            devices.of_agents(each)[agent_of_queue(each.catalogue)] for each in self._processes
        ]
        self._watches = [watches(each) for each in self._processes]
        of_device: dict[int, list[Watch]] = defaultdict(list)
        for process, of_agents in zip(self._processes, self._watches, strict=True):
            for agent, watch in of_agents.items():
                of_device[int(devices.of_agents(process)[agent])].append(watch)
        self._watched = {device: Watch.of_all(parts) for device, parts in of_device.items()}
        self.uses: dict[int, dict[str, _Coverage]] = defaultdict(lambda: defaultdict(_Coverage))
        self.queues: dict[tuple[int, int], _Coverage] = defaultdict(_Coverage)  # by process and id
        self.gaps: list[Gap] = []  # the longest first
        for streams in self._sharing_devices():
            for dispatches in _interleaved(streams):
                for device, rows in groups(dispatches["device"]):
                    self._add(device, _rows(dispatches, rows))
        for index, process in enumerate(self._processes):
            for batch in process.batches(Untimed, ["queue"]):
                for queue, count in Counter(column(batch, "queue").tolist()).items():
                    self.queues[index, queue].untimed += count
                    self.uses[int(self._device_of_queue[index][queue])]["any"].untimed += count

    def _sharing_devices(self) -> list[list[tuple[int, Iterator[_Columns]]]]:
        circles: list[tuple[set[int], list[tuple[int, Iterator[_Columns]]]]] = []
        for index, process in enumerate(self._processes):
            if (events := process.events.get(Dispatch)) and events.window:
                used = set(self._device_of_queue[index].tolist())
                streams = [(events.window.first, self._dispatches(index))]
                for circle in [circle for circle in circles if circle[0] & used]:
                    circles.remove(circle)
                    used, streams = used | circle[0], circle[1] + streams
                circles.append((used, streams))
        return [streams for _, streams in circles]

    def _dispatches(self, index: int) -> Iterator[_Columns]:
        """One process's dispatches. Its queues are accounted for on the way."""
        names = ("launch", "correlation", "queue")
        agent_of = agent_of_queue(self._processes[index].catalogue)
        for batch, purposes in with_purpose(self._processes[index], *names):
            columns = {name: column(batch, name) for name in ("start", "end", "kernel", *names)}
            for queue, rows in groups(queues := columns.pop("queue")):
                watch = self._watches[index].get(int(agent_of[queue]))
                spans = columns["start"][rows], columns["end"][rows]
                self.queues[index, queue].add(*spans, watch)
            yield columns | {
                "device": self._device_of_queue[index][queues],
                "process": np.full(len(queues), index, np.int32),
                "purpose": purposes,
            }

    def _add(self, device: int, dispatches: _Columns) -> None:
        use, starts, ends = self.uses[device], dispatches["start"], dispatches["end"]
        for name, rows in (
            ("compute", dispatches["purpose"] == COMPUTE),
            ("copying", dispatches["purpose"] == COPYING),
            ("communication", dispatches["purpose"] == COMMUNICATION),
            ("not_copying", dispatches["purpose"] != COPYING),
        ):
            use[name].add(starts[rows], ends[rows])
        pauses = use["any"].add(starts, ends, self._watched.get(device))
        to_beat = self.gaps[-1]["pause"] if len(self.gaps) == GAPS_KEPT else 0
        longer = np.flatnonzero(pauses > to_beat)
        columns = dispatches | {"pause": pauses}
        for row in longer[np.argsort(-pauses[longer], kind="stable")[:GAPS_KEPT]]:
            self.gaps.append({name: int(values[row]) for name, values in columns.items()})
        self.gaps = sorted(self.gaps, key=lambda gap: -gap["pause"])[:GAPS_KEPT]
