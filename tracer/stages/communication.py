"""Which dispatches move data between GPUs."""

import re

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import Array, column
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.records.identity import Kernel
from wavespan.schemas.streams.lookup import by_id

# RCCL's and MSCCL's kernels, and the collectives that PyTorch, AITER and LLM servers bring along.
_COLLECTIVES = (
    r"(?<![a-z])(nccl|rccl|msccl)|cross_device_reduce|reduce_?scatter"
    r"|(?<!sm)all_?(reduce|gather|to_?all|2all)"
)
# DeepEP's and MoRI's, which take tokens to experts and back. A sender need not wait for the others.
_EXCHANGES = r"deep_ep::(\w+::)*in(tra|ter)node|(?<![a-z])Ep(Dispatch|Combine)"


def _in_function_name(words: str) -> re.Pattern[str]:
    """Before any template or function argument.

    Inductor names a fused kernel after the operators around it, which may be collectives.
    """
    return re.compile(rf"(?!triton_[a-z]+_fused)[^<(]*?({words})", re.IGNORECASE)


_COMMUNICATION = _in_function_name(f"{_COLLECTIVES}|{_EXCHANGES}")
_IN_STEP = _in_function_name(_COLLECTIVES)


class Communication:
    """Tells the dispatches that move data between GPUs from those that compute."""

    COLUMNS = ("kernel", "collective")

    def __init__(self, catalogue: Catalogue, in_step: bool = False) -> None:
        """With `in_step`, only collectives count, in which the ranks wait for each other."""
        pattern = _IN_STEP if in_step else _COMMUNICATION

        def by_name(kernel: Kernel) -> bool:
            return bool(pattern.match(kernel.name.replace("(anonymous namespace)", "")))

        self._named = by_id(catalogue.kernels, by_name, np.bool_)
        self.has_named_kernels = bool(self._named.any())

    def rows(self, batch: pa.RecordBatch) -> Array:
        """True for those that a collective launched, or that are named like one's."""
        return np.asarray(self._named[column(batch, "kernel")] | (column(batch, "collective") > 0))
