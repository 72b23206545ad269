"""Reading a capture while it is written: how soon spans arrive, and what the program notices."""

import subprocess
import time
from collections.abc import Iterator

from harness import WAVESPAN, Figure, Sample, Setting, once
from support import receivers
from support.gpu import VirtualGpu
from support.puppet import Puppet

_BURST = 100


def bench_latency(setting: Setting) -> Iterator[Figure]:
    delays = []
    with VirtualGpu(setting.folder) as gpu, receivers.rotel() as rotel:
        puppet = Puppet.recorded(gpu, "--otlp", "--endpoint", rotel.http, VGPU_LOG=None)
        for _ in range(setting.scaled(20, least=3)):
            finished = puppet.do(f"launch {_BURST}")
            began = time.monotonic()
            rotel.wait_for("traces", finished)
            delays.append(time.monotonic() - began)
        puppet.end()
    yield Figure("From a kernel's end to its span's arrival", Sample(tuple(delays)), "s", at_most=2)
    yield Figure("... the longest, the first included", once(max(delays)), "s", at_most=2)


def bench_snapshot(setting: Setting) -> Iterator[Figure]:
    with VirtualGpu(setting.folder) as gpu:
        puppet = Puppet.recorded(gpu, VGPU_LOG=None)
        puppet.do(f"launch {setting.scaled(5_000_000)}")

        def burst_ms() -> float:
            began = time.monotonic()
            puppet.do(f"launch {_BURST}")
            took = time.monotonic() - began
            time.sleep(0.002)
            return took * 1000

        alone = [burst_ms() for _ in range(1000)]
        output = setting.folder / "live.pftrace"
        command = [str(WAVESPAN), "convert", str(gpu.capture), "-o", str(output)]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as converter:
            meanwhile = []
            while converter.poll() is None:
                meanwhile.append(burst_ms())
        if converter.returncode:
            raise RuntimeError("the live capture did not convert")
        puppet.end()
    yield Figure(f"{_BURST} launches and their wait", Sample(tuple(alone)), "ms")
    yield Figure("... while 5 M live spans are converted", Sample(tuple(meanwhile)), "ms")
    yield Figure("... the longest of those", once(max(meanwhile)), "ms")
