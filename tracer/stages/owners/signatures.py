"""A process's operators, from calls and from ranges, with a code for each name and its inputs."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import Array, column, dictionary_codes, take, texts_to_arrow, to_arrow
from wavespan.schemas.records.host import Api, Call, Marker
from wavespan.schemas.records.identity import Name
from wavespan.schemas.streams.masks import is_any
from wavespan.schemas.trace import ProcessTrace
from wavespan.stages.owners.nvtx import operator_rows, operator_signatures, split_signature
from wavespan.stages.owners.styles import range_rows

MOST_SIGNATURES = 1 << 16  # dynamic shapes have no end
MOST_NAMES = 1 << 14
FURTHER_OPERATORS = "(further operators)"
FURTHER_SHAPES = "(further shapes)"

_PRODUCT = re.compile(r"m[mv](?![a-z])|matmul|linear|conv(?!ert)|attention|attn|dot", re.IGNORECASE)


class Signatures:
    """Code 0 stands for no operator."""

    def __init__(self) -> None:
        self.names: dict[str, int] = {}  # each one's place
        self.name_places, self.inputs, self.is_product = [0], [""], [False]  # by code
        self._codes: dict[tuple[str, str], int] = {}

    def code(self, name: str, inputs: str) -> int:
        """`inputs` is an operator's `detail`."""
        if name not in self.names and len(self.names) >= MOST_NAMES:
            name, inputs = FURTHER_OPERATORS, ""
        if inputs and (name, inputs) not in self._codes and len(self._codes) >= MOST_SIGNATURES:
            inputs = FURTHER_SHAPES
        if (name, inputs) not in self._codes:
            self._codes[name, inputs] = len(self.inputs)
            self.name_places.append(self.names.setdefault(name, len(self.names)))
            self.inputs.append(inputs)
            self.is_product.append(bool(_PRODUCT.search(name)))
        return self._codes[name, inputs]

    def texts(self) -> tuple[pa.Array, pa.Array]:
        """The names by their places, and the inputs by their codes."""
        return texts_to_arrow(list(self.names)), texts_to_arrow(self.inputs)


def _coded(batch: pa.RecordBatch, codes: list[int], places: Array) -> pa.RecordBatch:
    coded = to_arrow(np.array(codes, np.int32)[places])
    return batch.select(["start", "end", "thread"]).append_column("code", coded)


def _calls(process: ProcessTrace, signatures: Signatures) -> Iterator[pa.RecordBatch]:
    def text(number: int) -> str:
        return process.catalogue.names.get(number, Name()).text

    for batch in process.batches(Call, ["start", "end", "thread", "api", "name", "detail"]):
        calls = take(batch, column(batch, "api") == Api.FRAMEWORK)
        if calls.num_rows:
            pairs = column(calls, "name").astype(np.int64) << 32 | column(calls, "detail")
            distinct, places = np.unique(pairs, return_inverse=True)
            ids = (divmod(pair, 1 << 32) for pair in distinct.tolist())
            codes = [signatures.code(text(name) or "unknown", text(of)) for name, of in ids]
            yield _coded(calls, codes, places)


def _ranges(process: ProcessTrace, signatures: Signatures) -> Iterator[pa.RecordBatch]:
    for batch in process.batches(Marker, ["start", "end", "thread", "text", "style"]):
        chosen = operator_rows(process.catalogue, batch.column("text"))
        if is_any(chosen) and is_any(chosen := chosen & range_rows(batch)):
            ranges = take(batch, chosen)
            encoded = operator_signatures(ranges.column("text")).dictionary_encode()
            distinct = map(split_signature, encoded.dictionary.to_pylist())
            codes = [signatures.code(*each) for each in distinct]
            yield _coded(ranges, codes, dictionary_codes(encoded))


def operator_calls(process: ProcessTrace, signatures: Signatures) -> Iterator[pa.RecordBatch]:
    """Batches of `start`, `end`, `thread` and `code`, in no order."""
    if not process.catalogue.is_recorded:  # our collector sees operators only as ranges
        yield from _calls(process, signatures)
    yield from _ranges(process, signatures)
