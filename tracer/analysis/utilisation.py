"""When each GPU and queue was busy and with what, and the stretches in which a GPU was not."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from wavespan.analysis.base import ProcessReader, Survey
from wavespan.analysis.columns import Column
from wavespan.analysis.copy_kernels import CopyKernels
from wavespan.analysis.coverage import Coverage
from wavespan.analysis.devices import Devices
from wavespan.analysis.gpu_use import GpuUse
from wavespan.analysis.idleness import Idleness, sorts_of
from wavespan.analysis.kernels import purposes_of
from wavespan.analysis.recorded import Watch, watches
from wavespan.analysis.spans import Stream, interleaved
from wavespan.schemas.arrow import Array, column
from wavespan.schemas.records.gpu import Copy, Dispatch, Untimed
from wavespan.schemas.records.identity import Device
from wavespan.schemas.streams.backlog import rows_of
from wavespan.schemas.streams.intervals import groups
from wavespan.schemas.streams.keyed_table import Columns
from wavespan.schemas.streams.lookup import agent_of_queue, by_id
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import ProcessTrace
from wavespan.stages.classes import KernelClasses

GAPS_KEPT = 10
USE = (
    Column("Kernels", "dispatches", "count", spare=1),
    Column("Busy", "busy_ns", "duration"),
    Column("Idle", "idle_ns", "duration"),
    Column("Busy %", "busy_share", "share"),
)
_COPY_RECORD = 255  # the purpose of a copy or fill that is no kernel
_SPAN = ("start", "end", "launch", "correlation")


def _copying_gpus(process: ProcessTrace) -> Array:
    """For each agent id, whether it is a GPU with copies that are no kernels."""
    gpus = by_id(process.catalogue.agents, lambda agent: agent.device == Device.GPU, bool)
    copying = np.zeros(len(gpus), bool)
    for batch in process.batches(Copy, ["agent"]):
        copying[column(batch, "agent")] = True
    return np.asarray(gpus & copying)


class Utilisation(ProcessReader):
    """Reads a trace's dispatches once. Processes that share a GPU are read side by side."""

    in_step = True

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self._processes, self._devices = survey.trace.processes, survey.of(Devices)
        of_agents = [self._devices.of_agents(each) for each in self._processes]
        self._device_of_queue = [
            devices[agent_of_queue(each.catalogue)].astype(np.int32)
            for each, devices in zip(self._processes, of_agents, strict=True)
        ]
        self._copying = [_copying_gpus(each) for each in self._processes]
        self._watches = list(map(watches, self._processes, self._copying))
        self._watched: dict[int, list[Watch]] = defaultdict(list)
        self._with_copies: set[int] = set()
        for devices, by_agent, copying in zip(of_agents, self._watches, self._copying, strict=True):
            self._with_copies.update(devices[copying].tolist())
            for agent, watch in by_agent.items():
                self._watched[int(devices[agent])].append(watch)
        self._spill = Spill()
        self.copy_kernels = {id(p): CopyKernels(p.catalogue, self._spill) for p in self._processes}
        self.uses: dict[int, GpuUse] = {}  # by device
        self.queues: dict[tuple[int, int], Coverage] = defaultdict(Coverage)  # by process and id
        self.gaps: list[Columns] = []  # between kernels, one row each, the longest first
        self.idleness = Idleness(self._processes, self._devices)
        self.finished = 0  # how many of the first processes have been read, and all that they share
        self._added = 0
        # Where no kernel was recorded, the time between copies is not known to be idle.
        has_kernels = any(Dispatch in each.events for each in self._processes)
        self._circles = self._sharing_devices() if has_kernels else {}
        self._unread = {index for indices, _ in self._circles.values() for index in indices}

    def add(self, process: ProcessTrace) -> None:
        """A process is read along with the last that shares a GPU with it."""
        indices, streams = self._circles.pop(index := self._added, ([], []))
        for work in interleaved(streams):
            for device, rows in groups(work["device"]):
                self._add(device, rows_of(work, rows))
        for batch in process.batches(Untimed, ["queue"]):
            for queue, count in Counter(column(batch, "queue").tolist()).items():
                self.queues[index, queue].untimed += count
                self._use(int(self._device_of_queue[index][queue])).kernels.untimed += count
        self._unread.difference_update(indices)
        self._added += 1
        while self.finished < self._added and self.finished not in self._unread:
            self.finished += 1

    def recorded_ns(self, device: int) -> int:
        """For how long a device's kernels were being recorded, whether or not it ran any."""
        if not (watched := self._watched.get(device)):
            return 0
        return Watch.of_all(watched).recorded.length

    def _use(self, device: int) -> GpuUse:
        if device not in self.uses:
            watch = Watch.of_all(parts) if (parts := self._watched.get(device)) else None
            self.uses[device] = GpuUse(watch, device in self._with_copies, self._spill)
        return self.uses[device]

    def _sharing_devices(self) -> dict[int, tuple[list[int], list[Stream]]]:
        """The processes that are read side by side, and their streams, by the last of them."""
        circles: dict[int, tuple[list[int], list[Stream]]] = {}
        last_on: dict[int, int] = {}  # the circle of each device
        devices_of: dict[int, set[int]] = {}
        for index, process in enumerate(self._processes):
            used, indices, streams = set[int](), [index], list[Stream]()
            copying = self._devices.of_agents(process)[self._copying[index]]
            for kind, devices, read in (
                (Dispatch, self._device_of_queue[index], self._dispatches),
                (Copy, copying, self._copies),
            ):
                if len(devices) and (events := process.events.get(kind)) and events.window:
                    used.update(devices.tolist())
                    streams.append((events.window.first, read(index)))
            for last in sorted({last_on[device] for device in used & last_on.keys()}):
                others, theirs = circles.pop(last)
                used, indices, streams = (
                    used | devices_of.pop(last),
                    others + indices,
                    theirs + streams,
                )
            circles[index], devices_of[index] = (indices, streams), used
            last_on |= dict.fromkeys(used, index)
        return circles

    def _dispatches(self, index: int) -> Iterator[Columns]:
        """One process's dispatches. Its queues and its copying are seen to on the way."""
        process = self._processes[index]
        agent_of, copies = agent_of_queue(process.catalogue), self.copy_kernels[id(process)]
        classes, kept = KernelClasses(process.catalogue), (*_SPAN, "kernel", "collective")
        for batch in process.columns(Dispatch, [*kept, "queue", *copies.columns]):
            columns = {name: batch[name] for name in kept}
            copies.add(batch)
            for queue, rows in groups(queues := batch["queue"]):
                watch = self._watches[index].get(int(agent_of[queue]))
                spans = columns["start"][rows], columns["end"][rows]
                self.queues[index, queue].add(*spans, watch)
            yield columns | {
                "device": self._device_of_queue[index].take(queues),
                "process": np.full(len(queues), index, np.int32),
                "purpose": purposes_of(classes, batch["kernel"], batch["collective"]),
            }
        copies.flush()

    def _copies(self, index: int) -> Iterator[Columns]:
        process = self._processes[index]
        for batch in process.batches(Copy, [*_SPAN, "agent"]):
            agents = column(batch, "agent")
            if count := len(rows := np.flatnonzero(self._copying[index][agents])):
                yield {name: column(batch, name)[rows] for name in _SPAN} | {
                    "kernel": np.zeros(count, np.uint32),
                    "collective": np.zeros(count, np.uint64),
                    "device": self._devices.of_agents(process)[agents[rows]],
                    "process": np.full(count, index, np.int32),
                    "purpose": np.full(count, _COPY_RECORD, np.uint8),
                }

    def _add(self, device: int, work: Columns) -> None:
        use = self._use(device)
        gaps = between_kernels = use.gaps(use.work, dispatches := work)
        if use.work is not use.kernels:
            dispatches = rows_of(work, np.flatnonzero(work["purpose"] != _COPY_RECORD))
        if len(dispatches["start"]):
            if use.work is not use.kernels:
                between_kernels = use.gaps(use.kernels, dispatches)
            use.add_by_purpose(dispatches)
            self._keep_longest(between_kernels, dispatches)
        began = use.not_copying.first if use.not_copying.spans else use.work.reach
        starting_up = int(gaps["end"].searchsorted(began, "right"))
        gaps["sort"] = sorts_of(gaps["end"] - gaps["start"], starting_up)
        for index, rows in groups(work["process"]):
            self.idleness.add(device, index, rows_of(gaps, rows))

    def _keep_longest(self, gaps: Columns, dispatches: Columns) -> None:
        def length(gap: Columns) -> int:
            return int(gap["end"][0] - gap["start"][0])

        pauses = gaps["end"] - gaps["start"]
        to_beat = length(self.gaps[-1]) if len(self.gaps) == GAPS_KEPT else 0
        if not len(longer := (pauses > to_beat).nonzero()[0]):
            return
        for row in longer[np.argsort(-pauses[longer], kind="stable")[:GAPS_KEPT]]:
            self.gaps.append(rows_of(dispatches | gaps, np.array([row])))
        self.gaps = sorted(self.gaps, key=length, reverse=True)[:GAPS_KEPT]
