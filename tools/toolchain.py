"""Compile programs for ROCm, and the virtual GPU itself. Results are cached by content."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from parts import cached, part

ROOT = Path(__file__).resolve().parents[1]
VIRTUAL_GPU = ROOT / "native" / "virtual_gpu"
#: The headers that programs for the virtual GPU share.
SUPPORT_INCLUDE = [ROOT / "tests" / "support" / "include", VIRTUAL_GPU / "include"]
#: Programs are built against the first; `runtimes.py` runs them on any.
ROCM_RELEASES = ("6.3.3", "7.2.4", "6.4.3", "6.1.0", "6.0.2")
CXX = shlex.split(os.environ.get("CXX", "c++"))


def rocm(release: str = ROCM_RELEASES[0]) -> Path:
    """Return the folder of a release's ROCr and HIP. Only conda-forge's have headers."""
    return part(f"rocm-{release}")


def rocm_header_flags(release: str = ROCM_RELEASES[0]) -> list[str]:
    include = rocm(release) / "include"
    return [f"-isystem{folder}" for folder in (include, include / "hsa", include / "libdrm")]


def driver_header_flags() -> list[str]:
    """The driver's interface from a pinned Linux: an older distribution lacks parts of it."""
    headers = part("linux-headers") / "x86_64-conda-linux-gnu" / "sysroot" / "usr" / "include"
    return [f"-isystem{headers}", *rocm_header_flags()]


def run_compiler(command: Sequence[str | Path]) -> None:
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(f"{shlex.join(map(str, command))}\n{result.stderr}")


def fingerprint(sources: Sequence[Path], include: Sequence[Path] = ()) -> list[bytes]:
    """Return the text of the sources and of every header that they include with quotes."""
    files = list(sources)
    texts = []
    for file in files:
        texts.append(file.read_bytes())
        for name in re.findall(rb'^\s*#\s*include\s+"([^"]+)"', texts[-1], re.MULTILINE):
            candidates = (folder / name.decode() for folder in (file.parent, *include))
            header = next((path.resolve() for path in candidates if path.is_file()), None)
            if header and header not in files:
                files.append(header)
    return texts


def as_one_unit(sources: Sequence[Path], folder: Path) -> Path:
    """Return a file that includes them all: most of a compiler's time goes to shared headers."""
    if len(sources) == 1:
        return sources[0]
    unit = folder / "unit.cpp"
    unit.write_text("".join(f'#include "{source}"\n' for source in sources))
    return unit


def compile_cpp(
    output_name: str,
    sources: Sequence[Path],
    include: Sequence[Path] = (),
    flags: Sequence[str] = (),
    link: Sequence[str] = (),
) -> Path:
    """Return the program or library; `flags` go to both the compiler and the linker."""
    command = [*CXX, "-std=c++17", "-O2", "-Wall", "-Wextra", "-fPIC", "-pthread", *flags]

    def make(folder: Path) -> None:
        unit = as_one_unit(sources, folder)
        searched = [f"-I{path}" for path in include]
        run_compiler([*command, *searched, unit, *link, "-ldl", "-o", folder / output_name])

    key = (command, link, fingerprint(sources, include))
    return cached(f"built/{output_name}", key, make) / output_name


def rocm_link_flags(prefix: Path, *libraries: str) -> list[str]:
    # RUNPATH rather than RPATH, so that LD_LIBRARY_PATH can select another release.
    # The libraries' own dependencies may be newer than this machine's linker expects.
    options = f"-Wl,-rpath,{prefix / 'lib'},--enable-new-dtags,--as-needed,--allow-shlib-undefined"
    return [f"-L{prefix / 'lib'}", options, *(f"-l{name}" for name in libraries)]


@cache
def virtual_gpu_library() -> Path:
    """Return `libvgpu.so`, for LD_PRELOAD."""
    return compile_cpp(
        "libvgpu.so",
        sorted((VIRTUAL_GPU / "src").glob("*.cpp")),
        include=[VIRTUAL_GPU / "include"],
        # Fortified headers would define the functions that it interposes.
        flags=["-g1", "-U_FORTIFY_SOURCE", "-fvisibility=hidden", *driver_header_flags()],
        # A preloaded library loads first, so it must not pull in an older libstdc++ than ROCm's.
        link=[
            "-shared",
            "-static-libstdc++",
            "-static-libgcc",
            "-Wl,--exclude-libs,ALL,-z,defs,--version-script=native/virtual_gpu/src/exports.map",
        ],
    )


@cache
def proof_tool() -> Path:
    """Return a minimal tracer for HSA_TOOLS_LIB; its `proof.h` lists the modes."""
    return compile_cpp(
        "libproof.so",
        sorted((VIRTUAL_GPU / "tool").glob("*.cpp")),
        flags=["-DAMD_INTERNAL_BUILD", *rocm_header_flags()],
        link=["-shared"],
    )
