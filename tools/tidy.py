"""Run clang-tidy, in parallel, on those of the given C++ sources that are not test programs."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from toolchain import ROOT, SUPPORT_INCLUDE, VIRTUAL_GPU, as_one_unit, driver_header_flags

NATIVE = ROOT / "native"
LIBRARIES = (NATIVE / "collector", NATIVE / "encode", VIRTUAL_GPU / "src", VIRTUAL_GPU / "tool")


def compiler_arguments(unit: Path) -> list[str]:
    if unit in (NATIVE / "collector", NATIVE / "encode"):
        return [f"-I{unit}", f"-I{ROOT / 'build' / 'meson'}", '-DWAVESPAN_VERSION=""']
    flags = [f"-I{folder}" for folder in SUPPORT_INCLUDE] + driver_header_flags()
    return [*flags, "-DAMD_INTERNAL_BUILD"] if unit == VIRTUAL_GPU / "tool" else flags


def is_clean(unit: Path, sources: list[Path]) -> bool:
    """`unit` is a library's folder, or a program's one file."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
        command += [str(as_one_unit(sources, Path(folder))), "--", "-std=c++17"]
        command += compiler_arguments(unit)
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        print(result.stdout or result.stderr, end="")
    return result.returncode == 0


def main(files: list[str]) -> int:
    units = defaultdict(list)
    for path in (Path(file).resolve() for file in files if file.endswith(".cpp")):
        if path.is_relative_to(NATIVE) or path.is_relative_to(ROOT / "examples"):
            units[next(filter(path.is_relative_to, LIBRARIES), path)].append(path)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        clean = all(list(pool.map(is_clean, units, units.values())))
    print(
        f"clang-tidy: {sum(map(len, units.values()))} files, {'no' if clean else 'with'} findings"
    )
    return 0 if clean else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
