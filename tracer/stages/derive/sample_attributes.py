"""Shows on each dispatch its number of PC samples and their commonest stall reason."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import ATTRIBUTE_PREFIX, column, nullable, texts_to_arrow
from wavespan.schemas.records.gpu import Dispatch, Unfinished
from wavespan.schemas.records.sampling import PcSample, StallReason
from wavespan.schemas.trace import Events, ProcessTrace, Request, Window

_SLACK_NS = 1_000_000  # by which a sample's time may miss its dispatch


def _joined(process: ProcessTrace, batch: pa.RecordBatch) -> pa.RecordBatch:
    ids = column(batch, "id")
    by_id = np.argsort(ids)
    sorted_ids = ids[by_id]
    counts = np.zeros((batch.num_rows, len(StallReason)), np.int64)
    first, last = int(column(batch, "start")[0]), int(column(batch, "end").max())
    window = Window(first - _SLACK_NS, last + _SLACK_NS)
    for samples in process.batches(PcSample, ["dispatch", "stall_reason"], window):
        owners, reasons = column(samples, "dispatch"), column(samples, "stall_reason")
        rows = by_id[np.searchsorted(sorted_ids, owners).clip(max=len(ids) - 1)]
        ours = (ids[rows] == owners) & (owners > 0)
        known = np.where(reasons < len(StallReason), reasons, StallReason.OTHER)
        np.add.at(counts, (rows[ours], known[ours]), 1)
    totals, stalls = counts.sum(axis=1), counts[:, 1:]
    labels = texts_to_arrow([StallReason.labels()[reason] for reason in StallReason][1:])
    added = {
        "pc_samples": nullable(totals, totals > 0),
        "stall_reason": labels.take(nullable(stalls.argmax(axis=1), stalls.sum(axis=1) > 0)),
    }
    names = [*batch.schema.names, *(ATTRIBUTE_PREFIX + name for name in added)]
    return pa.RecordBatch.from_arrays([*batch.columns, *added.values()], names=names)


def with_sample_attributes(process: ProcessTrace) -> ProcessTrace:
    """They come with a read of all columns."""
    if PcSample not in process.events:
        return process

    def with_attributes(events: Events) -> Events:
        def read(request: Request) -> Iterator[pa.RecordBatch]:
            for batch in events.read(request):
                yield batch if request.columns is not None else _joined(process, batch)

        return dataclasses.replace(events, read=read)

    events = {
        kind: with_attributes(events) if kind in (Dispatch, Unfinished) else events
        for kind, events in process.events.items()
    }
    return dataclasses.replace(process, events=events)
