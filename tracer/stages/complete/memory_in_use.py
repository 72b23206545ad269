"""Works out how much memory an imported process holds. Profilers record a free without its size."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import column, with_column
from wavespan.schemas.records.memory import Allocation, MemoryOperation, Scratch
from wavespan.schemas.streams.rewrite import rewritten
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import ProcessTrace

_TAKING = {MemoryOperation.ALLOCATE, MemoryOperation.VIRTUAL_ALLOCATE}
_VIRTUAL = [MemoryOperation.VIRTUAL_ALLOCATE, MemoryOperation.VIRTUAL_FREE]
_ALTERNATE_POOL = 2  # in a scratch record's flags
_LARGEST_BLOCK = 1 << 48  # bytes: the whole address space
_UNKNOWN = -1


def _addresses(batch: pa.RecordBatch) -> Iterable[Hashable]:
    virtual = np.isin(column(batch, "operation"), _VIRTUAL)
    return zip(virtual.tolist(), column(batch, "address").tolist(), strict=True)


def _scratch_pools(batch: pa.RecordBatch) -> Iterable[Hashable]:
    pools = column(batch, "flags") & _ALTERNATE_POOL
    return zip(column(batch, "queue").tolist(), pools.tolist(), strict=True)


class _LiveBlocks:
    """Follows the live blocks, which are all that it holds in memory."""

    def __init__(self, blocks_of: Callable[[pa.RecordBatch], Iterable[Hashable]]) -> None:
        self._blocks_of = blocks_of
        self._live: dict[Hashable, tuple[int, int]] = {}  # agent and bytes
        self._held: Counter[int] = Counter()

    def _enter(self, block: Hashable, operation: int, agent: int, size: int) -> tuple[int, ...]:
        """The record's agent, bytes and `in_use`."""
        if operation == MemoryOperation.UNKNOWN:
            return agent, size, _UNKNOWN
        # A new block also ends the one in its place: scratch memory grows that way.
        released = self._live.pop(block, None)
        if released:
            self._held[released[0]] -= released[1]
        if operation not in _TAKING:
            return (*released, self._held[released[0]]) if released else (agent, size, _UNKNOWN)
        if not 0 < size < _LARGEST_BLOCK:
            return agent, size, _UNKNOWN
        self._live[block] = agent, size
        self._held[agent] += size
        return agent, size, self._held[agent]

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        given = (column(batch, name).tolist() for name in ("operation", "agent", "bytes"))
        agents, sizes, in_use = zip(*map(self._enter, self._blocks_of(batch), *given), strict=True)
        batch = with_column(batch, "agent", np.array(agents, np.uint32))
        batch = with_column(batch, "bytes", np.array(sizes, np.uint64))
        return with_column(batch, "in_use", np.array(in_use, np.int64))


def with_memory_in_use(process: ProcessTrace, spill: Spill) -> ProcessTrace:
    """Fill `in_use`, and give each free the agent and size of what it frees."""
    process = rewritten(process, Allocation, _LiveBlocks(_addresses), spill)
    return rewritten(process, Scratch, _LiveBlocks(_scratch_pools), spill)
