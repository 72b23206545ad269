"""Launch, fork and attach for a long time, and check that memory is flat and counts are exact.

Two programs with eight launching threads each run side by side on the virtual GPU. `record` covers
one throughout. The other is dormant, and `attach` visits it again and again.
Usage: make soak DURATION=600
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from support.gpu import VirtualGpu
from support.puppet import Puppet, attach, detach, kernels_of
from wavespan.launch.processes import status_of
from wavespan.pipeline import gather

PER_THREAD = 5000
#: Allocators settle within this; a leak of a byte per kernel passes it in ten minutes.
GROWTH_MB = 8


def usage(pid):
    """The MB of a process's own memory, and its descriptors, threads and mappings."""
    status = status_of(pid)
    return {
        "MB": int(status["RssAnon"][0]) / 1024,
        "descriptors": len(list(Path(f"/proc/{pid}/fd").iterdir())),
        "threads": int(status["Threads"][0]),
        "mappings": len(Path(f"/proc/{pid}/maps").read_text().splitlines()),
    }


def recorded_in(folder):
    trace = gather([folder])
    assert trace.losses == {}, trace.losses
    (process,) = trace.processes
    return kernels_of(process).total()


def visit(gpu, puppet, folder):
    """One attach around a known number of kernels, and one amid launches. Returns the total."""
    attacher = attach(gpu, puppet.pid, folder / "exact", "--trace", "all")
    puppet.do("fork")
    before = puppet.do(f"threads {PER_THREAD}")
    detach(attacher)
    exact = recorded_in(folder / "exact")
    assert exact == 8 * PER_THREAD, exact

    puppet.do("busy")
    attacher = attach(gpu, puppet.pid, folder / "racing")
    puppet.do("fork")
    time.sleep(0.1)
    detach(attacher)
    launched = puppet.do("calm") - before
    racing = recorded_in(folder / "racing")
    assert 0 < racing <= launched, (racing, launched)
    shutil.rmtree(folder)
    return exact + racing


def growth(samples):
    """Print each figure in the second and the last quarter. Returns those that grew."""
    quarter = max(len(samples) // 4, 1)
    allowed = {"MB": GROWTH_MB, "descriptors": 2, "threads": 2, "mappings": 64}
    grown = []
    for name in samples[0]:
        for figure, slack in allowed.items():
            values = [sample[name][figure] for sample in samples]
            early, late = median(values[quarter : 2 * quarter]), median(values[-quarter:])
            print(f"{name:<18}{figure:<12}{early:8.1f} ->{late:8.1f}")
            if late > early + slack:
                grown.append(f"{figure} of the {name}")
    return grown


def main(seconds):
    with tempfile.TemporaryDirectory() as folder, VirtualGpu(folder) as gpu:
        recorded = Puppet.recorded(gpu, VGPU_LOG=None)
        dormant = Puppet.recorded(gpu, "--dormant", VGPU_LOG=None)
        pids = {
            "recorded program": recorded.pid,
            "packer": recorded.process.pid,
            "dormant program": dormant.pid,
        }
        samples, attached = [], 0
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline or len(samples) < 2:
            recorded.do("busy")
            recorded.do("fork")
            attached += visit(gpu, dormant, gpu.folder / "visit")
            recorded.do("calm")
            launched = recorded.do(f"threads {PER_THREAD}")
            samples.append({name: usage(pid) for name, pid in pids.items()})
        assert "loss" not in recorded.end() + dormant.end()
        kept = recorded_in(gpu.capture)
    print(f"record kept {kept:,} of {launched:,} kernels")
    print(f"{2 * len(samples):,} attach cycles kept {attached:,} kernels, without loss")
    grown = growth(samples)
    assert kept == launched
    assert not grown, f"these grew: {', '.join(grown)}"


if __name__ == "__main__":
    main(float(sys.argv[1]))
