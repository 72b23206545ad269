"""Record examples/demo, print its summary and write a Perfetto trace: what `make demo` runs."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from toolchain import ROOT, SUPPORT_INCLUDE, compile_cpp, rocm, rocm_link_flags, virtual_gpu_library

EXAMPLE = ROOT / "examples" / "demo"


def has_amd_gpu() -> bool:
    nodes = Path("/sys/class/kfd/kfd/topology/nodes").glob("*/properties")
    return os.access("/dev/kfd", os.R_OK | os.W_OK) and any(map(_is_gpu, nodes))


def _is_gpu(node: Path) -> bool:
    try:
        return bool(re.search(r"^simd_count [1-9]", node.read_text(), re.MULTILINE))
    except PermissionError:  # a container can read only the GPUs that it was given
        return False


def installed_rocm() -> Path | None:
    prefix = Path(os.environ.get("ROCM_PATH", "/opt/rocm"))
    return prefix if (prefix / "lib" / "libhiprtc.so").exists() else None


def demo_command(prefix: Path) -> list[Path]:
    """Build the example against the ROCm in `prefix`, and return its command line."""
    program = compile_cpp(
        "llm",
        [EXAMPLE / "llm.cpp"],
        include=SUPPORT_INCLUDE,
        link=rocm_link_flags(prefix, "amdhip64", "hiprtc"),
    )
    return [program, EXAMPLE / "kernels.hip"]


def wavespan(*arguments: str | Path, **variables: str) -> None:
    print(f"\n$ wavespan {shlex.join(map(str, arguments))}", flush=True)
    command = [Path(sys.executable).with_name("wavespan"), *arguments]
    if status := subprocess.call(command, env={**os.environ, **variables}):
        sys.exit(status)


def main(folder: Path) -> None:
    if has_amd_gpu():
        prefix, variables = installed_rocm() or rocm(), {}
        print(f"Using this machine's AMD GPU, with the ROCm in {prefix}.")
    else:
        print("No usable AMD GPU here: using the virtual GPU, with the real ROCr and HIP on top.")
        prefix, variables = rocm(), {"LD_PRELOAD": str(virtual_gpu_library())}
    capture, trace = folder / "capture", folder / "demo.pftrace"
    shutil.rmtree(capture, ignore_errors=True)
    trace.unlink(missing_ok=True)
    folder.mkdir(parents=True, exist_ok=True)

    wavespan("record", "-o", capture, "--", *demo_command(prefix), **variables)
    wavespan("summary", capture)
    wavespan("convert", capture, "-o", trace)
    print(f"\nDrop {trace} on https://ui.perfetto.dev, or run: .venv/bin/wavespan open {capture}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
