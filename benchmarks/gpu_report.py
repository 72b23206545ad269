"""What `make gpu-report` runs: the checks on this machine's GPU, as a text for a bug report."""

import argparse
import subprocess
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

from run import Table, benchmarks, machine

from harness import WAVESPAN
from toolchain import ROOT

_NAMES = ("on_gpu.times", "on_gpu.throughput")


def _output_of(*command: str | Path) -> str:
    return subprocess.run(
        command,
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="backslashreplace",
        check=False,
    ).stdout.strip()


def _fenced(text: str) -> str:
    return f"\n~~~~text\n{text}\n~~~~\n"


def _lines(table: Table) -> Iterator[str]:
    """A check that breaks is what a bug report is for, so the others still run."""
    commit = (
        _output_of("git", "describe", "--always", "--dirty") if (ROOT / ".git").exists() else "?"
    )
    yield f"## wavespan's check of a GPU\n\nCommit {commit}, on {machine()}."
    yield _fenced(_output_of(WAVESPAN, "doctor"))
    yield Table.HEAD
    known, failures = benchmarks(), []
    for name in _NAMES:
        try:
            yield from table.rows(name, known[name])
        except Exception:
            table.missed += 1
            failures.append(traceback.format_exc().strip())
            yield f"| {name} | **failed**, as shown below | |"
    yield from map(_fenced, failures)
    yield f"\nChecks that failed: {table.missed or 'none'}."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--scale", type=float, default=1, help="0.1 gives a quick, rough run")
    arguments = parser.parse_args()
    table = Table(arguments.scale)
    with arguments.output.open("w", encoding="utf-8") as file:
        for line in _lines(table):
            print(line, flush=True)
            print(line, file=file, flush=True)
    print(f"\nThis is also in {arguments.output}. Read it before you paste it: it has local paths.")
    return 1 if table.missed else 0


if __name__ == "__main__":
    sys.exit(main())
