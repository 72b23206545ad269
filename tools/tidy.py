"""Run clang-tidy, in parallel, on those of the given C++ sources that are not test programs."""

from __future__ import annotations

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from toolchain import ROOT, SUPPORT_INCLUDE, VIRTUAL_GPU, driver_header_flags


def compiler_arguments(source: Path) -> list[str]:
    if source.is_relative_to(VIRTUAL_GPU) or source.is_relative_to(ROOT / "examples"):
        flags = [f"-I{folder}" for folder in SUPPORT_INCLUDE] + driver_header_flags()
        if source.is_relative_to(VIRTUAL_GPU / "tool"):
            flags.append("-DAMD_INTERNAL_BUILD")
        return ["--", "-std=c++17", *flags]
    return ["-p", str(ROOT / "build" / "meson")]


def is_clean(source: Path) -> bool:
    command = ["clang-tidy", "--quiet", str(source), *compiler_arguments(source)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        print(result.stdout or result.stderr, end="")
    return result.returncode == 0


def main(files: list[str]) -> int:
    sources = [
        path
        for path in (Path(file).resolve() for file in files if file.endswith(".cpp"))
        if path.is_relative_to(ROOT / "native") or path.is_relative_to(ROOT / "examples")
    ]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failed = list(pool.map(is_clean, sources)).count(False)
    print(f"clang-tidy: {len(sources)} files checked, {failed} with findings")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
