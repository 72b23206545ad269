"""Works out how imported markers nest. Profilers record only their threads and times."""

from collections import defaultdict

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import column, with_column
from wavespan.schemas.records.host import Marker, MarkerStyle
from wavespan.schemas.streams.rewrite import rewritten
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import ProcessTrace

_DEEPEST = 0xFFFF


def with_marker_depth(process: ProcessTrace, spill: Spill) -> ProcessTrace:
    """Fill `depth`. A range that crosses another, or has no thread, was not pushed and popped."""
    open_ends: dict[int, list[int]] = defaultdict(list)  # by thread, the outermost first

    def place(start: int, end: int, thread: int, style: int) -> tuple[int, int]:
        ends = open_ends[thread]
        while ends and ends[-1] <= start:
            ends.pop()
        depth = min(len(ends), _DEEPEST)
        if style == MarkerStyle.INSTANT or start == end:
            return MarkerStyle.INSTANT, depth
        if style == MarkerStyle.FREE or not thread or (ends and end > ends[-1]):
            return MarkerStyle.FREE, 0
        ends.append(end)
        return MarkerStyle.NESTED, depth

    def change(batch: pa.RecordBatch) -> pa.RecordBatch:
        given = (column(batch, name).tolist() for name in ("start", "end", "thread", "style"))
        styles, depths = np.array(list(map(place, *given))).T
        return with_column(with_column(batch, "style", styles), "depth", depths)

    return rewritten(process, Marker, change, spill)
