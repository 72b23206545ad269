"""Follows the captures in a folder while they are written, packed and pruned."""

import dataclasses
from pathlib import Path
from typing import Any

from wavespan.capture.reader import CaptureReader, Position
from wavespan.capture.spool import SUFFIX, paths_in
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.errors import InputError
from wavespan.schemas.losses import PRUNED, RING_OVERWRITTEN
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Trace

_ROWS_PER_POLL = 1 << 18  # of each process, so that a backlog is worked off in steps


class Follower:
    """Gives each row once. Catalogues, and so losses, are whole each time.

    A process has an `ending` only in the last trace that it appears in, which also holds its
    unfinished work.
    """

    def __init__(self, directory: Path, position: dict[str, Any] | None = None) -> None:
        self._directory = directory
        self._readers: dict[str, CaptureReader] = {}
        self._missed: dict[str, dict[str, int]] = {}  # by reason
        self._positions = {
            name: Position(**{**saved, "raw": dict(saved["raw"])})
            for name, saved in (position or {}).items()
        }
        self.caught_up = True  # False if the last poll left a backlog

    @property
    def position(self) -> dict[str, Any]:
        """Where to resume once all that was polled has been dealt with, as JSON can store it."""
        return {
            name: {**dataclasses.asdict(position), "raw": list(position.raw.items())}
            for name, position in self._positions.items()
        }

    def _names(self) -> list[str]:
        # Spools first: one that is packed between the two searches shows in the second.
        paths = paths_in(self._directory, SUFFIX, True) + paths_in(self._directory, ".wspan", True)
        return sorted({str(path.relative_to(self._directory).with_suffix("")) for path in paths})

    def poll(self) -> Trace:
        """The rows that have appeared since the last poll."""
        trace, spill, names = Trace(), Spill(), self._names()
        self._positions = {name: self._positions.get(name, Position()) for name in names}
        going_on = [name for name in names if not self._positions[name].ended]
        self._readers = {name: self._readers.get(name) or self._reader(name) for name in going_on}
        self._missed = {name: self._missed.get(name, {}) for name in going_on}
        self.caught_up = True
        for name, reader in self._readers.items():
            before = dataclasses.replace(reader.position, raw=dict(reader.position.raw))
            try:
                process = reader.read(spill, _ROWS_PER_POLL)
            except (InputError, OSError) as error:
                self._positions[name] = before
                self._readers[name] = self._reader(name)
                if not isinstance(error, FileNotFoundError):
                    trace.input_notes.append(str(error))
                continue
            if process:
                self.caught_up &= reader.position.rows - before.rows < _ROWS_PER_POLL
                self._count_missed(name, process.catalogue)
                trace.processes.append(process)
        return trace

    def _reader(self, name: str) -> CaptureReader:
        return CaptureReader(self._directory / f"{name}.wspan", self._positions[name])

    def _count_missed(self, name: str, catalogue: Catalogue) -> None:
        """Rows that a ring or pruning removed are lost to us only if we had not read them."""
        reader = self._readers[name]
        gone = [x for x in catalogue.losses.values() if x.reason in (RING_OVERWRITTEN, PRUNED)]
        for loss in gone:
            del catalogue.losses[loss.id]
        if gone and reader.rows_ever is not None:
            missed = reader.rows_ever - reader.position.rows
            by_ring = min(missed, sum(x.count for x in gone if x.reason == RING_OVERWRITTEN))
            self._missed[name] = {RING_OVERWRITTEN: by_ring, PRUNED: missed - by_ring}
        for reason, count in self._missed[name].items():
            catalogue.count_loss(reason, count)
