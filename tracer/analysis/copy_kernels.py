"""Sets aside the dispatches that copy or fill, so that `Copies` need not read the others."""

import numpy as np

from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.records.gpu import Direction
from wavespan.schemas.streams.backlog import Backlog
from wavespan.schemas.streams.spill import Columns, Spill
from wavespan.stages.copying import copying_kernels, filling_kernels


class CopyKernels:
    """One process's. `columns` are those that `add` needs, besides those of all work."""

    def __init__(self, catalogue: Catalogue, spill: Spill) -> None:
        self._copying, self._filling = copying_kernels(catalogue), filling_kernels(catalogue)
        self.columns = ("direction", "call_bytes") if self._copying.any() else ()
        self.every = Backlog(spill)  # `direction` and the duration `ns`
        self.sized = Backlog(spill)  # those of known size, with `correlation` and `bytes` too

    def add(self, batch: Columns) -> None:
        if not self.columns:
            return
        own = np.flatnonzero(self._copying.take(kernels := batch["kernel"]))
        fills, stated = self._filling.take(kernels[own]), batch["direction"][own]
        # A kernel of the other sort does something else on the call's behalf.
        fits = (stated == Direction.UNKNOWN) | (fills == (stated == Direction.FILL))
        directions = np.where(fills, np.uint8(Direction.FILL), stated * fits)
        rows = {"direction": directions, "ns": (batch["end"] - batch["start"])[own]}
        sizes = batch["call_bytes"][own]
        sized = np.flatnonzero((sizes > 0) & fits)
        calls = {"correlation": batch["correlation"][own[sized]], "bytes": sizes[sized]}
        self.every.add(rows)
        self.sized.add({name: values[sized] for name, values in rows.items()} | calls)

    def flush(self) -> None:
        """Hold nothing in memory."""
        self.every.flush()
        self.sized.flush()
