"""Communication by operation and size, and how long the ranks waited for each other in it."""

from wavespan.analysis.arrivals import Arrivals
from wavespan.analysis.base import Analysis, Survey
from wavespan.analysis.columns import CALLS, GPU, OWNER, TOTAL, Column, Row, View
from wavespan.analysis.devices import Devices
from wavespan.analysis.processes import identity
from wavespan.analysis.transfers import MOST_SIZES, Transfers
from wavespan.schemas.records.host import DataType
from wavespan.stages.collective_calls import Exchange

_RANKS = (
    *OWNER,
    GPU._replace(spare=3),
    Column("Matched", "matched", "count", spare=1),
    Column("Transfer", lambda row: row["total_ns"] - row["wait_ns"], "duration"),
    Column("Waited", "wait_ns", "duration"),
    Column("Made others wait", "blame_ns", "duration"),
)


class Collectives(Analysis):
    """Each rank's call counts, so a row's times are sums over all ranks."""

    name, title = "collectives", "Collectives"
    in_step = True
    columns = (
        Column("Operation", "operation", "term"),
        Column("Size", "bytes", "size"),
        Column("Type", "dtype", "text", spare=4),
        Column("Ranks", "ranks", "count", spare=3),
        CALLS,
        TOTAL,
        Column("Mean", "mean_ns", "duration", spare=2),
        Column("Exposed", "exposed_ns", "duration", spare=1),
        Column("Waiting", "wait_ns", "duration", spare=1),
        Column("Bus bandwidth", "bus_bytes_per_s", "bandwidth"),
        Column("Kernel", "kernel", "kernel", spare=5),
    )

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self._transfers = survey.of(Transfers)

    def rows(self) -> list[Row]:
        transfers, waits = self._transfers, self.survey.of(Arrivals).waits
        rows = []
        for kind, row in transfers.durations.rows().items():
            ns, bus_bytes = row["total_ns"], transfers.bus_bytes[kind]
            rows.append(
                {
                    "operation": Exchange(kind.operation).name.lower() if kind.operation else None,
                    "count": kind.elements or None,
                    "dtype": DataType.labels()[kind.data_type] if kind.data_type else None,
                    "bytes": kind.bytes or None,
                    "ranks": kind.ranks or None,
                    "kernel": kind.kernel or None,
                    "calls": row["rccl_calls"],
                    "total_ns": ns,
                    "mean_ns": ns / max(row["rccl_calls"], 1),
                    "exposed_ns": row["exposed_ns"],
                    "wait_ns": waits.get(transfers.durations.slots[kind]),
                    "bus_bytes_per_s": bus_bytes * 1e9 / ns if bus_bytes and ns else None,
                }
            )
        return rows

    def _ranks(self) -> list[Row]:
        processes, names = self.survey.trace.processes, self.survey.of(Devices).names
        rows = [
            identity(processes[index])
            | {"agent": names[device]}
            | {key: getattr(own, key) for key in ("matched", "total_ns", "wait_ns", "blame_ns")}
            for (index, device), own in sorted(self.survey.of(Arrivals).members.items())
        ]
        return sorted(rows, key=lambda row: -row["blame_ns"])

    def extras(self) -> Row:
        arrivals, ranks = self.survey.of(Arrivals), self._ranks()
        if not ranks:
            return {"across_ranks": None}
        total_ns, wait_ns = (sum(row[key] for row in ranks) for key in ("total_ns", "wait_ns"))
        return {
            "across_ranks": {
                "matched": arrivals.matched,
                "unmatched": arrivals.unmatched,
                "total_ns": total_ns / len(ranks),
                "transfer_ns": (total_ns - wait_ns) / len(ranks),
                "wait_ns": wait_ns / len(ranks),
                "ranks": ranks,
            }
        }

    def more_views(self) -> list[View]:
        ranks = self._ranks()
        return [View("Collectives across ranks", _RANKS, ranks)] if ranks else []

    def notes(self) -> list[str]:
        pooled = f"Collectives beyond the first {MOST_SIZES:,} sizes are pooled by operation."
        return [pooled] * self._transfers.pooled + self.survey.of(Arrivals).doubts

    def lacking(self) -> str | None:
        if not self.result:
            return (
                "The input has no timed kernel that communicates. "
                "For a job on several GPUs, record the categories `kernel` and `rccl`."
            )
        if not any(row["bytes"] for row in self.result):
            return (
                "The input does not give the sizes of collectives, which bandwidth needs. "
                "Record the category `rccl`, or use PyTorch's profiler with CPU activity."
            )
        return None
