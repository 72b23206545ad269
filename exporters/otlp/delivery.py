"""Sends a trace to a collector, and says what became of it."""

import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from wavespan.schemas.losses import describe
from wavespan.schemas.trace import Trace

from .channel import Channel
from .converter import Converter, Outlet
from .destination import destinations
from .options import Policy, SendOptions, Signal
from .syntax import JSON, PROTOBUF
from .transport.reply import Verdict


@dataclass
class SendReport:
    """The outcome, in words for the user."""

    sent: list[str] = field(default_factory=list)  # a line for each signal
    notes: list[str] = field(default_factory=list)
    losses: Counter[str] = field(default_factory=Counter)  # repairs that encoding took
    failure: str | None = None  # what was not delivered, and why

    def lines(self) -> list[str]:
        """Everything but the failure."""
        return [
            *(f"note: {note}" for note in self.notes),
            *(f"loss: {describe(*loss)}" for loss in self.losses.items()),
            *self.sent,
        ]


def _amount(count: int, things: str) -> str:
    return f"{count:,} {things[:-1] if count == 1 else things}"


class Delivery:
    """A converter with a channel for each signal. Close it when done."""

    def __init__(self, options: SendOptions, tell: Callable[[str], None] | None = None) -> None:
        """With `tell`, which hears of outages, it waits for a collector that is down."""
        policy = Policy.of(options).for_network()
        wanted = destinations(options, policy)
        self._notes = [] if wanted else ["OTEL_* variables turn sending off, so nothing was sent."]
        if policy.thins_spans and Signal.METRICS in policy.signals - wanted.keys():
            self._notes.append("No metrics were sent: only the spans have an endpoint.")
        self._channels = {signal: Channel(each, tell) for signal, each in wanted.items()}
        # An outage of the first signal holds all back. One of another must not hold the spans.
        self._main = next(iter(self._channels.values()), None)
        outlets = {
            signal: Outlet(
                JSON if channel.destination.protocol == "http/json" else PROTOBUF,
                functools.partial(channel.submit, outwait_outage=channel is self._main),
            )
            for signal, channel in self._channels.items()
        }
        self.converter = Converter(policy, outlets)

    @property
    def is_off(self) -> bool:
        """Whether no signal is to be sent."""
        return self._main is None

    @property
    def gave_up(self) -> bool:
        """Whether the main signal's receiver is beyond trying."""
        return self._main is not None and self._main.gave_up

    def drain(self) -> None:
        """Send what has been converted, and wait for the outcome."""
        self.converter.flush()
        for channel in self._channels.values():
            channel.drain(outwait_outage=channel is self._main)

    def lose_patience(self) -> None:
        """From now on, retry within bounds. Any thread may call this."""
        for channel in self._channels.values():
            channel.lose_patience()

    def close(self) -> None:
        """End the threads and connections."""
        for channel in self._channels.values():
            channel.close()

    def report(self) -> SendReport:
        """The outcome so far."""
        converter = self.converter
        report = SendReport(notes=[*self._notes, *converter.notes], losses=converter.losses)
        report.notes += [
            f"left out {_amount(count, 'spans')}: {reason}"
            for reason, count in converter.left_out.items()
        ]
        failures = [self._report_on(channel, report) for channel in self._channels.values()]
        report.failure = next(filter(None, failures), None)
        if others := [failure for failure in failures if failure and failure != report.failure]:
            report.notes += others
        return report

    def _report_on(self, channel: Channel, report: SendReport) -> str | None:
        tally, destination = channel.tally, channel.destination
        items = destination.signal.items
        report.notes += [f"{destination} says: {warning}" for warning in tally.warnings]
        if tally.delivered or not (tally.lost or destination.signal is Signal.METRICS):
            report.sent.append(f"sent {_amount(tally.delivered, items)} to {destination}")
        if not tally.lost:
            return None
        lost = f"{tally.lost:,} of {_amount(tally.lost + tally.delivered, items)}"
        reply = tally.failure
        if reply is None:
            return f"{lost} were not delivered to {destination} in time."
        if reply.verdict is Verdict.ACCEPTED:
            return f"{destination} rejected {lost}: {reply.message or 'it gave no reason'}"
        if (
            reply.verdict is Verdict.UNSUPPORTED
            and destination.signal is Signal.METRICS
            and channel is not self._main
        ):
            report.notes.append(
                f"{destination} takes no metrics, so {_amount(tally.lost, items)} were left out. "
                "OTEL_METRICS_EXPORTER=none turns them off."
            )
            return None
        return f"{lost} were not delivered to {destination}: {reply.message}. {reply.cure}"


def send(trace: Trace, options: SendOptions) -> SendReport:
    """Send all of a trace. Bad settings raise `InputError`; a failure to deliver is reported."""
    delivery = Delivery(options)
    try:
        if not delivery.is_off:
            delivery.converter.convert(trace)
            delivery.drain()
    finally:
        delivery.close()
    return delivery.report()
