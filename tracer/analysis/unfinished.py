"""The dispatches in flight at the end. A queue's later ones only wait behind its oldest."""

from collections import Counter

from wavespan.analysis.base import Analysis, Survey
from wavespan.analysis.columns import GPU, OWNER, QUEUE, Column, Row
from wavespan.analysis.devices import Devices
from wavespan.analysis.kernels import kernel_name
from wavespan.analysis.processes import identity
from wavespan.schemas.records.gpu import Unfinished
from wavespan.schemas.records.identity import Queue
from wavespan.schemas.trace import ProcessTrace


class UnfinishedKernels(Analysis):
    name, title = "unfinished", "Unfinished kernels, the oldest of each queue first"
    columns = (
        Column("Kernel", "name", "kernel"),
        *OWNER,
        GPU._replace(spare=1),
        QUEUE,
        Column("Ahead of it", "position", "count"),
        Column("Age", "age_ns", "duration"),
    )

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self._rows: list[Row] = []

    def add(self, process: ProcessTrace) -> None:
        catalogue, ahead, devices = process.catalogue, Counter[int](), self.survey.of(Devices)
        batches = process.batches(Unfinished, ["start", "end", "id", "kernel", "queue"])
        dispatches = [dispatch for batch in batches for dispatch in batch.to_pylist()]
        for dispatch in sorted(dispatches, key=lambda each: (each["start"], each["id"])):
            queue = catalogue.queues.get(dispatch["queue"], Queue())
            self._rows.append(
                {
                    "name": kernel_name(catalogue, dispatch["kernel"]),
                    "queue": queue.number,
                    "agent": devices.names[devices.of_agents(process)[queue.agent]],
                    **identity(process),
                    "position": ahead[queue.id],
                    "dispatch_id": dispatch["id"],
                    "age_ns": dispatch["end"] - dispatch["start"],
                }
            )
            ahead[queue.id] += 1

    def rows(self) -> list[Row]:
        return sorted(self._rows, key=lambda r: (r["position"] > 0, -r["age_ns"], r["position"]))
