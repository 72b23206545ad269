"""The folders of a recording: its output, its local spool and the user's private folder."""

import os
import re
import stat
import zlib
from contextlib import suppress
from pathlib import Path

from wavespan.schemas.errors import OutputError

PRIVATE_PARENTS = (Path("/tmp"), Path("/dev/shm"))
"""Where the collector puts its sockets too. TMPDIR may be remote, and differs between processes."""

# On these a page fault in a shared mapping can wait for a server, or end in SIGBUS.
_NETWORK_TYPE = re.compile(
    r"nfs4?|lustre|gpfs|beegfs|wekafs|panfs|ceph|cifs|smb3|afs|9p|dvs|pvfs2|ocfs2|gfs2|virtiofs"
    r"|fuse(\.(?!fuse-overlayfs|squashfuse).*)?"
)


def short_hash(text: str) -> str:
    """Eight hex digits, for a file name."""
    return f"{zlib.crc32(os.fsencode(text)):08x}"


def is_private(folder: Path) -> bool:
    """Whether this is a real folder that only this user can enter."""
    try:
        status = folder.lstat()
    except OSError:
        return False
    return status.st_mode & ~stat.S_ISGID == stat.S_IFDIR | 0o700 and status.st_uid == os.geteuid()


def private_folder(name: str) -> Path:
    """A folder of this name on this machine, which no other user can enter."""
    for parent in sorted(PRIVATE_PARENTS, key=is_remote):
        home = parent / f"wavespan-{os.geteuid()}"
        with suppress(OSError):
            home.mkdir(mode=0o700, exist_ok=True)
            if is_private(home):
                (home / name).mkdir(exist_ok=True)
                return home / name
    places = " or ".join(map(str, PRIVATE_PARENTS))
    raise OutputError(f"cannot make a private folder wavespan-{os.geteuid()} in {places}")


def make_writable(folder: Path, flag: str) -> None:
    """Create a folder, so that a bad path is an error before the program has run."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        reason = None if os.access(folder, os.W_OK | os.X_OK) else "it is not writable"
    except FileExistsError:
        reason = "it is a file"
    except OSError as error:
        reason = error.strerror
    if reason:
        raise OutputError(
            f"cannot record into {folder} ({reason}): name another folder with {flag}"
        )


def entries(folder: Path) -> set[str]:
    """The names in a folder, bar hidden ones. There are none if it is gone."""
    try:
        return {name for name in os.listdir(folder) if not name.startswith(".")}
    except OSError:
        return set()


def file_system_type(folder: Path, mounts: Path = Path("/proc/self/mounts")) -> str:
    """The type of the file system that holds a folder, such as `ext4`; empty if unknown."""
    try:
        lines = os.fsdecode(mounts.read_bytes()).splitlines()
    except OSError:
        return ""
    resolved = os.path.join(folder.resolve(), "")
    holders = {}
    for _, escaped, kind, *_ in (line.split(" ") for line in lines):
        point = re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), escaped).rstrip("/")
        if resolved.startswith(f"{point}/"):
            holders[len(point)] = kind  # a later mount hides an earlier one
    return holders[max(holders)] if holders else ""


def is_remote(folder: Path) -> bool:
    """Whether a folder is on a network file system."""
    return bool(_NETWORK_TYPE.fullmatch(file_system_type(folder)))
