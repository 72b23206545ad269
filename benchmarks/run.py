"""Runs the benchmarks, and prints their figures as a Markdown table."""

import argparse
import importlib
import os
import platform
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import Figure, Setting, UnavailableError

Benchmark = Callable[[Setting], Iterator[Figure]]

_PREFIX = "bench_"


def benchmarks() -> dict[str, Benchmark]:
    """Every function named `bench_NAME` in this folder's modules, as MODULE.NAME."""
    found = {}
    for path in sorted(Path(__file__).parent.glob("*.py")):
        if f"\ndef {_PREFIX}" in path.read_text():
            for name, value in vars(importlib.import_module(path.stem)).items():
                if name.startswith(_PREFIX):
                    found[f"{path.stem}.{name.removeprefix(_PREFIX)}"] = value
    return found


def machine() -> str:
    """What the figures were taken on."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {model[1] if model else '?'}, Python {platform.python_version()}"


class Table:
    """Runs benchmarks, and counts their figures and those that miss their targets."""

    HEAD = "| What | Median (quartiles) | Target |\n|---|---|---|"

    def __init__(self, scale: float) -> None:
        self._scale = scale
        self.figures = self.missed = 0

    def rows(self, name: str, benchmark: Benchmark) -> Iterator[str]:
        with tempfile.TemporaryDirectory(prefix="wavespan-bench-") as folder:
            try:
                for figure in benchmark(Setting(Path(folder), self._scale)):
                    self.figures += 1
                    self.missed += not figure.holds
                    yield f"| {figure.what} | {figure.sample} {figure.unit} | {figure.target} |"
            except UnavailableError as reason:
                in_one_cell = " ".join(str(reason).split()).replace("|", "\\|")
                yield f"| {name} | not run: {in_one_cell} | |"


def main() -> int:
    known = benchmarks()
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Names: {', '.join(known)}")
    parser.add_argument("names", nargs="*", help="run only those whose name holds one of these")
    parser.add_argument("--scale", type=float, default=1, help="0.05 gives a quick, rough run")
    arguments = parser.parse_args()
    chosen = [name for name in known if any(part in name for part in arguments.names or [""])]
    if not chosen:
        parser.error(f"no such benchmark. There are: {', '.join(known)}")

    print(f"{machine()}\n\n{Table.HEAD}")
    table = Table(arguments.scale)
    for name in chosen:
        for row in table.rows(name, known[name]):
            print(row, flush=True)
    return 1 if table.missed or not table.figures else 0


if __name__ == "__main__":
    sys.exit(main())
