"""The attacher's end of a dormant collector's control socket."""

import os
import select
import socket
import struct
from pathlib import Path
from urllib.parse import quote

from wavespan.launch.folders import PRIVATE_PARENTS, is_private
from wavespan.launch.processes import status_of
from wavespan.launch.settings import Settings

GREETING = "wavespan-control 1"
_ANSWER_SECONDS = 20.0  # stopping waits for the GPU, within bounds of its own


class Refused(Exception):
    """The process would not do it. The message reads well after `process N: `."""


def _uid_inside(pid: int) -> int:
    """Our user id as that process knows it, which differs in a rootless container."""
    uid = os.geteuid()
    if not os.path.samefile(f"/proc/{pid}/ns/user", "/proc/self/ns/user"):
        for line in Path(f"/proc/{pid}/uid_map").read_text().splitlines():
            inside, outside, count = map(int, line.split())
            if outside <= uid < outside + count:
                return inside + uid - outside
    return uid


def socket_paths(pid: int) -> list[Path]:
    """Where that process would put its socket, seen from here. Empty if it is out of reach."""
    try:
        namespace = os.stat(f"/proc/{pid}/ns/pid").st_ino
        folder = f"wavespan-{_uid_inside(pid)}"
    except OSError:
        return []
    own_pid = status_of(pid).get("NSpid", [str(pid)])[-1]
    return [
        Path(f"/proc/{pid}/root{parent}/{folder}/{namespace}-{own_pid}.sock")
        for parent in PRIVATE_PARENTS
    ]


class Connection:
    """One process's socket. If it closes, for whatever reason, the process stops recording."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._lines = connected.makefile("rb")

    @classmethod
    def to(cls, pid: int, paths: list[Path]) -> "Connection | None":
        """Connect, if that process listens on one of these paths."""
        for path in paths:
            if not (os.path.exists(path) and is_private(path.parent)):
                continue
            candidate = socket.socket(socket.AF_UNIX)
            candidate.settimeout(_ANSWER_SECONDS)
            if candidate.connect_ex(str(path)) == 0:
                peer = candidate.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                if struct.unpack("iII", peer)[:2] == (pid, os.geteuid()):
                    return cls(candidate)
            candidate.close()
        return None

    def start(self, settings: Settings) -> None:
        """Have it record."""
        greeting = self._answer()
        if greeting != GREETING:
            raise Refused(
                f"its collector speaks {greeting!r}, and this wavespan {GREETING!r}: "
                "attach with the wavespan that it was started with"
            )
        values = settings.by_key().items()
        words = (f"{key}={quote(os.fsencode(value))}" for key, value in values if value)
        self._send(" ".join(["start", *words]))
        self._answer()

    def ask_to_stop(self) -> None:
        """Follow it with `wait_until_stopped`, so that many processes stop together."""
        self._send("stop")

    def wait_until_stopped(self) -> None:
        """Return once it has closed its capture."""
        self._answer()

    @property
    def ended(self) -> bool:
        """Whether the process has exited or called exec. It says nothing unasked."""
        readable = select.poll()
        readable.register(self._socket, select.POLLIN)
        return bool(readable.poll(0))

    def close(self) -> None:
        """Hang up."""
        self._lines.close()
        self._socket.close()

    def _send(self, request: str) -> None:
        self._socket.sendall(f"{request}\n".encode())

    def _answer(self) -> str:
        try:
            line = self._lines.readline(1 << 16).decode(errors="replace")
        except TimeoutError:
            raise Refused("it does not answer: is it stopped, or in a debugger?") from None
        if not line:
            raise ConnectionResetError
        if line.startswith("error "):
            raise Refused(line.removeprefix("error ").rstrip())
        return line.rstrip()
