"""Which dispatches move data between GPUs."""

import re

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import Array, column
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.records.identity import Kernel
from wavespan.schemas.streams.lookup import by_id

# RCCL's and MSCCL's kernels, and the all-reduces that LLM servers bring along. It must match in
# the function's name, before any template or function argument.
_COMMUNICATION = re.compile(
    r"[^<(]*?((?<![a-z])(nccl|rccl|msccl)|cross_device_reduce|allreduce)", re.IGNORECASE
)


class Communication:
    """Tells the dispatches that move data between GPUs from those that compute."""

    COLUMNS = ("kernel", "collective")

    def __init__(self, catalogue: Catalogue) -> None:
        def by_name(kernel: Kernel) -> bool:
            return bool(_COMMUNICATION.match(kernel.name.replace("(anonymous namespace)", "")))

        self._named = by_id(catalogue.kernels, by_name, np.bool_)
        self.has_named_kernels = bool(self._named.any())

    def rows(self, batch: pa.RecordBatch) -> Array:
        """True for those that a collective launched, or that are named like one's."""
        return np.asarray(self._named[column(batch, "kernel")] | (column(batch, "collective") > 0))
