"""The checksum of a spool's mapped files, which the collector adds to as it writes."""

import functools

import numpy as np

from wavespan.schemas.arrow import Array

_MIXER = 0x9E3779B97F4A7C15
_WORD_BYTES = 8


@functools.cache
def _weights(bits: int) -> Array:
    return np.arange(1, 2 << bits, 2, dtype=np.uint64)


def weighted_sum(data: bytes | bytearray, start: int, end: int) -> int:
    """Of the 64-bit words between the two offsets, each weighted by its place in `data`."""
    first, after = start // _WORD_BYTES, end // _WORD_BYTES
    words = np.frombuffer(data, "<u8", after - first, first * _WORD_BYTES)
    return int(words @ _weights(after.bit_length())[first:after])


def block_seed(number: int, rows_before: int, kind: int) -> int:
    """What a block's sum begins with, so that its state is covered too."""
    return (number * _MIXER + rows_before) * _MIXER + kind


def checksum(total: int) -> int:
    """The 48 bits that are stored for a sum."""
    return total * _MIXER % (1 << 64) >> 16
