"""Where each GPU's time went, in four parts that add up."""

from collections.abc import Callable

from wavespan.analysis.base import Analysis, Survey
from wavespan.analysis.causes import CAUSES
from wavespan.analysis.columns import GPU, Column, Row, View
from wavespan.analysis.devices import Devices
from wavespan.analysis.gpu_use import GpuUse
from wavespan.analysis.idleness import IdleTime
from wavespan.analysis.utilisation import Utilisation
from wavespan.schemas.trace import ProcessTrace

_SORTS = {
    "start_up": "Before the first kernel",
    "short": "Under 1 ms",
    "long": "1 ms to 100 ms",
    "pause": "100 ms or more",
}


def _share(key: str) -> Callable[[Row], float | None]:
    return lambda row: row[key] / row["span_ns"] if row["span_ns"] else None


def _of_cause(cause: str) -> Callable[[Row], int]:
    return lambda row: int(row["idle_by_cause"][cause])


def _telling_call(row: Row) -> str | None:
    """Where most idle time came after the launches, the host's calls say little about it."""
    return row["call"] if row["call"] and 4 * row["call_ns"] >= row["idle_ns"] else None


def _times(use: GpuUse) -> Row:
    work = use.work
    return {
        "span_ns": work.covered + work.idle,
        "compute_ns": use.compute.covered,
        "exposed_communication_ns": use.not_copying.covered - use.compute.covered,
        "exposed_copy_ns": work.covered - use.not_copying.covered,
        "idle_ns": work.idle,
        "unrecorded_ns": work.reach - work.first - work.covered - work.idle,
    }


class Budget(Analysis):
    name, title = "budget", "Where the time went"
    in_step = True
    columns = (
        GPU,
        Column("Span", "span_ns", "duration"),
        Column("Compute", "compute_ns", "duration", spare=1),
        Column("Compute %", _share("compute_ns"), "share"),
        Column("Exposed comm", "exposed_communication_ns", "duration", spare=3, unless_zero=True),
        Column("Comm %", _share("exposed_communication_ns"), "share", unless_zero=True),
        Column("Exposed copy", "exposed_copy_ns", "duration", spare=4, unless_zero=True),
        Column("Copy %", _share("exposed_copy_ns"), "share", unless_zero=True),
        Column("Idle", "idle_ns", "duration", spare=2),
        Column("Idle %", _share("idle_ns"), "share"),
        Column("Not recorded", "unrecorded_ns", "duration", spare=5, unless_zero=True),
    )

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self._utilisation = survey.of(Utilisation)

    def add(self, _process: ProcessTrace) -> None:
        self._utilisation.idleness.explain()

    def rows(self) -> list[Row]:
        names, utilisation = self.survey.of(Devices).names, self._utilisation
        rows = []
        for device, use in sorted(utilisation.uses.items()):
            sorts = utilisation.idleness.of_device(device)
            figures = _times(use) | IdleTime.of_all(sorts.values()).figures()
            figures["idle_spread"] = {sort: sorts[sort].figures() for sort in _SORTS}
            untimed = use.kernels.untimed and not use.kernels.spans
            rows.append(
                {"agent": names[device], **(dict.fromkeys(figures) if untimed else figures)}
            )
        return rows

    def more_views(self) -> list[View]:
        columns = (
            GPU,
            Column("Gaps", "sort", "text"),
            Column("Count", "gaps", "count", spare=2),
            Column("Idle", "idle_ns", "duration"),
            *(
                Column(c.replace("_", " ").capitalize(), _of_cause(c), "duration", unless_zero=True)
                for c in CAUSES
            ),
            Column("Host was in", _telling_call, "text", spare=1),
        )
        rows = [
            {"agent": row["agent"], "sort": _SORTS[sort], **part}
            for row in self.result
            for sort, part in (row["idle_spread"] or {}).items()
            if part["gaps"]
        ]
        rows.sort(key=lambda row: -row["idle_ns"])
        return [View("Why the GPUs were idle", columns, rows)] if rows else []

    def lacking(self) -> str | None:
        if any(row["span_ns"] is not None for row in self.result):
            return None
        return (
            "A budget needs the times of kernels. Record the category `kernel`, "
            "or give rocprofv3 --kernel-trace."
        )
