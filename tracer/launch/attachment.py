"""Recording a running process and all its descendants, present and future."""

import os
import time
from contextlib import suppress
from pathlib import Path

from wavespan.launch.control import Connection, Refused, socket_paths
from wavespan.launch.environment import COLLECTOR_NAME, initial_environment
from wavespan.launch.processes import ProcessFamily, is_running, status_of
from wavespan.launch.settings import Settings
from wavespan.schemas.errors import InputError

_START_UP_SECONDS = 1.0  # for a `record --dormant` that has yet to start its program


def check_attachable(pid: int) -> None:
    """Raise, with the cure, unless this process or a descendant is or will be dormant."""
    if not is_running(pid):
        raise InputError(f"there is no process {pid}")
    if (leader := status_of(pid).get("Tgid", [str(pid)])[0]) != str(pid):
        raise InputError(f"{pid} is a thread: attach to its process, {leader}")
    family = ProcessFamily(pid)
    deadline = time.monotonic() + _START_UP_SECONDS
    while not any(map(_is_dormant, members := family.members())):
        if time.monotonic() > deadline:
            raise InputError(_why_not(pid, members))
        time.sleep(0.1)


def _is_dormant(pid: int) -> bool:
    if status_of(pid).get("Uid", ["", ""])[1] != str(os.geteuid()):
        return False
    variables = initial_environment(pid)
    if variables.get("WAVESPAN_DORMANT", "").lower() not in ("", "0", "false", "no", "off"):
        return True
    if any(map(os.path.exists, socket_paths(pid))):
        return True
    with suppress(OSError):  # setproctitle overwrites the variables that /proc shows
        maps = Path(f"/proc/{pid}/maps")
        return "LD_PRELOAD" not in variables and COLLECTOR_NAME.encode() in maps.read_bytes()
    return False


def _why_not(pid: int, members: set[int]) -> str:
    owner = status_of(pid).get("Uid", ["", ""])[1]
    if owner not in ("", str(os.geteuid())):
        return (
            f"process {pid} belongs to user {owner}: attach as that user, with `sudo -u '#{owner}'`"
        )
    for member in sorted(members):
        if folder := initial_environment(member).get("WAVESPAN_OUTPUT"):
            return (
                f"process {member} is not dormant: it records into {folder}, which can be read "
                "while it runs. To attach instead, start it with --dormant."
            )
    return (
        f"process {pid} was started without the dormant collector, which cannot be added later.\n"
        "Start it with `wavespan record --dormant -- COMMAND`, or with the variables from "
        "`wavespan env --dormant` (LD_PRELOAD, HSA_TOOLS_LIB and WAVESPAN_DORMANT=1)."
    )


class Attachment:
    """The connections to one family of processes."""

    def __init__(self, pid: int, settings: Settings) -> None:
        self.attached = 0
        """How many processes have been recording."""
        self._family = ProcessFamily(pid)
        self._settings = settings
        self._connections: dict[int, Connection] = {}
        self._paths: dict[int, list[Path]] = {}  # empty for one that has refused

    def update(self) -> list[str]:
        """Attach to each member that has begun to listen. Gives the refusals, each once."""
        members = self._family.members()
        for pid in [pid for pid, connection in self._connections.items() if connection.ended]:
            self._connections.pop(pid).close()
        self._paths = {
            pid: self._paths[pid] if pid in self._paths else socket_paths(pid) for pid in members
        }
        refusals = []
        for pid in sorted(members - self._connections.keys()):
            try:
                self._attach(pid)
            except Refused as refusal:
                self._paths[pid] = []
                refusals.append(f"cannot record process {pid}: {refusal}")
            except OSError:
                pass  # it has just ended
        return refusals

    @property
    def has_members(self) -> bool:
        """Whether any of the family was still running at the last update."""
        return bool(self._connections) or any(map(is_running, self._paths))

    def detach(self) -> list[str]:
        """Stop them all, and wait until their captures are closed. Gives the failures."""
        failures = []
        for connection in self._connections.values():
            with suppress(OSError):
                connection.ask_to_stop()
        for pid, connection in self._connections.items():
            try:
                connection.wait_until_stopped()
            except Refused as refusal:
                failures.append(f"process {pid} will detach when it can, but {refusal}")
            except OSError:
                pass  # it has ended
            connection.close()
        self._connections.clear()
        return failures

    def _attach(self, pid: int) -> None:
        connection = Connection.to(pid, self._paths[pid])
        if not connection:
            return
        try:
            self._check_sees_output(pid)
            connection.start(self._settings)
        except (Refused, OSError):
            connection.close()
            raise
        self._connections[pid] = connection
        self.attached += 1

    def _check_sees_output(self, pid: int) -> None:
        output = str(self._settings.output)
        with suppress(OSError):
            if os.path.samefile(f"/proc/{pid}/root{os.path.realpath(output)}", output):
                return
        if is_running(pid):
            raise Refused(
                f"it cannot see {output}: attach from inside its container, or name a volume "
                "that has the same path in both"
            )
