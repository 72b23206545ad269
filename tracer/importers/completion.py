"""The last step of importing another profiler's process."""

from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import ProcessTrace
from wavespan.stages.correlate import correlate
from wavespan.stages.marker_depth import with_marker_depth
from wavespan.stages.memory_in_use import with_memory_in_use
from wavespan.stages.outliers import without_outliers
from wavespan.stages.sample_dispatches import with_sample_dispatches

_STAGES = (
    without_outliers,
    correlate,
    with_memory_in_use,
    with_marker_depth,
    with_sample_dispatches,
)


def completed(process: ProcessTrace, spill: Spill) -> ProcessTrace:
    """Drop what cannot be true, and work out what our own collector would have stored."""
    for stage in _STAGES:
        process = stage(process, spill)
    return process
