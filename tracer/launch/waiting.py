"""The kernels that wait in each queue, in lines for a terminal."""

import itertools
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from wavespan.analysis.base import Survey
from wavespan.analysis.columns import Row
from wavespan.analysis.unfinished import UnfinishedKernels
from wavespan.analysis.wording import counted, duration_text, printable
from wavespan.capture.spool import SUFFIX, Spool
from wavespan.exporters.presentation.distinct_labels import distinct_labels
from wavespan.pipeline import gather
from wavespan.schemas.errors import InputError
from wavespan.schemas.records.gpu import Unfinished
from wavespan.schemas.trace import Trace
from wavespan.stages.demangle import demangle

_MOST_QUEUES = 16
_MOST_NAMES = 3  # of each queue
_LABEL_WIDTH = 48


def _names(kernels: list[Row]) -> str:
    """In the queue's order. Repeats are counted."""
    alike = itertools.groupby(kernels, lambda row: (row["name"], row["perhaps_ended"]))
    runs = [(*key, len(list(run))) for key, run in itertools.islice(alike, _MOST_NAMES)]
    labels = distinct_labels((name for name, _, _ in runs), _LABEL_WIDTH)
    texts = [
        labels[name] + f" ({count:,} times)" * (count > 1) + " (perhaps ended)" * perhaps_ended
        for name, perhaps_ended, count in runs
    ]
    rest = len(kernels) - sum(count for _, _, count in runs)
    return ", ".join(texts) + f" and {rest:,} more" * (rest > 0)


def _line(kernels: list[Row]) -> str:
    head = kernels[0]
    age = "at least " * head["age_is_lower_bound"] + duration_text(head["age_ns"])
    owner = f"process {head['pid']}" if head["rank"] is None else f"rank {head['rank']}"
    queue = f"queue {head['queue']} of {head['agent']} in {owner}"
    return printable(f"kernels waiting for {age} in {queue}: {_names(kernels)}")


def waiting_lines(captures: Iterable[Path]) -> list[str]:
    """A line for each queue whose oldest kernel is from before the recording, or seems to hang."""
    processes = gather(captures).processes
    stuck = [demangle(process) for process in processes if Unfinished in process.events]
    queues: dict[object, list[Row]] = {}
    for row in (unfinished := Survey(Trace(stuck)).of(UnfinishedKernels)).result:
        queues.setdefault((row["host"], row["pid"], row["agent"], row["queue"]), []).append(row)
    in_order = (sorted(rows, key=lambda row: row["position"]) for rows in queues.values())
    hung = unfinished.stuck()
    notable = [q for q in in_order if q[0]["age_is_lower_bound"] or q[0] in hung]
    lines = [_line(kernels) for kernels in notable[:_MOST_QUEUES]]
    if more := len(notable[_MOST_QUEUES:]):
        lines.append(f"kernels also wait in {counted(more, 'other queue')}")
    return lines


def _with_earlier_kernels(spools: Iterable[Spool]) -> Iterable[Path]:
    for spool in spools:
        in_flight = spool.pending().get(Unfinished) if spool.is_live() else None
        if in_flight and not all(in_flight.table().numbers("launch")):
            yield spool.folder


def waiting_now(folder: Path) -> list[str]:
    """The lines of the running processes that still have kernels from before their recording."""
    with suppress(InputError, OSError):  # a process has just ended, and the closing lines follow
        if spools := list(_with_earlier_kernels(map(Spool, folder.glob(f"*{SUFFIX}")))):
            return waiting_lines(spools)
    return []
