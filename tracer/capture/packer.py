"""Packs every capture in a folder. Any number of packers can share one."""

import contextlib
import time
from pathlib import Path

from wavespan.capture.packing import NameFrames, Packing
from wavespan.capture.spool import Spool, paths_in, spools_in
from wavespan.capture.workers import EndedWorkers
from wavespan.schemas.errors import OutputError, WavespanError

_FINISH_PATIENCE_S = 30.0  # for a reader or another packer that holds an ended process's spool
_PRUNE_EVERY_S = 1.0


class Packer:
    """Call `step` a few times a second, and `finish` at the end. Neither waits for a process."""

    def __init__(
        self,
        directory: Path,
        keep_bytes: int | None = None,
        rings: bool = False,
        run_id: str | None = None,
        name_frames: NameFrames | None = None,
    ) -> None:
        """`rings`: also drain live rings. `run_id`: only that run, and not in subfolders.

        A run has one such packer, which also keeps its ended workers within its ring.
        """
        self.finished: list[Path] = []  # whose processes have ended, whoever packed them
        self.deleted: list[Path] = []  # whole, to stay within `keep_bytes`
        self._directory = directory
        self._keep_bytes = keep_bytes
        self._rings = rings
        self._run_id = run_id
        self._name_frames = name_frames
        self._packings: dict[Path, Packing] = {}
        self._next_pruning = 0.0
        self._workers = EndedWorkers()

    @property
    def live(self) -> list[Path]:
        """The spools that were still in use at the last step."""
        return [path for path, packing in self._packings.items() if self._is_ours(packing.spool)]

    def step(self) -> None:
        """Pack what is ready. A capture that fails is reported after the others are done."""
        self._step(patience_s=0)

    def finish(self) -> None:
        """A last step, which waits for ended processes that another packer is busy with."""
        self._next_pruning = 0
        self._step(_FINISH_PATIENCE_S)

    def _is_ours(self, spool: Spool) -> bool:
        with contextlib.suppress(OSError):
            process = spool.process()
            return self._run_id is None or bool(process and process.run_id == self._run_id)
        return False

    def _step(self, patience_s: float) -> None:
        for spool in spools_in(self._directory, recursive=self._run_id is None):
            if spool.folder not in self._packings and spool.exists():
                self._packings[spool.folder] = Packing(spool, self._name_frames)
        failures: list[WavespanError] = []
        for folder, packing in list(self._packings.items()):
            try:
                if self._pack(packing, patience_s):
                    continue
            except FileNotFoundError:
                pass  # finalised by another packer, or deleted
            except WavespanError as error:
                failures.append(error)
                continue
            except OSError as error:
                failures.append(
                    OutputError(
                        f"cannot write {packing.path}: {error.strerror}. The raw capture is "
                        f"intact; when that is put right, run: wavespan pack {self._directory}"
                    )
                )
                continue
            del self._packings[folder]
            if packing.path.exists() and self._is_ours(packing.spool):
                self.finished.append(packing.path)
                if self._run_id is not None and packing.ring_bytes:
                    self._workers.add(packing.path, packing.ring_bytes)
        self._prune()
        self._let_go_of_workers()
        if failures:
            raise failures[0]

    def _pack(self, packing: Packing, patience_s: float) -> bool:
        """False once the spool is gone."""
        spool = packing.spool
        if not self._is_ours(spool):
            return spool.exists()
        live, status = spool.is_live(), spool.status()
        packing.ring_bytes = status.limit_bytes if status.is_ring else 0
        if live and not (spool.is_on_this_host() and (self._rings or not status.is_ring)):
            return True
        with spool.locked(True, 0 if live else patience_s) as held:
            if not spool.exists():
                return False
            if held and live:
                packing.pack_sealed()
            elif held:
                packing.finalise()
            return live or not held

    def _let_go_of_workers(self) -> None:
        if deleted := set(self._workers.delete_oldest()):
            self.finished = [path for path in self.finished if path not in deleted]
        if (ledger := self._workers.write_ledger()) and ledger not in self.finished:
            self.finished.append(ledger)

    def _prune(self) -> None:
        if self._keep_bytes is not None and time.monotonic() >= self._next_pruning:
            from wavespan.capture.pruning import prune

            self._next_pruning = time.monotonic() + _PRUNE_EVERY_S
            paths = paths_in(self._directory, ".wspan", recursive=self._run_id is None)
            with contextlib.suppress(FileNotFoundError):  # another packer pruned at the same time
                self.deleted += prune(paths, self._keep_bytes)
