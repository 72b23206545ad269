"""How far a sidecar has got, so that it can resume."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wavespan.exporters.otlp.destination import destinations
from wavespan.exporters.otlp.options import Policy, SendOptions
from wavespan.exporters.otlp.run_spans import RunState
from wavespan.exporters.output import atomic_output
from wavespan.schemas.errors import OutputError

_VERSION = 1


def default_path(directory: Path, options: SendOptions) -> Path:
    """One for each receiver, so that sidecars to several can share a folder."""
    receivers = destinations(options, Policy.of(options).for_network()).values()
    first = str(next(iter(receivers), "")).encode(errors="replace")
    return directory / f".otlp-{hashlib.blake2b(first, digest_size=6).hexdigest()}.json"


@dataclass
class Checkpoint:
    """The follower's position, and the state of each process that has not ended."""

    position: dict[str, Any] = field(default_factory=dict)
    runs: dict[str, RunState] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        """The beginning, if there is no such file. `ValueError` if it is not a checkpoint."""
        try:
            saved = json.loads(path.read_bytes())
            if saved["version"] != _VERSION:
                raise ValueError("another release wrote it")
            runs = {key: RunState.restored(run) for key, run in saved["runs"].items()}
            return cls(saved["position"], runs)
        except FileNotFoundError:
            return cls()
        except (OSError, LookupError, TypeError, AttributeError) as error:
            raise ValueError(str(error)) from error

    def encoded(self) -> bytes:
        """The file's contents."""
        runs = {key: run.saved() for key, run in self.runs.items()}
        return json.dumps({"version": _VERSION, "position": self.position, "runs": runs}).encode()


def save(path: Path, encoded: bytes) -> None:
    """Replace the file, whole or not at all."""
    try:
        with atomic_output(path) as file:
            file.write(encoded)
    except OutputError as error:
        raise OutputError(
            f"cannot write {path}: {getattr(error.__cause__, 'strerror', error)}. "
            "Name a writable file with --checkpoint."
        ) from error
