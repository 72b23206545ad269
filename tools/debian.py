"""Unpack packages of Debian's development suites into a folder. Nothing is installed, and it
needs no root: apt runs on lists of its own, against the mirror that this machine already uses.

The packages bring their own C library, so their programs need the folder's loader.
"""

from __future__ import annotations

import fcntl
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

LIBRARIES = Path("usr/lib/x86_64-linux-gnu")
_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_SUITES = ("unstable", "experimental")
# What a machine runs around `apt-get update` is meant for its own lists and caches.
_HOOKS = ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success")
_LISTS_LAST_SECONDS = 3600  # the archive drops a file soon after a newer one replaces it


class Unavailable(Exception):
    """This machine cannot fetch from Debian."""


@dataclass(frozen=True)
class Packages:
    """What to unpack, with all that it depends on."""

    #: The suite that wins where both have a package.
    suite: str
    names: Sequence[str]
    #: How the upstream version of a package has to begin, such as "7.2".
    releases: Mapping[str, str] = field(default_factory=dict)
    #: Dependencies to leave out.
    without: Sequence[str] = ()


def unpack(packages: Packages, folder: Path, store: Path) -> None:
    """Fill `folder`. Lists and downloads stay in `store`, for other folders to share."""
    print(f"Fetching {' '.join(packages.names)} from Debian {packages.suite}", file=sys.stderr)
    with _apt(store, packages.without) as options:
        install = ["apt-get", *options, "install", "--no-install-recommends", "--yes"]
        install += ["--target-release", packages.suite, *packages.names]
        plan = _output(*install, "--simulate")
        versions = dict(re.findall(r"^Inst (\S+) \((\S+)", plan, re.MULTILINE))
        check_releases(packages, versions)
        _output(*install, "--download-only")
        for name, version in versions.items():
            (archive,) = (store / "archives").glob(f"{name}_{version.replace(':', '%3a')}_*.deb")
            _output("dpkg-deb", "--extract", str(archive), str(folder))
    # LLVM looks for its dependencies in $ORIGIN/../lib, and then only among this machine's own.
    (folder / LIBRARIES.with_name("lib")).symlink_to(LIBRARIES.name)


def check_releases(packages: Packages, versions: Mapping[str, str]) -> None:
    for name, release in packages.releases.items():
        found = versions.get(name, "no such package")
        if not re.match(rf"(\d+:)?{re.escape(release)}(?!\d)", found):
            raise RuntimeError(
                f"Debian {packages.suite} should have {name} {release}, but has {found}. "
                "Its archive has moved on: change the suite or the release in tools/parts.py."
            )


@contextmanager
def _apt(store: Path, without: Sequence[str]) -> Iterator[list[str]]:
    """Yield apt's options for `store`, which has fresh lists and no other user meanwhile."""
    mirror = _mirror()
    for name in ("lists/partial", "archives/partial", "empty"):
        (store / name).mkdir(parents=True, exist_ok=True)
    settings = {
        "Dir::Etc::SourceList": store / "sources.list",
        "Dir::Etc::SourceParts": store / "empty",
        "Dir::Etc::Preferences": store / "no-preferences",
        "Dir::Etc::PreferencesParts": store / "empty",
        "Dir::State": store,
        "Dir::State::Lists": store / "lists",
        "Dir::State::status": store / "status",
        "Dir::Cache": store,
        "Dir::Cache::Archives": store / "archives",
        "Dir::Cache::pkgcache": "pkgcache.bin",  # container images turn these two off
        "Dir::Cache::srcpkgcache": "srcpkgcache.bin",
        "Acquire::GzipIndexes": "false",
        "Acquire::Languages": "none",
        "Acquire::Retries": 3,
        "APT::Architecture": "amd64",
        "APT::Architectures": "amd64",
        "APT::Sandbox::User": "root",  # apt's own user may not write to the store
        "Debug::NoLocking": "true",
    }
    options = ["-q", *(f"-o{key}={value}" for key, value in settings.items())]
    with open(store / "store.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        (store / "status").write_text("".join(map(_as_installed, without)))
        updated = store / "updated"
        if not updated.exists() or time.time() - updated.stat().st_mtime > _LISTS_LAST_SECONDS:
            source = f"deb [signed-by={_KEYRING} target=Packages] {mirror}"
            (store / "sources.list").write_text("".join(f"{source} {s} main\n" for s in _SUITES))
            no_hooks = store / "no-hooks.conf"
            no_hooks.write_text("".join(f"#clear APT::Update::{hook};\n" for hook in _HOOKS))
            _output("apt-get", f"--config-file={no_hooks}", *options, "update", "--error-on=any")
            updated.touch()
        yield options


def _as_installed(name: str) -> str:
    return f"Package: {name}\nStatus: install ok installed\nArchitecture: amd64\nVersion: 999\n\n"


def _mirror() -> str:
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb") and _KEYRING.exists()):
        raise Unavailable("Debian's packages need apt-get, dpkg-deb and debian-archive-keyring")
    if chosen := os.environ.get("WAVESPAN_DEV_DEBIAN_MIRROR"):
        return chosen
    # Without release information, this also works where `apt-get update` has never run.
    sources = _output("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    if found := re.search(
        r"^\w[\w+]*://[^/\s]+/debian/?$|^mirror\+\S+/debian\.list/?$", sources, re.M
    ):
        return found[0]
    raise Unavailable("apt's sources name no Debian mirror: set WAVESPAN_DEV_DEBIAN_MIRROR")


def _output(*command: str) -> str:
    environment = {**os.environ, "LC_ALL": "C"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(f"{' '.join(command)}\n{result.stdout[-3000:]}{result.stderr}")
    return result.stdout
