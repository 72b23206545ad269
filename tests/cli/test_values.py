"""Durations, sizes and times on the command line."""

import click
import pytest

from wavespan.cli.options.values import DURATION, MOMENT, PATTERN, SIZE


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (DURATION, "10", 10**10),
        (DURATION, "0.07s", 70_000_000),
        (DURATION, "250 µs", 250_000),
        (DURATION, "2m", 120 * 10**9),
        (SIZE, "1.5GiB", 3 << 29),
        (SIZE, "64m", 64 << 20),
        (MOMENT, "2025-06-15T17:06:40.5+02:00", 1_750_000_000_500_000_000),
        (MOMENT, "2025-06-15T15:06:40Z", 1_750_000_000 * 10**9),
        (MOMENT, "1750000000.000000001", 1_750_000_000_000_000_001),
        (MOMENT, "1750000000000000001", 1_750_000_000_000_000_001),
    ],
)
def test_values_are_exact(kind, text, value):
    assert kind.convert(text, None, None) == value


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        *((DURATION, text) for text in ("", "-1s", "nan", "5 days", "9" * 19)),
        (SIZE, "1X"),
        (MOMENT, "yesterday"),
        (MOMENT, "1950-01-01"),
        (PATTERN, "("),
    ],
)
def test_others_are_refused(kind, text):
    with pytest.raises(click.BadParameter):
        kind.convert(text, None, None)
