"""Which dispatches move data between GPUs."""

import numpy as np

from wavespan.schemas.arrow import Array
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.streams.lookup import by_id, per_kernel_list
from wavespan.stages.class_rules import COMMUNICATION_CLASS
from wavespan.stages.classes import KernelClasses, our_rule


@per_kernel_list
def _out_of_step(catalogue: Catalogue) -> Array:
    return by_id(catalogue.kernels, lambda kernel: not our_rule(kernel.name).in_step, bool)


class Communication:
    """Tells the dispatches of the class `communication` from the others."""

    COLUMNS = KernelClasses.COLUMNS

    def __init__(self, catalogue: Catalogue, in_step: bool = False) -> None:
        """With `in_step`, only collectives count, in which the ranks wait for each other."""
        self._classes = KernelClasses(catalogue)
        self._code = self._classes.names.index(COMMUNICATION_CLASS)
        self._exchanges = _out_of_step(catalogue) & in_step
        named = self._classes.kernels_in(COMMUNICATION_CLASS) & ~self._exchanges
        self.has_named_kernels = bool(named.any())

    def rows(self, kernels: Array, collectives: Array) -> Array:
        """True for those that a collective launched, or that are named like one's."""
        chosen = self._classes.of_kernels(kernels, collectives) == self._code
        if self._exchanges.any():
            chosen &= ~self._exchanges[kernels] | (collectives > 0)
        return np.asarray(chosen)
