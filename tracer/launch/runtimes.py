"""The ROCm runtimes on this machine, and what happens when the collector is loaded into each."""

import glob
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wavespan.launch.environment import program_environment
from wavespan.launch.settings import Settings

_SONAME = "libhsa-runtime64.so.1"
_PACKAGES = ("torch", "_rocm_sdk_core")  # wheels with a runtime of their own
_PROBE = Path(__file__).with_name("probe.py")
_PROBE_SECONDS = 60


@dataclass
class Runtime:
    """One copy of ROCr. The fields are keys of `doctor --json`."""

    path: str
    version: str | None = None
    hip_version: str | None = None
    gpus: list[dict[str, Any]] = field(default_factory=list)
    collector_loads: bool = False
    kernel_source: str | None = None
    kernel_source_reason: str | None = None
    problem: str | None = None


def find_runtimes() -> list[Runtime]:
    """Try the runtime that the loader picks, those of Python packages, and the installed ones."""
    first = examine(_SONAME)
    runtimes = [] if first.path == _SONAME else [first]
    for library in _other_libraries():
        if all(os.path.realpath(library) != os.path.realpath(known.path) for known in runtimes):
            runtimes.append(examine(library))
    return runtimes


def _other_libraries() -> list[str]:
    roots = [os.environ.get("ROCM_PATH", ""), sys.prefix, *sorted(glob.glob("/opt/rocm*"))]
    for package in _PACKAGES:
        with suppress(ImportError, ValueError):
            if spec := importlib.util.find_spec(package):  # which does not import it
                roots = [*(spec.submodule_search_locations or ()), *roots]
    names = (_SONAME, _SONAME.removesuffix(".1"))
    found = (
        [path for name in names if (path := Path(root, "lib", name)).is_file()]
        for root in roots
        if root
    )
    return [str(paths[0]) for paths in found if paths]


def examine(library: str) -> Runtime:
    """Start a runtime with the collector, as `record` would, and read the capture back."""
    with tempfile.TemporaryDirectory(prefix="wavespan-doctor-") as folder:
        settings = Settings(output=Path(folder), trace=("kernel",))
        facts, failure = _probe(library, program_environment(settings))
        runtime = Runtime(**{"path": library, **facts})
        if failure:
            blame = "with or without" if _probe(library, dict(os.environ))[1] else "only with"
            runtime.problem = f"it fails {blame} the collector: {failure}"
        elif not runtime.problem:
            _read_capture(runtime, Path(folder))
    return runtime


def _probe(library: str, environment: dict[str, str]) -> tuple[dict[str, Any], str | None]:
    """What the probe found, and how it ended if that was not in order."""
    command = [sys.executable, "-I", "-S", str(_PROBE), library]
    try:
        ended = subprocess.run(
            command, env=environment, capture_output=True, timeout=_PROBE_SECONDS, check=False
        )
    except subprocess.TimeoutExpired as hung:
        output, failure = hung.stdout or b"", f"no answer in {_PROBE_SECONDS} s"
    else:
        said = ended.stderr.decode(errors="replace").strip().splitlines()
        how = f"signal {-ended.returncode}" if ended.returncode < 0 else f"exit {ended.returncode}"
        output, failure = ended.stdout, ", ".join([how, *said[-1:]]) if ended.returncode else ""
    facts: dict[str, Any] = {}
    for line in output.splitlines():
        if line.startswith(b'{"'):  # a runtime may log to standard output
            with suppress(ValueError):
                facts |= json.loads(line)
    return facts, failure or None


def _read_capture(runtime: Runtime, folder: Path) -> None:
    if not runtime.gpus:
        runtime.problem = "it shows no GPU: check ROCR_VISIBLE_DEVICES and access to /dev/dri"
        return
    if any(folder.iterdir()):
        from wavespan.pipeline import gather

        catalogue = gather([folder]).processes[0].catalogue
        runtime.collector_loads = bool(catalogue.agents)
        runtime.kernel_source = catalogue.properties.get("source")
        runtime.kernel_source_reason = catalogue.properties.get("source.reason")
    if not runtime.collector_loads:
        runtime.problem = (
            "it does not load the collector: it is older than ROCm 6.0, "
            "or another profiler keeps the collector out"
        )
