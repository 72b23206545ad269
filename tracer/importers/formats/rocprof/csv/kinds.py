"""The kinds of table, told apart by their headers."""

import enum
from collections.abc import Collection
from dataclasses import dataclass

from wavespan.importers.readers.csv.layout import Layout, find_layout
from wavespan.importers.readers.input_file import Source


class Kind(enum.IntEnum):
    """In the order of reading: agents, then the tables that name their process, then the rest."""

    AGENTS = enum.auto()
    LEGACY_DISPATCHES = enum.auto()
    CALLS = enum.auto()
    COUNTERS = enum.auto()
    KERNELS = enum.auto()
    LEGACY_OPERATIONS = enum.auto()
    COPIES = enum.auto()
    ALLOCATIONS = enum.auto()
    SCRATCH = enum.auto()
    SAMPLES = enum.auto()
    UNSUPPORTED = enum.auto()


# The first whose titles are all there decides. A kind has several, so that a table that has lost a
# column is still recognised, and the column can be named.
_SIGNATURES = (
    (Kind.AGENTS, "nodeid agenttype"),
    (Kind.SAMPLES, "sampletimestamp"),
    (Kind.UNSUPPORTED, "countername countervalue timestamp"),  # streamed counters
    (Kind.COUNTERS, "countername dispatchid"),
    (Kind.COUNTERS, "countervalue dispatchid"),
    (Kind.COUNTERS, "countername kernelname correlationid"),
    (Kind.LEGACY_DISPATCHES, "gpuid queueid pid"),
    (Kind.LEGACY_DISPATCHES, "kernelname gpuid index"),
    (Kind.LEGACY_DISPATCHES, "kernelname gpuid dispatchid"),
    (Kind.LEGACY_DISPATCHES, "kernelname beginns"),
    (Kind.CALLS, "domain function correlationid"),
    (Kind.CALLS, "domain function starttimestamp"),
    (Kind.CALLS, "domain processid starttimestamp"),
    (Kind.CALLS, "function processid starttimestamp"),
    (Kind.LEGACY_OPERATIONS, "domain operation starttimestamp"),
    (Kind.KERNELS, "kernelname starttimestamp"),
    (Kind.KERNELS, "kernelname kind agentid"),
    (Kind.COPIES, "direction starttimestamp"),
    (Kind.SCRATCH, "allocflags starttimestamp"),
    (Kind.ALLOCATIONS, "allocationsize starttimestamp"),
    (Kind.KERNELS, "kind gridsizex"),
    (Kind.UNSUPPORTED, "kind starttimestamp endtimestamp correlationid"),
    (Kind.UNSUPPORTED, "domain roctxid timestamp"),
)


@dataclass(frozen=True)
class File(Source):
    """A recognised table."""

    layout: Layout
    kind: Kind


def _kind_of(titles: Collection[str]) -> Kind | None:
    matching = (kind for kind, wanted in _SIGNATURES if all(t in titles for t in wanted.split()))
    return next(matching, None)


def identify(source: Source, head: bytes | None = None) -> File | None:
    """What table the file holds, if any."""
    layout = find_layout(source.head() if head is None else head, _kind_of)
    kind = _kind_of(layout.columns) if layout else None
    return File(source.path, source.gzipped, layout, kind) if layout and kind else None
