"""What `wavespan.load` returns."""

import importlib.util
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from wavespan.analysis.summary import summarise
from wavespan.exporters.tables import flat_batches, flat_schema
from wavespan.schemas.categories import CATEGORIES
from wavespan.schemas.records import EVENT_KINDS
from wavespan.schemas.trace import Trace
from wavespan.stages.select.filters import of_categories

_DATETIME_STEP_NS = 1000


def _time_step_ns() -> int:
    """Without pandas, Arrow refuses to make Python objects of times finer than a `datetime`."""
    try:
        return 1 if importlib.util.find_spec("pandas") else _DATETIME_STEP_NS
    except ImportError:
        return _DATETIME_STEP_NS


class LoadedTrace(Trace):
    """A trace, with its records as Arrow data. They are read when asked for."""

    def batches(self, category: str) -> pa.RecordBatchReader:
        """Stream a category's records, for a trace too big to hold. It can be read once."""
        if category not in CATEGORIES:
            raise ValueError(f"{category!r} is none of {', '.join(CATEGORIES)}")
        kinds = [kind for kind in EVENT_KINDS if category in kind.CATEGORY.words]
        schema = flat_schema(kinds)

        def read() -> Iterator[pa.RecordBatch]:
            for process in self.processes:
                own = of_categories(process, (category,))
                yield from flat_batches(own, kinds, schema, _time_step_ns())

        return pa.RecordBatchReader.from_batches(schema, read())

    def table(self, category: str) -> pa.Table:
        """A category's records, such as `kernel`, with the columns of the Parquet output."""
        return self.batches(category).read_all()

    def summary(self) -> dict[str, Any]:
        """What `wavespan summary --json` prints."""
        return summarise(self)

    def __repr__(self) -> str:
        return f"<wavespan trace of {len(self.processes)} process(es)>"
