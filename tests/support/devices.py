"""Drive tests/collector/devices/programs/device_puppet.cpp, and read back what was recorded."""

from support.programs import code_object
from support.puppet import Puppet
from support.records import records
from wavespan.pipeline import gather

#: The driver's ids of the virtual GPUs.
GPU_IDS = (0x5A10, 0x5B21)
#: What the order `copies` copies: each size once.
COPIES = {
    65536: ("CPU 0", "GPU 0"),
    2 << 20: ("GPU 0", "GPU 0"),
    2048: ("GPU 0", "GPU 1"),
    1024: ("GPU 1", "CPU 0"),
    512: ("CPU 0", "CPU 0"),
    256: ("CPU 0", "GPU 0"),
    128: ("CPU 0", "GPU 0"),
    48: ("GPU 0", "CPU 0"),
}
#: Bytes that the puppet holds on GPU 0 from its start.
HELD_AT_START = 4 << 20


class DevicePuppet(Puppet):
    @classmethod
    def recorded(cls, gpu, *flags, before=(), **variables):
        """`before` is a command that runs the puppet."""
        command = [*before, gpu.program("device_puppet"), code_object()]
        return cls(gpu.start(*gpu.record_command(*command, flags=["--quiet", *flags]), **variables))

    def driver_says(self, text, gpu=0, order="driver"):
        """Return how many readers got the text, once they have read it."""
        readers = self.do(f"{order} {gpu} {text.encode('latin-1').hex()}")
        self.do("read")
        return readers


class Recorded:
    """A capture's records, losses and notes."""

    def __init__(self, folder):
        self.trace = gather([folder])

    def __getitem__(self, kind):
        return sorted(records(self.trace, kind), key=lambda row: row.start)

    @property
    def losses(self):
        return self.trace.losses


def name_of(agent):
    return agent and f"{('GPU', 'CPU')[agent.device]} {agent.index}"
