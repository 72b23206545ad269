"""Sends one signal's requests on threads of its own, while the caller encodes the next ones."""

import random
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from .body import Body
from .destination import Destination
from .options import Signal
from .requests import ExportRequest
from .transport import connect
from .transport.reply import Reply, Verdict

FIRST_BACKOFF_S = 0.5
_LONGEST_BACKOFF_S = 4.0
_ATTEMPTS = 5
_LONGEST_WAIT_S = 60  # for one request, between all its attempts
_QUEUED_BYTES = 8 << 20
_SPAN_THREADS = 4  # hides the round trip; other signals have one, to keep their points in order


@dataclass
class Tally:
    """What became of one signal's items."""

    delivered: int = 0
    lost: int = 0
    failure: Reply | None = None  # the one that ended all sending, or else the first
    warnings: list[str] = field(default_factory=list)


class Channel:
    """Retries within bounds, and counts what is lost.

    Once a request has used up its attempts the rest are not tried, so a receiver that is down costs
    seconds however long the trace is. Only a patient channel waits for it to come back.
    """

    def __init__(self, destination: Destination, tell: Callable[[str], None] | None = None) -> None:
        """With `tell`, which hears of outages, the channel is patient until `lose_patience`."""
        self.destination = destination
        self.tally = Tally()
        self.gave_up = False
        self._tell = tell
        self._in_outage = False
        self._transport = connect(destination)
        lock = threading.RLock()
        self._changed = threading.Condition(lock)
        self._work_came = threading.Condition(lock)  # apart, so that a request wakes one thread
        self._queue: deque[ExportRequest] = deque()
        self._unsettled_bytes = 0
        for _ in range(_SPAN_THREADS if destination.signal is Signal.TRACES else 1):
            threading.Thread(target=self._work, name="wavespan-otlp", daemon=True).start()

    def submit(self, request: ExportRequest, outwait_outage: bool = True) -> None:
        """Queue a request, waiting for room. In an outage it may be dropped instead."""
        with self._changed:
            while self._unsettled_bytes >= _QUEUED_BYTES and not self.gave_up:
                if self._in_outage and not outwait_outage:
                    self.tally.lost += request.items
                    return
                self._changed.wait()
            if self.gave_up:
                self.tally.lost += request.items
                return
            self._queue.append(request)
            self._unsettled_bytes += request.body.size
            self._work_came.notify()

    def drain(self, outwait_outage: bool = True) -> None:
        """Wait until each request is delivered or lost."""
        with self._changed:
            self._changed.wait_for(
                lambda: not self._unsettled_bytes or (self._in_outage and not outwait_outage)
            )

    def lose_patience(self) -> None:
        """Try at once, and from now on within bounds."""
        with self._changed:
            self._tell, self._in_outage = None, False
            self._changed.notify_all()

    def close(self) -> None:
        """End the threads. What is still queued is lost."""
        with self._changed:
            self._give_up()
        self._transport.close()

    def _give_up(self) -> None:
        self.gave_up = True
        for request in self._queue:
            self.tally.lost += request.items
            self._unsettled_bytes -= request.body.size
        self._queue.clear()
        self._work_came.notify_all()
        self._changed.notify_all()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._work_came.wait_for(lambda: self._queue or self.gave_up)
                if self.gave_up:
                    return
                request = self._queue.popleft()
            reply = self._deliver(request.body)
            with self._changed:
                self._settle(request, reply)
                self._unsettled_bytes -= request.body.size
                self._changed.notify_all()

    def _attempt(self, body: Body) -> Reply:
        try:
            reply = self._transport.send(body)
        except Exception as error:  # a thread that died would leave `drain` waiting for ever
            reply = Reply(Verdict.REFUSED, f"{type(error).__name__}: {error}")
        return reply._replace(message=self.destination.without_secrets(reply.message)[:500])

    def _deliver(self, body: Body) -> Reply:
        backoff_s, attempts, trying_s, waiting_s = FIRST_BACKOFF_S, 0, 0.0, 0.0
        while True:
            began = time.monotonic()
            reply = self._attempt(body)
            if reply.verdict is not Verdict.RETRY:
                return reply
            wait_s = max(reply.retry_after_s, backoff_s * random.uniform(0.8, 1.2))
            backoff_s = min(2 * backoff_s, _LONGEST_BACKOFF_S)
            with self._changed:
                if self._tell:
                    self._note_outage(reply, self._tell)
                else:
                    attempts += 1
                    trying_s += time.monotonic() - began
                    waiting_s += wait_s
                if (
                    attempts >= _ATTEMPTS
                    or trying_s >= 1.9 * self.destination.timeout_s
                    or waiting_s > _LONGEST_WAIT_S
                    or not self._pause(min(wait_s, 3600))
                ):
                    return reply

    def _pause(self, seconds: float) -> bool:
        """Wait, unless patience ends meanwhile. False if there is no point in going on."""
        tell = self._tell
        self._changed.wait_for(lambda: self.gave_up or self._tell is not tell, seconds)
        return not self.gave_up

    def _note_outage(self, reply: Reply, tell: Callable[[str], None]) -> None:
        if not self._in_outage:
            tell(f"cannot send to {self.destination}: {reply.message}. Trying until it works.")
        self._in_outage = True
        self._changed.notify_all()

    def _settle(self, request: ExportRequest, reply: Reply) -> None:
        tally = self.tally
        accepted = reply.verdict is Verdict.ACCEPTED
        lost = min(reply.rejected, request.items) if accepted else request.items
        if accepted and self._in_outage:
            self._in_outage = False
            if self._tell:
                self._tell(f"sending to {self.destination} again")
        tally.lost += lost
        tally.delivered += request.items - lost
        if reply.verdict not in (Verdict.ACCEPTED, Verdict.REJECTED) and not self.gave_up:
            tally.failure = reply
            self._give_up()
        elif lost:
            tally.failure = tally.failure or reply
        elif reply.message and reply.message not in tally.warnings and len(tally.warnings) < 5:
            tally.warnings.append(reply.message)
