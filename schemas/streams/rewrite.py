"""Changes that must see each record once and in order, unlike those of `Events.mapped`."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from ..arrow import Array, column, schema_of, with_column
from ..fields import Record
from ..trace import ProcessTrace
from .ordering import events_of, spilled
from .spill import Spill


def filled(batch: pa.RecordBatch, name: str, values: Array) -> pa.RecordBatch:
    """The batch with `values` where the column has none."""
    known = column(batch, name)
    return with_column(batch, name, np.where(known != 0, known, values))


def rewritten(
    process: ProcessTrace,
    kind: type[Record],
    change: Callable[[pa.RecordBatch], pa.RecordBatch],
    spill: Spill,
) -> ProcessTrace:
    """Apply `change` to a kind's batches now, and keep the result on disk."""
    if kind not in process.events:
        return process
    chunks = [chunk for batch in process.batches(kind) for chunk in spilled(change(batch), spill)]
    return process.with_events(kind, events_of(chunks, schema_of(kind).names))
