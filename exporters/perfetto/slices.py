"""Puts each kind of span on its tracks, with the arrows from calls to what they caused."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
import pyarrow as pa

from wavespan.exporters.presentation.kinds import Presenter
from wavespan.exporters.presentation.spans import Entry, Lookup, Spans, Table, numbers
from wavespan.schemas.arrow import Array, column
from wavespan.schemas.fields import Record
from wavespan.schemas.records.derived import Busy, GpuRange
from wavespan.schemas.records.driver import KfdEvent
from wavespan.schemas.records.gpu import Copy, Dispatch, Unfinished
from wavespan.schemas.records.host import Call, Collective, Marker, MarkerStyle
from wavespan.schemas.records.memory import Allocation, Scratch
from wavespan.schemas.trace import ProcessTrace

from .encoder import Rows, Shape
from .layout import Layout
from .tracks import translate, translate_pairs

_DEEPEST = 250  # Perfetto refuses much deeper stacks
_MOST_ARROWS = 1 << 20  # from one call
_UNFINISHED_IN_VIEW = 4  # per track: each takes a row, since they all end together

_LAUNCHED = Table(lambda _: Entry("flow_end", "Launched after its start"))

Placement = Callable[[pa.RecordBatch], Array]


class Slices:
    """One process's spans, as streams of rows."""

    def __init__(
        self, process: ProcessTrace, layout: Layout, group_by: Literal["queue", "stream"]
    ) -> None:
        self.count = 0
        self.started_early = 0  # kernels and copies that seem to precede their launch
        self._process = process
        self._layout = layout
        self._by_stream = group_by == "stream"
        self._presenter = Presenter(process.catalogue)
        self._has_calls = Call in process.events or Collective in process.events
        self._unfinished: Counter[int] = Counter()
        queues = process.catalogue.queues
        self._queue_numbers = Table(
            lambda n: Entry(attributes={"queue": queues[n].number} if n in queues else {})
        )

    def on_threads(self) -> list[Iterator[Rows]]:
        """Streams to be merged. They come before `on_agents`, so that arrows begin, then end."""
        return [
            self._stream(Marker, self._marker_tracks, _DEEPEST),
            *(
                self._stream(kind, self._by("thread", self._layout.thread), _DEEPEST)
                for kind in (Collective, Call, Allocation)
            ),
        ]

    def on_agents(self) -> list[list[Iterator[Rows]]]:
        """Groups of streams that share tracks, and so are to be merged."""
        layout = self._layout
        work = [self._stream(Dispatch, self._kernel_tracks), self._stream(Copy, self._copy_tracks)]
        return [
            *([work] if self._by_stream else [[stream] for stream in work]),
            [self._stream(Unfinished, self._unfinished_tracks)],
            [self._stream(Busy, self._by("agent", layout.agent))],
            [self._stream(GpuRange, self._by("agent", layout.gpu_ranges), _DEEPEST)],
            [self._stream(Scratch, self._by("agent", layout.scratch))],
            [self._stream(KfdEvent, self._by_pair("agent", "event", layout.driver_events))],
        ]

    def _stream(self, kind: type[Record], place: Placement, deepest: int = 1) -> Iterator[Rows]:
        for batch in self._process.batches(kind):
            self.count += batch.num_rows
            rows = Rows(
                Shape.SLICES,
                column(batch, "start"),
                column(batch, "end"),
                tracks=place(batch),
                spans=self._presenter.present(kind, batch),
                deepest=deepest,
            )
            fields = batch.schema.names
            if self._by_stream and issubclass(kind, Dispatch):
                rows.spans.lookups.append(Lookup(column(batch, "queue"), self._queue_numbers))
            if "operations" in fields:
                rows.correlations = column(batch, "correlation")
                rows.operations = np.minimum(column(batch, "operations"), _MOST_ARROWS)
            elif "ordinal" in fields and self._has_calls:
                rows.correlations = column(batch, "correlation")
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
        self.started_early += len(early)
        lead = numbers("started_before_launch_ns", launches[early] - rows.starts[early])
        correlation = numbers("correlation_id", rows.correlations[early])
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
    def _by(field: str, track: Callable[[int], int]) -> Placement:
        return lambda batch: translate(column(batch, field), track)

    @staticmethod
    def _by_pair(first: str, second: str, track: Callable[[int, int], int]) -> Placement:
        return lambda batch: translate_pairs(column(batch, first), column(batch, second), track)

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
