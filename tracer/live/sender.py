"""Polls a capture folder and delivers what is new.

The capture is the buffer. While the collector is slow or down the sender reads no further, and its
checkpoint moves only past what has been settled.
"""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from wavespan.exporters import OTLP
from wavespan.exporters.otlp.converter import Progress
from wavespan.exporters.otlp.delivery import Delivery
from wavespan.exporters.otlp.kernel_metrics import KernelMetrics
from wavespan.exporters.otlp.options import SendOptions
from wavespan.exporters.otlp.run_spans import RunState
from wavespan.live import checkpoint
from wavespan.live.checkpoint import Checkpoint
from wavespan.pipeline import follow
from wavespan.schemas.errors import InputError, OutputError
from wavespan.schemas.losses import describe
from wavespan.schemas.trace import ProcessTrace, Trace
from wavespan.stages.select.selection import Selection

_POLL_S = 0.4
_EVERYTHING = Selection()


class LiveSender:
    """Close its `delivery` when done."""

    def __init__(
        self,
        directory: Path,
        options: SendOptions,
        tell: Callable[[str], None],
        selection: Selection = _EVERYTHING,
        checkpoint_path: Path | None = None,
        run_id: str | None = None,
    ) -> None:
        self._tell = tell
        self._checkpoint_path = checkpoint_path
        self._saved = b""
        try:
            resumed = Checkpoint.load(checkpoint_path) if checkpoint_path else Checkpoint()
            self._feed = follow(directory, selection, OTLP.needs, run_id, resumed.position)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise InputError(
                f"{checkpoint_path} is not a usable checkpoint ({error}). "
                "Delete it to send from the beginning, or name another with --checkpoint."
            ) from error
        self._runs = resumed.runs
        self._save()  # fails now, if it is going to
        self._progress: dict[str, Progress] = {}
        self._latest: dict[str, ProcessTrace] = {}  # without events
        self._told: set[str] = set()
        self._reported_at = time.monotonic()
        self.delivery = Delivery(options, tell)

    def run(self, stopping: threading.Event, catch_up: bool = True) -> None:
        """Send until told to stop, then poll once more, or until there is no backlog."""
        while not (self.delivery.gave_up or self.delivery.is_off):
            is_last, began = stopping.is_set(), time.monotonic()
            if is_last:
                self.delivery.lose_patience()
            self._step(is_last)
            if is_last and (self._feed.follower.caught_up or not catch_up):
                return
            if self._feed.follower.caught_up:
                stopping.wait(_POLL_S - (time.monotonic() - began))

    def conclude(self) -> None:
        """End the runs of processes that are still alive, since nobody will resume them."""
        for key in list(self._latest):
            self._end(key)
        self.delivery.drain()

    def _step(self, is_last: bool) -> None:
        converter = self.delivery.converter
        news = self._feed.poll()
        for note in news.trace.input_notes:
            self._tell_once(f"note: {note}")
        self._latest |= {process.catalogue.key: process for process in news.idle}
        for process in news.trace.processes:
            key = process.catalogue.key
            if key not in self._progress:
                run = self._runs.setdefault(key, RunState())
                kernels = KernelMetrics(converter.policy)
                self._progress[key] = Progress(kernels, run, is_live=True)
            converter.add(process, self._progress[key])
            self._latest[key] = ProcessTrace(process.catalogue)
            if process.catalogue.ending:
                self._end(key)
        is_due = time.monotonic() - self._reported_at >= converter.policy.metric_interval_ns / 1e9
        if is_due or is_last:
            self._reported_at = time.monotonic()
            for key, process in self._latest.items():
                converter.report(process, self._progress[key])
        self.delivery.drain()
        if self.delivery.gave_up:
            return
        try:
            self._save()
        except OutputError as error:  # a full disk is no reason to stop sending
            self._tell_once(str(error))
        if is_due and not is_last and (failure := self.delivery.report().failure):
            self._tell(failure)

    def _end(self, key: str) -> None:
        process = self._latest.pop(key)
        self.delivery.converter.end(process, self._progress.pop(key))
        del self._runs[key]
        if self._checkpoint_path:  # `record` names the losses itself
            for loss in Trace([process]).losses.items():
                self._tell(f"loss in process {process.catalogue.process.pid}: {describe(*loss)}")

    def _save(self) -> None:
        encoded = Checkpoint(self._feed.follower.position, self._runs).encoded()
        if self._checkpoint_path and encoded != self._saved:
            checkpoint.save(self._checkpoint_path, encoded)
            self._saved = encoded

    def _tell_once(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            self._tell(message)
