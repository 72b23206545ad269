"""Sends captures over OTLP while they are written.

Importing this package loads nothing heavy: that waits until the traced program has started.
"""

import shlex
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from wavespan.exporters.otlp.destination import destinations
from wavespan.exporters.otlp.options import Policy, SendOptions

if TYPE_CHECKING:
    from wavespan.live.sender import LiveSender

_FINISH_S = 30


class BackgroundSender:
    """Sends one recording from a thread of `record` or `attach`."""

    def __init__(
        self, options: SendOptions, tell: Callable[[str], None], quiet: bool = False
    ) -> None:
        """Check the settings, so that a mistake shows before the program runs."""
        destinations(options, Policy.of(options).for_network())
        self._options, self._tell, self._quiet = options, tell, quiet
        self._directory = Path()
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None
        self._sender: LiveSender | None = None
        self._failure: str | None = None

    def start(self, directory: Path, run_id: str) -> None:
        """Begin. Other recordings in the folder are left alone."""
        self._directory = directory
        thread = threading.Thread(target=self._run, args=(run_id,), daemon=True)
        thread.start()
        self._thread = thread

    def finish(self) -> bool:
        """Send the rest, within half a minute, and report. False if something was not sent."""
        self._stopping.set()
        if self._sender:
            self._sender.delivery.lose_patience()
        if self._thread:
            self._thread.join(_FINISH_S)
        if self._thread and self._thread.is_alive():
            self._failure = f"sending was stopped after {_FINISH_S} s."
        if self._sender:
            self._sender.delivery.close()
            report = self._sender.delivery.report()
            for line in [] if self._quiet else report.lines():
                self._tell(line)
            self._failure = report.failure or self._failure
        if self._failure:
            self._tell(
                f"error: {self._failure}\n"
                f"The capture has it all: `wavespan send {shlex.quote(str(self._directory))}` "
                "sends it again."
            )
        return self._failure is None

    def _run(self, run_id: str) -> None:
        try:
            from wavespan.live.sender import LiveSender

            self._sender = LiveSender(self._directory, self._options, self._tell, run_id=run_id)
            self._sender.run(self._stopping)
            self._sender.conclude()
        except Exception as error:  # the recording must go on whatever happens here
            self._failure = f"sending stopped: {error or type(error).__name__}"
        if not self._stopping.is_set() and (self._failure or self._sender_failure()):
            self._tell(f"{self._failure or self._sender_failure()} The recording goes on.")

    def _sender_failure(self) -> str | None:
        return self._sender.delivery.report().failure if self._sender else None
