"""The order of the stages between an importer and an exporter."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from wavespan.importers import read_inputs
from wavespan.schemas.trace import ProcessTrace, Trace
from wavespan.stages.align import align_hosts
from wavespan.stages.anchor import anchor_clocks
from wavespan.stages.busy import with_busy
from wavespan.stages.counter_attributes import with_counter_attributes
from wavespan.stages.demangle import demangle
from wavespan.stages.filters import select
from wavespan.stages.gpu_ranges import with_gpu_ranges
from wavespan.stages.sample_attributes import with_sample_attributes
from wavespan.stages.selection import Selection
from wavespan.stages.symbolise import symbolise

_EVERYTHING = Selection()


def _rank_order(process: ProcessTrace) -> tuple[bool, int]:
    rank = process.catalogue.process.rank
    return rank < 0, rank


def prepare(trace: Trace, selection: Selection = _EVERYTHING, whole: bool = False) -> Trace:
    """Names, wall clocks and rank order, then the filters, and what PC samples point at.

    Hosts are aligned only in a `whole` trace: the pieces of a live one would each move differently.
    """
    trace = dataclasses.replace(trace, processes=sorted(trace.processes, key=_rank_order))
    trace = trace.mapped(demangle)
    trace = anchor_clocks(align_hosts(trace) if whole else trace, selection.anchor)
    return select(trace, selection).mapped(symbolise)


def read_prepared(paths: Sequence[Path], selection: Selection = _EVERYTHING) -> Trace:
    """Read files and folders as one prepared trace."""
    return prepare(read_inputs(paths), selection, whole=True)


def for_display(trace: Trace, whole: bool = True) -> Trace:
    """A prepared trace with what is only computed: busy time, GPU ranges and attributes.

    In a piece of a live capture, a kernel's PC samples may be yet to come, so none are counted.
    """
    trace = trace.mapped(with_sample_attributes) if whole else trace
    return trace.mapped(with_busy).mapped(with_gpu_ranges).mapped(with_counter_attributes)
