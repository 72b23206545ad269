"""Finds the pauses of rocprofv3, which lists the calls that begin and end them as markers."""

import numpy as np

from wavespan.schemas.arrow import take, text_offsets
from wavespan.schemas.builder import ProcessBuilder
from wavespan.schemas.records.host import Marker
from wavespan.schemas.records.pauses import Unrecorded
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import ProcessTrace

_PAUSE, _RESUME = "roctxProfilerPause", "roctxProfilerResume"


def with_pauses(process: ProcessTrace, spill: Spill) -> ProcessTrace:
    """Add the time from each pause to the next resumption as `Unrecorded`."""
    pauses, paused_at = ProcessBuilder(process.catalogue.process, spill), 0
    for batch in process.batches(Marker, ["start", "end", "text", "thread"]):
        lengths = np.diff(text_offsets(batch.column("text")))
        for row in take(batch, np.isin(lengths, [len(_PAUSE), len(_RESUME)])).to_pylist():
            if row["text"] == _PAUSE:
                paused_at = paused_at or row["start"]
            elif row["text"] == _RESUME and paused_at:
                pauses.append(Unrecorded(paused_at, row["start"], row["thread"]))
                paused_at = 0
    found = pauses.finish().events.get(Unrecorded)
    return process.with_events(Unrecorded, found) if found else process
