"""The checksum of a spool's mapped files, which the collector adds to as it writes."""

from wavespan.schemas.native import library

_MIXER = 0x9E3779B97F4A7C15
_WORD_BYTES = 8


def weighted_sum(data: bytes, start: int, end: int) -> int:
    """Of the 64-bit words between the two offsets, each weighted by its place in `data`."""
    after = min(end, len(data)) // _WORD_BYTES
    return int(library().ws_weighted_sum(data, start // _WORD_BYTES, after))


def block_seed(number: int, rows_before: int, kind: int) -> int:
    """What a block's sum begins with, so that its state is covered too."""
    return (number * _MIXER + rows_before) * _MIXER + kind


def checksum(total: int) -> int:
    """The 48 bits that are stored for a sum."""
    return total * _MIXER % (1 << 64) >> 16
