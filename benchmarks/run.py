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


def main() -> int:
    known = benchmarks()
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Names: {', '.join(known)}")
    parser.add_argument("names", nargs="*", help="run only those whose name holds one of these")
    parser.add_argument("--scale", type=float, default=1, help="0.05 gives a quick, rough run")
    arguments = parser.parse_args()
    chosen = [name for name in known if any(part in name for part in arguments.names or [""])]
    if not chosen:
        parser.error(f"no such benchmark. There are: {', '.join(known)}")

    print(f"{machine()}\n\n| What | Median (quartiles) | Target |\n|---|---|---|")
    missed = not_run = 0
    for name in chosen:
        with tempfile.TemporaryDirectory(prefix="wavespan-bench-") as folder:
            try:
                for figure in known[name](Setting(Path(folder), arguments.scale)):
                    row = f"| {figure.what} | {figure.sample} {figure.unit} | {figure.target} |"
                    print(row, flush=True)
                    missed += not figure.holds
            except UnavailableError as reason:
                print(f"| {name} | not run: {reason} | |", flush=True)
                not_run += 1
    return 1 if missed or not_run == len(chosen) else 0


if __name__ == "__main__":
    sys.exit(main())
