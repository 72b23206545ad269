"""Which dispatches copy or fill memory."""

from wavespan.schemas.arrow import Array
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.streams.lookup import by_id, per_kernel_list
from wavespan.stages.class_rules import COPY_CLASS
from wavespan.stages.classes import KernelClasses

_FILL = "__amd_rocclr_fill"


@per_kernel_list
def copying_kernels(catalogue: Catalogue) -> Array:
    """For each kernel id, whether it is of the class `copy`."""
    return KernelClasses(catalogue).kernels_in(COPY_CLASS)


@per_kernel_list
def filling_kernels(catalogue: Catalogue) -> Array:
    """For each kernel id, whether it is one that HIP fills with."""
    return by_id(catalogue.kernels, lambda k: (k.name or k.symbol).startswith(_FILL), bool)
