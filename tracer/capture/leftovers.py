"""What a spool says beyond its rows: unfinished work, losses, and how the process ended."""

from array import array
from typing import NamedTuple, cast

from wavespan.capture.archive import Section
from wavespan.capture.pending_file import Slots, Status
from wavespan.capture.spool import Spool
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.fields import Record
from wavespan.schemas.losses import (
    CATALOGUE_RECORD_DROPPED,
    DAMAGED_BLOCK,
    DISPATCH_NEVER_HANDED_OVER,
    DISPATCH_WAITING,
    LAUNCH_AWAITING_HIP,
    LAUNCH_NOT_REPORTED_BY_HIP,
    RING_OVERWRITTEN,
    UNFINISHED_CALL_DROPPED,
)
from wavespan.schemas.records import EVENT_KINDS
from wavespan.schemas.records.gpu import Dispatch, Unfinished
from wavespan.schemas.records.host import (
    Call,
    Collective,
    Marker,
    UnfinishedCall,
    UnfinishedCollective,
)
from wavespan.schemas.records.run import Ending, Loss
from wavespan.schemas.snapshots import READ_LIVE
from wavespan.schemas.wspan.table import Table

_CUT_SHORT = (
    "A process was killed, crashed or left by _exit or exec, so its capture is unfinished. "
)
_LAST_KERNELS = "Kernels that ended in its last 10 ms may be listed as unfinished."
_LAST_BATCH = (
    "Its kernel times came from HIP, which reports them in batches, so none are listed as "
    f"unfinished. Those that HIP had not yet reported count as `{LAUNCH_NOT_REPORTED_BY_HIP}`."
)

# For each kind of stored row: the kind of its slot, and the field by which the two are matched.
_SLOTS: dict[type[Record], tuple[type[Record], str]] = {
    Dispatch: (Unfinished, "id"),
    Marker: (Marker, "id"),
    Call: (UnfinishedCall, "correlation"),
    Collective: (UnfinishedCollective, "correlation"),
}


class Shortfall(NamedTuple):
    """The rows that the collector wrote and a reader did not find."""

    rows: int = 0  # negative if it found too many
    damaged: int = 0  # those that are known not to have been overwritten


class Leftovers:
    """Made before the rows are read, so that work which ends meanwhile is in one or both."""

    def __init__(self, spool: Spool, section: Section | None, with_unfinished: bool) -> None:
        self._spool, self._with_unfinished = spool, with_unfinished
        self.time = spool.now()
        self.pending = spool.pending()
        counters = self.pending.pop(Loss, None)
        self._losses = cast(list[Loss], counters.table().records() if counters else [])
        self._unfinished: dict[type[Record], Slots] = {
            kind: slots
            for kind, slots in self.pending.items()
            if with_unfinished and kind in EVENT_KINDS
        }
        for kind, newest in section.newest.items() if section and with_unfinished else ():
            if kind in _SLOTS and _SLOTS[kind][0] in self._unfinished:
                self.finished(newest.load([_SLOTS[kind][1]]))

    def finished(self, table: Table) -> None:
        """Take note of stored rows. A row is written before its slot is cleared."""
        pending_kind, key = _SLOTS.get(table.kind, (table.kind, "id"))
        if (slots := self._unfinished.get(pending_kind)) and slots.in_use:
            self._unfinished[pending_kind] = slots.without(table.numbers(key))

    def unfinished(self, last_time: int) -> list[Table]:
        """The work that had not ended, drawn up to `last_time`."""
        tables = [slots.table() for slots in self._unfinished.values() if slots.in_use]
        for table in tables:
            ends = array("q", (max(start, last_time) for start in table.numbers("start")))
            table.columns["end"] = memoryview(ends)
            if table.kind is Marker:
                table.columns["unfinished"] = memoryview(b"\1")
        return tables

    def count_losses(
        self, catalogue: Catalogue, status: Status, missing: Shortfall, live: bool
    ) -> None:
        """Enter the collector's counters, and the rows that it wrote and we did not find."""
        for loss in self._losses:
            if loss.reason == UNFINISHED_CALL_DROPPED and not self._with_unfinished:
                continue  # those calls may yet return
            if loss.reason not in (LAUNCH_AWAITING_HIP, DISPATCH_WAITING):
                catalogue.count_loss(loss.reason, loss.count, loss.start, loss.end)
            elif live:
                continue  # a running count is a loss only once it can no longer drop
            elif loss.reason == LAUNCH_AWAITING_HIP:
                catalogue.count_loss(LAUNCH_NOT_REPORTED_BY_HIP, loss.count)
            else:
                catalogue.count_loss(DISPATCH_NEVER_HANDED_OVER, loss.count)
        if status.tally and not live:
            catalogue.count_loss(CATALOGUE_RECORD_DROPPED, status.tally.unwritten_records)
        has_turned = status.is_ring and status.overwritten_until
        overwritten = max(missing.rows - missing.damaged, 0) if has_turned else 0
        began = min((clock.boot for clock in catalogue.clocks), default=0)
        catalogue.count_loss(RING_OVERWRITTEN, overwritten, began, status.overwritten_until)
        catalogue.count_loss(
            DAMAGED_BLOCK, max(missing.rows - overwritten, min(missing.damaged, 1))
        )
        if not live and self._spool.pending_is_damaged():
            catalogue.count_loss(DAMAGED_BLOCK)
            catalogue.note(
                f"{self._spool.folder.name}/pending is damaged, so that process's unfinished work "
                "and counts of losses may be wrong."
            )

    def enter_ending(
        self, catalogue: Catalogue, status: Status, last_time: int, live: bool
    ) -> None:
        """Say how far the capture goes."""
        # Forked workers leave by _exit, and have written each marker by then.
        worker_is_done = not live and catalogue.is_forked_worker and not self.unfinished(last_time)
        orderly = bool(status.closed) or worker_is_done
        catalogue.ending = Ending(last_time, int(orderly))
        if status.tally and status.tally.paused and not status.closed:
            catalogue.properties["paused_at_end"] = "1"
        if live:
            catalogue.note(READ_LIVE)
        elif not orderly:
            by_hip = catalogue.properties.get("source") == "hip"
            catalogue.note(_CUT_SHORT + (_LAST_BATCH if by_hip else _LAST_KERNELS))
