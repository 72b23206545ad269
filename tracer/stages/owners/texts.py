"""What a range's text says: its name, and whether the framework wrote it."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import Array, dictionary_codes, joined_texts, to_arrow
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.streams.masks import is_any
from wavespan.stages.owners.nvtx import operator_names, operator_rows

# PyTorch puts such a range around each collective, on whichever thread starts it.
_COLLECTIVES = ("nccl:", "rccl:", "gloo:")
_FEW_TEXTS = 32  # for which Python is quicker than a call of Arrow


def distinct(texts: pa.Array) -> tuple[Array, list[str]]:
    """Each row's place among the distinct texts, and those."""
    if len(texts) <= _FEW_TEXTS:
        places: dict[str, int] = {}
        codes = [places.setdefault(text, len(places)) for text in texts.to_pylist()]
        return np.array(codes, np.int32), list(places)
    encoded = texts.dictionary_encode()
    return dictionary_codes(encoded), encoded.dictionary.to_pylist()


def passing(texts: pa.Array, test: Callable[[str], object]) -> Array:
    """Which texts pass a test, which is put once to each distinct one."""
    codes, found = distinct(texts)
    return np.array([bool(test(text)) for text in found], np.bool_)[codes]


def range_names(catalogue: Catalogue, texts: pa.Array) -> pa.Array:
    """The texts, without the numbers and shapes that `emit_nvtx` appends."""
    operators = operator_rows(catalogue, texts)
    if not is_any(operators):
        return texts
    both, rows = pa.concat_arrays([texts, operator_names(texts)]), np.arange(len(texts))
    return both.take(to_arrow(rows + operators * len(texts)))


def _is_builtin(name: str) -> bool:
    return "::" in name or name.rstrip("0123456789").endswith("Backward")


def framework_rows(catalogue: Catalogue, texts: pa.Array) -> Array:
    """Which ranges are the framework's operators or collectives, and not the program's own.

    `emit_nvtx` writes the program's `record_function` ranges like operators, but for their names.
    """
    rows = operator_rows(catalogue, texts)
    if is_any(rows):
        rows = rows & passing(operator_names(texts), _is_builtin)
    if b":" in joined_texts(texts):
        names = range_names(catalogue, texts)
        rows = rows | passing(names, lambda name: name.startswith(_COLLECTIVES))
    return rows
