"""Output files that appear whole or not at all."""

import contextlib
import os
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from wavespan.schemas.errors import OutputError

_NAME_KEPT = 56  # characters, which leaves a partial file's name within 255 bytes


@contextlib.contextmanager
def atomic_output(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block ends well, and else vanishes."""
    target = path.resolve()
    partial = target.with_name(f".{target.name[:_NAME_KEPT]}.{secrets.token_hex(4)}.partial")
    try:
        if target.exists() and not target.is_file() and not target.is_dir():
            with target.open("wb") as file:  # a pipe or device must not be renamed over
                yield file
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as file:
            yield file
        os.replace(partial, target)
    except OSError as error:
        raise OutputError(
            f"cannot write {path}: {error.strerror or error}. Make room, or choose another output."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def remove_partials(folder: Path, stems: Iterable[str]) -> None:
    """Remove what killed writers left of the outputs that are named `STEM.*`."""
    starts = tuple(f".{stem}."[: _NAME_KEPT + 1] for stem in stems)
    with contextlib.suppress(OSError):
        for partial in folder.glob(".*.partial"):
            if partial.name.startswith(starts):
                partial.unlink()
