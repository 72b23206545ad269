"""Tests of boolean masks. For a few thousand rows, NumPy's own take several times as long."""

from ..arrow import Array


def is_all(mask: Array) -> bool:
    """`mask.all()`, in one dimension."""
    return not len(mask) or bool(mask[mask.argmin()])


def is_any(mask: Array) -> bool:
    """`mask.any()`, in one dimension."""
    return bool(len(mask) and mask[mask.argmax()])
