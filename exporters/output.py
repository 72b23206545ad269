"""Output files that appear whole or not at all."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from wavespan.schemas.errors import OutputError


@contextlib.contextmanager
def atomic_output(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block ends well, and else vanishes."""
    target = path.resolve()
    partial = target.with_name(f".{target.name[:64]}.{secrets.token_hex(4)}.partial")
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
