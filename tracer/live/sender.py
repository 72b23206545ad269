"""Runs a stream for each signal, keeps the checkpoint, and says how sending goes."""

import contextlib
import functools
import logging
import shlex
import threading
import time
from collections.abc import Callable
from pathlib import Path

from wavespan.exporters import OTLP, Derived
from wavespan.exporters.otlp.bulletin import Bulletin, amount
from wavespan.exporters.otlp.channel import Channel
from wavespan.exporters.otlp.delivery import SendReport, report_on
from wavespan.exporters.otlp.destination import Routes
from wavespan.exporters.otlp.options import Signal
from wavespan.live import checkpoint
from wavespan.live.checkpoint import Checkpoint
from wavespan.live.stream import POLL_S, SignalStream
from wavespan.pipeline import follow
from wavespan.schemas.errors import InputError, OutputError
from wavespan.stages.select.selection import Selection

FINISH_S = 30.0
_COUNTING_S = 20.0  # for what is left after that
_EVERYTHING = Selection()


class _SdkRemarks(logging.Handler):
    """The SDK complains of a bad variable each time that it reads it, which is at each poll."""

    def __init__(self, bulletin: Bulletin) -> None:
        super().__init__(logging.WARNING)
        self._bulletin = bulletin

    def emit(self, record: logging.LogRecord) -> None:
        self._bulletin.once(f"note: OpenTelemetry's SDK says: {record.getMessage()}")


class LiveSender:
    """Sends a folder, or one recording in it. With a checkpoint, another sender can resume it."""

    def __init__(
        self,
        directory: Path,
        routes: Routes,
        tell: Callable[[str], None],
        selection: Selection = _EVERYTHING,
        checkpoint_path: Path | None = None,
        run_id: str | None = None,
    ) -> None:
        self._bulletin = Bulletin(tell)
        self._resend = f"`wavespan send {shlex.quote(str(directory))}`"
        self._checkpoint_path = checkpoint_path if routes.destinations else None
        self._channels = [Channel(each, is_live=True) for each in routes.destinations.values()]
        self._streams: list[SignalStream] = []
        self._saved: dict[Signal, Checkpoint] = {}
        self._told_gaps = (0, 0)
        try:
            path, signals = self._checkpoint_path, list(routes.destinations)
            resumed = checkpoint.load(path, signals) if path else {}
            for signal, channel in zip(signals, self._channels, strict=True):
                place, first = resumed.get(signal), next(iter(self._streams), None)
                needs = OTLP.needs if signal is Signal.TRACES else Derived.NOTHING
                feed = functools.partial(follow, directory, selection, needs, run_id)
                self._streams.append(
                    SignalStream(feed, routes.policy, channel, self._bulletin, place, first)
                )
            if resumed and (gap := resumed[signals[0]].passed_over):
                self._bulletin.say(
                    f"note: the checkpoint is past {amount(gap, signals[0].items)} that the last "
                    f"sender did not deliver. {self._resend} sends everything again."
                )
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise InputError(
                f"{checkpoint_path} is not a usable checkpoint ({error}). "
                "Delete it to send from the beginning, or name another with --checkpoint."
            ) from error
        self._save()  # fails now, if it is going to

    def run(self, stopping: threading.Event) -> SendReport:
        """Send until told to stop, and for at most `FINISH_S` more."""
        if not self._streams:
            return SendReport()
        threads = [
            threading.Thread(target=stream.run, args=(stopping,), daemon=True)
            for stream in self._streams
        ]
        with contextlib.ExitStack() as stack:
            logger, remarks = logging.getLogger("opentelemetry"), _SdkRemarks(self._bulletin)
            logger.addHandler(remarks)
            stack.callback(logger.removeHandler, remarks)
            stack.callback(self._keep_place)
            for channel, thread in zip(self._channels, threads, strict=True):
                stack.callback(channel.close)
                thread.start()
            while not stopping.wait(POLL_S):
                self._watch()
                self._keep_place()
            self._finish(threads)
        return self._report()

    def _watch(self) -> None:
        self._bulletin.watch(self._channels)
        first = self._streams[0]
        if (gaps := (first.missed, first.skipped)) != self._told_gaps:
            words = " ".join(filter(None, (self._missed(), self._skipped(first))))
            if self._bulletin.now_and_then("gaps", words):
                self._told_gaps = gaps

    def _finish(self, threads: list[threading.Thread]) -> None:
        deadline = time.monotonic() + FINISH_S
        for channel in self._channels:
            channel.lose_patience(deadline)
        for thread in threads:
            thread.join(deadline - time.monotonic())
        for channel in self._channels:
            channel.close()
        for thread in threads:
            thread.join(deadline + _COUNTING_S - time.monotonic())

    def _save(self) -> None:
        places = {stream.signal: stream.checkpoint for stream in self._streams}
        if self._checkpoint_path and places != self._saved:
            checkpoint.save(self._checkpoint_path, places)
            self._saved = places

    def _keep_place(self) -> None:
        try:
            self._save()
        except (OutputError, MemoryError) as error:  # a full disk is no reason to stop sending
            self._bulletin.now_and_then("checkpoint", str(error) or "out of memory")

    def _missed(self) -> str | None:
        if missed := self._streams[0].missed:
            return f"loss: a ring or --keep removed {amount(missed, 'records')} before their turn."
        return None

    @staticmethod
    def _skipped(stream: SignalStream) -> str | None:
        if stream.skipped:
            records = amount(stream.skipped, "records")
            return f"{stream.signal.items} are missing for up to {records} ({stream.fault})."
        return None

    def _report(self) -> SendReport:
        first = self._streams[0]
        report = report_on(first.converter, self._channels)
        report.missed = self._missed()
        failures = [report.failure, *map(self._skipped, self._streams)]
        if not first.read_it_all:
            cause = first.fault or "that took too long"
            failures.append(f"The rest of the capture was neither read nor counted ({cause}).")
        if any(failures):
            report.failure = "\n".join(filter(None, (*failures, *self._cures())))
        return report

    def _cures(self) -> list[str]:
        if not self._checkpoint_path:
            return [f"{self._resend} sends it again, as far as the capture has it."]
        cures = []
        for stream in self._streams:
            lost, passed = stream.channel.tally.lost + stream.skipped, stream.checkpoint.passed_over
            items = stream.signal.items
            if passed:
                cures.append(
                    f"The checkpoint is past {amount(passed, items)} that were not delivered. "
                    f"{self._resend} sends everything again."
                )
            if lost > passed and stream is self._streams[0]:
                cures.append(f"The same command resumes, and sends {amount(lost - passed, items)}.")
        return cures
