"""Changes that must see each record once and in order, unlike those of `Events.mapped`."""

from collections.abc import Callable

import pyarrow as pa

from wavespan.schemas.arrow import schema_of
from wavespan.schemas.fields import Record
from wavespan.schemas.ordering import events_of, spilled
from wavespan.schemas.spill import Spill
from wavespan.schemas.trace import ProcessTrace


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
