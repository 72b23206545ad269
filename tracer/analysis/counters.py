"""Hardware counter values by kernel."""

import math
from collections import Counter, defaultdict

import numpy as np

from wavespan.analysis.base import Analysis, Survey
from wavespan.analysis.columns import Column, Row
from wavespan.analysis.kernels import Kernels, kernel_name
from wavespan.schemas.arrow import column
from wavespan.schemas.records.gpu import CounterValue
from wavespan.schemas.records.identity import Name
from wavespan.schemas.trace import ProcessTrace


class Counters(Analysis):
    """In the order of the kernels. A dispatch's value is the sum over its hardware instances."""

    name, title = "counters", "Hardware counters"
    columns = (
        Column("Kernel", "kernel", "kernel"),
        Column("Counter", "name", "text"),
        Column("Dispatches", "dispatches", "count", spare=1),
        Column("Mean", "mean", "reading"),
        Column("Total", "total", "reading", spare=2),
    )

    def __init__(self, survey: Survey) -> None:
        super().__init__(survey)
        self._totals: dict[tuple[str, str], float] = defaultdict(float)
        self._dispatches = Counter[tuple[str, str]]()

    def add(self, process: ProcessTrace) -> None:
        catalogue, recent = process.catalogue, np.zeros(0, np.uint64)
        names = max(catalogue.names, default=0) + 1
        for batch in process.batches(CounterValue, ["dispatch", "name", "kernel", "value"]):
            counters = column(batch, "name")
            pairs = column(batch, "kernel").astype(np.int64) * names + counters
            distinct, slots = np.unique(pairs, return_inverse=True)
            # One dispatch's values lie together, but may reach into the next batch.
            readings, rows = np.unique(column(batch, "dispatch") * names + counters, True)
            counts = np.bincount(slots[rows[~np.isin(readings, recent)]], minlength=len(distinct))
            sums, recent = np.bincount(slots, column(batch, "value")), readings
            for pair, total, count in zip(distinct, sums.tolist(), counts.tolist(), strict=True):
                kernel, name = divmod(int(pair), names)
                key = kernel_name(catalogue, kernel), catalogue.names.get(name, Name()).text
                self._totals[key] += total
                self._dispatches[key] += count

    def rows(self) -> list[Row]:
        kernels = self.survey.of(Kernels).result if self._totals else []
        place, rows = {row["name"]: index for index, row in enumerate(kernels)}, []
        for key in sorted(self._totals, key=lambda key: (place.get(key[0], len(place)), key)):
            total, count = self._totals[key], self._dispatches[key]
            figures = {"total": total, "mean": total / max(count, 1)}
            known = figures if math.isfinite(total) else dict.fromkeys(figures)
            rows.append({"kernel": key[0], "name": key[1], "dispatches": count, **known})
        return rows
