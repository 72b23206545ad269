"""What is particular to the tables in a workload folder of rocprof-compute (once Omniperf).

It runs the program once for each group of counters, and renames the columns of each run's table.
`pmc_perf.csv` joins those passes: side by side, with the mean of their times, or since ROCm 7 one
below the other. `stages/merge/passes.py` keeps the passes from counting again.
"""

import dataclasses
import re

from wavespan.importers.formats.rocprof.csv.headers import CsvFile
from wavespan.importers.readers.csv.layout import find_layout, simplified
from wavespan.importers.readers.input_file import InputFile
from wavespan.importers.readers.values import small
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.errors import InputError
from wavespan.schemas.records.identity import Device

MEAN_TIMES_NOTE = (
    "rocprof-compute gives each kernel the mean of its times in all counter passes. They are "
    "rounded down to whole nanoseconds."
)
_MEAN_TIME = re.compile(
    r"[0-9]{10,}[.,][0-9]+|[0-9]{1,3}(\D[0-9]{3}){3,}[.,][0-9]{1,2}|[0-9][.,][0-9]{12,}[eE]\+1[6-8]"
)
_PASS_SUFFIX = re.compile(r"[-_. ][0-9]+$")


def is_joined(file: CsvFile) -> bool:
    """Whether the table holds several passes, which is why it names no queue."""
    titles = file.layout.columns.keys()
    return {"gpuid", "ldsperworkgroup"} <= titles and "queueid" not in titles


def has_mean_times(file: CsvFile) -> bool:
    """They are the only times with a fraction."""
    if not is_joined(file) or not {"starttimestamp", "endtimestamp"} <= file.layout.columns.keys():
        return False
    cells = [*file.layout.first_cells("starttimestamp"), *file.layout.first_cells("endtimestamp")]
    return any(map(_MEAN_TIME.fullmatch, cells))


def is_repeated(file: CsvFile, title: str) -> bool:
    """Whether a column is a further pass's copy of another, such as `SQ_WAVES_7`."""
    plain = _PASS_SUFFIX.sub("", title)
    return plain != title and is_joined(file) and simplified(plain) in file.layout.columns


def describe_workload(file: CsvFile, catalogue: Catalogue) -> None:
    """Name the process, its host and its GPUs, from the `sysinfo.csv` beside the file."""
    try:
        head = InputFile.at(file.path.with_name("sysinfo.csv")).head()
    except InputError:
        return
    if not (layout := find_layout(head, lambda titles: "workloadname" in titles)):
        return

    def fact(title: str) -> str:
        return next(layout.first_cells(title), "") if title in layout.columns else ""

    catalogue.process = dataclasses.replace(
        catalogue.process,
        name=fact("workloadname"),
        command=fact("command"),
        host=fact("hostname"),
    )
    for agent in catalogue.agents.values():
        if agent.device is Device.GPU:
            agent.gfx, agent.product = fact("gpuarch"), fact("gpumodel")
            agent.compute_units, agent.wave_size = small(fact("cupergpu")), small(fact("wavesize"))
