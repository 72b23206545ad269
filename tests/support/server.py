"""Drive tests/live/programs/server.cpp."""

from support.programs import code_object
from support.puppet import Puppet


def recorded_server(gpu, *flags, **variables):
    """Only its kernels and ranges are recorded, so that its answers count the records."""
    flags = ("--trace", "kernel,marker", *flags)
    command = gpu.record_command(gpu.program("server"), code_object(), flags=flags)
    return Puppet(gpu.start(*command, **variables))
