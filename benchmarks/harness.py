"""What every benchmark shares: interleaved rounds, the cost of a process, and the report's rows."""

import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

_Taken = TypeVar("_Taken")

WAVESPAN = Path(sys.executable).with_name("wavespan")

# A child's peak memory starts at its parent's, so a small process stands between.
_METER = """
import json, os, sys, time
began = time.monotonic()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(json.dumps([usage.ru_utime + usage.ru_stime, time.monotonic() - began, usage.ru_maxrss]))
sys.exit(status != 0)
"""


class UnavailableError(Exception):
    """A benchmark lacks something that it needs; the others still run."""


@dataclass(frozen=True)
class Setting:
    """What a benchmark is given."""

    folder: Path  # its own, and empty
    scale: float  # 1 for the published sizes; less for a quick try

    def scaled(self, count: int, least: int = 1) -> int:
        """A size or a number of rounds."""
        return max(least, round(count * self.scale))


@dataclass(frozen=True)
class Sample:
    """One measure's value in each round. Arithmetic pairs the rounds, which cancels drift."""

    values: tuple[float, ...]

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    def _paired(self, other: "Sample | float", join: Callable[[float, float], float]) -> "Sample":
        others = other.values if isinstance(other, Sample) else (other,) * len(self.values)
        return Sample(tuple(join(a, b) for a, b in zip(self.values, others, strict=True)))

    def __add__(self, other: "Sample | float") -> "Sample":
        return self._paired(other, lambda a, b: a + b)

    def __sub__(self, other: "Sample | float") -> "Sample":
        return self._paired(other, lambda a, b: a - b)

    def __mul__(self, other: "Sample | float") -> "Sample":
        return self._paired(other, lambda a, b: a * b)

    def __truediv__(self, other: "Sample | float") -> "Sample":
        return self._paired(other, lambda a, b: a / b if b else float("inf"))

    def __str__(self) -> str:
        """The median, and the quartiles if there are several rounds."""
        if len(self.values) == 1:
            return _number(self.median)
        low, _, high = statistics.quantiles(self.values, method="inclusive")
        return f"{_number(self.median)} ({_number(low)} to {_number(high)})"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def once(value: float) -> Sample:
    """A measure that does not vary, or that was taken a single time."""
    return Sample((value,))


def turn(process: "subprocess.Popen[str]", order: str = "") -> float:
    """Give a program a line, and take the figure with which it answers."""
    assert process.stdin and process.stdout
    print(order, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def _in_turns(measures: Mapping[str, Callable[[], _Taken]], rounds: int) -> dict[str, list[_Taken]]:
    names = list(measures)
    values: dict[str, list[_Taken]] = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            values[name].append(measures[name]())
    return values


def interleaved(measures: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, Sample]:
    """Take each measure once a round, starting with a different one each time."""
    return {name: Sample(tuple(taken)) for name, taken in _in_turns(measures, rounds).items()}


def interleaved_groups(
    measures: Mapping[str, Callable[[], Mapping[str, float]]], rounds: int
) -> dict[str, dict[str, Sample]]:
    """The same for measures that each give several named figures."""
    return {
        name: {key: Sample(tuple(each[key] for each in taken)) for key in taken[0]}
        for name, taken in _in_turns(measures, rounds).items()
    }


@dataclass(frozen=True)
class Figure:
    """A row of the report. A benchmark is a function that takes a Setting and yields these."""

    what: str
    sample: Sample
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def holds(self) -> bool:
        median = self.sample.median
        return (self.at_most is None or median <= self.at_most) and (
            self.at_least is None or median >= self.at_least
        )

    @property
    def target(self) -> str:
        bounds = (("≤", self.at_most), ("≥", self.at_least))
        text = ", ".join(f"{sign} {_number(bound)}" for sign, bound in bounds if bound is not None)
        return text if self.holds else f"{text}: **missed**"


class Usage(NamedTuple):
    """What a process and the children that it waited for cost."""

    cpu_seconds: float
    wall_seconds: float
    peak_megabytes: float


def usage_of(*command: object, environment: Mapping[str, str] | None = None) -> Usage:
    """Run a command, which has to succeed."""
    words = [str(word) for word in command]
    result = subprocess.run(
        [sys.executable, "-S", "-c", _METER, *words],
        env=environment,
        capture_output=True,
        errors="backslashreplace",
        check=False,
    )
    if result.returncode:
        raise RuntimeError(f"{' '.join(words)} failed:\n{result.stderr}")
    cpu_seconds, wall_seconds, peak_kibibytes = json.loads(result.stdout)
    return Usage(cpu_seconds, wall_seconds, peak_kibibytes * 1024 / 1e6)
