"""Polls a capture folder, and gives one signal's channel what is new.

The capture is the buffer: while a receiver is slow or down, its stream reads no further. Each
signal has a stream and a place of its own, so the others go on meanwhile.
"""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from wavespan.exporters.otlp.bulletin import Bulletin
from wavespan.exporters.otlp.channel import Channel
from wavespan.exporters.otlp.converter import Converter, Outlet, Progress
from wavespan.exporters.otlp.delivery import outlet_to
from wavespan.exporters.otlp.options import Signal
from wavespan.exporters.otlp.policy import Policy
from wavespan.exporters.otlp.requests import discard
from wavespan.exporters.otlp.run_spans import RunState
from wavespan.exporters.otlp.spans import SENT_KINDS
from wavespan.exporters.otlp.syntax import PROTOBUF
from wavespan.feed import Feed, News
from wavespan.live.checkpoint import Checkpoint
from wavespan.schemas.errors import OutputError
from wavespan.schemas.losses import PRUNED, RING_OVERWRITTEN, describe
from wavespan.schemas.pulse import Pulse
from wavespan.schemas.trace import ProcessTrace, Trace

POLL_S = 0.4
_SLOW_POLL_S = 1.0  # of the other signals, for which nobody waits
_SHORTEST_INTERVAL_S = 0.1
_PAST_INTERVAL_S = 0.005  # more than our wall clock and a capture's may differ by
STALL_S = 5.0  # then it reads on, as the fault may lie with the one request that is left
_TRIES = 3  # at the same records, before they are taken for the cause of a failure
_ABSENCES = 100  # polls in a row, after which a capture that never ended is taken to be gone
_SHORTAGES = (OSError, MemoryError, OutputError)  # are never the records' fault
_POLLING = threading.Lock()  # the stages share their open code objects among all feeds


def _missed(process: ProcessTrace) -> Counter[str]:
    """The records that were removed before its follower came to them."""
    losses = Trace([process]).losses
    return Counter({reason: losses.get(reason, 0) for reason in (RING_OVERWRITTEN, PRUNED)})


@dataclass
class _Followed:
    """A process that has not ended."""

    process: ProcessTrace  # as last seen, without events
    progress: Progress
    missed: Counter[str] = field(default_factory=Counter)
    missed_by_first: Counter[str] = field(default_factory=Counter)
    absences: int = 0


