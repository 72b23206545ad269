"""Counts the PC samples of kernels that are read while they are recorded.

A long kernel's samples are stored before its own row, and a short one's after it.
"""

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import Array, column
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.sampling import PcSample, StallReason
from wavespan.schemas.trace import ProcessTrace
from wavespan.stages.derive.attributes import count_stalls, with_stall_counts

# The collector flushes samples every 100 ms, and waits up to 500 ms to learn whose they are.
LATEST_SAMPLE_NS = 700_000_000
_MOST_DISPATCHES = 1 << 18  # that have samples and no row yet; the highest ids are kept


def is_sampled(catalogue: Catalogue) -> bool:
    """Whether the collector samples any of the process's GPUs."""
    return any(key.startswith("pc_sampling.") for key in catalogue.properties)


class SampleTally:
    """One process's samples by dispatch, from when they are read until the dispatch is given."""

    def __init__(self, is_resumed: bool) -> None:
        """A resumed reader has missed the earlier samples of the kernels that were running."""
        self._ids: Array = np.zeros(0, np.uint64)
        self._counts: Array = np.zeros((0, len(StallReason)), np.int32)
        self._whole_from = None if is_resumed else 0
        self.reach = 0  # the time of the latest sample

    def add(self, process: ProcessTrace) -> None:
        """Take in the samples of a stretch."""
        for samples in process.batches(PcSample, ["start", "dispatch", "stall_reason"]):
            times, owners = column(samples, "start"), column(samples, "dispatch")
            self.reach = max(self.reach, int(times[-1]))
            if self._whole_from is None:
                self._whole_from = int(times[0])
            ids = np.union1d(self._ids, owners[owners > 0])
            counts = np.zeros((len(ids), len(StallReason)), np.int32)
            counts[ids.searchsorted(self._ids)] = self._counts
            count_stalls(counts, ids.searchsorted(owners[owners > 0]), samples, owners > 0)
            self._ids, self._counts = ids[-_MOST_DISPATCHES:], counts[-_MOST_DISPATCHES:]

    def spend(self, process: ProcessTrace, is_whole: bool) -> ProcessTrace:
        """The stretch with counts on its dispatches; with none, if samples may be yet to come."""
        ids, counts, whole_from = self._ids, self._counts, self._whole_from
        for batch in process.batches(Dispatch, ["id"]):
            waiting = ~np.isin(self._ids, column(batch, "id"))
            self._ids, self._counts = self._ids[waiting], self._counts[waiting]

        def counts_of(batch: pa.RecordBatch) -> Array:
            wanted = column(batch, "id")
            rows = ids.searchsorted(wanted).clip(max=len(ids) - 1)
            is_known = (ids[rows] == wanted) & (column(batch, "start") >= whole_from)
            return np.asarray(counts[rows].astype(np.int64) * is_known[:, None])

        return with_stall_counts(process, counts_of) if is_whole and len(ids) else process
