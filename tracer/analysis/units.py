"""Quantities as people read them."""

from collections.abc import Sequence


def _scaled(amount: float, units: Sequence[str], step: int) -> str:
    power = 0
    while abs(amount) >= 999.5 * step**power and power < len(units) - 1:
        power += 1
    value = amount / step**power
    decimals = 0 if power == 0 or abs(value) >= 99.95 else 1 if abs(value) >= 9.995 else 2
    return f"{value:,.{decimals}f} {units[power]}"


def duration_text(ns: float) -> str:
    """Three significant digits, such as `12.3 ms`."""
    return _scaled(ns, ("ns", "µs", "ms", "s"), 1000)


def size_text(size: float) -> str:
    """Three significant digits, such as `4.50 MB`."""
    return _scaled(size, ("B", "kB", "MB", "GB", "TB"), 1000)
