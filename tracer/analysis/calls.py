"""Time by host function."""

import numpy as np

from wavespan.analysis.base import Grouping
from wavespan.analysis.columns import CATEGORY, STATISTICS, Column, Row
from wavespan.schemas.records.host import Call, Collective
from wavespan.schemas.records.identity import Name
from wavespan.schemas.trace import ProcessTrace


class Calls(Grouping):
    """A framework's calls, which enclose the runtimes', come last. Times include inner calls."""

    name, title, by = "calls", "Host calls", ("name", "category")
    in_step = True
    columns = (Column("Function", "name", "text"), CATEGORY, *STATISTICS)

    def add(self, process: ProcessTrace) -> None:
        words, names = Call.CATEGORY.words, process.catalogue.names
        stride = max(names, default=0) + 1

        def key(code: int) -> tuple[str, str]:
            api, name = divmod(code, stride)
            return names.get(name, Name()).text or "unknown", words[api]

        for kind, fields in ((Call, ["name", "api"]), (Collective, ["name"])):
            for batch in process.columns(kind, ["start", "end", *fields]):
                apis = batch["api"] if kind is Call else words.index("rccl")
                codes = np.asarray(apis, np.int64) * stride + batch["name"].astype(np.int64)
                self.durations.add(codes, key, batch["end"] - batch["start"])

    def rows(self) -> list[Row]:
        return sorted(super().rows(), key=lambda row: row["category"] in ("framework", "python"))
