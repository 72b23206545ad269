"""Kernels' grids, workgroups and LDS, which Kineto spreads over a kernel and its launch."""

from collections.abc import Iterator

import numpy as np

from wavespan.importers.formats.pytorch.events import TraceEvent
from wavespan.importers.readers.record_block import RecordBlock
from wavespan.schemas.arrow import Array
from wavespan.schemas.streams.backlog import Backlog
from wavespan.schemas.streams.keyed_table import KeyedTable
from wavespan.schemas.streams.spill import Columns, Spill

_LARGEST_WORKGROUP = 1024
_HIGHEST_SIZE = (1 << 32) - 1
_GRID, _WORKGROUP = ([f"{name}_{axis}" for axis in "xyz"] for name in ("grid", "workgroup"))


def _shapes(events: RecordBlock[TraceEvent]) -> Columns:
    shapes = {"lds": events.numbers("args.lds", _HIGHEST_SIZE)}
    for path, names in (("args.grid", _GRID), ("args.block", _WORKGROUP)):
        shapes |= zip(names, events.triples(path, _HIGHEST_SIZE), strict=True)
    return shapes


def _too_large(shapes: Columns, names: list[str]) -> Array:
    """Whether these sizes cannot be a workgroup's."""
    x, y, z = (np.minimum(shapes[name], _LARGEST_WORKGROUP + 1) for name in names)
    return np.asarray(np.maximum.reduce([x * y * z, x, y, z]) > _LARGEST_WORKGROUP)


class KernelShapes:
    """Holds one process's kernels until its launches are known, which may come later."""

    def __init__(self, spill: Spill) -> None:
        self._kernels = Backlog(spill)
        self._launches = Backlog(spill)
        self._seen_swapped = self._seen_straight = False

    def add_launches(
        self, events: RecordBlock[TraceEvent], correlations: Array, in_items: Array
    ) -> None:
        """Calls that launch one kernel. `in_items` says whose grid counts work-items."""
        flags = in_items.astype(np.uint8)
        self._launches.add(self._judged(events) | {"key": correlations, "in_items": flags})

    def add_kernels(self, events: RecordBlock[TraceEvent], dispatches: Columns) -> None:
        """Kernels, with their other columns."""
        self._kernels.add(self._judged(events) | dispatches)

    def flush(self) -> None:
        """Hold nothing in memory."""
        self._kernels.flush()
        self._launches.flush()

    @property
    def swapped(self) -> bool:
        """Whether a build wrote this that has each grid and block in the other's place."""
        return self._seen_swapped and not self._seen_straight

    def dispatches(self) -> Iterator[Columns]:
        """The kernels, with their grids in work-items. A shape that cannot be true is left out."""
        launches = KeyedTable((columns.pop("key"), columns) for columns in self._launches)
        for kernels in self._kernels:
            found, launch = launches.lookup(kernels["correlation"])
            found &= kernels["correlation"] != 0
            for name in ("lds", *_GRID, *_WORKGROUP) if launches else ():
                kernels[name] = np.where(found & (kernels[name] == 0), launch[name], kernels[name])
            yield kernels | self._in_items(kernels, found & (launch.get("in_items", 0) != 0))

    def _judged(self, events: RecordBlock[TraceEvent]) -> Columns:
        shapes = _shapes(events)
        grid, workgroup = _too_large(shapes, _GRID), _too_large(shapes, _WORKGROUP)
        self._seen_swapped |= bool((workgroup & ~grid).any())
        self._seen_straight |= bool((grid & ~workgroup).any())
        return shapes

    def _in_items(self, shapes: Columns, in_items: Array) -> Columns:
        swap = self.swapped | _too_large(shapes, _WORKGROUP)
        true = {}
        for first, second in zip(_GRID + _WORKGROUP, _WORKGROUP + _GRID, strict=True):
            true[first] = np.where(swap, shapes[second], shapes[first])
        possible = ~_too_large(true, _WORKGROUP)
        for grid, workgroup in zip(_GRID, _WORKGROUP, strict=True):
            true[workgroup] *= possible
            true[grid] *= np.where(in_items, possible, true[workgroup])
        fits = np.logical_and.reduce([true[grid] <= _HIGHEST_SIZE for grid in _GRID])
        return true | {grid: true[grid] * fits for grid in _GRID}
