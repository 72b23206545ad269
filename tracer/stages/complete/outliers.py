"""Drops imported records whose times lie so far from all the others that they cannot be true."""

import dataclasses

import pyarrow as pa

from wavespan.schemas.arrow import column, ends_of, take
from wavespan.schemas.fields import Record
from wavespan.schemas.losses import IMPOSSIBLE_TIME
from wavespan.schemas.streams.rewrite import rewritten
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import ProcessTrace, Window

_SECOND_NS = 10**9
_FAR_NS = 7 * 86_400 * _SECOND_NS  # from the middle half of the records, at the least
_FAR_SPREADS = 100  # in lengths of that middle half, so that a long run keeps its ends
# No GPU works in the first second after boot. Clocks that count from the run's own start are
# told apart by the rest of their records, which follow soon.
_BOOTING_NS = _SECOND_NS
_LONG_AFTER_BOOT_NS = 60 * _SECOND_NS


def _suspect(window: Window | None) -> bool:
    if window is None:
        return False
    from_boot = window.first < _BOOTING_NS and window.last > _LONG_AFTER_BOOT_NS
    return from_boot or window.last - window.first > _FAR_NS


def _credible(process: ProcessTrace, kind: type[Record]) -> Window:
    rows = process.events[kind].rows
    places, quartiles, passed = [(rows + 1) // 4, rows - 1 - (rows + 1) // 4], [], 0
    for batch in process.batches(kind, ["start"]):
        starts = column(batch, "start")
        quartiles += [int(starts[at - passed]) for at in places if 0 <= at - passed < len(starts)]
        passed += len(starts)
    low, high = quartiles
    margin = max(_FAR_NS, _FAR_SPREADS * (high - low))
    booted = low > max(_LONG_AFTER_BOOT_NS, high - low)
    return Window(max(low - margin, _BOOTING_NS if booted else 0), min(high + margin, 2**63 - 1))


def _without(process: ProcessTrace, kind: type[Record], spill: Spill) -> ProcessTrace:
    first, last = _credible(process, kind)

    def keep(batch: pa.RecordBatch) -> pa.RecordBatch:
        starts = column(batch, "start")
        kept = take(batch, ((starts >= first) | (starts == 0)) & (ends_of(batch) <= last))
        process.catalogue.count_loss(IMPOSSIBLE_TIME, batch.num_rows - kept.num_rows)
        return kept

    return rewritten(process, kind, keep, spill)


def without_outliers(process: ProcessTrace, spill: Spill) -> ProcessTrace:
    """Judge each kind by itself, and count what goes as `impossible_time`."""
    for kind, events in list(process.events.items()):
        if _suspect(events.window):
            own = dataclasses.replace(process, catalogue=process.catalogue.copy())
            process = _without(own, kind, spill)
    return process
