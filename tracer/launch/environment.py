"""The variables that load the collector into a program."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from wavespan.launch.folders import private_folder, short_hash
from wavespan.launch.settings import Settings
from wavespan.schemas.errors import OutputError

COLLECTOR_NAME = "libwavespan.so"
COLLECTOR = Path(__file__).resolve().parent.parent / "lib" / COLLECTOR_NAME

# LD_PRELOAD splits at spaces and colons, and expands `$LIB`; HSA_TOOLS_LIB has its own quoting.
_UNLOADABLE = re.compile(r'[\s:$"\\]')
_ANY_ORDER = "verify_asan_link_order=0"


def loadable_path(library: Path) -> Path:
    """The library's path, or that of a link to it if the loader would misread its own."""
    if not library.is_file():
        raise OutputError(f"the collector, {library}, is missing: install wavespan again")
    if not _UNLOADABLE.search(str(library)):
        return library
    link = private_folder(f"lib-{short_hash(str(library))}") / library.name
    try:
        link.symlink_to(library)
    except FileExistsError:
        pass  # from an earlier run, or another rank
    except OSError as error:
        raise OutputError(
            f"LD_PRELOAD cannot name {library}, and linking to it failed ({error}): "
            "install wavespan in a path without spaces or colons"
        ) from error
    return link


def collector_variables(settings: Settings, inherited: Mapping[str, str]) -> dict[str, str]:
    """What to change in `inherited`. An empty value is a stale setting, to be removed."""
    collector = str(loadable_path(COLLECTOR))

    def others(name: str, entry: str) -> list[str]:
        entries = re.findall(entry, inherited.get(name, ""))
        return [found for found in entries if os.path.basename(found) != COLLECTOR_NAME]

    asan = inherited.get("ASAN_OPTIONS", "")
    variables = {
        # Last, since a sanitizer that is preloaded insists on being first.
        "LD_PRELOAD": ":".join([*others("LD_PRELOAD", r"[^ :]+"), collector]),
        # One that is linked would refuse to start. The collector has this among the sanitizer's
        # defaults too, which a program may replace, as a script may replace this variable.
        "ASAN_OPTIONS": asan if _ANY_ORDER in asan else f"{_ANY_ORDER}:{asan}".rstrip(":"),
        # First, which puts its handler on another tool's intercept queue nearest to the hardware.
        "HSA_TOOLS_LIB": " ".join([collector, *others("HSA_TOOLS_LIB", r'(?:"[^"]*"|\\.|[^ ])+')]),
        # Without it, AMD's builds skip every other tool once rocprofiler-sdk is active.
        "HSA_TOOLS_ROCPROFILER_V1_TOOLS": "1",
        # With it, HIP would ring the hardware's doorbell unseen, and its queues go untraced.
        "DEBUG_CLR_DIRECT_DOORBELL": "",
        # The collector reads each packet, which is slow from a ring in the GPU's memory.
        "DEBUG_CLR_AQL_DEV_QUEUE": inherited.get("DEBUG_CLR_AQL_DEV_QUEUE") or "0",
        **{f"WAVESPAN_{key}": value for key, value in settings.by_key().items()},
    }
    return {name: value for name, value in variables.items() if value or name in inherited}


def program_environment(settings: Settings) -> dict[str, str]:
    """The whole environment of a program that this process starts."""
    environment = dict(os.environ)
    if original := initial_environment("self"):
        # Python sets this for itself when it finds the C locale.
        environment.pop("LC_CTYPE", None)
        if "LC_CTYPE" in original:
            environment["LC_CTYPE"] = original["LC_CTYPE"]
    for name, value in collector_variables(settings, environment).items():
        if value:
            environment[name] = value
        else:
            del environment[name]
    return environment


def initial_environment(pid: int | str) -> dict[str, str]:
    """The variables that a process was started with; empty if they cannot be read."""
    try:
        entries = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
    except OSError:
        return {}
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)
