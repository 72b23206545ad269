"""Builds of the first release, which later figures are compared with."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from harness import Figure, Sample, UnavailableError
from parts import cached
from toolchain import ROOT, run_compiler

FIRST_COMMIT = "54c48c2"


def _build(folder: Path) -> None:
    archive, build = folder / "source.tar", folder / "build"
    command = ["git", "archive", "-o", str(archive), FIRST_COMMIT]
    if subprocess.run(command, cwd=ROOT, check=False).returncode:
        raise UnavailableError(f"this checkout's history lacks commit {FIRST_COMMIT}")
    shutil.unpack_archive(archive, folder / "source")
    places = [f"-Dpython.{name}libdir={folder / 'python'}" for name in ("pure", "plat")]
    run_compiler(["meson", "setup", *places, f"--prefix={folder}", build, folder / "source"])
    run_compiler(["meson", "install", "--quiet", "-C", build])


def _built() -> Path:
    return cached("built/first-release", (FIRST_COMMIT, sys.version), _build)


def first_collector() -> Path:
    """It made intercept queues, and on ROCm 7.2 took its times from HIP unless told otherwise."""
    return _built() / "build" / "libwavespan.so"


def first_command() -> list[str]:
    """Its `wavespan`, with this checkout's interpreter and dependencies."""
    return ["env", f"PYTHONPATH={_built() / 'python'}", sys.executable, "-m", "wavespan"]


def beside(what: str, now: Sample, first: Sample, unit: str, at_most: float) -> Iterator[Figure]:
    """A figure, the first release's, and their ratio with its target."""
    yield Figure(what, now, unit)
    yield Figure(f"... at commit {FIRST_COMMIT}", first, unit)
    yield Figure("... against that", now / first, "x", at_most=at_most)
