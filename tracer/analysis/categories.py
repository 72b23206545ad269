"""Each category's count and summed time. Dispatches and calls that never ended are in neither."""

import numpy as np

from wavespan.analysis.base import Grouping
from wavespan.analysis.columns import CATEGORY, TOTAL, Column, Row
from wavespan.analysis.kernels import Kernels
from wavespan.schemas.arrow import names_of
from wavespan.schemas.categories import CATEGORIES
from wavespan.schemas.records import EVENT_KINDS
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.host import UNFINISHED_CALL_KINDS
from wavespan.schemas.streams.backlog import rows_of
from wavespan.schemas.trace import ProcessTrace

_READINGS = ("telemetry", "pc_sample", "counter", "counter_sample")  # no time of their own
_COUNTED = [k for k in EVENT_KINDS if not issubclass(k, (Dispatch, *UNFINISHED_CALL_KINDS))]


class Categories(Grouping):
    name, title, sums = "categories", "Categories", ("count", "total")
    in_step = True
    columns = (CATEGORY, Column("Count", "count", "count"), TOTAL)
    ranked, timed = False, ("total_ns",)

    def add(self, process: ProcessTrace) -> None:
        for kind in filter(process.events.__contains__, _COUNTED):
            words, field, _ = kind.CATEGORY
            wanted = [name for name in ("start", "end", "derived", field) if name in names_of(kind)]
            for batch in process.columns(kind, wanted):
                rows = rows_of(batch, batch["derived"] == 0) if "derived" in batch else batch
                lengths = rows.get("end", rows["start"]) - rows["start"]
                codes = rows[field] if field else np.zeros(len(lengths), np.intp)
                self.durations.add(codes, words.__getitem__, count=1, total=lengths)

    def rows(self) -> list[Row]:
        found, kernels = self.durations.rows(), self.survey.of(Kernels).result
        if calls := sum(row["calls"] for row in kernels):
            found["kernel"] = {"count": calls, "total": sum(row["total_ns"] for row in kernels)}
        ns = {word: row["total"] for word, row in found.items() if word not in _READINGS}
        words = (word for word in CATEGORIES if word in found)
        return [{"category": w, "count": found[w]["count"], "total_ns": ns.get(w)} for w in words]

    def worth_showing(self) -> bool:
        return len(self.result) > 1
