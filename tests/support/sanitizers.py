"""Copies of the installed package whose native code is built with a sanitizer."""

import fcntl
import os
import shutil
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from support.cli import run
from toolchain import ROOT

# ROCm and the virtual GPU are not instrumented, and leave memory and threads behind at exit.
# AddressSanitizer stores the stacks of allocations under a lock that a forked child may inherit
# held, and then spins on for good. Raise malloc_context_size to see them in a report.
OPTIONS = {
    "ASAN_OPTIONS": (
        "verify_asan_link_order=0:detect_leaks=0:alloc_dealloc_mismatch=0:malloc_context_size=0"
    ),
    "UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1",
    "TSAN_OPTIONS": "halt_on_error=1:ignore_noninstrumented_modules=1:report_thread_leaks=0",
}
# Optimised, or with its checks inlined, the first takes up to three times as long to compile.
BUILDS = {
    "address": (
        *("-Db_sanitize=address,undefined", "-Doptimization=0"),
        "-Dcpp_args=-g1 --param=asan-instrumentation-with-call-threshold=0",
    ),
    "thread": ("-Db_sanitize=thread", "-Doptimization=1", "-Dcpp_args=-g1"),
}


@cache
def sanitized_package(sanitizer, library="libwavespan.so"):
    """Return a folder for PYTHONPATH in which `wavespan/lib/LIBRARY` is sanitized."""
    build = ROOT / "build" / f"sanitize-{sanitizer}"
    site = build / f"site-{library}"
    tools = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "timeout": 900}
    build.parent.mkdir(exist_ok=True)
    with open(f"{build}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        options = ["-Db_lundef=false", "-Dunity=on", "-Dunity_size=1000", "-Db_pch=false"]
        run("meson", "setup", "--reconfigure", *options, *BUILDS[sanitizer], build, ROOT, **tools)
        run("ninja", "-C", build, library, **tools)
        installed = Path(find_spec("wavespan").origin).parent
        skipped = shutil.ignore_patterns("__pycache__", library)
        shutil.copytree(
            installed, site / "wavespan", ignore=skipped, copy_function=_update, dirs_exist_ok=True
        )
        _update(build / library, site / "wavespan" / "lib" / library)
    return site


def _update(source, target):
    """Copy by renaming, because another test worker may be running the target."""
    os.replace(shutil.copy2(source, f"{target}.new"), target)
