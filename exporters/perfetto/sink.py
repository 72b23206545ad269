"""Where the packets go: to the file as they are, or through gzip on several threads."""

import contextlib
import os
import stat
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from wavespan.exporters.output import atomic_output

from .block_writer import BlockWriter

Write = Callable[[bytes | memoryview], object]

_MEMBER_BYTES = 1 << 20
_LEVEL = 2  # no slower than 1
_MOST_THREADS = 16


def _gzip_member(data: bytearray) -> bytes:
    compressor = zlib.compressobj(_LEVEL, wbits=31)
    return compressor.compress(data) + compressor.flush()


@contextlib.contextmanager
def _gzipped(file: BinaryIO) -> Iterator[Write]:
    """A gzip file may be many members, which can be compressed apart."""
    threads = min(len(os.sched_getaffinity(0)), pa.cpu_count(), _MOST_THREADS)
    members: deque[Future[bytes]] = deque()
    gathered = bytearray()

    def write(data: bytes | memoryview) -> None:
        nonlocal gathered
        gathered += data
        if len(gathered) >= _MEMBER_BYTES:
            members.append(pool.submit(_gzip_member, gathered))
            gathered = bytearray()
        if len(members) > 2 * threads:
            file.write(members.popleft().result())

    with ThreadPoolExecutor(threads) as pool:
        yield write
        members.append(pool.submit(_gzip_member, gathered))
        for member in members:
            file.write(member.result())


@contextlib.contextmanager
def open_sink(path: Path, is_alone: bool = True) -> Iterator[Write]:
    """A function that appends to the trace, which appears at `path` once the block ends well.

    One that is open beside others does without a `BlockWriter` and its memory.
    """
    with atomic_output(path) as file:
        if path.name.lower().endswith(".gz"):
            with _gzipped(file) as write:
                yield write
        elif is_alone and stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            with ThreadPoolExecutor(1) as thread:
                blocks = BlockWriter(file.fileno(), thread)
                yield blocks.write
                blocks.finish()
        else:
            yield file.write
