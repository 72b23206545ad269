"""When a process's kernels were being recorded. At other times, its GPUs may have been busy."""

from collections import defaultdict

import numpy as np

from wavespan.schemas.arrow import Array, column
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.pauses import Unrecorded
from wavespan.schemas.streams.intervals import Intervals, groups
from wavespan.schemas.streams.keyed_table import KeyedTable
from wavespan.schemas.streams.lookup import agent_of_queue
from wavespan.schemas.trace import ProcessTrace


def _hulls(stretches: Array, starts: Array, ends: Array) -> Array:
    """Three rows: each stretch, its first start and its last end. The spans come by start."""
    distinct, firsts, places = np.unique(stretches, return_index=True, return_inverse=True)
    lasts = np.zeros(len(distinct), np.int64)
    np.maximum.at(lasts, places, ends)
    return np.array([distinct, starts[firsts], lasts])


def _between_pauses(process: ProcessTrace) -> dict[int, Intervals]:
    """A kernel belongs to the stretch of its launch: it may well run after the next pause."""
    resumptions = KeyedTable(
        (column(batch, "end"), {"time": column(batch, "end")})
        for batch in process.batches(Unrecorded, ["end"])
    )
    agent_of = agent_of_queue(process.catalogue)
    spans: dict[int, list[Array]] = defaultdict(list)
    for batch in process.batches(Dispatch, ["start", "end", "launch", "queue"]):
        starts, ends, launches = (column(batch, name) for name in ("start", "end", "launch"))
        _, latest = resumptions.lookup(np.where(launches > 0, launches, starts), exact=False)
        for agent, own in groups(agent_of[column(batch, "queue")]):
            spans[agent].append(_hulls(latest["time"][own], starts[own], ends[own]))
    hulls = {agent: _hulls(*np.hstack(parts)) for agent, parts in spans.items()}
    return {
        agent: Intervals.union([(firsts, lasts)]) for agent, (_, firsts, lasts) in hulls.items()
    }


def recorded_stretches(process: ProcessTrace) -> dict[int, Intervals]:
    """For each agent that ran its kernels, the stretches in which none went unrecorded."""
    if Dispatch not in process.events or not process.window:
        return {}
    if Unrecorded in process.events:
        return _between_pauses(process)
    whole = Intervals(*np.array([process.window]).T)
    return dict.fromkeys(agent_of_queue(process.catalogue).tolist(), whole)
