"""The types of table, told apart by their headers."""

import contextlib
import enum
from collections.abc import Collection
from dataclasses import dataclass

from wavespan.importers.readers.csv.layout import CsvLayout, find_layout
from wavespan.importers.readers.input_file import InputFile
from wavespan.schemas.errors import InputError

# With thousands of counters, the header and one row do not fit in a file's usual head.
_MANY_COLUMNS = 100
_WIDE_HEAD_BYTES = 1 << 20


class TableType(enum.IntEnum):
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


# The first whose titles are all there decides. A type has several, so that a table that has lost a
# column is still recognised, and the column can be named.
_SIGNATURES = (
    (TableType.AGENTS, "nodeid agenttype"),
    (TableType.SAMPLES, "sampletimestamp"),
    (TableType.UNSUPPORTED, "countername countervalue timestamp"),  # streamed counters
    (TableType.COUNTERS, "countername dispatchid"),
    (TableType.COUNTERS, "countervalue dispatchid"),
    (TableType.COUNTERS, "countername kernelname correlationid"),
    (TableType.LEGACY_DISPATCHES, "gpuid queueid pid"),
    (TableType.LEGACY_DISPATCHES, "kernelname gpuid index"),
    (TableType.LEGACY_DISPATCHES, "kernelname gpuid dispatchid"),
    (TableType.LEGACY_DISPATCHES, "kernelname beginns"),
    (TableType.CALLS, "domain function correlationid"),
    (TableType.CALLS, "domain function starttimestamp"),
    (TableType.CALLS, "domain processid starttimestamp"),
    (TableType.CALLS, "function processid starttimestamp"),
    (TableType.LEGACY_OPERATIONS, "domain operation starttimestamp"),
    (TableType.KERNELS, "kernelname starttimestamp"),
    (TableType.KERNELS, "kernelname kind agentid"),
    (TableType.COPIES, "direction starttimestamp"),
    (TableType.SCRATCH, "allocflags starttimestamp"),
    (TableType.ALLOCATIONS, "allocationsize starttimestamp"),
    (TableType.KERNELS, "kind gridsizex"),
    (TableType.UNSUPPORTED, "kind starttimestamp endtimestamp correlationid"),
    (TableType.UNSUPPORTED, "domain roctxid timestamp"),
)


@dataclass(frozen=True)
class CsvFile(InputFile):
    """A recognised table."""

    layout: CsvLayout
    type: TableType


def _type_of(titles: Collection[str]) -> TableType | None:
    matching = (table for table, wanted in _SIGNATURES if all(t in titles for t in wanted.split()))
    return next(matching, None)


def identify(file: InputFile, head: bytes | None = None) -> CsvFile | None:
    """What table the file holds, if any. Without a `head`, it is looked at closely, to be read."""
    layout = find_layout(file.head() if head is None else head, _type_of)
    if layout and head is None and len(layout.titles) > _MANY_COLUMNS:
        with contextlib.suppress(InputError), file.open() as opened:  # reading reports damage
            layout = find_layout(opened.read(_WIDE_HEAD_BYTES), _type_of)
    table = _type_of(layout.columns) if layout else None
    return CsvFile(file.path, file.gzipped, layout, table) if layout and table else None
