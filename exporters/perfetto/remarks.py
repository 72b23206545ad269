"""Losses and notes, drawn on the timeline. They are never errors in Perfetto's own statistics."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from wavespan.exporters.presentation.spans import Entry, EntryTable, Lookup, Spans, Value
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.losses import explanation
from wavespan.schemas.records.run import Loss

from .encoder import Rows, Shape


class Remark(NamedTuple):
    """A slice, or an instant if it ends when it starts."""

    start: int
    end: int
    entry: Entry


def rows_of(remarks: list[Remark], track: int) -> Rows:
    """The remarks on one track."""
    ordered = sorted(remarks, key=lambda remark: (remark.start, -remark.end))
    entries = Lookup(np.arange(len(ordered)), EntryTable(lambda index: ordered[index].entry))
    return Rows(
        Shape.SLICES,
        np.array([remark.start for remark in ordered]),
        np.array([remark.end for remark in ordered]),
        tracks=np.full(len(ordered), track),
        spans=Spans([entries], []),
    )


def _loss_remarks(loss: Loss, first: int) -> Iterator[Remark]:
    facts: dict[str, Value] = {"reason": loss.reason, "count": loss.count}
    facts["explanation"] = explanation(loss.reason)
    name = f"{loss.reason}: {loss.count:,}"
    start = loss.start if loss.start > 0 else first
    yield Remark(start, start, Entry("loss", name, facts))
    if loss.end > loss.start > 0:
        yield Remark(loss.start, loss.end, Entry("loss_gap", name, facts))


def process_losses(catalogue: Catalogue, first: int) -> list[Remark]:
    """An instant for each loss, at `first` if its time is unknown, and the stretch it affects."""
    losses = (loss for loss in catalogue.losses.values() if loss.count)
    remarks = [remark for loss in losses for remark in _loss_remarks(loss, first)]
    if (ending := catalogue.ending) and not ending.orderly and ending.time > 0:
        entry = Entry("note", "Unfinished capture: the process was killed, or still runs")
        remarks.append(Remark(ending.time, ending.time, entry))
    return remarks


def input_losses(losses: Mapping[str, int], first: int) -> list[Remark]:
    """An instant at `first` for each loss that belongs to no process."""
    counted = (Loss(count=count, reason=reason) for reason, count in losses.items() if count)
    return [remark for loss in counted for remark in _loss_remarks(loss, first)]


def notes(texts: list[str], first: int, last: int) -> list[Remark]:
    """Each note as a slice across the whole trace, since an instant would hide its text."""
    return [Remark(first, last, Entry("note", text)) for text in texts]
