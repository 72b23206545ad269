"""meson-python, with its wheels tagged for every Python 3.

meson-python takes any native file inside a package for an extension module, and ties the wheel to
one interpreter. Our libraries do not link Python.
"""

from __future__ import annotations

import subprocess
import sys
from typing import Any

import mesonpy
from mesonpy import build_sdist, get_requires_for_build_sdist, get_requires_for_build_wheel

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    name = mesonpy.build_wheel(wheel_directory, config_settings, metadata_directory)
    retag = [
        sys.executable,
        "-m",
        "wheel",
        "tags",
        "--remove",
        "--python-tag=py3",
        "--abi-tag=none",
    ]
    return subprocess.check_output([*retag, f"{wheel_directory}/{name}"], text=True).strip()
