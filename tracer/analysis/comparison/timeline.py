"""What each dispatch adds to its GPU's time."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from wavespan.analysis.coverage import Coverage
from wavespan.analysis.kernels import COPYING, with_purpose
from wavespan.analysis.recorded import watches
from wavespan.schemas.arrow import Array, column, take
from wavespan.schemas.streams.intervals import groups
from wavespan.schemas.streams.lookup import agent_of_queue
from wavespan.schemas.trace import ProcessTrace


class TimedBatch(NamedTuple):
    """A batch of dispatches, and for each: its purpose, the idle time before it, its time alone."""

    batch: pa.RecordBatch
    purposes: Array
    idle: Array
    alone: Array
    after_hole: Array  # whether dispatches are missing since the previous one on its GPU


def timed_batches(process: ProcessTrace, names: Sequence[str]) -> Iterator[TimedBatch]:
    """Without copies. Holes are looked for only if `names` has `id`."""
    agent_of, coverages = agent_of_queue(process.catalogue), defaultdict[int, Coverage](Coverage)
    watched = watches(process, np.zeros(0, bool))
    highest: Array = np.zeros(1, np.int64)
    holes, holes_seen = np.zeros(1, np.int64), Counter[int]()  # up to each dispatch; by agent
    for whole, purposes in with_purpose(process, "queue", *names):
        ids = column(whole, "id") if "id" in names else np.zeros(whole.num_rows)
        highest = np.maximum.accumulate(np.append(highest[-1], ids.astype(np.int64)))
        holes = holes[-1] + np.cumsum(np.diff(highest) > 1)
        # Whether a copy shows as a kernel depends on HIP's release, its size and the profiler.
        batch = take(whole, kept := purposes != COPYING)
        idle, alone, missed = np.zeros((3, batch.num_rows), np.int64)
        for agent, rows in groups(agent_of[column(batch, "queue")]):
            starts, ends = column(batch, "start")[rows], column(batch, "end")[rows]
            reach = np.maximum.accumulate(np.append(coverages[agent].reach, ends[:-1]))
            alone[rows] = np.maximum(ends - np.maximum(starts, reach), 0)
            idle[rows] = coverages[agent].add(starts, ends, watched.get(agent))
            counts = np.append(holes_seen[agent], holes[kept][rows])
            missed[rows], holes_seen[agent] = np.diff(counts), int(counts[-1])
        if batch.num_rows:
            yield TimedBatch(batch, purposes[kept], idle * (missed == 0), alone, missed > 0)
