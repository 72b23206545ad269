"""Run clang-tidy, in parallel, on those of the given files that the build compiles."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUILD = Path(__file__).resolve().parents[1] / "build" / "meson"


def is_clean(source: Path) -> bool:
    result = subprocess.run(
        ["clang-tidy", "--quiet", "-p", BUILD, source], capture_output=True, text=True, check=False
    )
    if result.returncode:
        print(result.stdout or result.stderr, end="")
    return result.returncode == 0


def main(files: list[str]) -> int:
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    compiled = {Path(entry["directory"], entry["file"]).resolve() for entry in commands}
    sources = sorted(compiled.intersection(Path(file).resolve() for file in files))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failed = list(pool.map(is_clean, sources)).count(False)
    print(f"clang-tidy: {len(sources)} files checked, {failed} with findings")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
