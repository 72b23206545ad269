"""How far a sidecar has got, so that it can resume."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wavespan.exporters.otlp.destination import Routes
from wavespan.exporters.otlp.options import Signal
from wavespan.exporters.output import atomic_output
from wavespan.schemas.errors import OutputError

_VERSION = 1


def default_path(directory: Path, routes: Routes) -> Path:
    """One for each receiver, so that sidecars to several can share a folder."""
    first = str(next(iter(routes.destinations.values()), "")).encode(errors="replace")
    return directory / f".otlp-{hashlib.blake2b(first, digest_size=6).hexdigest()}.json"


@dataclass(frozen=True)
class Checkpoint:
    """One signal's place, as JSON can store it."""

    position: dict[str, Any] = field(default_factory=dict)  # the follower's
    runs: dict[str, Any] = field(default_factory=dict)  # of the processes that have not ended
    passed_over: int = 0  # items before this place that its writer did not deliver


def load(path: Path, signals: Sequence[Signal]) -> dict[Signal, Checkpoint]:
    """The beginning, if there is no such file. `ValueError` if it is not a checkpoint."""
    try:
        saved = json.loads(path.read_bytes())
        if saved["version"] != _VERSION:
            raise ValueError("another release wrote it")
        # The first signal's place is at the top. Another that has none begins there too.
        places = [saved.get(signal.value) for signal in signals]
        start = {"position": saved["position"], "runs": saved["runs"]}
        places[:1] = [places[0] or {**start, "passed_over": saved.get("passed_over", 0)}]
        return {
            signal: Checkpoint(**place or start)
            for signal, place in zip(signals, places, strict=True)
        }
    except FileNotFoundError:
        return dict.fromkeys(signals, Checkpoint())
    except OSError as error:
        raise ValueError(str(error)) from error


def save(path: Path, places: Mapping[Signal, Checkpoint]) -> None:
    """Replace the file, whole or not at all."""
    (_, first), *others = places.items()
    saved = {"version": _VERSION, **vars(first), **{key.value: vars(each) for key, each in others}}
    try:
        with atomic_output(path) as file:
            file.write(json.dumps(saved).encode())
    except OutputError as error:
        raise OutputError(
            f"cannot write {path}: {getattr(error.__cause__, 'strerror', error)}. "
            "Name a writable file with --checkpoint."
        ) from error
