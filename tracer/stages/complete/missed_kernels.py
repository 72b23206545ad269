"""Says so when a profiler recorded the launches of kernels, but not the kernels."""

import dataclasses
import re

from wavespan.schemas.records.gpu import Dispatch, Untimed
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import ProcessTrace

_LAUNCH = re.compile(r"(hip|cuda|cu)(\w*Launch\w*Kernel|GraphLaunch)\w*")
_ROCPROF_CURE = "Record with its kernel trace turned on, such as rocprofv3's --kernel-trace."
_CURES = {
    "pytorch": "Check that its activities include ProfilerActivity.CUDA, that PyTorch was built "
    "for the installed ROCm, and that no other profiler was running.",
}


def with_missed_kernels_noted(process: ProcessTrace, _spill: Spill) -> ProcessTrace:
    """Without the note, the GPU would seem to have had nothing to do."""
    names = (name.text for name in process.catalogue.names.values())
    if process.events.keys() & {Dispatch, Untimed} or not any(map(_LAUNCH.fullmatch, names)):
        return process
    catalogue = process.catalogue.copy()
    cure = _CURES.get(catalogue.process.source, _ROCPROF_CURE)
    catalogue.note(
        "A process launched kernels, but its files hold none: the profiler missed the GPU's work, "
        f"which is therefore unknown. {cure}"
    )
    return dataclasses.replace(process, catalogue=catalogue)
