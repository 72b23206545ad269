"""Which tracks a process has, what they are called, and their order."""

import enum
import functools
from collections.abc import Collection, Container

from wavespan.exporters.presentation import labels
from wavespan.exporters.presentation.counters import (
    BYTES_IN,
    counter_meaning,
    counter_name,
    leading_counters,
)
from wavespan.exporters.presentation.metrics import sensor_of
from wavespan.exporters.presentation.outline import GpuOutline, ProcessOutline
from wavespan.exporters.presentation.spans import clean
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.fields import Track
from wavespan.schemas.records.driver import KfdEventType, Metric
from wavespan.schemas.records.gpu import Direction
from wavespan.schemas.records.identity import Agent, Device, Queue, Stream, Thread

from .identities import TaskIds
from .tracks import TrackTree

_SECTION_SIZE = 1 << 24


class _TrackGroup(enum.IntEnum):
    """An agent's tracks, from the top."""

    RANGES = 0
    STREAMS = 1
    QUEUES = 2
    COPIES = 3
    SCRATCH = 4
    DRIVER = 5
    OTHER = 6  # a declared track whose name is none of these
    MEMORY = 7
    TELEMETRY = 8
    COUNTERS = 9
    SAMPLED_COUNTERS = 10

    def rank(self, number: int = 0) -> int:
        return self * _SECTION_SIZE + min(number, _SECTION_SIZE - 1)


_DRIVER_TRACKS: dict[int, tuple[int, str]] = {
    KfdEventType.PAGE_MIGRATION: (0, "Page migrations"),
    KfdEventType.UNMAP: (0, "Page migrations"),
    KfdEventType.PAGE_FAULT: (1, "Page faults"),
    KfdEventType.QUEUE_EVICTION: (2, "Evictions"),
    KfdEventType.QUEUE_RESCHEDULED: (2, "Evictions"),
}
_OTHER_DRIVER_TRACK = (3, "Driver events")
_CEILINGS = (Metric.VRAM_TOTAL, Metric.GTT_TOTAL, Metric.POWER_CAP)  # solid bars, so they go last


def _shown(name: str, task: int) -> str:
    """What the UI calls a process or a thread."""
    return f"{name.rpartition('/')[2] if name.startswith('/') else name} {task}"


def _describe(agent: Agent, process: str) -> str:
    facts = {
        "Process": process,
        "Product": agent.product,
        "Target": agent.gfx,
        "PCI address": agent.pci,
        "UUID": agent.uuid,
        "Compute units": agent.compute_units,
        "Wave size": agent.wave_size,
    }
    return clean("; ".join(f"{key}: {value}" for key, value in facts.items() if value))


def _or_zero(about: str) -> str:
    return f"{about}. The track is 0 where nothing was measured.".lstrip(". ")


