"""The traced program as a child process. It should not be able to tell that it has this parent."""

import errno
import marshal
import os
import resource
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from wavespan.launch.witness import Witness
from wavespan.schemas.errors import WavespanError

FORWARDED = frozenset(
    {
        *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGABRT, signal.SIGTERM),
        *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGWINCH, signal.SIGURG),
        *(signal.SIGPWR, *range(signal.SIGRTMIN, signal.SIGRTMAX + 1)),
    }
)
"""Job control is left to the kernel, which stops and continues the whole process group."""

_AWAITED = FORWARDED | {signal.SIGCHLD}
_SI_KERNEL = 0x80  # the si_code of a terminal's signals


class CannotRun(WavespanError):
    """The command could not be started. Its exit codes are the shell's."""

    def __init__(self, program: str, code: int) -> None:
        missing = code == errno.ENOENT
        self.exit_code = 127 if missing else 126
        reason = "no such command or interpreter" if missing else os.strerror(code).lower()
        super().__init__(f"cannot run {program}: {reason}")


class Application:
    """A child that is forked at once, so that its pid is known, and runs its command on `start`.

    Make it before any thread: from here on the forwarded signals are blocked, for `wait` to take.
    """

    def __init__(self, command: Sequence[str]) -> None:
        self._program = command[0]
        child_signal = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, wait() fails
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        orders, self._orders = os.pipe()
        self._failures, failures = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.close(self._orders)
                with open(orders, "rb") as pipe:
                    environment = marshal.load(pipe)  # EOFError if the parent gives up
                _restore_signals(child_signal == signal.SIG_IGN, mask)
                _execute(command, environment)
            except OSError as error:
                os.write(failures, str(error.errno).encode())
            finally:
                os._exit(127)
        os.close(orders)
        os.close(failures)

    def start(self, environment: Mapping[str, str]) -> None:
        """Run the command."""
        with suppress(BrokenPipeError), open(self._orders, "wb") as pipe:
            marshal.dump(dict(environment), pipe)
        with open(self._failures, "rb") as pipe:
            failure = pipe.read()  # a successful exec closes the pipe
        if failure:
            os.waitpid(self.pid, 0)
            raise CannotRun(self._program, int(failure))

    def wait(self) -> int:
        """Forward signals until the program ends. Gives its exit code, or minus its signal."""
        witness = Witness()
        try:
            while (status := self._reap()) is None:
                received = signal.sigwaitinfo(_AWAITED)
                if received.si_signo != signal.SIGCHLD and not self._has_had(received, witness):
                    with suppress(PermissionError):  # a setuid program
                        os.kill(self.pid, received.si_signo)
        finally:
            witness.close()
        while signal.sigtimedwait(_AWAITED, 0):
            pass  # these were meant for the program
        return status

    def _reap(self) -> int | None:
        """Collect every child that has ended: as PID 1, those include the container's orphans."""
        own = None
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.pid:
                    own = os.waitstatus_to_exitcode(ended[1])
        return own

    def _has_had(self, received: signal.struct_siginfo, witness: Witness) -> bool:
        """Whether forwarding would double a signal, or echo one that the program itself sent."""
        to_group = witness.saw(received.si_signo)
        if received.si_code == _SI_KERNEL and received.si_signo in (signal.SIGINT, signal.SIGQUIT):
            to_group = True
        return received.si_pid == self.pid or (to_group and os.getpgid(self.pid) == os.getpgrp())


def _restore_signals(ignore_children: bool, mask: set[int | signal.Signals]) -> None:
    """Undo what Python and we did, keeping what the caller set, such as nohup's SIGHUP."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if ignore_children:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _execute(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    if not command[0]:
        raise FileNotFoundError(errno.ENOENT, "")
    try:
        os.execvpe(command[0], list(command), environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # A script without `#!`, which a shell would run.
    os.execve("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *command], environment)


def exit_like(status: int) -> NoReturn:
    """End as the program did, so that a shell, mpirun or systemd sees what it would have seen.

    It does not wait for threads, nor spend time on tearing the interpreter down.
    """
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the program's
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        os.kill(os.getpid(), -status)  # PID 1 survives this
    os._exit(status if status >= 0 else 128 - status)
