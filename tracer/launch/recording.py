"""What `record` and `attach` do beside the traced program: pack, send, and finish both."""

import dataclasses
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from wavespan.launch.folders import entries, is_remote, make_writable, private_folder
from wavespan.launch.outcome import NOTHING_TRACED, Outcome, read_outcome
from wavespan.launch.settings import Settings
from wavespan.schemas.errors import WavespanError
from wavespan.schemas.start_up import import_for_good

if TYPE_CHECKING:
    from wavespan.schemas.catalogue import Catalogue
    from wavespan.schemas.records.stacks import Frame
    from wavespan.stages.symbolise.stacks import FrameNamer

STEP_SECONDS = 0.25
_SLOW_STEP_SECONDS = 2.0  # after a failure, and where every rank of a job lists one remote folder


class Sender(Protocol):
    """Sends a capture, or snapshots of it, while it grows, on a thread of its own."""

    def start(self, directory: Path, run_id: str) -> None:
        """Begin to send that run."""

    def finish(self) -> bool:
        """Send the rest, within a bounded time. False if something was not delivered."""


class Recording:
    """One run's folders, and the thread that packs them. No failure of that thread escapes it."""

    def __init__(self, folder: Path, settings: Settings, warn: Callable[[str], None]) -> None:
        self._made_folder = not os.path.lexists(folder)
        make_writable(folder, "-o")
        self.folder = folder
        self.outcome: Outcome | None = None
        """What was recorded, once `finish` has returned; None if that could not be read."""
        self.failed = False
        """Whether something was left unpacked or unsent."""
        run_id = os.urandom(16).hex()
        remote = is_remote(folder)
        self._step_seconds = _SLOW_STEP_SECONDS if remote else STEP_SECONDS
        self._own_spool = None
        if settings.spool:
            make_writable(settings.spool, "--spool")
        elif remote:
            self._own_spool = private_folder(f"spool-{run_id}")
        self.settings = dataclasses.replace(
            settings,
            output=folder.absolute(),
            spool=settings.spool or self._own_spool,
            run_id=run_id,
        )
        self._warn = warn
        self._complained = False
        with suppress(OSError):
            (folder / NOTHING_TRACED).unlink()  # an earlier attempt's
        self._earlier = entries(folder)
        self._namer: FrameNamer | None = None
        self._senders: list[Sender] = []
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._run, name="packer", daemon=True)

    def start(self, *senders: Sender | None) -> None:
        """Begin to pack and send. Block the stop signals first, so that no thread takes them."""
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's idle threads cost CPU
        self._senders = [sender for sender in senders if sender]
        try:
            self._thread.start()
            for sender in self._senders:
                sender.start(self.folder, self.settings.run_id)
        except RuntimeError as error:  # the limit on threads
            self._complain(error)
            self.failed = True

    def finish(self) -> None:
        """Pack and send the rest. A stop signal gives up, which loses nothing."""
        stop_signals = block_stop_signals()
        self._ending.set()
        while self._thread.is_alive():
            self._thread.join(0.05)
            if self._thread.is_alive() and signal.sigtimedwait(stop_signals, 0):
                self.failed = True
                self._warn(f"interrupted; {self.folder} can be read as it is")
                return
        _remove_if_empty(self._own_spool)  # a process that outlives the run still has files there

    def abandon(self) -> None:
        """For a run that never began: remove the folders that were made for it."""
        _remove_if_empty(self._own_spool)
        _remove_if_empty(self.folder if self._made_folder else None)

    def _run(self) -> None:
        try:
            self._pack()
        except Exception as error:
            self._complain(error)
            self.failed = True
        for sender in self._senders:
            if not sender.finish():
                self.failed = True

    def _name_frames(self, catalogue: "Catalogue") -> "list[Frame]":
        from wavespan.stages.symbolise.stacks import FrameNamer  # only `--stacks` pays for it

        self._namer = self._namer or FrameNamer()
        return self._namer.named(catalogue)

    def _has_news(self) -> bool:
        return bool(entries(self.folder) - self._earlier)

    def _pack(self) -> None:
        # Until a process records, there is no need for the packer's imports.
        while not self._has_news():
            if self._ending.wait(self._step_seconds) and not self._has_news():
                self.outcome = Outcome(deleted=not self.folder.exists())
                return
        import_for_good("wavespan.capture.packer")
        from wavespan.capture.packer import Packer
        from wavespan.schemas.allocator import keep_freed_memory

        keep_freed_memory()
        packer = Packer(self.folder, run_id=self.settings.run_id, name_frames=self._name_frames)
        pause, saw_capture = 0.0, False
        while not self._ending.wait(pause):
            try:
                packer.step()
                saw_capture = saw_capture or bool(packer.live)
                pause = self._step_seconds
            except Exception as error:  # a full disk may get room again
                self._complain(error)
                pause = _SLOW_STEP_SECONDS
        try:
            packer.finish()
        except Exception as error:
            self._complain(error)
            self.failed = True
        outcome = read_outcome([path for path in packer.finished if path.exists()], packer.live)
        if not outcome.processes:
            if self.failed:
                return
            outcome.deleted = saw_capture or bool(packer.finished) or not self.folder.exists()
        self.outcome = outcome

    def _complain(self, error: Exception) -> None:
        if self._complained:
            return
        self._complained = True
        if isinstance(error, WavespanError):
            self._warn(str(error))
        else:
            self._warn(
                f"packing {self.folder} failed: {str(error) or type(error).__name__}. What is "
                "recorded can be read as it is, and `wavespan pack` compresses it later."
            )


def block_stop_signals() -> set[signal.Signals]:
    """Block the signals that ask us to stop, and give them for `signal.sigtimedwait`."""
    # nohup's SIGHUP stays ignored, but not the SIGINT that a script's background job ignores.
    hangs_up = signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    signals = {signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if hangs_up else [])}
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    return signals


def _remove_if_empty(folder: Path | None) -> None:
    if folder:
        with suppress(OSError):
            folder.rmdir()
