"""Sends one signal's requests on threads of its own, while the caller encodes the next ones."""

import math
import random
import threading
import time
from collections import deque
from dataclasses import dataclass, field

from wavespan.schemas.errors import InputError

from .body import Body
from .destination import Destination
from .options import Signal
from .requests import ExportRequest
from .transport import connect
from .transport.reply import Reply, Transport, Verdict

FIRST_BACKOFF_S = 0.5
_DOUBLINGS = 3
_ROUNDS = 5  # of failures, for a receiver that has given no sign of life
PATIENCE_S = 300.0  # for one that has
_STRIKES = 10
QUEUED_BYTES = 8 << 20
_SPAN_THREADS = 4  # hides the round trip; other signals have one, to keep their points in order


@dataclass
class Tally:
    """What became of one signal's items."""

    delivered: int = 0
    lost: int = 0
    failure: Reply | None = None  # the latest that cost a whole request, or else a part of one
    lost_the_latest: bool = False  # nothing of the request that was settled last was delivered
    warnings: list[str] = field(default_factory=list)


@dataclass
class Trouble:
    """The failures since the receiver last worked."""

    began: float  # on the monotonic clock
    reply: Reply  # the latest
    rounds: int = 0  # requests that fail side by side are one round


@dataclass(eq=False)
class _Parcel:
    request: ExportRequest
    delivered_before: int | None = None  # the tally when it last failed
    strikes: int = 0  # failures between which other requests passed


