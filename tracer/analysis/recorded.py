"""When a process's kernels were being recorded. At other times, its GPUs may have been busy."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wavespan.schemas import losses
from wavespan.schemas.arrow import Array, column
from wavespan.schemas.catalogue import SERIALISED
from wavespan.schemas.records.gpu import Copy, CounterValue, Dispatch
from wavespan.schemas.records.pauses import Unrecorded
from wavespan.schemas.streams.intervals import Intervals, groups
from wavespan.schemas.streams.keyed_table import KeyedTable
from wavespan.schemas.streams.lookup import agent_of_queue
from wavespan.schemas.trace import ProcessTrace

DROP_KERNELS = (
    *(losses.BUFFER_FULL, losses.CAPTURE_STALLED, losses.CAPTURE_UNWRITABLE, losses.DISK_FULL),
    *(losses.FILE_SIZE_LIMIT, losses.NO_ADDRESS_SPACE, losses.NO_DESCRIPTOR),
    *(losses.DISPATCH_NOT_TIMED, losses.PACKET_NOT_TRACED),
)
# A loss has only its first and last time, and a shortage lasts at least a sweep or two.
_SHORTEST_HOLE_NS = 10_000_000


class Watch(NamedTuple):
    """When a GPU's kernels were being recorded, and when some were being dropped."""

    recorded: Intervals
    lossy: Intervals

    @classmethod
    def of_all(cls, watches: Sequence["Watch"]) -> "Watch":
        """Of a GPU that several processes share."""
        if len(watches) == 1:
            return watches[0]
        return cls(*map(Intervals.union, zip(*watches, strict=True)))

    @property
    def is_whole(self) -> bool:
        """Whether no kernel is missing between the first and the last."""
        return len(self.recorded.starts) <= 1 and not len(self.lossy.starts)

    def known(self, firsts: Array, lengths: Array) -> Array:
        """The lengths of these gaps between kernels, with 0 where kernels may be missing."""
        if self.is_whole:
            return lengths
        lasts = firsts + lengths
        if len(self.recorded.starts) > 1:
            begun = np.searchsorted(self.recorded.starts, firsts, "right")
            lengths = lengths * (begun > np.searchsorted(self.recorded.ends, lasts, "left"))
        if self.lossy.window:
            lengths = lengths * ~(self.lossy.touch(firsts, lasts) & (lengths >= _SHORTEST_HOLE_NS))
        return lengths


def _hulls(stretches: Array, starts: Array, ends: Array) -> Array:
    """Three rows: each stretch, its first start and its last end. The spans come in any order."""
    distinct, places = np.unique(stretches, return_inverse=True)
    firsts, lasts = np.full(len(distinct), starts.max()), np.zeros(len(distinct), np.int64)
    np.minimum.at(firsts, places, starts)
    np.maximum.at(lasts, places, ends)
    return np.array([distinct, firsts, lasts])


def _between_pauses(process: ProcessTrace) -> dict[int, Intervals]:
    """Work belongs to the stretch of its launch: it may well run after the next pause."""
    resumptions = KeyedTable(
        (column(batch, "end"), {"time": column(batch, "end")})
        for batch in process.batches(Unrecorded, ["end"])
    )
    agent_of = agent_of_queue(process.catalogue)
    spans: dict[int, list[Array]] = defaultdict(list)
    for kind, place in ((Dispatch, "queue"), (Copy, "agent")):
        for batch in process.batches(kind, ["start", "end", "launch", place]):
            starts, ends, launches = (column(batch, name) for name in ("start", "end", "launch"))
            _, latest = resumptions.lookup(np.where(launches > 0, launches, starts), exact=False)
            places = column(batch, place)
            for agent, own in groups(agent_of[places] if kind is Dispatch else places):
                spans[agent].append(_hulls(latest["time"][own], starts[own], ends[own]))
    hulls = {agent: _hulls(*np.hstack(parts)) for agent, parts in spans.items()}
    return {
        agent: Intervals.union([(firsts, lasts)]) for agent, (_, firsts, lasts) in hulls.items()
    }


def _recorded_stretches(process: ProcessTrace, copying: Array) -> dict[int, Intervals]:
    if Dispatch not in process.events or not process.window:
        return {}
    if Unrecorded in process.events:
        return _between_pauses(process)
    whole = Intervals(*np.array([process.window]).T)
    agents = agent_of_queue(process.catalogue).tolist() + copying.nonzero()[0].tolist()
    return dict.fromkeys(agents, whole)


def is_serialised(process: ProcessTrace) -> bool:
    """To count for each dispatch, a profiler runs them singly and pauses. Sampling does neither."""
    return CounterValue in process.events or SERIALISED in process.catalogue.properties


def drops_kernels(process: ProcessTrace) -> bool:
    """Whether it has a loss that leaves kernels out."""
    return any(loss.reason in DROP_KERNELS for loss in process.catalogue.losses.values())


def dropped_between_kernels(process: ProcessTrace) -> int:
    """How many records, which may be kernels, were lost between its first kernel and its last."""
    kept = process.events[Dispatch].window if Dispatch in process.events else None
    return sum(
        loss.count
        for loss in process.catalogue.losses.values()
        if kept and loss.reason in DROP_KERNELS and loss.start < kept.last and loss.end > kept.first
    )


def watches(process: ProcessTrace, copying: Array) -> dict[int, Watch]:
    """For each agent that ran its kernels or, as `copying` says by agent id, its copies."""
    spans = [
        (np.array([loss.start]), np.array([loss.end]))
        for loss in process.catalogue.losses.values()
        if loss.reason in DROP_KERNELS and loss.start
    ]
    lossy = Intervals.union(spans) if spans else Intervals.empty()
    stretches = _recorded_stretches(process, copying)
    return {agent: Watch(each, lossy) for agent, each in stretches.items()}
