"""What in this machine and environment keeps programs from being traced."""

import os
from collections.abc import Mapping

KFD = "/dev/kfd"

# rocprofiler-register hands the runtime to rocprofiler-sdk if one of these is set.
_SDK_VARIABLES = (
    "ROCP_TOOL_LIBRARIES",
    "ROCPROFILER_REGISTER_LIBRARY",
    "ROCPROFILER_REGISTER_FORCE_LOAD",
)
_PROFILER_LIBRARIES = ("rocprof", "roctracer", "rpd_tracer", "omnitrace", "libTAU", "scorep")


def driver_problem(device: str = KFD) -> str | None:
    """Why this user cannot reach the GPU driver, with the cure."""
    if not os.access(device, os.F_OK):
        if os.path.exists("/sys/module/amdgpu"):
            return (
                f"{device} is missing, though the amdgpu driver is loaded. "
                f"Start the container with `--device {device} --device /dev/dri`."
            )
        return f"this machine has no AMD GPU driver ({device} is missing)."
    if not os.access(device, os.R_OK | os.W_OK):
        return (
            f"this user may not open {device}. Join its group (`sudo usermod -aG render,video "
            "$USER`, or `docker run --group-add`), and log in again."
        )
    return None


def other_profilers(environment: Mapping[str, str]) -> list[str]:
    """The settings, as `NAME=value`, that load another GPU profiler."""
    found = [
        f"{name}={environment[name]}"
        for name in _SDK_VARIABLES
        if environment.get(name, "") not in ("", "0")
    ]
    for name in ("LD_PRELOAD", "HSA_TOOLS_LIB"):
        for library in environment.get(name, "").replace(":", " ").split():
            file = os.path.basename(library)
            is_tool = name == "HSA_TOOLS_LIB" or any(word in file for word in _PROFILER_LIBRARIES)
            if is_tool and "wavespan" not in file and "roctx" not in file:
                found.append(f"{name}={library}")
    return found
