"""Reads the standard `OTEL_*` variables.

The specification asks that a value which makes no sense be ignored with a warning. These variables
are often set for other programs, which may understand more than we do.
"""

import math
import os
from collections.abc import Iterator, Sequence


def _set_among(names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Empty means unset."""
    return ((name, value) for name in names if (value := os.environ.get(name, "").strip()))


def variable(*names: str) -> tuple[str, str]:
    """The name and value of the first of these variables that is set."""
    return next(_set_among(names), (names[-1], ""))


class Variables:
    """Each method gives the first usable value of the named variables."""

    def __init__(self) -> None:
        self.warnings: list[str] = []

    def warn(self, warning: str) -> None:
        """Keep a warning, unless another signal's settings gave it already."""
        if warning not in self.warnings:
            self.warnings.append(warning)

    def number(self, *names: str, wanted: str, most: float = math.inf) -> float | None:
        """A number from 0 to `most`. `wanted` says so in the user's terms."""
        for name, text in _set_among(names):
            try:
                value = float(text)
            except ValueError:
                value = math.nan
            if math.isfinite(value) and 0 <= value <= most:
                return value
            self.warn(f"{name} is {text!r}, so it is ignored. Set it to {wanted}.")
        return None

    def choice(self, *names: str, among: Sequence[str]) -> str:
        """One of `among`, whose first is the default."""
        for name, text in _set_among(names):
            if text.lower() in among:
                return text.lower()
            self.warn(f"{name} is {text!r}, so it is ignored. Set it to one of {', '.join(among)}.")
        return among[0]

    def is_true(self, *names: str) -> bool:
        """OpenTelemetry knows no other spelling than `true`."""
        return self.choice(*names, among=("false", "true")) == "true"
