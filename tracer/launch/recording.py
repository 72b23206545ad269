"""What `record` and `attach` do beside the traced program: pack, send, and finish both."""

import dataclasses
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from wavespan.launch.folders import entries, is_remote, make_writable, private_folder
from wavespan.launch.outcome import Outcome, read_outcome
from wavespan.launch.settings import Settings

STEP_SECONDS = 0.25
STOP_SIGNALS = frozenset({signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT})
_RETRY_SECONDS = 2.0


class Sender(Protocol):
    """Sends a capture while it grows, on a thread of its own."""

    def start(self) -> None:
        """Begin."""

    def finish(self) -> bool:
        """Send the rest, within a bounded time. False if something was not delivered."""


class Recording:
    """One run's folders, and the thread that packs them. No failure of that thread escapes it."""

    def __init__(self, folder: Path, settings: Settings, warn: Callable[[str], None]) -> None:
        make_writable(folder, "-o")
        self.folder = folder
        self.outcome: Outcome | None = None
        """What was recorded, once `finish` has returned; None if that could not be read."""
        self.failed = False
        """Whether something was left unpacked or unsent."""
        run_id = os.urandom(16).hex()
        self._own_spool = None
        if settings.spool:
            make_writable(settings.spool, "--spool")
        elif is_remote(folder):
            self._own_spool = private_folder(f"spool-{run_id}")
        self.settings = dataclasses.replace(
            settings,
            output=folder.absolute(),
            spool=settings.spool or self._own_spool,
            run_id=run_id,
        )
        self._warn = warn
        self._earlier = entries(folder)
        self._sender: Sender | None = None
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._run, name="packer", daemon=True)

    def start(self, sender: Sender | None) -> None:
        """Begin to pack and send. Block STOP_SIGNALS first, so that no thread takes them."""
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's idle threads cost CPU
        self._sender = sender
        try:
            self._thread.start()
            if sender:
                sender.start()
        except RuntimeError as error:  # the limit on threads
            self._complain(error)

    def finish(self) -> None:
        """Pack and send the rest. One of STOP_SIGNALS gives up, which loses nothing."""
        self._ending.set()
        while self._thread.is_alive():
            self._thread.join(0.05)
            if self._thread.is_alive() and signal.sigtimedwait(STOP_SIGNALS, 0):
                self.failed = True
                self._warn(f"interrupted; {self.folder} can be read as it is")
                return
        if self._own_spool:
            with suppress(OSError):  # a process that outlives the run still has files there
                self._own_spool.rmdir()

    def _run(self) -> None:
        try:
            self._pack()
        except Exception as error:
            self._complain(error)
        if self._sender and not self._sender.finish():
            self.failed = True
        try:
            new = entries(self.folder) - self._earlier
            run_id = self.settings.run_id
            self.outcome = read_outcome(self.folder, new, run_id) if new else Outcome()
        except Exception as error:
            self._warn(f"cannot read {self.folder} back: {error}")

    def _pack(self) -> None:
        # Until a process records, there is no need for the packer's imports.
        while not entries(self.folder) - self._earlier:
            if self._ending.wait(STEP_SECONDS) and not entries(self.folder) - self._earlier:
                return
        from wavespan.capture.packer import Packer  # type: ignore[import-not-found,import-untyped,unused-ignore]

        packer = Packer(self.folder, run_id=self.settings.run_id)
        pause = 0.0
        while not self._ending.wait(pause):
            try:
                packer.step()
                pause = STEP_SECONDS
            except Exception as error:  # a full disk may get room again
                self._complain(error)
                pause = _RETRY_SECONDS
        packer.finish()

    def _complain(self, error: Exception) -> None:
        if not self.failed:
            self._warn(
                f"packing {self.folder} failed: {str(error) or type(error).__name__}\n"
                "What is recorded can be read as it is, and `wavespan pack` compresses it later."
            )
        self.failed = True
