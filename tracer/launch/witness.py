"""Tells a signal to the whole process group from one to this process alone.

Terminals, torchrun, mpirun and Slurm signal every process, so the program already has its copy,
and a second one often means "quit at once, without saving". The kernel does not say how a signal
was addressed. So an idle `cat` stays in the group with all signals blocked: what is pending there
went to everybody. It has another name than ours, so that `pkill wavespan` passes it by.
"""

import os
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

_WALK_SECONDS = 0.02  # for a sender that goes through a job's processes one by one


class Witness:
    """Where there is no `cat` or no /proc, it sees nothing."""

    def __init__(self) -> None:
        self._seen = 0  # bit N - 1 is signal N
        self._spawn()

    def saw(self, number: int) -> bool:
        """Whether this signal, just received, went to the group. Each counts once."""
        bit = 1 << (number - 1)
        if self._pid and not self._seen & bit:
            time.sleep(_WALK_SECONDS)
            if pending := self._pending():
                self._seen |= pending
                self.close()  # only a new process has nothing pending
                self._spawn()
        seen = bool(self._seen & bit)
        self._seen &= ~bit
        return seen

    def close(self) -> None:
        """End it. It also ends when this process is killed, since its input closes."""
        os.close(self._input)
        if self._pid:
            with suppress(ChildProcessError):  # already reaped, so the pid is no longer ours
                if os.waitpid(self._pid, os.WNOHANG)[0] == 0:
                    os.kill(self._pid, signal.SIGKILL)
                    os.waitpid(self._pid, 0)

    def _spawn(self) -> None:
        source, self._input = os.pipe()
        streams = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
        try:
            self._pid = os.posix_spawnp(
                "cat",
                ["cat"],
                {},
                file_actions=[(os.POSIX_SPAWN_DUP2, source, 0), *streams],
                setsigmask=signal.valid_signals(),
            )
        except OSError:
            self._pid = 0
        os.close(source)

    def _pending(self) -> int:
        try:
            if os.readlink("/proc/self") != str(os.getpid()):
                return 0  # this /proc is another pid namespace's
            status = Path(f"/proc/{self._pid}/status").read_bytes()
        except OSError:
            return 0
        found = re.search(rb"^ShdPnd:\s*(\w+)", status, re.MULTILINE)
        return int(found[1], 16) if found else 0