class SignalStream:
    """No failure ends `run`. Other threads may read the public attributes."""

    def __init__(
        self,
        follow: Callable[[dict[str, Any]], Feed],
        policy: Policy,
        channel: Channel,
        bulletin: Bulletin,
        resumed: Checkpoint | None,
        first: "SignalStream | None",
    ) -> None:
        """`follow` begins at a position. Without `resumed`, nobody resumes this stream either.

        `first` is the stream that speaks for the capture, unless that is this one.
        """
        self.channel, self.signal = channel, channel.destination.signal
        self._follow, self._bulletin, self._first = follow, bulletin, first
        self._is_resumable = resumed is not None
        resumed = resumed or Checkpoint()
        self.checkpoint = Checkpoint(resumed.position, resumed.runs)  # all before it is settled
        self.skipped = 0  # records; a part of them may have been sent before the failure
        self.missed = 0  # records
        self.fault: str | None = None  # the latest of our own
        self.read_it_all = False
        outlets = {self.signal: outlet_to(channel)}
        if self.signal is Signal.METRICS and Signal.TRACES in policy.signals:
            outlets[Signal.TRACES] = Outlet(PROTOBUF, discard)  # a metric counts the spans left out
        self.converter = Converter(policy, outlets)
        self._position = resumed.position
        self._feed: Feed | None = follow(self._position)
        self._resumed_runs = {key: RunState.restored(run) for key, run in resumed.runs.items()}
        self._followed: dict[str, _Followed] = {}
        self._failed_polls = 0
        self._interval_s = max(policy.metric_interval_ns / 1e9, _SHORTEST_INTERVAL_S)

    def run(self, stopping: threading.Event) -> None:
        """Send until told to stop, and then deliver or count the rest."""
        while not stopping.is_set():
            began = time.monotonic()
            if not self._step(is_last=False) or self._is_caught_up:
                stopping.wait(self._next_poll(began) - time.monotonic())
        failures = 0
        while failures <= _TRIES and not self.read_it_all:
            if not self._step(is_last=True):
                failures += 1
                continue
            if self._is_resumable:
                self.channel.close()  # a backlog is the next sidecar's to send
            only_spans_are_left = self.channel.gave_up and self.signal is not Signal.TRACES
            self.read_it_all = self._is_caught_up or only_spans_are_left
        for key in [] if self._is_resumable else list(self._followed):
            with self._surviving():
                self._end(key)
        with self._surviving():
            self.converter.flush()
        self.channel.drain()

    @property
    def _is_caught_up(self) -> bool:
        return self._feed is not None and self._feed.follower.caught_up

    def _next_poll(self, last: float) -> float:
        if self.signal is Signal.METRICS:
            # An interval ends at a round time of the wall clock.
            then = time.time() - (time.monotonic() - last)
            left_s = self._interval_s - then % self._interval_s + _PAST_INTERVAL_S
            return last + (left_s if left_s < 1.5 * _SLOW_POLL_S else _SLOW_POLL_S)
        return last + (POLL_S if self.signal is Signal.TRACES else _SLOW_POLL_S)

    @contextlib.contextmanager
    def _surviving(self, records: int = 0) -> Iterator[None]:
        """A failure inside costs at most so many records."""
        try:
            yield
        except Exception as error:
            self.skipped += records
            self.fault = f"{type(error).__name__}: {error}".removesuffix(": ")
            self._bulletin.now_and_then(
                "fault", f"sending goes on, but a step failed ({self.fault})."
            )

    def _step(self, is_last: bool) -> bool:
        """False if it failed."""
        began = time.monotonic()
        with self._surviving():
            for news in self._poll(is_last):
                self._take(news)
            for key, each in self._followed.items() if is_last else ():
                with self._surviving():
                    self.converter.report(each.process, each.progress, self._unsent(key))
            self.converter.flush()
            stall_s = STALL_S
            if self.signal is Signal.METRICS:
                stall_s = self._next_poll(began) - time.monotonic()
            self._settle(None if is_last else stall_s)
            return True
        return False

    def _poll(self, is_last: bool) -> list[News]:
        """A poll that fails has moved the follower, so the next one gets a new follower."""
        feed, self._feed = self._feed or self._follow(self._position), None
        try:
            with _POLLING:
                news = feed.poll(is_last)
        except Exception as error:
            self._failed_polls += not isinstance(error, _SHORTAGES)
            if self._failed_polls >= _TRIES:
                self._skip_to(feed.follower.position)
            raise
        self._feed, self._position, self._failed_polls = feed, feed.position, 0
        return news

    def _skip_to(self, position: dict[str, Any]) -> None:
        for name, place in position.items():
            self.skipped += place["rows"] - self._position.get(name, {"rows": 0})["rows"]
        self._position, self._failed_polls = position, 0

    def _take(self, news: News) -> None:
        for each in self._followed.values():
            each.absences += 1
        for process in news.idle:
            self._seen(process)
        for process in news.trace.processes:
            with self._surviving(sum(events.rows for events in process.events.values())):
                pulse = news.pulses.get(process.catalogue.key)
                self._add(process, self._seen(process).progress, pulse)
        for key, each in list(self._followed.items()):
            with self._surviving():
                if each.process.catalogue.ending or each.absences >= _ABSENCES:
                    self._end(key)
                elif pulse := news.pulses.get(key):
                    self.converter.tick(each.process, each.progress, pulse, self._unsent(key))
        for note in news.trace.input_notes:
            self._bulletin.once(f"note: {note}")

    def _seen(self, process: ProcessTrace) -> _Followed:
        key, latest, missed = (
            process.catalogue.key,
            ProcessTrace(process.catalogue),
            _missed(process),
        )
        if key not in self._followed:
            run = self._resumed_runs.pop(key, RunState())
            self._followed[key] = _Followed(latest, self.converter.begin(run, is_live=True))
        followed = self._followed[key]
        self.missed += missed.total() - followed.missed.total()
        followed.process, followed.missed, followed.absences = latest, missed, 0
        return followed

    def _add(self, process: ProcessTrace, progress: Progress, pulse: Pulse | None) -> None:
        if self.channel.gave_up and self.signal is Signal.TRACES and not self._is_caught_up:
            # Encoding a long backlog only to count it would keep the user waiting.
            batches = (batch for kind in SENT_KINDS for batch in process.batches(kind, ("start",)))
            self.channel.write_off(sum(batch.num_rows for batch in batches))
        else:
            self.converter.add(process, progress, pulse)

    def _unsent(self, key: str) -> Counter[str]:
        """What the first stream has missed beyond this one, which the metrics must show too."""
        followed = self._followed[key]
        if self._first and (theirs := self._first._followed.get(key)):
            followed.missed_by_first = theirs.missed
        return followed.missed_by_first - followed.missed

    def _end(self, key: str) -> None:
        unsent, followed = self._unsent(key), self._followed.pop(key)
        process = followed.process
        self.converter.end(process, followed.progress, losses=unsent)
        if self._is_resumable and not self._first:  # `record` names the losses itself
            pid = process.catalogue.process.pid
            for loss in Trace([process]).losses.items():
                self._bulletin.say(f"loss in process {pid}: {describe(*loss)}")

    def _settle(self, stall_s: float | None) -> None:
        """The checkpoint passes what was lost only once something later has been delivered."""
        live = {key: each.progress.run for key, each in self._followed.items()}
        runs = {key: run.saved() for key, run in (self._resumed_runs | live).items()}  # and trims
        channel = self.channel
        if channel.drain(stall_s) and not (channel.gave_up or channel.tally.lost_the_latest):
            self.checkpoint = Checkpoint(self._position, runs, channel.tally.lost + self.skipped)