class ProcessTracks:
    """One process's tracks. Each method gives a track's uuid, and declares it on first use."""

    def __init__(
        self, tree: TrackTree, ids: TaskIds, catalogue: Catalogue, pid: int, name: str, place: int
    ) -> None:
        self.pid = pid
        self._tree = tree
        self._ids = ids
        self._catalogue = catalogue
        self._threads: dict[int, int] = {}
        self._sample_threads: dict[int, tuple[int, int]] = {}
        self._shown_name = _shown(name, pid)
        self._namesakes: list[int] = []  # threads that the UI shows under the process's name
        self._kernel_tracks: dict[int, set[int]] = {}  # by agent
        self._gpus: dict[int, int] = {}  # the tracks of those agents
        self.process = tree.declare(
            process={"pid": pid, "process_name": name}, sibling_order_rank=place
        )

    @property
    def working_agents(self) -> Collection[int]:
        """Those that have a queue or a stream so far."""
        return self._kernel_tracks.keys()

    def outline(self, shown: Container[int]) -> ProcessOutline:
        """The process, and those of its tracks of kernels that are shown."""
        name_of, rank_of = self._tree.name_of, self._tree.rank_of
        queues = {
            self._gpus[agent]: kept
            for agent, tracks in self._kernel_tracks.items()
            if (kept := [track for track in tracks if track in shown])
        }
        gpus = [
            GpuOutline(name_of(gpu), sorted(map(name_of, queues[gpu])))
            for gpu in sorted(queues, key=rank_of)
        ]
        return ProcessOutline(
            self._shown_name, any(each in shown for each in self._namesakes), gpus
        )

    def thread(self, tid: int) -> int:
        """A host thread."""
        if tid not in self._threads:
            is_main = tid != 0 and tid == self._catalogue.process.pid
            shown = self.pid if is_main else self._ids.claim(tid)
            name = labels.thread_label(self._catalogue.threads.get(tid) or Thread())
            if tid not in (0, shown):
                name += f" (tid {tid})"
            self._threads[tid] = self._tree.thread(self.pid, shown, name)
            if shown == self.pid and _shown(name, shown) == self._shown_name:
                self._namesakes.append(self._threads[tid])
        return self._threads[tid]

    def declared(self, track: Track, owner: int) -> int:
        """The track that a kind's declaration asks for, of one thread, queue or agent."""
        parent = {"thread": self.thread, "queue": self.queue, "agent": self.agent}[track.of](owner)
        if not track.name:
            return parent
        section = _TrackGroup.__members__.get(track.name.upper(), _TrackGroup.OTHER)
        return self._tree.child(parent, labels.sentence(track.name), section.rank())

    def free_ranges(self, tid: int) -> int:
        """Ranges that a thread began, and that need not nest."""
        return self._tree.child(self.thread(tid), "Ranges", 0)

    def python_frames(self, tid: int) -> int:
        """A thread's Python stack. It can fill a screen, and only a group can be collapsed."""
        return self._tree.child(self._tree.child(self.thread(tid), "Python", 0), "Frames", 0)

    def agent(self, index: int) -> int:
        """An agent, whose own row shows when it was busy. Those without kernels go last."""
        agent = self._catalogue.agents.get(index)
        if agent and agent.device == Device.CPU:
            return self._tree.child(self.process, labels.agent_name(agent), 0, index)
        # A process sorts its children by name, so one plain track holds the GPUs.
        gpus = self._tree.child(self.process, "GPUs", 0)
        section = 0 if index in self._kernel_tracks else 2 * _SECTION_SIZE
        if agent is None:
            return self._tree.child(gpus, "Unknown GPU", section + _SECTION_SIZE)
        rank = section + min(agent.index, _SECTION_SIZE - 1)
        text = _describe(agent, self._shown_name)
        return self._tree.child(gpus, labels.agent_label(agent), rank, index, description=text)

    def queue(self, index: int) -> int:
        """A hardware queue."""
        queue = self._queue(index)
        name = labels.queue_label(queue) if index else "Unknown queue"
        rank = _TrackGroup.QUEUES.rank(queue.number)
        return self._kernel_track(queue.agent, name, rank, (Queue, index))

    def stream(self, agent: int, index: int) -> int:
        """What one HIP stream did on one agent."""
        stream = self._catalogue.streams.get(index, Stream())
        name, rank = labels.stream_label(stream), _TrackGroup.STREAMS.rank(stream.number)
        return self._kernel_track(agent, name, rank, (Stream, index))

    def stream_or_queue(self, stream: int, queue: int) -> int:
        """The stream of a kernel, or its queue if it has none."""
        return self.stream(self._queue(queue).agent, stream) if stream else self.queue(queue)

    def backlog(self, track: int) -> int:
        """The unfinished kernels that are too many for their queue's or stream's own track."""
        return self._tree.child(track, "Later unfinished kernels", 0)

    def aside(self, track: int) -> int:
        """A lane of `track` for instants that are not spans."""
        return self._tree.aside(track)

    def copies(self, agent: int, direction: int) -> int:
        """An agent's copies in one direction."""
        words = labels.choice_label(Direction, direction).replace("_", " ")
        name = {"unknown": "Copies", "fill": "Fills"}.get(words, f"Copies, {words}")
        return self._tree.child(self.agent(agent), name, _TrackGroup.COPIES.rank(direction))

    def driver_events(self, agent: int, event: int) -> int:
        """One sort of the driver's events."""
        number, name = _DRIVER_TRACKS.get(event, _OTHER_DRIVER_TRACK)
        parent = self.agent(agent) if agent else self.process
        return self._tree.child(parent, name, _TrackGroup.DRIVER.rank(number))

    def memory_in_use(self, agent: int) -> int:
        """Bytes that the process holds on an agent."""
        rank = _TrackGroup.MEMORY.rank(0)
        return self._tree.counter(self.agent(agent), "Memory in use", rank, "bytes")

    def scratch_in_use(self, agent: int) -> int:
        """Bytes of scratch memory on an agent."""
        rank = _TrackGroup.MEMORY.rank(1)
        return self._tree.counter(self.agent(agent), "Scratch in use", rank, "bytes")

    def telemetry(self, agent: int, metric: int) -> int:
        """One of an agent's sensors."""
        group = self._tree.child(self.agent(agent), "Telemetry", _TrackGroup.TELEMETRY.rank())
        reading = sensor_of(metric)
        rank = metric + _SECTION_SIZE * (metric in _CEILINGS)
        return self._tree.counter(group, reading.name, rank, reading.unit)

    def hardware_counter(self, agent: int, name: int) -> int:
        """A hardware counter or metric that was read for each dispatch."""
        group = self._tree.child(self.agent(agent), "Counters", _TrackGroup.COUNTERS.rank())
        text = counter_name(self._catalogue, name)
        unit, about, _ = counter_meaning(text)
        rank = self._leading_counters.get(text, _SECTION_SIZE + name)
        return self._tree.counter(group, text, rank, unit, about)

    def sampled(self, agent: int) -> int:
        """The group of a GPU's sampled counters."""
        rank = _TrackGroup.SAMPLED_COUNTERS.rank()
        return self._tree.child(self.agent(agent), "Sampled counters", rank)

    def missing_values(self, agent: int) -> int:
        """Which of the tracks below it are 0 only because they have no value."""
        return self._tree.child(self.sampled(agent), "No value for", -1)

    def sampled_counter(self, agent: int, name: str, place: int) -> int:
        """A sampled ratio, or the rate of what adds up."""
        unit, about, adds_up = counter_meaning(name)
        if adds_up:
            name, unit = f"{name}/s", f"{'B' if unit in BYTES_IN else unit}/s"
        return self._tree.counter(self.sampled(agent), name, place, unit, _or_zero(about))

    def sampled_amount(self, agent: int, name: str, place: int | None) -> int:
        """What a counter or metric gained in each interval. The group starts collapsed."""
        group = self._tree.child(self.sampled(agent), "Amounts in each interval", _SECTION_SIZE)
        unit, about, _ = counter_meaning(name)
        rank = _SECTION_SIZE if place is None else place
        return self._tree.counter(group, name, rank, unit, _or_zero(about))

    def sample_thread(self, index: int) -> tuple[int, int]:
        """The uuid and the id of a made-up thread, since only threads can have samples."""
        if index not in self._sample_threads:
            agent = self._catalogue.agents.get(index)
            name = f"{labels.agent_name(agent) if agent else 'GPU'} PC samples"
            tid = self._ids.claim()
            self._sample_threads[index] = self._tree.thread(self.pid, tid, name), tid
        return self._sample_threads[index]

    def losses(self) -> int:
        """What was dropped or repaired."""
        return self._tree.child(self.process, "Losses", 0)

    @functools.cached_property
    def _leading_counters(self) -> dict[str, int]:
        return leading_counters(self._catalogue)

    def _kernel_track(self, agent: int, name: str, rank: int, key: object) -> int:
        tracks = self._kernel_tracks.setdefault(agent, set())
        if agent not in self._gpus:
            self._gpus[agent] = self.agent(agent)
        track = self._tree.child(self._gpus[agent], name, rank, key)
        tracks.add(track)
        return track

    def _queue(self, index: int) -> Queue:
        return self._catalogue.queues.get(index, Queue())
