"""One process's events as spans."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from wavespan.exporters.presentation.kinds import SPAN_KINDS, Presenter
from wavespan.exporters.presentation.labels import queue_label
from wavespan.exporters.presentation.spans import Entry, EntryTable, Lookup, Spans
from wavespan.schemas.arrow import Array, column, defaults_of, ends_of
from wavespan.schemas.fields import Event
from wavespan.schemas.records import DERIVED_KINDS, UNFINISHED_KINDS
from wavespan.schemas.records.driver import KfdEvent
from wavespan.schemas.records.gpu import Copy
from wavespan.schemas.records.host import Marker
from wavespan.schemas.records.identity import Queue
from wavespan.schemas.streams.intervals import groups
from wavespan.schemas.trace import ProcessTrace
from wavespan.schemas.wall_clock import WallClock

from .identity import Contexts, Identity, Placement
from .policy import Policy
from .requests import Origin, RequestPacker
from .resources import Origins
from .run_spans import RunState, part_roots, run_span
from .span_encoder import PlacedSpans, SpanEncoder

SENT_KINDS = tuple(kind for kind in SPAN_KINDS if kind not in DERIVED_KINDS)


def grouped(keys: Array, rows: Array) -> Iterator[tuple[int, Array]]:
    """Each key that these rows have, with its rows in order."""
    return ((key, rows[members]) for key, members in groups(keys.take(rows)))


class SentSpans(NamedTuple):
    """The ids of a batch's rows, and which of the rows were sent."""

    ids: Contexts
    kept: Array


class ProcessSpans:
    """Encodes a process's spans, whole or a stretch at a time."""

    def __init__(
        self,
        process: ProcessTrace,
        identity: Identity,
        state: RunState,
        packer: RequestPacker,
        policy: Policy,
    ) -> None:
        self._process, self._identity, self._state = process, identity, state
        self._packer, self._policy = packer, policy
        self._catalogue = catalogue = process.catalogue
        self._clock = WallClock(catalogue.clocks)
        self._origins = Origins(catalogue, packer.syntax, policy.command_line)
        self._presenter = Presenter(catalogue)
        self._encoder = SpanEncoder(packer, policy)
        self._queues = EntryTable(self._queue)
        self._threads = EntryTable(self._thread)
        self._thread_ids = np.array(sorted({0, *catalogue.threads}), np.uint32)
        self.left_out: Counter[str] = Counter()
        self.shortened = 0

    def add_events(self, watch: Callable[[type[Event], pa.RecordBatch, SentSpans], None]) -> None:
        """Encode the events, and the roots of the parts that they complete. `watch` sees each."""
        for kind in SENT_KINDS:
            for batch in self._process.batches(kind):
                watch(kind, batch, self._add(kind, batch))
        self._state.left_out += self.left_out
        if self._state.extent is None and (window := self._process.window):
            start = self._clock.unix(window.first)
            self._state.cover(start, start + window.last - window.first)

    def end(self, notes: Sequence[str], losses: Mapping[str, int]) -> None:
        """Close the remaining parts and the run."""
        self._close(list(self._state.open_parts))
        if self._policy.drops_unsampled and self._identity.parent_is_unsampled:
            return
        span = run_span(self._catalogue, self._identity, self._state, notes, losses)
        self._packer.add_message(self._origins.of(), span)

    def _close(self, parts: Sequence[int]) -> None:
        for span in part_roots(self._identity, self._state, parts):
            self._packer.add_message(self._origins.of(), span)

    def _add(self, kind: type[Event], batch: pa.RecordBatch) -> SentSpans:
        placement = self._identity.place(kind, batch)
        start, end = self._unix_times(batch)
        self._state.cover(int(start.min()), int(end.max()))
        sent = SentSpans(placement.own, self._kept(kind, end - start, placement))
        rows = np.flatnonzero(sent.kept)
        if not len(rows) or self._packer.discards:
            return sent
        spans = self._with_track(kind, batch, self._presenter.present(kind, batch))
        placed = PlacedSpans(spans, placement.own, placement.parent, placement.call, start, end)
        self.shortened += self._encoder.encode(placed, self._groups(kind, batch, rows))
        in_parts = sent.kept & ~placement.parented
        some = slice(None) if in_parts.all() else np.flatnonzero(in_parts)
        self._close(self._state.cover_parts(placement.part[some], start[some], end[some]))
        return sent

    def _unix_times(self, batch: pa.RecordBatch) -> tuple[Array, Array]:
        start, end = column(batch, "start"), ends_of(batch)
        when = start
        if "launch" in batch.schema.names and self._clock.steps:
            # A step between a launch and its kernel must not put the kernel first.
            launch = column(batch, "launch")
            when = np.where(launch != 0, launch, start)
        unix = np.maximum(start + self._clock.offsets(when), 0)
        return unix, unix + (end - start)

    def _kept(self, kind: type[Event], duration: Array, placement: Placement) -> Array:
        policy = self._policy
        kept: Array = np.ones(len(duration), np.bool_)
        if policy.sample_ratio < 1:
            # The rule of the Python SDK's TraceIdRatioBased, so that both keep the same traces.
            kept = placement.own.trace_low < np.uint64(round(policy.sample_ratio * 2**64))
            if policy.keeps_parented:
                kept |= placement.sampled
        if policy.drops_unsampled:
            kept &= ~placement.unsampled
        self.left_out["not_sampled"] += len(kept) - int(np.count_nonzero(kept))
        if policy.min_span_ns and kind not in UNFINISHED_KINDS:
            short = kept & (duration < policy.min_span_ns)
            if kind in (Marker, KfdEvent) or "end" not in defaults_of(kind):
                short &= duration != 0  # marks and faults have no duration to judge them by
            self.left_out["shorter_than_min_span"] += int(short.sum())
            kept &= ~short
        return kept

    def _queue(self, index: int) -> Entry:
        return Entry(attributes={"queue": self._catalogue.queues.get(index, Queue()).number})

    def _thread(self, place: int) -> Entry:
        thread = self._catalogue.threads.get(int(self._thread_ids[place]))
        return Entry(
            attributes={"thread.id": thread.id, "thread.name": thread.name} if thread else {}
        )

    def _with_track(self, kind: type[Event], batch: pa.RecordBatch, spans: Spans) -> Spans:
        """Add the queue or thread, for which OTLP has no track."""
        if "queue" in batch.schema.names:
            track = Lookup(column(batch, "queue"), self._queues)
        elif "thread" in batch.schema.names and kind is not Copy:
            threads = column(batch, "thread")
            places = np.searchsorted(self._thread_ids, threads, "right") - 1
            track = Lookup(places * (self._thread_ids[places] == threads), self._threads)
        else:
            return spans
        return spans._replace(lookups=[spans.lookups[0], track, *spans.lookups[1:]])

    def _groups(
        self, kind: type[Event], batch: pa.RecordBatch, rows: Array
    ) -> Iterator[tuple[Origin, Array]]:
        assert kind.TRACK
        owner, name = kind.TRACK
        if owner == "agent":
            for agent, members in grouped(column(batch, "agent"), rows):
                yield self._origins.of(agent, name), members
        elif owner == "queue":
            for index, members in grouped(column(batch, "queue"), rows):
                queue = self._catalogue.queues.get(index, Queue())
                yield self._origins.of(queue.agent, queue_label(queue)), members
        else:
            yield self._origins.of(0, "host"), rows
