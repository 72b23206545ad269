"""Sends a trace to a collector, and says what became of it."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from wavespan.schemas.losses import describe
from wavespan.schemas.trace import Trace

from .bulletin import Bulletin, amount, is_optional, shortfall
from .channel import Channel
from .converter import Converter, Outlet
from .destination import Routes
from .options import SendOptions, Signal
from .syntax import JSON, PROTOBUF

_WATCH_S = 10  # a short sending has only its closing words


@dataclass
class SendReport:
    """The outcome, in words for the user."""

    sent: list[str] = field(default_factory=list)  # a line for each signal
    notes: list[str] = field(default_factory=list)
    losses: Counter[str] = field(default_factory=Counter)  # repairs that encoding took
    missed: str | None = None  # what a live capture no longer had when its turn came
    failure: str | None = None  # what was not delivered, and why

    def lines(self) -> list[str]:
        """Everything but what was missed, and the failure."""
        return [
            *(f"note: {note}" for note in self.notes),
            *(f"loss: {describe(*loss)}" for loss in self.losses.items()),
            *self.sent,
        ]


def outlet_to(channel: Channel) -> Outlet:
    """What a converter needs to feed the channel."""
    return Outlet(JSON if channel.destination.protocol == "http/json" else PROTOBUF, channel.submit)


def report_on(converter: Converter, channels: Sequence[Channel]) -> SendReport:
    """What became of all that was converted. The first channel's failure is the one to name."""
    report = SendReport(notes=[*converter.notes], losses=converter.losses)
    report.notes += [
        f"left out {amount(count, 'spans')}: {reason}"
        for reason, count in converter.left_out.items()
    ]
    for channel in channels:
        tally, destination = channel.tally, channel.destination
        report.notes += [f"{destination} says: {warning}" for warning in tally.warnings]
        if tally.delivered or not (tally.lost or destination.signal is Signal.METRICS):
            sent = amount(tally.delivered, destination.signal.items)
            report.sent.append(f"sent {sent} to {destination}")
        if not tally.lost:
            continue
        if report.failure or is_optional(channel, channels):
            report.notes.append(shortfall(channel, channels))
        else:
            report.failure = shortfall(channel, channels)
    return report


def _watch(channels: Sequence[Channel], bulletin: Bulletin, done: threading.Event) -> None:
    while not done.wait(_WATCH_S):
        bulletin.watch(channels)


def send(
    trace: Trace, options: SendOptions, tell: Callable[[str], None] | None = None
) -> SendReport:
    """Send all of a trace. `tell` hears of long waits.

    Bad settings raise `InputError`; a failure to deliver is reported.
    """
    routes = Routes.of(options).checked()
    with contextlib.ExitStack() as stack:
        channels = [
            stack.enter_context(contextlib.closing(Channel(destination)))
            for destination in routes.destinations.values()
        ]
        if tell:
            done = threading.Event()
            stack.callback(done.set)
            watching = (channels, Bulletin(tell), done)
            threading.Thread(target=_watch, args=watching, daemon=True).start()
        outlets = {channel.destination.signal: outlet_to(channel) for channel in channels}
        converter = Converter(routes.policy, outlets)
        if channels:
            converter.convert(trace)
        for channel in channels:
            channel.drain()
    report = report_on(converter, channels)
    report.notes[:0] = routes.notes
    return report
