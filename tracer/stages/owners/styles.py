"""Tells a batch's ranges from its instant marks."""

import pyarrow as pa

from wavespan.schemas.arrow import Array, column, take
from wavespan.schemas.records.host import MarkerStyle
from wavespan.schemas.streams.masks import is_all

_INSTANT = int(MarkerStyle.INSTANT)  # NumPy is slow to compare with an enum's member


def range_rows(markers: pa.RecordBatch) -> Array:
    """Which markers are ranges."""
    rows: Array = column(markers, "style") != _INSTANT
    return rows


def only_ranges(markers: pa.RecordBatch) -> pa.RecordBatch:
    """The markers without the instants."""
    return markers if is_all(rows := range_rows(markers)) else take(markers, rows)
