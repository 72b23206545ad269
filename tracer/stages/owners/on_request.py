"""Gives kernels further columns, which come only with a read that names them."""

import functools
from collections.abc import Callable, Iterator

import pyarrow as pa

from wavespan.schemas.fields import Record
from wavespan.schemas.records.gpu import Dispatch, Unfinished, Untimed
from wavespan.schemas.trace import Events, ProcessTrace, Request

_KERNEL_KINDS = (Dispatch, Unfinished, Untimed)


def with_kernel_columns(
    process: ProcessTrace, read: Callable[[type[Record], Events, Request], Iterator[pa.RecordBatch]]
) -> dict[type[Record], Events]:
    """The process's events. `read` must leave the kernels' rows and fields as they are."""
    events = dict(process.events)
    for kind in filter(events.__contains__, _KERNEL_KINDS):
        own = events[kind]
        wider = Events(functools.partial(read, kind, own), own.rows, own.window)
        events[kind] = wider.with_at_once(own.at_once)
    return events
