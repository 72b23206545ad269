"""Output files that appear whole or not at all."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from wavespan.schemas.errors import OutputError

_NAME_KEPT = 56  # characters, which leaves a partial file's name within 255 bytes


@contextlib.contextmanager
def _named_at_the_end(path: Path) -> Iterator[BinaryIO]:
    """Until then even SIGKILL leaves nothing, where the file system can do that. NFS cannot."""
    with contextlib.ExitStack() as stack:
        try:
            own_files = os.open("/proc/self/fd", os.O_PATH)
            stack.callback(os.close, own_files)
            nameless = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
        except OSError:
            nameless = None
        file = path.open("xb") if nameless is None else os.fdopen(nameless, "wb")
        yield stack.enter_context(file)
        if nameless is not None:
            file.flush()
            os.link(str(nameless), path, src_dir_fd=own_files)


@contextlib.contextmanager
def atomic_output(path: Path, follow_link: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block ends well, and else vanishes."""
    target = path.resolve() if follow_link else path
    partial = target.with_name(f".{target.name[:_NAME_KEPT]}.{os.urandom(4).hex()}.partial")
    try:
        if follow_link and target.exists() and not target.is_file() and not target.is_dir():
            with target.open("wb") as file:  # a pipe or device must not be renamed over
                yield file
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with _named_at_the_end(partial) as file:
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
