"""The names of a Perfetto trace's processes, GPUs and queues, from which `open` lays out the UI.

They end the file, so that a finished trace need not be parsed to find them.
"""

import dataclasses
import gzip
import json
import zlib
from typing import BinaryIO

_KEY = "wavespan_outline"
_HEADING = f'{{"{_KEY}":'.encode()  # no name can hold this, since JSON escapes its quotes
_MOST_BYTES = 1 << 19  # of an outline that is read: about 4,000 ranks, whose commands fill a URL
_GZIP = b"\x1f\x8b"


@dataclasses.dataclass
class GpuOutline:
    """A GPU's track, and those of its queues or streams."""

    name: str
    queues: list[str]


@dataclasses.dataclass
class ProcessOutline:
    """A process, with the GPUs that ran its kernels."""

    name: str  # as the UI shows it
    thread_has_name: bool  # whether the UI shows its main thread under the same name
    gpus: list[GpuOutline]


def outline_text(processes: list[ProcessOutline]) -> str:
    """What the file has to end with. The processes are in rank order."""
    return json.dumps({_KEY: processes}, default=vars, separators=(",", ":"), ensure_ascii=False)


def _tail(file: BinaryIO) -> bytes:
    file.seek(0)
    if file.read(len(_GZIP)) != _GZIP:
        file.seek(max(0, file.seek(0, 2) - _MOST_BYTES))
        return file.read()
    file.seek(0)
    before = last = b""
    with gzip.GzipFile(fileobj=file, mode="rb") as unpacked:
        while chunk := unpacked.read(_MOST_BYTES):
            before, last = last, chunk
    return (before + last)[-_MOST_BYTES:]


def read_outline(file: BinaryIO) -> list[ProcessOutline]:
    """Empty for a trace without one, and for a damaged file, of which the UI will complain."""
    import msgspec  # which writing a trace need not load

    try:
        _, heading, rest = _tail(file).rpartition(_HEADING)
        document = msgspec.json.decode(heading + rest, type=dict[str, list[ProcessOutline]])
        return document.get(_KEY, [])
    except (OSError, EOFError, zlib.error, UnicodeError, RecursionError, msgspec.DecodeError):
        return []
