"""Writes a large file past the page cache, which takes more CPU to fill than the encoding does."""

import contextlib
import errno
import fcntl
import mmap
import os
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from wavespan.schemas.native import ffi, library

_HUGE_PAGE_BYTES = 2 << 20  # which the kernel pins in one step
_BLOCK_BYTES = 4 * _HUGE_PAGE_BYTES  # each costs a wake-up of the thread, and one of the caller
_BLOCKS = 3
_CACHED_BLOCKS = 1  # at the start, so that a small trace never waits for the disk
_RELEASE_BLOCKS = 2
_PATIENCE_S = 0.2


class BlockWriter:
    """Appends to an empty regular file on a thread, while the caller fills the next block.

    A disk that keeps the caller waiting for longer than that works gets its cache back.
    """

    def __init__(self, descriptor: int, thread: ThreadPoolExecutor) -> None:
        memory = mmap.mmap(-1, _BLOCKS * _BLOCK_BYTES, mmap.MAP_PRIVATE)
        with contextlib.suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE, _HUGE_PAGE_BYTES)  # a small trace needs none
        self._memory = memoryview(memory)
        self._address, self._copy = ffi.from_buffer(memory), library().ws_copy_past_cache
        self._descriptor, self._thread = descriptor, thread
        self._stores: deque[Future[None]] = deque()
        self._size = 0
        self._began, self._waited_s = time.monotonic(), 0.0
        self._may_be_direct, self._is_direct = True, False

    def write(self, data: bytes | memoryview) -> None:
        """Append. A failure may show only at a later call."""
        rest = memoryview(data)
        while rest:
            at = self._size % len(self._memory)
            count = min(len(rest), _BLOCK_BYTES - at % _BLOCK_BYTES)
            self._copy(self._address + at, ffi.from_buffer(rest), count)
            self._size, rest = self._size + count, rest[count:]
            if self._size % _BLOCK_BYTES == 0:
                self._hand_over(self._memory[at + count - _BLOCK_BYTES : at + count])

    def finish(self) -> None:
        """Wait until all is in the file."""
        for store in self._stores:
            store.result()
        end = self._size % len(self._memory)
        self._put(self._memory[end - end % _BLOCK_BYTES : end], is_direct=False)

    def _hand_over(self, block: memoryview) -> None:
        self._stores.append(self._thread.submit(self._store, block, self._size // _BLOCK_BYTES))
        if len(self._stores) == _BLOCKS:
            before = time.monotonic()
            self._stores.popleft().result()
            now = time.monotonic()
            self._waited_s += now - before
            if self._waited_s > now - self._began - self._waited_s + _PATIENCE_S:
                self._may_be_direct = False

    def _store(self, block: memoryview, number: int) -> None:
        self._put(block, self._may_be_direct and number > _CACHED_BLOCKS)
        if not self._may_be_direct and number % _RELEASE_BLOCKS == 0:
            with contextlib.suppress(OSError):  # pages that were just used are the cheapest to fill
                os.posix_fadvise(self._descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    def _put(self, data: memoryview, is_direct: bool) -> None:
        while data:
            try:
                if is_direct != self._is_direct:
                    fcntl.fcntl(self._descriptor, fcntl.F_SETFL, os.O_DIRECT if is_direct else 0)
                    self._is_direct = is_direct
                data = data[os.write(self._descriptor, data) :]
            except OSError as error:
                if not is_direct or error.errno != errno.EINVAL:
                    raise
                is_direct = self._may_be_direct = False  # the file system cannot
