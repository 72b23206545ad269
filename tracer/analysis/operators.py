"""Kernel time by the framework's operator that launched it."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from wavespan.analysis.base import Grouping, Survey
from wavespan.analysis.columns import CALLS, MEAN, TOTAL, Column, Row
from wavespan.analysis.durations import Durations
from wavespan.analysis.kernels import Kernels
from wavespan.analysis.wording import share_text
from wavespan.schemas.arrow import (
    Array,
    column,
    dictionary_codes,
    lengths_of,
    numbers_to_batch,
)
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.streams.ordering import Chunk, in_start_order, spilled
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import ProcessTrace
from wavespan.stages.owners.operators import OPERATOR_COLUMNS
from wavespan.stages.owners.signatures import (
    FURTHER_OPERATORS,
    FURTHER_SHAPES,
    MOST_NAMES,
    MOST_SIGNATURES,
)

HOW_TO_RECORD = (
    "Trace PyTorch with `torch.profiler.profile(record_shapes=True)`, or run it under `wavespan "
    "record` inside `torch.autograd.profiler.emit_nvtx(record_shapes=True)`."
)
_SUMMED = ("kernels", "ns")
_WORTH_A_NOTE = 0.01  # of kernel time


def _by_call(rows: pa.RecordBatch) -> pa.RecordBatch:
    """One row for each run of rows with the same `start`, which is the call's number."""
    firsts = np.flatnonzero(np.diff(column(rows, "start"), prepend=0))
    columns = {
        name: np.add.reduceat(column(rows, name), firsts)
        if name in _SUMMED
        else column(rows, name)[firsts]
        for name in rows.schema.names
    }
    return numbers_to_batch(columns)


def _whole_calls(parts: list[Chunk]) -> Iterator[pa.RecordBatch]:
    """A call's kernels may lie in several batches."""
    last: list[pa.RecordBatch] = []
    for batch in in_start_order(parts):
        calls = _by_call(pa.concat_batches([*last, batch]))
        last = [calls.slice(calls.num_rows - 1)]
        yield calls.slice(0, calls.num_rows - 1)
    yield from last


class Operators(Grouping):
    """The statistics are of calls, each with the summed time of its kernels."""

    name, title, by, sums = "operators", "Operators", ("name",), ("kernels",)
    in_step = True
    columns = (
        Column("Operator", "name", "text"),
        CALLS,
        Column("Kernels", "kernels", "count", spare=2),
        TOTAL,
        Column("Share", "share", "share"),
        MEAN,
    )

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self.by_inputs = Durations[tuple[str, str]]("kernels", "whole_ns", "unrated")
        self.are_recorded = False
        self._unlaunched_ns = 0

    def add(self, process: ProcessTrace) -> None:
        first = next(process.batches(Dispatch, ["operator", "operator_inputs"]), None)
        if first is None or "operator" not in first.schema.names:
            return
        if not (names := first.column("operator").dictionary.to_pylist()):
            return
        self.are_recorded = True
        inputs, spill = first.column("operator_inputs").dictionary.to_pylist(), Spill()
        name_of_code = np.zeros(len(inputs), np.int64)
        parts = [
            chunk for part in self._parts(process, name_of_code) for chunk in spilled(part, spill)
        ]

        def name(code: int) -> str:
            own: str = names[name_of_code[code]]
            slots = self.durations.slots
            return own if own in slots or len(slots) < MOST_NAMES else FURTHER_OPERATORS

        def signature(code: int) -> tuple[str, str]:
            own, slots = (name(code), inputs[code]), self.by_inputs.slots
            return own if own in slots or len(slots) < MOST_SIGNATURES else (own[0], FURTHER_SHAPES)

        for calls in _whole_calls(parts):
            codes, ns, kernels, whole = (
                column(calls, n) for n in ("code", "ns", "kernels", "whole")
            )
            unrated = (whole < ns).astype(np.int64)
            self.durations.add(codes, name, ns, kernels=kernels)
            self.by_inputs.add(
                codes, signature, ns, kernels=kernels, whole_ns=whole, unrated=unrated
            )

    def _parts(self, process: ProcessTrace, name_of_code: Array) -> Iterator[pa.RecordBatch]:
        """What each batch has of each call."""
        for batch in process.batches(Dispatch, ["start", "end", "launch", *OPERATOR_COLUMNS]):
            self._unlaunched_ns += int(lengths_of(batch)[column(batch, "launch") == 0].sum())
            calls = column(batch, "operator_call")
            order = np.argsort(calls, kind="stable")[np.count_nonzero(calls == 0) :]
            if len(order):
                codes = dictionary_codes(batch.column("operator_inputs"))[order]
                name_of_code[codes] = dictionary_codes(batch.column("operator"))[order]
                columns = {"start": calls[order], "code": codes, "ns": lengths_of(batch)[order]}
                columns |= {
                    "kernels": np.ones_like(order),
                    "whole": column(batch, "operator_ns")[order],
                }
                yield _by_call(numbers_to_batch(columns))

    @functools.cached_property
    def kernel_ns(self) -> int:
        """Of all kernels, with an operator or not."""
        return sum(row["total_ns"] for row in self.survey.of(Kernels).by_name)

    def rows(self) -> list[Row]:
        return [row | {"share": row["total_ns"] / (self.kernel_ns or 1)} for row in super().rows()]

    def extras(self) -> Row:
        rest = self.kernel_ns - sum(row["total_ns"] for row in self.result) if self.result else None
        return {"without_operator_ns": rest}

    def lacking(self) -> str | None:
        if self.result:
            return None
        if self.are_recorded:
            return (
                "No kernel was launched inside an operator. A graph replays kernels without their "
                "operators, so trace a run without graphs, and with its HIP calls."
            )
        return f"The input has no kernels with operators. {HOW_TO_RECORD}"

    def notes(self) -> list[str]:
        notes, rest = [], self.extras()["without_operator_ns"]
        if rest and rest >= _WORTH_A_NOTE * self.kernel_ns:
            cause = (
                "their launches are not in the input"
                if 2 * self._unlaunched_ns > rest
                else "they were launched outside any, as a graph's are"
            )
            share = share_text(rest / self.kernel_ns)
            notes.append(
                f"Kernels with {share} of the kernel time have no operator, mostly as {cause}."
            )
        if FURTHER_OPERATORS in self.durations.slots:
            notes.append(f"Beyond {MOST_NAMES:,} names, operators count as {FURTHER_OPERATORS}.")
        return notes
