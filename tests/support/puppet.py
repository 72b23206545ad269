"""Drive tests/launch/programs/puppet.cpp, and read back what was recorded of it."""

import signal
from collections import Counter

from support.cli import WAVESPAN, last_words
from support.programs import code_object
from support.waiting import PATIENCE_SECONDS
from wavespan.pipeline import gather
from wavespan.schemas.records.gpu import Dispatch


def puppet_command(gpu):
    return [gpu.program("puppet"), code_object()]


class Puppet:
    """A running puppet. `process` is what the test started: the puppet, or what runs it."""

    def __init__(self, process):
        self.process = process
        self.pid = self._answer()

    @classmethod
    def recorded(cls, gpu, *flags, **variables):
        command = gpu.record_command(*puppet_command(gpu), flags=flags)
        return cls(gpu.start(*command, **variables))

    def tell(self, order):
        print(order, file=self.process.stdin, flush=True)

    def do(self, order):
        """Return the number of kernels that it has finished, once it has carried this out."""
        self.tell(order)
        return self._answer()

    def end(self, status=0):
        """Let it exit, and return the standard error."""
        return ended(self.process, status)

    def _answer(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return int(line)


def ended(process, status=0):
    _, errors = process.communicate(timeout=PATIENCE_SECONDS)
    assert process.returncode == status, errors
    return errors


def attach(gpu, pid, folder, *flags):
    """Start `wavespan attach`, and return it once it has attached."""
    process = gpu.start(WAVESPAN, "attach", pid, "-o", folder, *flags)
    line = process.stderr.readline()
    assert "Ctrl-C detaches" in line, line + last_words(process)
    return process


def detach(attacher, status=0):
    attacher.send_signal(signal.SIGINT)
    return ended(attacher, status)


def kernels_of(process):
    """Count one process's finished kernels by symbol."""
    kernels = process.catalogue.kernels
    counts = Counter()
    for batch in process.batches(Dispatch, ["kernel"]):
        for each in batch["kernel"].value_counts().to_pylist():
            counts[kernels[each["values"]].symbol] += each["counts"]
    return counts


def kernels_in(folder):
    """Count a capture's finished kernels by symbol."""
    return sum(map(kernels_of, gather([folder]).processes), Counter())


def is_packed(folder):
    return {path.suffix for path in folder.glob("[!.]*")} == {".wspan"}
