"""Counts what a packed capture holds, from the headers of its blocks."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from wavespan.capture.archive import Archive
from wavespan.schemas.fields import Record
from wavespan.schemas.losses import IMPOSSIBLE_TIME
from wavespan.schemas.records import EVENT_NUMBERS
from wavespan.schemas.wspan.blocks import Header


class CaptureTotals(NamedTuple):
    """The events that a reader will find, and the losses by their reason."""

    rows: Counter[type[Record]]
    losses: Counter[str]


def _is_event(header: Header) -> bool:
    return header.kind in EVENT_NUMBERS


def totals_of(path: Path) -> CaptureTotals:
    """For a file that a packer has just finished, so its events are not checked for damage."""
    archive, totals = Archive(path), CaptureTotals(Counter(), Counter())
    for block, _ in archive.advance(skips=_is_event):
        impossible = block.load().times().impossible if block.header.first < 0 else 0
        totals.rows[block.layout.kind] += block.header.rows - impossible
        totals.losses[IMPOSSIBLE_TIME] += impossible
    for section in archive.sections:
        section.enter_damage(section.catalogue, path.name)
        for loss in section.catalogue.losses.values():
            totals.losses[loss.reason] += loss.count
    return totals
