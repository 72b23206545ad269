"""Why a GPU was idle.

Each moment of a gap goes to the first of these that was under way in the process whose kernel
ended it, and the gap is blamed on the one with the most time: the driver moving pages, a copy, a
host thread waiting, the next kernel not yet launched. What is left, it spent in its queue.
"""

import re
from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from wavespan.analysis.base import Analysis
from wavespan.analysis.columns import GPU, Column, Row
from wavespan.analysis.devices import Devices
from wavespan.analysis.kernels import kernel_name
from wavespan.analysis.processes import identity
from wavespan.analysis.utilisation import Gap, Utilisation
from wavespan.schemas.arrow import Array, column, take
from wavespan.schemas.fields import Record
from wavespan.schemas.records.driver import KfdEvent, KfdEventType
from wavespan.schemas.records.gpu import Copy
from wavespan.schemas.records.host import Api, Call
from wavespan.schemas.records.identity import Name
from wavespan.schemas.streams.intervals import Intervals
from wavespan.schemas.streams.lookup import by_id
from wavespan.schemas.trace import ProcessTrace, Window

_WAITING_CALL = re.compile(r"(hip|cuda)\w*Synchronize")
_PAGING = [KfdEventType.PAGE_MIGRATION, KfdEventType.PAGE_FAULT, KfdEventType.QUEUE_EVICTION]
_RUNTIME_APIS = [Api.HIP, Api.HSA, Api.RCCL, Api.ROCDECODE, Api.ROCJPEG]


def _clipped(batch: pa.RecordBatch, gap: Window) -> tuple[Array, Array]:
    return column(batch, "start").clip(*gap), column(batch, "end").clip(*gap)


def _under_way(
    process: ProcessTrace,
    gap: Window,
    kind: type[Record],
    counts: Callable[[pa.RecordBatch], Array],
) -> Intervals:
    batches = (take(batch, counts(batch)) for batch in process.batches(kind, window=gap))
    return Intervals.union(Intervals.of_sorted(*_clipped(batch, gap)) for batch in batches)


def _host_calls(process: ProcessTrace, gap: Window, correlation: int) -> tuple[int, str | None]:
    """When the launching call returned, and the runtime call that took up most of the gap."""
    returned, longest, name = 0, 0, 0
    for batch in process.batches(Call, ["start", "end", "correlation", "name", "api"], gap):
        starts, ends = _clipped(batch, gap)
        if correlation:
            returned = int(ends[column(batch, "correlation") == correlation].max(initial=returned))
        inside = np.where(np.isin(column(batch, "api"), _RUNTIME_APIS), ends - starts, 0)
        if inside.max() > longest:
            longest, name = int(inside.max()), int(column(batch, "name")[inside.argmax()])
    worth_naming = 4 * longest >= gap.last - gap.first
    return returned, process.catalogue.names.get(name, Name()).text if worth_naming else None


def _explained(process: ProcessTrace, on_device: Array, gap: Gap, window: Window) -> Row:
    waits = by_id(process.catalogue.names, lambda name: bool(_WAITING_CALL.match(name.text)), bool)

    def pages(batch: pa.RecordBatch) -> Array:
        return np.isin(column(batch, "event"), _PAGING)

    def copies(batch: pa.RecordBatch) -> Array:
        agents, destinations = column(batch, "agent"), column(batch, "destination")
        return np.asarray(on_device[agents] | on_device[destinations] | (agents == 0))

    returned, call = _host_calls(process, window, gap["correlation"])
    launched = min(max(gap["launch"], returned, window.first), window.last)
    suspects = {
        "page_migration": _under_way(process, window, KfdEvent, pages),
        "copy": _under_way(process, window, Copy, copies),
        "sync": _under_way(process, window, Call, lambda batch: waits[column(batch, "name")]),
        "host_late": Intervals(np.array([window.first]), np.array([launched])),
    }
    if gap["launch"]:  # once the kernel is launched, a waiting host no longer holds it up
        suspects["sync"] = Intervals(*(np.minimum(side, launched) for side in suspects["sync"]))
    blame, explained = Counter[str](), Intervals.empty()
    for cause, intervals in suspects.items():
        before, explained = explained.length, Intervals.union([explained, intervals])
        blame[cause] = explained.length - before
    blame["queued" if gap["launch"] else "unknown"] = gap["pause"] - explained.length
    return {"cause": blame.most_common(1)[0][0], "call": call}


class Gaps(Analysis):
    """`offset_ns` counts from the trace's first event."""

    name, title = "gaps", "Longest idle gaps"
    columns = (
        GPU,
        Column("Idle", "duration_ns", "duration"),
        Column("At", "offset_ns", "duration"),
        Column("Cause", "cause", "term"),
        Column("Host was in", "call", "text", spare=1),
        Column("Next kernel", "next_kernel", "kernel", spare=2),
    )

    def _row(self, gap: Gap) -> Row:
        process, devices = self.survey.trace.processes[gap["process"]], self.survey.of(Devices)
        window = Window(gap["start"] - gap["pause"], gap["start"])
        return {
            "agent": devices.names[gap["device"]],
            "duration_ns": gap["pause"],
            "start_ns": window.first,
            "offset_ns": window.first - self.survey.window.first,
            **_explained(process, devices.of_agents(process) == gap["device"], gap, window),
            "next_kernel": kernel_name(process.catalogue, gap["kernel"]),
            **identity(process),
        }

    def rows(self) -> list[Row]:
        return [self._row(gap) for gap in self.survey.of(Utilisation).gaps]
