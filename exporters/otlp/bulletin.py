"""Puts failures to deliver into words, and tells them while they last, at a bounded rate."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Sequence

from .channel import Channel
from .options import Signal
from .transport.reply import Verdict

REMINDER_S = 60.0
_BLIP_S = 1.0  # a shorter outage costs nothing, and is not worth a line
_MOST_REMARKS = 100


def amount(count: int, things: str) -> str:
    """`things` is a plural."""
    return f"{count:,} {things[:-1] if count == 1 else things}"


def is_optional(channel: Channel, channels: Sequence[Channel]) -> bool:
    """Whether these are metrics beside the spans, for a receiver that has never taken any."""
    tally = channel.tally
    return (
        channel.destination.signal is Signal.METRICS
        and channel is not channels[0]
        and not tally.delivered
        and tally.failure is not None
        and tally.failure.verdict is Verdict.UNSUPPORTED
    )


def shortfall(channel: Channel, channels: Sequence[Channel]) -> str:
    """What one of the channels has lost, and why."""
    tally, destination, items = channel.tally, channel.destination, channel.destination.signal.items
    if is_optional(channel, channels):
        return (
            f"{destination} takes no metrics, so {amount(tally.lost, items)} were left out. "
            "OTEL_METRICS_EXPORTER=none turns them off."
        )
    lost, reply = f"{tally.lost:,} of {amount(tally.lost + tally.delivered, items)}", tally.failure
    if reply is None:
        return f"{lost} were not delivered to {destination} before sending stopped."
    if reply.verdict is Verdict.ACCEPTED:
        return f"{destination} rejected {lost}: {reply.message or 'it gave no reason'}"
    return f"{lost} were not delivered to {destination}: {reply.message}. {reply.cure}".strip()


class Bulletin:
    """Any thread may tell it news. A closed terminal is no failure."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self._lock = threading.RLock()
        self._remarks: set[str] = set()
        self._told_at: dict[object, float] = {}  # by topic
        self._told_losses: dict[Channel, int] = {}
        self._down: set[Channel] = set()

    def say(self, message: str) -> None:
        """Tell it now."""
        with self._lock, contextlib.suppress(OSError):
            self._tell(message)

    def once(self, message: str) -> None:
        """Tell it unless that has been done."""
        with self._lock:
            if message in self._remarks:
                return
            if len(self._remarks) < _MOST_REMARKS:
                self._remarks.add(message)
                self.say(message)
            else:
                self.now_and_then("remarks", message)

    def now_and_then(self, topic: object, message: str) -> bool:
        """Tell it, unless the topic has had its turn lately. Returns whether it was told."""
        with self._lock:
            if time.monotonic() - self._told_at.get(topic, -math.inf) < REMINDER_S:
                return False
            self._told_at[topic] = time.monotonic()
            self.say(message)
            return True

    def watch(self, channels: Sequence[Channel]) -> None:
        """Tell of outages, their ends, and new losses."""
        for channel in channels:
            if not channel.gave_up:
                self._watch_outage(channel)
                self._watch_losses(channel, channels)

    def _watch_outage(self, channel: Channel) -> None:
        trouble = channel.trouble
        if not trouble and channel in self._down:
            self._down.remove(channel)
            self.say(f"sending to {channel.destination} again")
        elif trouble and trouble.reply.verdict is Verdict.RETRY:
            reply = trouble.reply
            words = f"cannot send to {channel.destination}: {reply.message}. Still trying."
            if time.monotonic() - trouble.began >= _BLIP_S and self.now_and_then(
                (channel, "outage"), f"{words} {reply.cure}".strip()
            ):
                self._down.add(channel)

    def _watch_losses(self, channel: Channel, channels: Sequence[Channel]) -> None:
        lost, told = channel.tally.lost, self._told_losses.get(channel, 0)
        if lost == told or (told and is_optional(channel, channels)):
            return
        if self.now_and_then(
            (channel, "loss"), f"sending goes on, but {shortfall(channel, channels)}"
        ):
            self._told_losses[channel] = lost
