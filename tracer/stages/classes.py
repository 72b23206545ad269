"""What kind of work each kernel does, by the user's rules and then by ours."""

import functools
import re

import numpy as np
import pyarrow as pa

from wavespan.exporters.presentation.kernel_name import name_parts
from wavespan.schemas.arrow import Array, column
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.definitions import ClassRule
from wavespan.schemas.records.identity import Kernel
from wavespan.schemas.streams.lookup import per_kernel_list
from wavespan.stages.class_rules import COMMUNICATION_CLASS, OTHER_CLASS, RULES, WordRule

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_READ_CHARACTERS = 160  # of a function's name: generated ones go on with their parameters
_NO_RULE = WordRule(OTHER_CLASS, "")


@functools.cache
def _compiled() -> list[tuple[re.Pattern[str], WordRule]]:
    choices = ("|".join(re.sub("#.*", "", rule.patterns).split()) for rule in RULES)
    return [(re.compile(f"_(?:{each})_"), rule) for each, rule in zip(choices, RULES, strict=True)]


@functools.lru_cache(maxsize=1 << 12)  # a template's instances share their words
def _rule_of_words(text: str) -> WordRule:
    words = f"_{'_'.join(_WORD.findall(text))}_".lower()
    return next((rule for pattern, rule in _compiled() if pattern.search(words)), _NO_RULE)


@functools.lru_cache(maxsize=1 << 16)  # ranks share their kernels
def our_rule(name: str) -> WordRule:
    """The first of our rules that matches a kernel's full name."""
    parts = name_parts(name)
    return _rule_of_words(f"{parts.scope} {parts.launched or parts.function}"[:_READ_CHARACTERS])


@functools.lru_cache(maxsize=1 << 16)
def _users_class(rules: tuple[ClassRule, ...], *texts: str) -> str | None:
    found = (name for name, pattern in rules for text in texts if text and re.search(pattern, text))
    return next(found, None)


@per_kernel_list
def _classified(catalogue: Catalogue) -> tuple[list[str], Array, Array]:
    """The classes, each kernel id's code, and its code where an RCCL call launched it."""
    rules = catalogue.definitions.classes
    every = [OTHER_CLASS, *(rule.kernel_class for rule in RULES), *(r.name for r in rules)]
    codes = {name: code for code, name in enumerate(dict.fromkeys(every))}
    size = max(catalogue.kernels, default=0) + 1
    narrow = np.min_scalar_type(len(codes))  # a damaged input may have a very high id
    alone, launched = np.zeros(size, np.int32), np.full(size, codes[COMMUNICATION_CLASS], narrow)
    for index, kernel in ({0: Kernel()} | catalogue.kernels).items():
        if rules and (chosen := _users_class(rules, kernel.name, kernel.symbol)):
            alone[index] = launched[index] = codes[chosen]
        else:
            alone[index] = codes[our_rule(kernel.name or kernel.symbol).kernel_class]
    return list(codes), alone, launched


class KernelClasses:
    """The classes of one process's kernels, as codes that index `names`."""

    COLUMNS = ("kernel", "collective")

    def __init__(self, catalogue: Catalogue) -> None:
        # The names are the same for all processes of a trace, and the codes are by kernel id.
        self.names, self.codes, self._in_collective = _classified(catalogue)

    def of_kernel(self, kernel: int, in_collective: bool = False) -> str:
        """The class of a kernel id. `in_collective` says that an RCCL call launched it."""
        return self.names[int((self._in_collective if in_collective else self.codes)[kernel])]

    def kernels_in(self, name: str) -> Array:
        """For each kernel id, whether it is of one of our classes."""
        return np.asarray(self.codes == self.names.index(name))

    def rows(self, batch: pa.RecordBatch) -> Array:
        """Each dispatch's code. What a collective launched communicates, bar a user's rule."""
        return self.of_kernels(column(batch, "kernel"), column(batch, "collective"))

    def of_kernels(self, kernels: Array, collectives: Array) -> Array:
        """`rows`, from its two columns."""
        codes = self.codes.take(kernels)
        if np.count_nonzero(collectives):
            return np.where(collectives > 0, self._in_collective.take(kernels), codes)
        return codes
