"""The last step of importing another profiler's process."""

from wavespan.schemas.spill import Spill
from wavespan.schemas.trace import ProcessTrace
from wavespan.stages.correlate import correlate
from wavespan.stages.memory_in_use import with_memory_in_use
from wavespan.stages.outliers import without_outliers


def completed(process: ProcessTrace, spill: Spill) -> ProcessTrace:
    """Drop what cannot be true, and work out what our own collector would have stored."""
    return with_memory_in_use(correlate(without_outliers(process, spill), spill), spill)
