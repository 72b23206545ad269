"""Sends captures over OTLP while they are written.

Importing this package loads nothing heavy: that waits until the traced program has started.
"""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from wavespan.exporters.otlp.options import SendOptions

if TYPE_CHECKING:
    from wavespan.exporters.otlp.delivery import SendReport


class BackgroundSender:
    """Sends one recording from a thread of `record` or `attach`."""

    def __init__(
        self, options: SendOptions, tell: Callable[[str], None], quiet: bool = False
    ) -> None:
        """A bad flag raises before the program runs. A bad environment is only told."""
        from wavespan.exporters.otlp.destination import Routes

        self._routes, self._tell, self._quiet = Routes.of(options), tell, quiet
        for note in [] if quiet else self._routes.notes:
            tell(f"note: {note}")
        for fault in self._routes.faults:
            tell(f"{fault} The recording goes on without that receiver.")
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None
        self._report: SendReport | None = None
        self._failure: str | None = None

    def start(self, directory: Path, run_id: str) -> None:
        """Begin. Other recordings in the folder are left alone."""
        if self._routes.destinations:
            thread = threading.Thread(target=self._run, args=(directory, run_id), daemon=True)
            thread.start()
            self._thread = thread

    def finish(self) -> bool:
        """Send the rest, within a bounded time, and report. False if something was not sent."""
        self._stopping.set()
        if self._thread:
            self._thread.join()
        failures = [f"not everything was sent: {fault}" for fault in self._routes.faults]
        if report := self._report:
            for line in filter(None, (*([] if self._quiet else report.lines()), report.missed)):
                self._tell(line)
        if failure := report.failure if report else self._failure:
            failures.append(failure)
        for failure in failures:
            self._tell(f"error: {failure}")
        return not failures

    def _run(self, directory: Path, run_id: str) -> None:
        try:
            from wavespan.live.sender import LiveSender

            sender = LiveSender(directory, self._routes, self._tell, run_id=run_id)
            self._report = sender.run(self._stopping)
        except Exception as error:  # it had no threads or no memory to start with
            self._failure = f"cannot send: {str(error) or type(error).__name__}."
            self._tell(f"{self._failure} The recording goes on.")