class Channel:
    """Retries, and counts what is lost.

    A failure slows the whole channel: it pauses, and then sends one request at a time until they
    pass. A live channel never gives up until `lose_patience`. Any other does once nothing has been
    accepted for long, and then counts the rest without trying it.
    """

    def __init__(self, destination: Destination, is_live: bool = False) -> None:
        self.destination = destination
        self.tally = Tally()
        self.trouble: Trouble | None = None
        self.gave_up = False
        self._is_patient = is_live
        self._has_metrics = destination.signal is Signal.METRICS
        self._deadline = math.inf
        # Live, a TLS file or a proxy that is unusable is one more outage.
        self._transport: Transport | None = None if is_live else connect(destination)
        self._connecting = threading.Lock()
        lock = threading.RLock()
        self._changed = threading.Condition(lock)
        self._work_came = threading.Condition(lock)  # apart, so that a request wakes one thread
        self._queue: deque[_Parcel] = deque()
        self._flying: set[_Parcel] = set()
        self._unsettled_bytes = 0
        self._threads = _SPAN_THREADS if destination.signal is Signal.TRACES else 1
        self._most_flying = self._threads
        self._slowed_at = self._backoff_until = self._barred_until = -math.inf
        for _ in range(self._threads):
            threading.Thread(target=self._work, name="wavespan-otlp", daemon=True).start()

    def submit(self, request: ExportRequest) -> None:
        """Queue a request, waiting for room. In an outage, live metrics push out older ones."""
        with self._changed:
            while self._unsettled_bytes >= QUEUED_BYTES and not self.gave_up:
                if self._is_patient and self._has_metrics and self.trouble and self._queue:
                    self._settle(self._queue.popleft(), self.trouble.reply)
                else:
                    self._changed.wait()
            if self.gave_up:
                self.write_off(request.items)
                return
            self._queue.append(_Parcel(request))
            self._unsettled_bytes += request.body.size
            self._work_came.notify()

    def write_off(self, items: int) -> None:
        """Count items that are never tried."""
        with self._changed:
            self.tally.lost += items

    def drain(self, stall_s: float | None = None) -> bool:
        """Wait until each request is delivered or lost. False if none was for `stall_s`."""
        with self._changed:
            while before := self._unsettled_bytes:
                if not self._changed.wait_for(lambda: self._unsettled_bytes != before, stall_s):
                    return False
        return True

    def lose_patience(self, deadline: float) -> None:
        """Try at once if the receiver allows it, and from now on within bounds."""
        with self._changed:
            self._is_patient, self._deadline, self._backoff_until = False, deadline, -math.inf
            if self._barred_until > deadline:
                self._give_up()
            elif self.trouble:
                self.trouble = Trouble(time.monotonic(), self.trouble.reply)
            self._work_came.notify_all()

    def close(self) -> None:
        """End the threads. What is still queued or unanswered is lost."""
        with self._changed:
            self._queue += self._flying
            self._flying.clear()
            self._give_up()
        if self._transport:
            self._transport.close()

    def _give_up(self) -> None:
        self.gave_up = True
        if self.trouble:
            self.tally.failure = self.trouble.reply
        for parcel in self._queue:
            self.tally.lost += parcel.request.items
            self._unsettled_bytes -= parcel.request.body.size
        self._queue.clear()
        self._work_came.notify_all()
        self._changed.notify_all()

    def _work(self) -> None:
        while parcel := self._next():
            began = time.monotonic()
            reply = self._attempt(parcel.request.body)
            with self._changed:
                if parcel in self._flying:  # or `close` has counted it
                    self._flying.remove(parcel)
                    self._conclude(parcel, reply, began)
                    self._changed.notify_all()

    def _next(self) -> _Parcel | None:
        with self._changed:
            while not self.gave_up:
                pause_s = max(self._backoff_until, self._barred_until) - time.monotonic()
                if pause_s <= 0 and self._queue and len(self._flying) < self._most_flying:
                    self._flying.add(parcel := self._queue.popleft())
                    return parcel
                self._work_came.wait(pause_s if pause_s > 0 else None)
        return None

    def _attempt(self, body: Body) -> Reply:
        try:
            with self._connecting:
                self._transport = self._transport or connect(self.destination)
            reply = self._transport.send(body)
        except InputError as error:
            reply = Reply(Verdict.RETRY, str(error).removesuffix("."))
        except Exception as error:  # a thread that died would leave `drain` waiting for ever
            reply = Reply(Verdict.RETRY, f"{type(error).__name__}: {error}")
        return reply._replace(message=self.destination.without_secrets(reply.message)[:500])

    def _conclude(self, parcel: _Parcel, reply: Reply, began: float) -> None:
        is_news = began >= self._slowed_at  # or it was under way when the channel slowed
        if reply.verdict is Verdict.RETRY and not self._strikes_out(parcel, reply):
            # Only metrics need their order. Elsewhere, a request that always fails holds none back.
            (self._queue.appendleft if self._has_metrics else self._queue.append)(parcel)
        else:
            self._settle(parcel, reply)
        if reply.verdict in (Verdict.ACCEPTED, Verdict.REJECTED):
            if not self.gave_up:
                self.trouble = None
            if is_news and self._most_flying < self._threads:
                self._most_flying += 1
                self._work_came.notify()
            return
        trouble = self.trouble = self.trouble or Trouble(began, reply)
        self._slow_down(trouble, reply, is_news)
        if self.gave_up or self._is_hopeless(trouble):
            self._give_up()

    def _strikes_out(self, parcel: _Parcel, reply: Reply) -> bool:
        """Whether the fault must lie with this request, as the receiver takes others."""
        others_passed = parcel.delivered_before not in (None, self.tally.delivered)
        parcel.strikes += others_passed and reply.retry_after_s is None
        parcel.delivered_before = self.tally.delivered
        return parcel.strikes >= _STRIKES

    def _slow_down(self, trouble: Trouble, reply: Reply, is_news: bool) -> None:
        now, trouble.reply = time.monotonic(), reply
        if is_news:
            backoff_s = FIRST_BACKOFF_S * 2 ** min(trouble.rounds, _DOUBLINGS)
            self._backoff_until = now + backoff_s * random.uniform(0.8, 1.2)
            self._slowed_at, self._most_flying = now, 1
            trouble.rounds += 1
        if asked_s := reply.retry_after_s:
            # A mistaken date must not end a stream.
            asked_s = min(asked_s, PATIENCE_S) if self._is_patient else asked_s
            self._barred_until = max(self._barred_until, now + asked_s)

    def _is_hopeless(self, trouble: Trouble) -> bool:
        if self._is_patient:
            return False
        now, reply, has_worked = time.monotonic(), trouble.reply, self.tally.delivered > 0
        if reply.retry_after_s is not None or (has_worked and self._deadline == math.inf):
            return max(now, self._barred_until) > min(trouble.began + PATIENCE_S, self._deadline)
        if reply.verdict in (Verdict.REFUSED, Verdict.UNSUPPORTED) and not has_worked:
            return True
        return trouble.rounds >= _ROUNDS or now - trouble.began >= 1.9 * self.destination.timeout_s

    def _settle(self, parcel: _Parcel, reply: Reply) -> None:
        tally, items = self.tally, parcel.request.items
        accepted = reply.verdict is Verdict.ACCEPTED
        lost = min(reply.rejected, items) if accepted else items
        if not accepted or (lost and not tally.failure):
            tally.failure = reply
        elif not lost and reply.message not in ("", *tally.warnings) and len(tally.warnings) < 5:
            tally.warnings.append(reply.message)
        tally.lost += lost
        tally.delivered += items - lost
        tally.lost_the_latest = lost == items
        self._unsettled_bytes -= parcel.request.body.size
