"""The files that one timeline goes to. Rows are described once, and encoded where they start."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from wavespan.exporters.native import NativeColumns
from wavespan.schemas.arrow import Array, distinct
from wavespan.schemas.native import ffi
from wavespan.schemas.records.gpu import Dispatch, Unfinished
from wavespan.schemas.trace import ALL_TIME, Trace, Window, enclosing

from .encoder import Encoder, Rows, Shape
from .focus import Focus
from .sequence import PacketSequence
from .sink import Write
from .tracks import ShownTracks, TrackTree

KERNELS = (Dispatch, Unfinished)


class TraceFile(NamedTuple):
    """A file, for the spans that start in `window` and for all else that its own trace has."""

    trace: Trace
    write: Write
    window: Window = ALL_TIME


class Output:
    """One file, and what there is to say of it."""

    def __init__(self, whole: Trace, file: TraceFile, tracks: ShownTracks) -> None:
        self.trace, self.write, self.starts = file
        self.tracks, self.encoder = tracks, Encoder(self.write, tracks)
        self.notes: list[str] = []
        self.spans = self.counter_values = 0
        self.started_early = 0  # kernels and copies that seem to precede their launch
        self._window = enclosing([each.window for each in self.trace.processes])
        kernels = (each.events.get(kind) for each in whole.processes for kind in KERNELS)
        of_kernels = enclosing([each.window for each in kernels if each]) or Window(0, 0)
        self.focus = Focus(Window(*(self._clipped(time) for time in of_kernels)))

    def _clipped(self, time: int) -> int:
        return min(max(time, self.starts.first), self.starts.last)

    @property
    def window(self) -> Window:
        """From the first start to the last end so far."""
        return self._window or Window(0, 0)

    def count_spans(self, count: int, first: int, last: int) -> None:
        self.spans += count
        known = self._window or (first, last)
        self._window = Window(min(known[0], first), max(known[1], last))


class _Piece(NamedTuple):
    """The rows of a batch that go to one output."""

    place: int
    rows: Any  # a `WsPerfettoRows`
    memory: NativeColumns  # that it points to


class Outputs:
    """Their windows follow each other, and together hold all starts."""

    def __init__(self, whole: Trace, files: Sequence[TraceFile]) -> None:
        self.tree = TrackTree([each.write for each in files])
        pairs = zip(files, self.tree.shown, strict=True)
        self.all = [Output(whole, *pair) for pair in pairs]
        self._cuts = np.array([each.window.first for each in files[1:]], np.int64)

    def pieces(self, starts: Array) -> list[tuple[int, int, int]]:
        """Each output that has some of these rows, with the first and the one after the last."""
        bounds = [0, *starts.searchsorted(self._cuts).tolist(), len(starts)]
        every = zip(range(len(self.all)), bounds, bounds[1:], strict=False)
        return [(place, first, after) for place, first, after in every if first < after]

    def count_spans(self, starts: Array, ends: Array, are_kernels: bool) -> None:
        """They come by start."""
        pieces = self.pieces(starts)
        rows = [first for _, first, _ in pieces]
        times = zip(starts[rows].tolist(), np.maximum.reduceat(ends, rows).tolist(), strict=True)
        for (place, first, after), window in zip(pieces, times, strict=True):
            self.all[place].count_spans(after - first, *window)
            if are_kernels:
                self.all[place].focus.add(starts[first:after], ends[first:after])

    def write(
        self, sequence: PacketSequence, *streams: Iterable[Rows], to: Output | None = None
    ) -> None:
        """Write the streams, merged by start. Of equal slices, the earlier stream's is outside."""
        routed = [self._routed(sequence, stream, to) for stream in streams]
        heads = {stream: head for stream in routed if (head := next(stream, None))}
        while heads:
            place = min([head.place for head in heads.values()])
            due = [stream for stream, head in heads.items() if head.place == place]
            if preamble := sequence.preamble():
                for output in [to] if to else self.all:
                    output.write(preamble)
            sources = ffi.new("WsPerfettoRows[]", [heads[stream].rows[0] for stream in due])
            self.all[place].encoder.write(sequence, sources)
            for stream, source in zip(due, sources, strict=True):
                if source.next < source.count:
                    heads[stream].rows.next = source.next
                elif head := next(stream, None):
                    heads[stream] = head
                else:
                    del heads[stream]

    def _routed(
        self, sequence: PacketSequence, stream: Iterable[Rows], to: Output | None
    ) -> Iterator[_Piece]:
        for rows in stream:
            if not (count := len(rows.starts)):
                continue
            described, memory = self.all[0].encoder.describe(sequence, rows)
            self.tree.flush()
            tracks = rows.tracks if self.all[1:] else None  # a lone output has them all
            used = [] if tracks is None else distinct(tracks)
            for place, first, after in (
                [(self.all.index(to), 0, count)] if to else self.pieces(rows.starts)
            ):
                output = self.all[place]
                if tracks is not None:
                    output.tracks.show(distinct(tracks[first:after]) if used[1:] else used)
                output.counter_values += (after - first) * (rows.shape is Shape.COUNTERS)
                described.next, described.count = first, after
                yield _Piece(place, described, memory)
