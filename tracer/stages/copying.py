"""Which dispatches are HIP's way to copy or fill memory."""

from wavespan.schemas.arrow import Array
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.streams.lookup import by_id

# HIP's other built-in kernels wait, write one word or prepare a launch.
_COPY, _FILL = "__amd_rocclr_copy", "__amd_rocclr_fill"


def is_copying(name: str) -> bool:
    """Whether a kernel of this name copies or fills."""
    return name.startswith((_COPY, _FILL))


def copying_kernels(catalogue: Catalogue) -> Array:
    """For each kernel id, whether it copies or fills."""
    return by_id(catalogue.kernels, lambda kernel: is_copying(kernel.name or kernel.symbol), bool)


def filling_kernels(catalogue: Catalogue) -> Array:
    """For each kernel id, whether it fills."""
    return by_id(catalogue.kernels, lambda k: (k.name or k.symbol).startswith(_FILL), bool)
