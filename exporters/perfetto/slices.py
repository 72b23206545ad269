"""Puts each kind of span on its tracks, with the arrows from calls to what they caused."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa

from wavespan.exporters.presentation.kinds import SPAN_KINDS, Presenter
from wavespan.exporters.presentation.spans import Entry, EntryTable, Lookup, Spans, numbers
from wavespan.schemas.arrow import Array, column, ends_of
from wavespan.schemas.fields import Event, Track
from wavespan.schemas.records.derived import GpuRange
from wavespan.schemas.records.driver import KfdEvent
from wavespan.schemas.records.gpu import Copy, Dispatch, Unfinished
from wavespan.schemas.records.host import (
    UNFINISHED_CALL_KINDS,
    Api,
    Call,
    Collective,
    Marker,
    MarkerStyle,
    UnfinishedCall,
    UnfinishedCollective,
)
from wavespan.schemas.trace import ProcessTrace

from .arrows import operations_of
from .encoder import Rows, Shape
from .layout import ProcessTracks
from .outputs import KERNELS, Outputs
from .sequence import PacketSequence
from .stacks import stack_fragments
from .tracks import translate, translate_pairs

_DEEPEST = 250  # Perfetto refuses much deeper stacks
_MOST_ARROWS = 1 << 20  # from one call
_PROCESS_FACTOR = 0xD6E8FEB86659FD93  # odd, and sets processes' correlation ids far apart
_UNFINISHED_IN_VIEW = 4  # per track: each takes a row, since they all end together
_OUTERMOST: dict[type[Event], int] = {
    Marker: 0,
    UnfinishedCollective: 1,
    UnfinishedCall: 2,
    Collective: 3,
}

_LAUNCHED = EntryTable(lambda _: Entry("flow_end", "Launched after its start"))

Placement = Callable[[pa.RecordBatch], Array]


class Slices:
    """One process's spans, as streams of rows."""

    def __init__(
        self,
        process: ProcessTrace,
        layout: ProcessTracks,
        sequence: PacketSequence,
        group_by: Literal["queue", "stream"],
        outputs: Outputs,
        presenter: Presenter,
    ) -> None:
        self._process = process
        self._layout = layout
        self._outputs = outputs
        self._by_stream = group_by == "stream"
        self._presenter = presenter
        self._stacks = stack_fragments(sequence, self._presenter.stacks)
        self._own_ids = np.uint64(layout.pid * _PROCESS_FACTOR % 2**64)  # of its arrows
        self._has_calls = any(issubclass(kind, Call | Collective) for kind in process.events)
        self._unfinished: Counter[int] = Counter()
        queues = process.catalogue.queues
        self._queue_numbers = EntryTable(
            lambda n: Entry(attributes={"queue": queues[n].number} if n in queues else {})
        )

    def groups(self) -> list[list[Iterator[Rows]]]:
        """Streams that may share tracks, and so are to be merged.

        The threads' come first, so that arrows begin before they end. Of two equal spans, that of
        the earlier stream is drawn outside.
        """
        kinds = sorted(SPAN_KINDS, key=lambda kind: _OUTERMOST.get(kind, len(_OUTERMOST)))
        groups: dict[object, list[Iterator[Rows]]] = {Track("thread"): []}
        for kind in filter(self._process.events.__contains__, kinds):
            track = Dispatch.TRACK if kind is Copy and self._by_stream else kind.TRACK
            groups.setdefault(kind if kind is Unfinished else track, []).append(self._stream(kind))
        return list(groups.values())

    def _placement(self, kind: type[Event]) -> Placement:
        special: dict[type[Event], Placement] = {
            Dispatch: self._kernel_tracks,
            Unfinished: self._unfinished_tracks,
            Copy: self._copy_tracks,
            Call: self._call_tracks,
            Marker: self._marker_tracks,
            KfdEvent: self._by_pair("agent", "event", self._layout.driver_events),
        }
        track = kind.TRACK
        assert track
        return special.get(kind) or (
            lambda batch: translate(column(batch, track.of), partial(self._layout.declared, track))
        )

    def _stream(self, kind: type[Event]) -> Iterator[Rows]:
        place = self._placement(kind)
        nests = kind is GpuRange or Track("thread") == kind.TRACK
        for batch in self._process.batches(kind):
            rows = Rows(
                Shape.SLICES,
                column(batch, "start"),
                ends_of(batch),
                tracks=place(batch),
                spans=self._presenter.present(kind, batch),
                deepest=_DEEPEST if nests else 1,
            )
            fields = batch.schema.names
            self._outputs.count_spans(rows.starts, ends_of(batch), kind in KERNELS)
            if "stack" in fields and self._process.catalogue.stacks:
                rows.fragments.append((column(batch, "stack"), self._stacks))
            if self._by_stream and issubclass(kind, Dispatch):
                rows.spans.lookups.append(Lookup(column(batch, "queue"), self._queue_numbers))
            if "operations" in fields:
                ids, operations = column(batch, "correlation"), column(batch, "operations")
                if kind in UNFINISHED_CALL_KINDS:
                    operations = operations_of(self._process, ids, rows.starts.min())
                rows.correlations = ids + self._own_ids
                rows.operations = np.minimum(operations, _MOST_ARROWS)
            elif "ordinal" in fields and self._has_calls:
                rows.correlations = column(batch, "correlation") + self._own_ids
                rows.ordinals = column(batch, "ordinal")
                yield from self._divert_early_arrows(rows, column(batch, "launch"))
            yield rows

    def _divert_early_arrows(self, rows: Rows, launches: Array) -> Iterator[Rows]:
        """Perfetto drops an arrow that points back in time, so it ends on an instant instead."""
        assert rows.ordinals is not None
        assert rows.correlations is not None
        assert rows.tracks is not None
        early = np.flatnonzero((launches > rows.starts) & (rows.ordinals != 0))
        if len(early) == 0:
            return
        for place, first, after in self._outputs.pieces(rows.starts[early]):
            self._outputs.all[place].started_early += after - first
        lead = numbers("started_before_launch_ns", launches[early] - rows.starts[early])
        correlation = numbers("correlation_id", rows.correlations[early] - self._own_ids)
        yield Rows(
            Shape.INSTANTS,
            launches[early],
            tracks=translate(rows.tracks[early], self._layout.aside),
            spans=Spans([Lookup(np.zeros(len(early), np.uint8), _LAUNCHED)], [lead, correlation]),
            correlations=rows.correlations[early],
            ordinals=rows.ordinals[early],
        )
        rows.ordinals = rows.ordinals.copy()
        rows.ordinals[early] = 0

    @staticmethod
    def _by_pair(first: str, second: str, track: Callable[[int, int], int]) -> Placement:
        return lambda batch: translate_pairs(column(batch, first), column(batch, second), track)

    def _call_tracks(self, batch: pa.RecordBatch) -> Array:
        layout = self._layout
        return translate_pairs(
            column(batch, "thread"),
            column(batch, "api") == Api.PYTHON,
            lambda tid, is_python: layout.python_frames(tid) if is_python else layout.thread(tid),
        )

    def _marker_tracks(self, batch: pa.RecordBatch) -> Array:
        return translate_pairs(
            column(batch, "thread"),
            column(batch, "style") == MarkerStyle.FREE,
            lambda tid, free: self._layout.free_ranges(tid) if free else self._layout.thread(tid),
        )

    def _kernel_tracks(self, batch: pa.RecordBatch) -> Array:
        if self._by_stream:
            return self._by_pair("stream", "queue", self._layout.stream_or_queue)(batch)
        return translate(column(batch, "queue"), self._layout.queue)

    def _copy_tracks(self, batch: pa.RecordBatch) -> Array:
        agents, streams = column(batch, "agent"), column(batch, "stream")
        on_stream = (streams != 0) & self._by_stream
        tracks = np.empty(batch.num_rows, np.uint32)
        for rows, keys, track in (
            (on_stream, streams, self._layout.stream),
            (~on_stream, column(batch, "direction"), self._layout.copies),
        ):
            if rows.any():
                tracks[rows] = translate_pairs(agents[rows], keys[rows], track)
        return tracks

    def _unfinished_tracks(self, batch: pa.RecordBatch) -> Array:
        """The oldest stay in view, since one of them is what hung. The rest are folded away."""
        tracks = self._kernel_tracks(batch)
        for row, track in enumerate(tracks.tolist()):
            self._unfinished[track] += 1
            if self._unfinished[track] > _UNFINISHED_IN_VIEW:
                tracks[row] = self._layout.backlog(track)
        return tracks
