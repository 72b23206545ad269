"""Changes that must see each record once and in order, unlike those of `Events.mapped`."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import Array, column, schema_of, with_column
from wavespan.schemas.fields import Record
from wavespan.schemas.ordering import events_of, spilled
from wavespan.schemas.spill import Spill
from wavespan.schemas.trace import ProcessTrace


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
