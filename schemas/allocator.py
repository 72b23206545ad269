"""Tunes glibc's allocator for streaming. Only the command does, as it has the process to itself."""

from .native import ffi

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES, _LARGEST_KEPT_ARRAY_BYTES = 32 << 20, 4 << 20


def keep_freed_memory() -> None:
    """Or each batch's arrays are returned to the kernel and faulted in anew: a sixth of the CPU."""
    mallopt = ffi.dlopen(None).mallopt
    mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
    mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_ARRAY_BYTES)
