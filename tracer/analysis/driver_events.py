"""Page migrations, faults, evictions and the like."""

from wavespan.analysis.base import Grouping
from wavespan.analysis.columns import STATISTICS, Column
from wavespan.schemas.arrow import column, lengths_of
from wavespan.schemas.records.driver import KfdEvent, KfdEventType
from wavespan.schemas.trace import ProcessTrace

_EVENTS = KfdEventType.labels()


class DriverEvents(Grouping):
    name, title, by = "driver_events", "Driver events", ("event",)
    columns = (Column("Event", "event", "term"), *STATISTICS)

    def add(self, process: ProcessTrace) -> None:
        label = _EVENTS.__getitem__
        for batch in process.batches(KfdEvent, ["start", "end", "event"]):
            self.durations.add(column(batch, "event"), label, lengths_of(batch))
