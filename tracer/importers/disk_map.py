"""A dictionary for look-ups whose number grows with the run."""

import marshal
import sqlite3
import weakref
from typing import Any

from wavespan.importers.readers.sqlite.database import no_room

_HELD_ENTRIES = 1 << 16
_KEY_SHIFT = 1 << 63  # SQLite's integers are signed


class DiskMap:
    """Maps unsigned 64-bit ids to plain values. Older entries move to a temporary file."""

    def __init__(self) -> None:
        self._held: dict[int, Any] = {}
        self._stored: sqlite3.Connection | None = None

    def __setitem__(self, key: int, value: Any) -> None:
        if len(self._held) >= _HELD_ENTRIES:
            self._store()
        self._held[_signed(key)] = value

    def get(self, key: int, default: Any = None) -> Any:
        """The value that was last set for `key`."""
        key = _signed(key)
        if key in self._held or not self._stored:
            return self._held.get(key, default)
        row = self._stored.execute("SELECT value FROM entries WHERE key = ?", (key,)).fetchone()
        return marshal.loads(row[0]) if row else default

    def _store(self) -> None:
        try:
            if not self._stored:
                self._stored = sqlite3.connect("", check_same_thread=False)
                weakref.finalize(self, self._stored.close)
                self._stored.execute("CREATE TABLE entries (key INTEGER PRIMARY KEY, value)")
            rows = ((key, marshal.dumps(value)) for key, value in self._held.items())
            with self._stored:
                self._stored.executemany("REPLACE INTO entries VALUES (?, ?)", rows)
        except sqlite3.OperationalError as error:
            raise no_room(error) from error
        self._held.clear()


def _signed(key: int) -> int:
    return (key + _KEY_SHIFT) % (2 * _KEY_SHIFT) - _KEY_SHIFT
