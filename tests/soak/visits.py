"""Launch, fork and attach for a long time, and check that memory is flat and counts are exact.

Two programs with eight launching threads each run side by side on the virtual GPU. `record` covers
one throughout. The other is dormant, and `attach` visits it again and again.
"""

import shutil
import sys
import tempfile
import time

from growth import growth, usage

from support.gpu import VirtualGpu
from support.puppet import Puppet, attach, detach, kernels_of
from wavespan.pipeline import gather

PER_THREAD = 5000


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
