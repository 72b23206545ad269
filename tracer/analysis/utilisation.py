"""When each GPU and queue was busy, and the longest stretches in which a GPU was not."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from wavespan.analysis.devices import Devices
from wavespan.analysis.durations import Row
from wavespan.analysis.processes import identity
from wavespan.schemas.arrow import Array, column
from wavespan.schemas.records.gpu import Dispatch, Untimed
from wavespan.schemas.records.identity import Queue
from wavespan.schemas.streams.intervals import groups
from wavespan.schemas.streams.lookup import agent_of_queue
from wavespan.schemas.trace import Trace
from wavespan.stages.communication import Communication
from wavespan.stages.copying import copying_kernels

GAPS_KEPT = 10

_Columns = dict[str, Array]


class Gap(NamedTuple):
    """An idle stretch of a device, with the dispatch that ended it."""

    duration: int
    end: int
    device: int
    process: int  # its place in the trace
    kernel: int
    launch: int
    correlation: int


@dataclass
class _Coverage:
    """The length of the union of spans that come in start order."""

    spans: int = 0
    covered: int = 0
    first: int = 0
    reach: int = 0

    def add(self, starts: Array, ends: Array) -> Array:
        """Take in spans, and return how long after all earlier ones each begins."""
        if not len(starts):
            return starts
        if not self.spans:
            self.first = self.reach = int(starts[0])
        reach = np.maximum.accumulate(np.concatenate(([self.reach], ends)))
        pauses = np.maximum(starts - reach[:-1], 0)
        self.covered += int(reach[-1]) - self.reach - int(pauses.sum())
        self.reach = int(reach[-1])
        self.spans += len(starts)
        return np.asarray(pauses)

    def figures(self, untimed: int) -> Row:
        """Idle time counts from the first start to the last end."""
        span = self.reach - self.first
        return {
            "dispatches": self.spans + untimed,
            "busy_ns": self.covered,
            "idle_ns": span - self.covered,
            "busy_share": self.covered / span if span else None,
        }


@dataclass
class _DeviceUse:
    anything: _Coverage = field(default_factory=_Coverage)
    compute: _Coverage = field(default_factory=_Coverage)
    communication: _Coverage = field(default_factory=_Coverage)
    copying: _Coverage = field(default_factory=_Coverage)
    compute_or_communication: _Coverage = field(default_factory=_Coverage)
    untimed: int = 0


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

    def __init__(self, trace: Trace, devices: Devices) -> None:
        self._trace, self._devices = trace, devices
        self._device_of_queue = [
            of_agent[agent_of_queue(process.catalogue)]
            for process, of_agent in zip(trace.processes, devices.of_agent, strict=True)
        ]
        self._uses: dict[int, _DeviceUse] = defaultdict(_DeviceUse)
        self._queues: dict[tuple[int, int], _Coverage] = defaultdict(_Coverage)
        self._untimed = Counter[tuple[int, int]]()  # by process and queue, like `_queues`
        self.gaps: list[Gap] = []
        """The longest first."""
        for streams in self._sharing_devices():
            for dispatches in _interleaved(streams):
                for device, rows in groups(dispatches["device"]):
                    self._add(device, _rows(dispatches, rows))
        for index, process in enumerate(trace.processes):
            for batch in process.batches(Untimed, ["queue"]):
                for queue, count in Counter(column(batch, "queue").tolist()).items():
                    self._untimed[index, queue] += count
                    self._uses[int(self._device_of_queue[index][queue])].untimed += count

    def _sharing_devices(self) -> list[list[tuple[int, Iterator[_Columns]]]]:
        circles: list[tuple[set[int], list[tuple[int, Iterator[_Columns]]]]] = []
        for index, process in enumerate(self._trace.processes):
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
        process = self._trace.processes[index]
        communication = Communication(process.catalogue)
        copying = copying_kernels(process.catalogue)
        names = ("start", "end", "kernel", "launch", "correlation")
        for batch in process.batches(Dispatch, [*names, "queue", *Communication.COLUMNS]):
            columns, queues = {name: column(batch, name) for name in names}, column(batch, "queue")
            for queue, rows in groups(queues):
                self._queues[index, queue].add(columns["start"][rows], columns["end"][rows])
            yield columns | {
                "device": self._device_of_queue[index][queues],
                "process": np.full(len(queues), index, np.int32),
                "communicates": communication.rows(batch),
                "copies": copying[columns["kernel"]],
            }

    def _add(self, device: int, dispatches: _Columns) -> None:
        use, starts, ends = self._uses[device], dispatches["start"], dispatches["end"]
        communicates = dispatches["communicates"]
        copies = dispatches["copies"] & ~communicates
        for coverage, rows in (
            (use.communication, communicates),
            (use.copying, copies),
            (use.compute, ~(communicates | copies)),
            (use.compute_or_communication, ~copies),
        ):
            coverage.add(starts[rows], ends[rows])
        pauses = use.anything.add(starts, ends)
        to_beat = self.gaps[-1].duration if len(self.gaps) == GAPS_KEPT else 0
        longer = np.flatnonzero(pauses > to_beat)
        for row in longer[np.argsort(-pauses[longer], kind="stable")[:GAPS_KEPT]]:
            ender = (int(dispatches[name][row]) for name in Gap._fields[3:])
            self.gaps.append(Gap(int(pauses[row]), int(starts[row]), device, *ender))
        self.gaps = sorted(self.gaps, key=lambda gap: -gap.duration)[:GAPS_KEPT]

    def agent_rows(self) -> list[Row]:
        """A row per device that ran kernels."""
        return [
            {
                "name": self._devices.name(device),
                **use.anything.figures(use.untimed),
                "compute_ns": use.compute.covered,
                "communication_ns": use.communication.covered,
                "overlap_ns": use.compute.covered
                + use.communication.covered
                - use.compute_or_communication.covered,
                "copying_ns": use.copying.covered,
            }
            for device, use in sorted(self._uses.items())
        ]

    def queue_rows(self) -> list[Row]:
        """A row per queue that ran kernels, by process, device and number."""
        rows = {}
        for index, queue in self._queues.keys() | self._untimed.keys():
            process, device = self._trace.processes[index], self._device_of_queue[index][queue]
            number = process.catalogue.queues.get(queue, Queue()).number
            rows[index, device, number, queue] = {
                "agent": self._devices.name(device),
                "queue": number,
                **identity(process),
                **self._queues[index, queue].figures(self._untimed[index, queue]),
            }
        return [rows[key] for key in sorted(rows)]
