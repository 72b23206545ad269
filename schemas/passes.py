"""Where profilers put counter passes: the runs of one program that each read other counters."""

import re
from pathlib import Path
from typing import NamedTuple

JOINED = "pmc_perf"
"""The table into which rocprof-compute joins its passes."""

_ROCPROFV3_PASS = re.compile(r"(pmc|pass)_\d+")
_COMPUTE_PASS = re.compile(rf"{JOINED}(?:_[0-9A-Z_]+)?|timestamps|SQC?_[A-Z_]*LEVEL[A-Z_]*")
_COMPUTE_FILE = re.compile(
    rf"(?:results_)?({_COMPUTE_PASS.pattern})"
    r"(?:_(?:hip|marker)_api_trace|_counter_collection)?\.(?:csv|db)(?:\.gz)?"
)


class CounterPass(NamedTuple):
    """One of the passes of a run."""

    run: Path  # the folder that holds them all
    name: str
    is_of_workload: bool = True  # of rocprof-compute, which shows its passes as one execution


def compute_pass_of(file: Path) -> str | None:
    """The pass that a file of rocprof-compute's workload folder is named after."""
    match = _COMPUTE_FILE.fullmatch(file.name)
    return match[1] if match else None


def pass_of(file: Path) -> CounterPass | None:
    """rocprofv3 writes `RUN/pmc_N[/HOST]`, and rocprof-compute `RUN/PASS.csv` or `RUN/out/PASS`."""
    for folder in file.parents[:2]:
        if folder.parent.name == "out" and _COMPUTE_PASS.fullmatch(folder.name):
            return CounterPass(folder.parent.parent, folder.name)
        if _ROCPROFV3_PASS.fullmatch(folder.name):
            return CounterPass(folder.parent, folder.name, is_of_workload=False)
    name = compute_pass_of(file)
    return CounterPass(file.parent, name) if name else None
