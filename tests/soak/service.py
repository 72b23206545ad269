"""Leave wavespan on in a server for a long time, and check that it is flat and the books balance.

The server runs on ROCm 7.2 under `record --ring --otlp`. Each round has a burst of threads, a
stream for each request and forked workers. The receiver is down in some rounds, at times for longer
than the ring lasts, and refuses spans in others.
"""

import itertools
import subprocess
import sys
import tempfile
import time

from growth import cpu_ms, growth, usage

from support.books import balance
from support.gpu import VirtualGpu
from support.receivers import HEALTHY, UNAVAILABLE, Fault, faulty_receiver
from support.server import recorded_server

ROUND_S = 3
ORDERS = ("burst 300", "requests 200", "workers 5", "launch 5000")
#: The receiver's answer in each of 50 rounds.
ANSWERS = [
    *[HEALTHY] * 8,
    *[UNAVAILABLE] * 2,
    *[HEALTHY] * 8,
    Fault(404),
    *[HEALTHY] * 8,
    *[UNAVAILABLE] * 13,
    *[HEALTHY] * 10,
]


def on_disk(folder):
    """`du` goes on past the files that are packed or removed meanwhile."""

    def total(*flags):
        listing = subprocess.run(["du", "-s", *flags, folder], capture_output=True, check=False)
        return int(listing.stdout.split()[0])

    return {"kB on disk": total("-k"), "files": total("--inodes")}


def main(seconds):
    with (
        tempfile.TemporaryDirectory() as folder,
        VirtualGpu(folder, "7.2.4") as gpu,
        faulty_receiver() as receiver,
    ):
        flags = ("--ring", "4M", "--otlp", "--endpoint", receiver.url)
        server = recorded_server(gpu, *flags, VGPU_LOG=None, OTEL_METRIC_EXPORT_INTERVAL=1000)
        recorder, samples = server.process.pid, []
        for fault in itertools.islice(itertools.cycle(ANSWERS), max(int(seconds / ROUND_S), 2)):
            ends, cpu_before = time.monotonic() + ROUND_S, cpu_ms(recorder)
            with receiver.outage(fault):
                for order in ORDERS:
                    made = server.do(order)
                time.sleep(max(ends - time.monotonic(), 0))
            # Each round has the same work and the same number of polls.
            recording = usage(recorder) | {"CPU ms": cpu_ms(recorder) - cpu_before}
            samples.append(
                {
                    "server": usage(server.pid),
                    "recorder": recording,
                    "capture": on_disk(gpu.capture),
                }
            )
        words = server.end()
        grown = growth(samples)
        for entry, count in balance(made, gpu.capture, receiver, words).items():
            print(f"{entry:<30}{count:>12,}")
    assert not grown, f"these grew: {', '.join(grown)}"


if __name__ == "__main__":
    main(float(sys.argv[1]))
