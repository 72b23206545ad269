"""An input file, and its bytes."""

import contextlib
import gzip
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

from wavespan.schemas.errors import InputError

_HEAD_BYTES = 1 << 16

# Real traces shrink by up to about 100 times, and gzip can reach 1,032.
MOST_EXPANSION = 500
FREE_EXPANSION_BYTES = 256 << 20  # a file that stays below this may expand by any factor


class _LimitedGzip(gzip.GzipFile):
    """Refuses, as soon as it shows, data that expands as no trace does."""

    def read(self, size: int | None = -1) -> bytes:
        return self._checked(super().read(-1 if size is None else size))

    def read1(self, size: int = -1) -> bytes:
        return self._checked(super().read1(size))

    def _checked(self, data: bytes) -> bytes:
        if self.myfileobj and self.tell() > max(
            FREE_EXPANSION_BYTES, MOST_EXPANSION * self.myfileobj.tell()
        ):
            raise InputError(
                f"{self.name}: it expands to over {MOST_EXPANSION} times its size, which is the "
                "limit. If it really is a trace, unpack it with gunzip first."
            )
        return data


@contextlib.contextmanager
def _opened(path: Path, gzipped: bool) -> Iterator[BinaryIO]:
    try:
        with _LimitedGzip(path) if gzipped else path.open("rb") as file:
            yield cast("BinaryIO", file)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: its gzip data is cut or damaged. Copy it again.") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error


@dataclass(frozen=True)
class InputFile:
    """A file, gzipped or not."""

    path: Path
    gzipped: bool

    @classmethod
    def at(cls, path: Path) -> "InputFile":
        """Tell by its content whether the file is gzipped."""
        with _opened(path, gzipped=False) as file:
            return cls(path, file.read(2) == b"\x1f\x8b")

    def open(self) -> contextlib.AbstractContextManager[BinaryIO]:
        """Read its uncompressed bytes. Read errors become an `InputError`."""
        return _opened(self.path, self.gzipped)

    def head(self) -> bytes:
        """Enough of its start to recognise it by."""
        with self.open() as file:
            return file.read(_HEAD_BYTES)
