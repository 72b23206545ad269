"""The category, name and attributes of each kind of span.

A kind's declaration gives its category and name, and each of its other fields is an attribute.
`_EXCEPTIONS` lists only where a kind departs from that.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.fields import Event, Field, Record, fields_of, per_kind
from wavespan.schemas.records import DERIVED_KINDS, EVENT_KINDS
from wavespan.schemas.records.derived import GpuRange
from wavespan.schemas.records.driver import KfdEvent
from wavespan.schemas.records.gpu import Copy, Dispatch, Unfinished
from wavespan.schemas.records.host import Collective, Marker, UnfinishedCollective
from wavespan.schemas.records.memory import Scratch

from . import attributes as show
from .attributes import Rule, Subject
from .entries import Entries, Tables
from .spans import Attribute, Lookup, Spans, extra_columns

SPAN_KINDS = tuple(kind for kind in EVENT_KINDS + DERIVED_KINDS if kind.TRACK)

# These are the span's times and place, or tie it to others.
_STRUCTURE = {"start", "end", "id", "ordinal", "operations", "in_use"}
_STRUCTURE |= {"trace_high", "trace_low", "parent_span"}

_OF_ANY_KIND: Mapping[str, Rule] = {
    "correlation": show.renamed("correlation_id"),
    "collective": show.renamed("collective_id"),
    "thread": show.renamed("launch_thread"),
    "launch": show.launch_delay,
    "address": show.address,
    "queue": show.queue_number,
    "stack": show.launch_site,
}
_OF_A_DISPATCH: Mapping[str, Rule | None] = {
    "id": show.renamed("dispatch_id"),
    "perhaps_ended": show.flag,
    "lds": show.always("lds_bytes"),
    "scratch": show.always("scratch_bytes"),
}
_EXCEPTIONS: dict[type[Record], Mapping[str, Rule | None]] = {
    Dispatch: _OF_A_DISPATCH,
    Unfinished: {**_OF_A_DISPATCH, "launch": show.before_recording},  # it may not have started
    Copy: {"bytes": show.bytes_and_bandwidth},
    Collective: {"communicator": show.address},
    UnfinishedCollective: {"communicator": show.address},
    Marker: {"depth": None, "style": None, "unfinished": show.flag},
    Scratch: {"thread": None},
    KfdEvent: dict.fromkeys(("source", "destination"), show.end_of_migration),
    GpuRange: {"marker": None, "depth": None, "kernel_ns": show.always("kernel_ns")},
}


@per_kind
def _rules(kind: type[Event]) -> list[tuple[Field, Rule]]:
    shown_otherwise = {kind.NAMED_BY, kind.CATEGORY.field, kind.TRACK and kind.TRACK.of}
    rules: dict[str, Rule | None] = {
        **_OF_ANY_KIND,
        **dict.fromkeys(filter(None, _STRUCTURE | shown_otherwise)),
        **_EXCEPTIONS.get(kind, {}),
    }
    return [
        (field, rule) for field in fields_of(kind) if (rule := rules.get(field.name, show.plain))
    ]


class Presenter:
    """Describes the batches of one process."""

    def __init__(self, catalogue: Catalogue, of_kernels: Tables | None = None) -> None:
        """Processes with equal lists of kernels may share `of_kernels`, which begins empty."""
        self._entries = Entries(catalogue, of_kernels)
        self.stacks = self._entries.stacks

    def present(self, kind: type[Event], batch: pa.RecordBatch) -> Spans:
        """Describe a batch that has all the columns of `kind`, which is one of `SPAN_KINDS`."""
        spans = self._entries.named(kind, batch)
        shown: list[Attribute | Lookup] = [
            each
            for field, rule in _rules(kind)
            for each in rule(Subject(kind, field, batch, self._entries))
        ]
        for each in (*shown, *extra_columns(batch, self._entries.shared_texts)):
            if isinstance(each, Lookup):
                spans.lookups.append(each)
            elif each.present is None or (count := np.count_nonzero(each.present)) == len(batch):
                spans.columns.append(Attribute(each.key, each.type, each.values))
            elif count:
                spans.columns.append(each)
        return spans
