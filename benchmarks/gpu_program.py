"""Runs gpu_check on this machine's AMD GPU, or else on the virtual one."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from kernel_times import WITNESSED
from numpy.typing import NDArray

from demo import has_amd_gpu, installed_rocm, name_for_hiprtc
from harness import WAVESPAN, Setting
from runtimes import runtime
from support.gpu import json_lines
from support.records import records
from toolchain import SUPPORT_INCLUDE, compile_cpp, rocm, rocm_link_flags, virtual_gpu_library
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.trace import Trace

TIMED_GRID = 2

_KERNEL = "spin"
_SOURCE = Path(__file__).with_name("programs") / "gpu_check.cpp"
_PATIENCE_S = 600


def own_kernels(trace: Trace) -> list[Any]:
    """Without those that HIP launches for fills and copies."""
    return [row for row in records(trace, Dispatch) if row.kernel and row.kernel.symbol == _KERNEL]


class GpuProgram:
    """With `witnessed`, its kernels differ in length and note their own times."""

    def __init__(
        self, setting: Setting, kernels: int, witnessed: bool = False, needs_counters: bool = False
    ) -> None:
        self.capture = setting.folder / "capture"
        self._witness, self._log = setting.folder / "witness", setting.folder / "log.jsonl"
        self._is_real = has_amd_gpu()
        self.where = "AMD GPU" if self._is_real else "Virtual GPU"
        prefix = (installed_rocm() if self._is_real else None) or rocm()
        link = rocm_link_flags(prefix, "hiprtc", "amdhip64")
        program = compile_cpp("gpu_check", [_SOURCE], include=SUPPORT_INCLUDE, link=link)
        self.command = [str(program), str(kernels), *[str(self._witness)] * witnessed]
        self.variables = dict(os.environ)
        if self._is_real:
            return
        self.variables["LD_PRELOAD"] = str(virtual_gpu_library())
        if witnessed:
            self.variables["VGPU_LOG"] = str(self._log)
        if needs_counters:
            release = runtime("7.2.4")
            self.command = release.command(*self.command)
            self.variables["LD_LIBRARY_PATH"] = str(name_for_hiprtc(release))

    def run(self, *launcher: object) -> dict[str, Any]:
        """Return what the program tells. The launcher may write to the capture's folder."""
        shutil.rmtree(self.capture, ignore_errors=True)
        self._log.unlink(missing_ok=True)
        command = [*map(str, launcher), *self.command]
        result = subprocess.run(
            command,
            env=self.variables,
            capture_output=True,
            errors="backslashreplace",
            timeout=_PATIENCE_S,
            check=False,
        )
        if result.returncode:
            raise RuntimeError(f"{command[0]} ended with {result.returncode}:\n{result.stderr}")
        (told,) = (line for line in result.stdout.splitlines() if line.startswith('{"event_ns"'))
        return dict(json.loads(told))

    def recorder(self, *flags: str) -> list[object]:
        """The launcher that records into the capture."""
        return [WAVESPAN, "record", "-q", *flags, "-o", self.capture, "--"]

    def record(self, *flags: str) -> dict[str, Any]:
        return self.run(*self.recorder(*flags))

    def witnessed(self) -> NDArray[Any]:
        """Of the last run. The virtual GPU runs no kernel's code, so its log gives the ticks."""
        rows = np.fromfile(self._witness, WITNESSED)
        if not self._is_real:
            logged = (
                row for row in json_lines(self._log.read_text()) if row.get("name") == _KERNEL
            )
            times = sorted((row["start"], row["end"]) for row in logged)
            rows["first_tick"], rows["last_tick"] = np.array(times).T
        return rows
